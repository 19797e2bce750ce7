"""The publish loop for a sink that holds batches: it gathers them until they are due."""

import math
from collections.abc import Mapping
from functools import partial

from headrace.contracts import Reader
from headrace_checkpoint import Position

from .batching import Batcher
from .holding import Holding
from .publish_loop import PublishLoop
from .retry import Step

_FINISH_INTERVAL_S = 5.0


class HoldingLoop(PublishLoop):
    # Those that the ingest is to stop at, if any, so that it does not wait for held records to fall due.
    ends: Mapping[str, Position] | None = None

    async def run(self, reader: Reader, batcher: Batcher) -> None:
        clock, publisher, writer = self._clock, self._publisher, self._publisher.writer
        held = Holding(
            ordered=publisher.ordered,
            hold_s=writer.hold_s,
            most_records=reader.max_unacknowledged,
            ends=self.ends or {},
            keeps_payloads=reader.ack_needs_payloads,
        )
        due_at, finish_at = math.inf, clock()
        while batch := await batcher.take(by=min(due_at, finish_at)):
            with self._meter.working():
                if batch.chunks:
                    started = clock()
                    # Both need the interpreter lock throughout, and fighting over it only wastes time.
                    with batcher.paused():
                        letters = await self.use_database(partial(publisher.hold, batch.chunks), Step.HOLD)
                    batcher.published(batch, clock() - started)
                    held.add(batch.chunks, clock())
                    self._meter.published(batch.chunks)
                    self._rejects.note(batch.chunks, letters)
                due_at = held.due_at(publisher.known.positions)
                if clock() >= due_at or writer.is_full() or self._rejects.is_too_long:
                    await self._publish_held(reader, held)
                    due_at = math.inf
                elif clock() >= finish_at:
                    # A killed pipeline may have published a stage and not committed it.
                    await self.use_database(writer.finish_commits, Step.HOLD)
                    finish_at = clock() + _FINISH_INTERVAL_S
            del batch
        if held.chunks:
            with self._meter.working():
                await self._publish_held(reader, held)

    async def _publish_held(self, reader: Reader, held: Holding) -> None:
        await self._publish(held.chunks)
        await self.use_database(self._publisher.writer.finish_commits, Step.HOLD)
        await self._acknowledge(reader, held.chunks)
        held.clear()
        self._rejects.check()
