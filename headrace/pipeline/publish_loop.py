"""The loop that publishes and acknowledges one closed batch at a time: the event loop's side of a sink."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

from headrace.contracts import Chunk, Reader
from headrace.sinks.base import Spoiled, Written
from headrace_checkpoint import Overtime, Unavailable

from .batching import LONGEST_PUBLISH_S, Batcher
from .metastore_thread import MetastoreThread
from .meter import Meter
from .publisher import Publisher
from .rejects import RejectStreak
from .report import Counts
from .retry import Outage

T = TypeVar("T")
Acknowledge: TypeAlias = Callable[[Reader, Sequence[Chunk]], Awaitable[None]]


class PublishLoop:
    """It outlives the readers that it is run for."""

    def __init__(
        self,
        publisher: Publisher,
        thread: MetastoreThread,
        *,
        database: Outage,
        meter: Meter,
        rejects: RejectStreak,
        acknowledge: Acknowledge,
    ) -> None:
        self._publisher = publisher
        self._thread = thread
        self._database = database
        self._meter = meter
        self._rejects = rejects
        self._acknowledge = acknowledge
        self._clock = asyncio.get_running_loop().time
        self.counts = Counts()
        self.longest_publish_s = LONGEST_PUBLISH_S

    async def run(self, reader: Reader, batcher: Batcher) -> None:
        """Until the batcher is closed, and all that it had is published and acknowledged."""
        while batch := await batcher.take():
            with self._meter.working():
                started, before = self._clock(), self._publisher.counts
                written = await self._publish(batch.chunks, may_shrink=batcher.could_shrink())
                repeats = self._publisher.counts.repeats - before.repeats
                batcher.published(batch, self._clock() - started, repeats=repeats)
                self._meter.published(batch.chunks)
                # Second, never first: a crash in between only makes the broker repeat the batch.
                await self._acknowledge(reader, batch.chunks)
            self._rejects.note(batch.chunks, written.dead_letters)
            self._rejects.check()
            del batch, written  # Or an idle pipeline would hold them for good.

    async def use_database(self, call: Callable[[], T], *, may_shrink: bool = False) -> T:
        """Call on the metastore's thread, for as long as it takes the database to come back."""
        while True:
            try:
                result = await self._thread.call(self._publisher.attempt, call)
            except Unavailable as error:
                if may_shrink and isinstance(error, Overtime):
                    raise
                await self._database.wait(error)
            else:
                self._database.end()
                return result

    async def _publish(self, chunks: Sequence[Chunk], *, may_shrink: bool = False) -> Written:
        started = self._clock()
        try:
            written = await self.use_database(partial(self._publisher.publish, chunks), may_shrink=may_shrink)
        except Overtime as error:
            # The same batch would only time out again, so start over with ones that stay well below.
            self.longest_publish_s = min(self.longest_publish_s, (self._clock() - started) / 3)
            raise Spoiled(str(error)) from error
        self.counts += Counts(publish_s=self._clock() - started)
        return written
