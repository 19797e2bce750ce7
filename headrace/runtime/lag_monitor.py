"""What the supervisor knows of the source: its lag, and how many partitions it has by now."""

import asyncio
import math
from collections.abc import Mapping

from headrace.contracts import Description, Source, SourceChanged, Subscription
from headrace.monitoring.status import Trend
from headrace_checkpoint import ConfigError, Unavailable

# Against an older checkpoint, what has been published since would pass for lag.
_FRESH_FOR_S = 4.0


class LagMonitor:
    """Polls the broker for lag. Reporting the broker's errors is left to the readers."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._clock = asyncio.get_running_loop().time
        self._as_of_s = -math.inf
        self._counted_at_s = -math.inf
        self.lag: int | None = None
        self.lags: Mapping[str, int] = {}
        self.trend = Trend()
        # None for a shared stream, which any number of pipelines can read.
        self.partitions: int | None = None

    def fresh_lag(self) -> int | None:
        return self.lag if self._clock() < self._as_of_s + _FRESH_FOR_S else None

    def note(self, description: Description) -> None:
        self._count(len(description.partitions))

    def note_idle(self, *, is_caught_up: bool) -> None:
        """At zero pipelines the lag is not measured: it is none, or else unknown."""
        self.lag, self.lags = 0 if is_caught_up else None, {}

    async def measure_lag(self, subscription: Subscription, *, loaded_at_s: float) -> None:
        """`loaded_at_s` is when the subscription's checkpoint was read."""
        try:
            lag = await self._source.lag(subscription)
        except (Unavailable, SourceChanged):
            lag = None
        self.lag, self._as_of_s = None if lag is None else sum(lag.values()), loaded_at_s
        self.lags = lag or {}
        if lag:
            self.trend.add(self._clock(), sum(lag.values()))
            self._count(len(lag))

    async def count_partitions(self, *, unless_within_s: float) -> None:
        """The lag usually names them all, so this asks only a broker that gives none."""
        if self._source.ordered and self._clock() >= self._counted_at_s + unless_within_s:
            try:
                self.note(await self._source.describe())
            except (Unavailable, SourceChanged, ConfigError):
                return

    def _count(self, partitions: int) -> None:
        if self._source.ordered:
            self.partitions, self._counted_at_s = max(partitions, 1), self._clock()
