"""How busy a pipeline is, and how far behind."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from headrace.contracts import Chunk


class Meter:
    """For the event loop's thread.

    Publishing counts as busy by the clock, since waiting on the sink is work. Between publishes only the
    processor time of reading counts, and not the wait for a batch to fill.
    """

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._started = self._clock()
        self._busy_s = 0.0
        self._working = False
        self._since = time.thread_time()
        self._caught_up = False
        self._last_sent_at: float | None = None

    @property
    def is_working(self) -> bool:
        return self._working

    def uptime_s(self) -> float:
        return self._clock() - self._started

    def busy_s(self) -> float:
        return self._busy_s + self._now() - self._since

    @property
    def record_age_s(self) -> float | None:
        # As of now and not of the last publish, so two reports give the span in which their records came.
        if self._caught_up:
            return 0.0
        return None if self._last_sent_at is None else max(time.time() - self._last_sent_at, 0.0)

    @contextmanager
    def working(self) -> Iterator[None]:
        self._switch(working=True)
        try:
            yield
        finally:
            self._switch(working=False)

    def read(self, chunks: Sequence[Chunk]) -> None:
        if not any(chunks) and not self._working:
            self._caught_up = True

    def published(self, chunks: Sequence[Chunk]) -> None:
        """The age is that of the partition furthest behind."""
        last = {chunk.partition: chunk for chunk in chunks if chunk}
        times = [sent for chunk in last.values() if (sent := chunk.envelope(len(chunk) - 1).timestamp_ms)]
        if last:
            self._caught_up, self._last_sent_at = False, min(times) / 1000 if times else None

    def _now(self) -> float:
        return self._clock() if self._working else time.thread_time()

    def _switch(self, *, working: bool) -> None:
        self._busy_s = self.busy_s()
        self._working = working
        self._since = self._now()
