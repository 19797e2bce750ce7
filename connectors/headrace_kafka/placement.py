"""Which member reads which partition: even loads, with as few moves as that takes. It does no I/O."""

import statistics
from collections.abc import Mapping, Sequence
from typing import TypeVar

P = TypeVar("P")

# Loads within this factor of the median count as equal, so that noise moves nothing.
_ALIKE = 1.5
# Of the mean load. Idle partitions are spread too, since they may not stay idle.
_LEAST_WEIGHT = 0.1


def place(loads: Mapping[P, float], owned: Mapping[str, Sequence[P]]) -> dict[str, list[P]]:
    """Give each partition of `loads` to exactly one member of `owned`, whatever they claim to own.

    A member gives up a partition only if that evens the load, so one that has a hot partition ends up with no
    other.
    """
    weights = _weights(loads)
    unplaced = dict(weights)
    placed = {
        member: [each for each in partitions if unplaced.pop(each, None) is not None]
        for member, partitions in owned.items()
    }
    totals = {member: sum(weights[each] for each in partitions) for member, partitions in placed.items()}

    def give(partition: P, member: str) -> None:
        placed[member].append(partition)
        totals[member] += weights[partition]

    for partition in sorted(unplaced, key=weights.__getitem__, reverse=True):
        give(partition, min(totals, key=totals.__getitem__))
    givers = dict.fromkeys(placed)
    while givers:  # Each move lowers the sum of the squares of the totals, so this ends.
        giver, taker = max(givers, key=totals.__getitem__), min(totals, key=totals.__getitem__)
        gap = totals[giver] - totals[taker]
        # The lightest first: a hot partition has the largest backlog, and loses most by a move.
        lightest = min(placed[giver], key=weights.__getitem__, default=None)
        if lightest is None or weights[lightest] >= gap - 1e-6:
            del givers[giver]
            continue
        placed[giver].remove(lightest)
        totals[giver] -= weights[lightest]
        give(lightest, taker)
        givers[taker] = None
    return placed


def _weights(loads: Mapping[P, float]) -> dict[P, float]:
    """As multiples of the mean."""
    if not (total := sum(loads.values())):
        return dict.fromkeys(loads, 1.0)
    mean, median = total / len(loads), statistics.median(loads.values())
    return {
        partition: max((median if median / _ALIKE <= load <= median * _ALIKE else load) / mean, _LEAST_WEIGHT)
        for partition, load in loads.items()
    }
