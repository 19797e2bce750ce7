"""Measures the load of a member's partitions, and notices when one has become hot. It reads no clock."""

import statistics
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from aiokafka import TopicPartition

SAMPLE_INTERVAL_S = 1.0
_SAMPLES = 30
_SHORTEST_SPAN_S = 3.0
# A backlog counts as the rate that would clear it in this time.
_CLEARING_S = 300.0
# A hot partition has this many times the load of the member's others, and so many seconds of backlog.
_HOT_RATIO = 3.0
_BACKLOG_S = 5.0
# A rebalance pauses the whole group, so a member asks for one at most this often.
_FIRST_REQUEST_S, _REQUEST_INTERVAL_S = 10.0, 300.0


class Offsets(NamedTuple):
    read: int
    end: int


class LoadMeter:
    """A load is in records a second: those that arrive, and those of the backlog."""

    def __init__(self) -> None:
        self._samples: dict[TopicPartition, deque[tuple[float, Offsets]]] = {}
        # As the leader knew them when it placed the partitions.
        self._placed: Mapping[TopicPartition, float | None] = {}
        self._request_from_s: float | None = None

    def assigned(self, loads: Mapping[TopicPartition, float | None]) -> None:
        self._placed = loads
        self._samples = {each: self._samples.get(each) or deque(maxlen=_SAMPLES) for each in loads}

    def add(self, now_s: float, offsets: Mapping[TopicPartition, Offsets]) -> None:
        for partition in offsets.keys() & self._samples.keys():
            self._samples[partition].append((now_s, offsets[partition]))

    def report(self) -> dict[TopicPartition, float | None]:
        """Every partition of this member, with None where nobody has measured it."""
        measured = {partition: self._load(partition) for partition in self._placed}
        return {each: self._placed[each] if load is None else load for each, load in measured.items()}

    def wants_rebalance(self, now_s: float) -> bool:
        """Whether a partition falls behind here that the leader did not know to be so hot."""
        if self._request_from_s is None:
            self._request_from_s = now_s + _FIRST_REQUEST_S
        loads = {each: load for each in self._placed if (load := self._load(each)) is not None}
        if now_s < self._request_from_s or len(loads) < 2:
            return False
        hottest = max(loads, key=loads.__getitem__)
        load, (read, end) = loads.pop(hottest), self._samples[hottest][-1][1]
        is_hot = load > _HOT_RATIO * statistics.median(loads.values()) and any(loads.values())
        is_news = load > 2 * (self._placed[hottest] or 0)
        if not (is_hot and is_news and end - read > _BACKLOG_S * load):
            return False
        self._request_from_s = now_s + _REQUEST_INTERVAL_S
        return True

    def _load(self, partition: TopicPartition) -> float | None:
        if not (samples := self._samples[partition]):
            return None
        (then_s, then), (now_s, now) = samples[0], samples[-1]
        if now_s - then_s < _SHORTEST_SPAN_S:
            return None
        return max(now.end - then.end, 0) / (now_s - then_s) + max(now.end - now.read, 0) / _CLEARING_S
