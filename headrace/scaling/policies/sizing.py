"""From how busy the pipelines are to how many there should be. It keeps no state."""

import math
from typing import NamedTuple

from headrace.scaling.window import Load

from .base import HORIZON_S, TARGET_SHARE, Situation, demand_per_s, round_up

# A pipeline this busy has no time to spare.
FULL_SHARE = 0.9
# And one this busy never got to the end of its records.
FLAT_OUT_SHARE = 0.98
# Uneven partitions may cost spare pipelines, but only until the average one is this idle.
_LOWEST_SHARE = 0.4
_IDLE_SHARE = 0.02
# Two batches of the longest kind are lag too, however well a pipeline keeps up.
_IN_FLIGHT_S = 5.0


def is_behind(load: Load) -> bool:
    return load.lag > _IN_FLIGHT_S * load.records_per_s


def is_stuck(load: Load) -> bool:
    """Whether there is a backlog that will not clear within the horizon."""
    return is_behind(load) and load.lag > HORIZON_S * (load.records_per_s - load.input_per_s)


def is_saturated(load: Load) -> bool:
    """Whether the pipelines are busy all round, and not only some of them."""
    others = _keeping_up(load)
    # The fewer are flat out, the busier the others must be for it not to be a matter of a few partitions.
    bar = TARGET_SHARE if len(others) <= len(load.busy_shares) / 2 else FULL_SHARE
    return sum(others) >= bar * len(others)


def is_any_fully_busy(load: Load) -> bool:
    return max(load.busy_shares) >= FLAT_OUT_SHARE


def _keeping_up(load: Load) -> list[float]:
    return [share for share in load.busy_shares if share < FLAT_OUT_SHARE]


def rate_per_pipeline(load: Load) -> float:
    """Records for each second of being busy."""
    return load.records_per_s / load.busy if load.busy > 0 else 0.0


def fewest_for(situation: Situation, work: float, share: float) -> int:
    """The count that carries `work` pipelines' worth, busy for `share` of the time and none of them full.

    Partitions do not split: of three pipelines on four partitions, one has half of the work.
    """
    hot = situation.hot_partitions
    work = max(work - hot, _IDLE_SHARE if hot else 0)
    count = round_up(work / share)
    if (mine := situation.own_partitions) and work > 0:
        each = max(math.floor(FULL_SHARE * (mine - hot) / work), 1)
        count = max(count, round_up((mine - hot) / each))
    return max(count + hot, situation.min_pipelines)


def spread(situation: Situation, count: int) -> float:
    """The pipelines' worth of work that `count` carry when the one with the most partitions is full."""
    hot = situation.hot_partitions
    if not situation.partitions or count <= hot:
        return count
    partitions, sharing = situation.partitions - hot, count - hot + situation.peer_count
    if sharing > partitions:  # No count helps any more. The controller says so, if it is asked for one.
        return count
    return hot + (count - hot) * partitions / sharing / math.ceil(partitions / sharing)


def to_catch_up(situation: Situation, load: Load) -> int:
    count = fewest_for(situation, demand_per_s(load) / rate_per_pipeline(load), TARGET_SHARE)
    if min(load.busy_shares) < FULL_SHARE:
        # One that has time to spare has no backlog, so much of it may be where no new pipeline can help.
        count = min(count, round_up(situation.count / TARGET_SHARE))
    return max(count, situation.count + 1)


def to_keep_up(situation: Situation, work: float) -> int:
    """The count at which none would be full, not even the busiest with its uneven part.

    It leaves less to spare than a scale-up does, because it is applied to the peak of several minutes.
    """
    load = situation.long
    count = fewest_for(situation, work, FULL_SHARE)
    # Hot partitions are known only where the broker evens the others out.
    if situation.partitions and load.busy > 0 and not situation.hot_partitions:
        busiest = max(load.busy_shares) * work / load.busy
        count = max(count, min(round_up(busiest * situation.count), math.floor(work / _LOWEST_SHARE)))
    return count


class Skew(NamedTuple):
    """Some pipelines are flat out and fall behind, while the others have time to spare."""

    # The count that would spread their partitions thinly enough, or None if no sensible one does.
    cured_by: int | None
    # The count that the other partitions need.
    enough: int


def diagnose_skew(situation: Situation, load: Load, partitions: int) -> Skew:
    """A pipeline that is flat out is taken to have ordinary partitions like the others, and something on top.

    More pipelines relieve it only of the ordinary ones, so if it falls behind by more than those bring in,
    no count helps.
    """
    count = situation.count
    others = _keeping_up(load)
    full, ordinary = len(load.busy_shares) - len(others), sum(others) / len(others)
    excess = (load.input_per_s - load.records_per_s) / rate_per_pipeline(load) / full
    enough = max(fewest_for(situation, ordinary * count, FULL_SHARE), full + (ordinary > _IDLE_SHARE))
    everyone = count + situation.peer_count
    each = math.ceil(partitions / everyone)
    if excess >= ordinary or each == 1:
        return Skew(None, enough)
    # Below the second figure, some pipeline keeps as many partitions as it has now.
    spread = max(count * ordinary / (ordinary - excess), partitions / (each - 1) * count / everyone)
    cure = min(round_up(spread), partitions)
    return Skew(cure if cure <= (load.busy + excess * full) / _LOWEST_SHARE else None, enough)
