"""Rates over the last seconds, from the sums that pipelines report."""

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .observation import Work

# Records that were all sent in one instant age a second every second, which would mean endless input.
# This makes it four times the throughput at most, which is as much as one scale-up can answer.
_STEEPEST_AGEING = 0.75
# Of a sample's lags by partition, only the highest are kept.
_MOST_LAGS = 9


class Load(NamedTuple):
    """This runner's part of the load, over `span_s`."""

    span_s: float
    records_per_s: float
    bytes_per_s: float
    input_per_s: float
    lag: float
    # Pipelines' worth of work, and the share of the time for which each one was busy.
    busy: float
    busy_shares: Sequence[float]
    # Since any of them last published.
    quiet_s: float
    # For each pipeline that knows it, how old the records are that it is publishing.
    record_ages_s: Sequence[float] = ()
    # Where hot partitions are left out: the load with them.
    whole: "Load | None" = None


class _Sample(NamedTuple):
    at_s: float
    lag: float | None
    records: float
    payload_bytes: float
    busy_s: float
    work: Mapping[str, Work]
    lags: Mapping[str, float]


class Window:
    """Pipelines may come and go within it: each counts only between two of its own reports."""

    def __init__(self, longest_s: float) -> None:
        self._longest_s = longest_s
        self._samples: deque[_Sample] = deque()
        self._first_seen: dict[str, Work] = {}
        self._published_at_s = 0.0

    @property
    def span_s(self) -> float:
        return self._samples[-1].at_s - self._samples[0].at_s if self._samples else 0.0

    def clear(self) -> None:
        self._samples.clear()
        self._first_seen.clear()

    def add(
        self,
        now_s: float,
        lag: float | None,
        work: Mapping[str, Work],
        lags: Mapping[str, float] | None = None,
    ) -> None:
        samples = self._samples
        _, _, records, payload_bytes, busy_s, earlier, _ = (
            samples[-1] if samples else _Sample(0, 0, 0, 0, 0, {}, {})
        )
        for name, now in work.items():
            if then := earlier.get(name):
                records += now.records - then.records
                payload_bytes += now.payload_bytes - then.payload_bytes
                busy_s += now.busy_s - then.busy_s
        if work.keys() != earlier.keys():
            self._first_seen = {name: self._first_seen.get(name, now) for name, now in work.items()}
        if not samples or records > samples[-1].records:
            self._published_at_s = now_s
        highest = dict(heapq.nlargest(_MOST_LAGS, lags.items(), key=lambda pair: pair[1])) if lags else {}
        samples.append(_Sample(now_s, lag, records, payload_bytes, busy_s, work, highest))
        while len(samples) > 2 and samples[1].at_s <= now_s - self._longest_s:
            samples.popleft()

    def highest_lags(self, ago_s: float = 0.0) -> Mapping[str, float]:
        """By partition, the highest first."""
        return self._ends(ago_s)[0].lags

    def records_per_s(self, span_s: float) -> float:
        first, last = self._ends(span_s)
        return (last.records - first.records) / (last.at_s - first.at_s)

    def load(self, span_s: float, share_of_lag: float) -> Load | None:
        """Over the last `span_s`, or as much of that as there is. None if it cannot be known."""
        first, last = self._ends(span_s)
        span_s = last.at_s - first.at_s
        spans = [
            (then, now)
            for name, now in last.work.items()
            if (then := first.work.get(name) or self._first_seen[name]).uptime_s < now.uptime_s
        ]
        if not spans:
            return None
        records_per_s = (last.records - first.records) / span_s
        if first.lag is not None and last.lag is not None:
            lag = last.lag * share_of_lag
            input_per_s = max(records_per_s + (last.lag - first.lag) / span_s * share_of_lag, 0.0)
        elif estimate := _from_record_ages(spans):
            lag, input_per_s = estimate
        else:
            return None
        return Load(
            span_s=span_s,
            records_per_s=records_per_s,
            bytes_per_s=(last.payload_bytes - first.payload_bytes) / span_s,
            input_per_s=input_per_s,
            lag=lag,
            busy=(last.busy_s - first.busy_s) / span_s,
            busy_shares=[(now.busy_s - then.busy_s) / (now.uptime_s - then.uptime_s) for then, now in spans],
            quiet_s=last.at_s - self._published_at_s,
            record_ages_s=[now.record_age_s for _, now in spans if now.record_age_s is not None],
        )

    def _ends(self, span_s: float) -> tuple[_Sample, _Sample]:
        last = self._samples[-1]
        after = bisect_right(self._samples, last.at_s - span_s, key=lambda sample: sample.at_s)
        return self._samples[max(after - 1, 0)], last


def _from_record_ages(spans: Sequence[tuple[Work, Work]]) -> tuple[float, float] | None:
    """The lag and the input, for a broker that counts neither.

    A pipeline whose records age by a third of a second each second reads two thirds of its input, and what
    has arrived since its last record was sent is its lag.
    """
    lag = input_per_s = 0.0
    for then, now in spans:
        if now.record_age_s is None:
            return None
        elapsed_s = now.uptime_s - then.uptime_s
        # An age of zero only says that there was nothing to read: it is no record's.
        ageing = (now.record_age_s - (then.record_age_s or now.record_age_s)) / elapsed_s
        arriving = (now.records - then.records) / elapsed_s / (1 - min(ageing, _STEEPEST_AGEING))
        input_per_s += arriving
        lag += arriving * now.record_age_s
    return lag, input_per_s


class Peak:
    """The highest value of the last `span_s`."""

    def __init__(self, span_s: float) -> None:
        self._span_s = span_s
        self._falling: deque[tuple[float, float]] = deque()

    def add(self, now_s: float, value: float) -> float:
        falling = self._falling
        while falling and falling[-1][1] <= value:
            falling.pop()
        falling.append((now_s, value))
        while falling[0][0] < now_s - self._span_s:
            falling.popleft()
        return falling[0][1]


class Average:
    """The plain mean at first, and after `span_s` one in which older values fade."""

    def __init__(self, span_s: float) -> None:
        self._most_samples = max(span_s, 1.0)  # One comes each second.
        self._samples = 0
        self.value = 0.0

    def add(self, value: float) -> float:
        self._samples += 1
        self.value += (value - self.value) / min(self._samples, self._most_samples)
        return self.value
