"""The loop that publishes and acknowledges one closed batch at a time: the event loop's side of a sink."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

from headrace.contracts import Chunk, Reader
from headrace.writing.thread import MetastoreThread
from headrace.writing.writer import BufferLost, Written
from headrace_checkpoint import DeadLetter, Overtime, Unavailable

from .batching import Batcher, PublishBudget, split
from .meter import Meter
from .publisher import Publisher
from .rejects import RejectStreak
from .report import Counts
from .retry import Outage, Step

T = TypeVar("T")
Acknowledge: TypeAlias = Callable[[Reader, Sequence[Chunk]], Awaitable[None]]


class PublishLoop:
    """Publishes and acknowledges batches. It is reused when the reader reopens."""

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
        self._budget = PublishBudget()

    async def run(self, reader: Reader, batcher: Batcher) -> None:
        """Until the batcher is closed, and all that it had is published and acknowledged."""
        while batch := await batcher.take():
            with self._meter.working():
                started, before = self._clock(), self._publisher.counts
                letters: list[DeadLetter] = []
                for part in split(batch.chunks, batcher.most_records):
                    letters += (await self._publish(part, may_shrink=batcher.could_shrink())).dead_letters
                repeats = self._publisher.counts.repeats - before.repeats
                now = self._clock()
                batcher.published(
                    batch, now - started, repeats=repeats, longest_s=self._budget.longest_s(now)
                )
                self._meter.published(batch.chunks)
                # Second, never first: a crash in between only makes the broker repeat the batch.
                await self._acknowledge(reader, batch.chunks)
            self._rejects.note(batch.chunks, letters)
            self._rejects.check()
            del batch, part, letters  # Or an idle pipeline would hold them for good.

    async def use_database(
        self, call: Callable[[], T], step: Step = Step.READ, *, may_shrink: bool = False
    ) -> T:
        """Call on the metastore's thread, for as long as it takes the database to come back."""
        while True:
            try:
                result = await self._thread.call(self._publisher.attempt, call)
            except Unavailable as error:
                if may_shrink and isinstance(error, Overtime):
                    raise
                await self._database.wait(error, step)
            else:
                if step is Step.PUBLISH:
                    self._database.end(*Step)
                else:
                    self._database.end(step, news="answers again")
                return result

    async def _publish(self, chunks: Sequence[Chunk], *, may_shrink: bool = False) -> Written:
        started, publish = self._clock(), partial(self._publisher.publish, chunks)
        try:
            written = await self.use_database(publish, Step.PUBLISH, may_shrink=may_shrink)
        except Overtime as error:
            # The same batch might only time out again, so start over with small ones.
            self._budget.note_cancelled(self._clock(), self._clock() - started)
            raise BufferLost(str(error)) from error
        self.counts += Counts(publish_s=self._clock() - started)
        return written
