"""What the runners of one ingest tell each other, and how they divide the partitions without asking."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

# Raise it when a figure of `Peer`, or the way in which runners divide the work, changes its meaning.
PROTOCOL = 1


class Peer(NamedTuple):
    """A runner, as its heartbeat shows it."""

    runner: str
    protocol: int = PROTOCOL
    target: int = 0
    least: int = 0
    most: int = 0
    records_per_s: float = 0.0
    # Of its target, those that wait for a node.
    waiting: int = 0
    # The pipelines that it wants beyond its upper bound.
    unmet: int = 0

    @property
    def placed(self) -> int:
        return self.target - self.waiting

    @classmethod
    def heard(cls, runner: str, protocol: int, figures: Mapping[str, Any]) -> Self:
        """Figures of another protocol are not read, and unknown ones are ignored."""
        known = _FIGURES if protocol == PROTOCOL else ()
        return cls(runner, protocol, **{name: figures[name] for name in known if name in figures})

    def figures(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _FIGURES}


_FIGURES = ("target", "least", "most", "records_per_s", "waiting", "unmet")


def runners_needed(own: Peer, peers: Sequence[Peer], partitions: int | None) -> int:
    """How many runners with the bounds of `own` have room for the pipelines that all of them want."""
    wanted = own.target + own.unmet + sum(peer.target + peer.unmet for peer in peers)
    # One stays even with nothing to read, to watch the source.
    return max(math.ceil(min(wanted, partitions or wanted) / own.most), 1)


def share_of_lag(own: Peer, peers: Sequence[Peer]) -> float:
    """A runner answers for as much of the lag as it has of the throughput."""
    if total := own.records_per_s + sum(peer.records_per_s for peer in peers):
        return own.records_per_s / total
    return own.placed / max(own.placed + sum(peer.placed for peer in peers), 1)


def share_of_partitions(own: Peer, peers: Sequence[Peer], partitions: int) -> int:
    """The most pipelines that `own` may have, so that all runners together stay within the partitions.

    What is spare, or too many, is dealt out by name among those that can move, so that it also adds up
    when they all act in the same second.
    """
    spare = partitions - own.target - sum(peer.target for peer in peers)
    able = [peer for peer in peers if (peer.target < peer.most if spare > 0 else peer.target > peer.least)]
    each, left_over = divmod(abs(spare), len(able) + 1)
    mine = each + (sum(peer.runner < own.runner for peer in able) < left_over)
    return own.target + (mine if spare > 0 else -mine)
