"""The core's part towards a connector, played by hand so that a test can stop between any two steps."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from headrace.admin.reset import positions_at
from headrace.contracts import Chunk, Context, Description, Reader, Source, Subscription, Url
from headrace.contracts.records import LARGEST_BATCH_BYTES
from headrace.ingest.plugins import source_class
from headrace.pipeline.intake import admit
from headrace_checkpoint import Checkpoint, CheckpointDelta, Sequences
from headrace_checkpoint.checkpoint import mint_epoch

PATIENCE_S = 60.0
_READ_TIMEOUT_S = 0.2


def open_source(url: str) -> Source:
    parsed = Url.parse(url)
    return source_class(parsed.scheme)(parsed, {})


class Rig:
    """One ingest, with a list for a sink and an attribute for a metastore."""

    def __init__(self, url: str, source: Source, description: Description, checkpoint: Checkpoint) -> None:
        self._url = url
        self._numbers = itertools.count()
        self.source = source
        self.description = description
        self.checkpoint = checkpoint
        self.published: list[bytes | None] = []

    @classmethod
    @asynccontextmanager
    async def on(cls, url: str) -> AsyncIterator["Rig"]:
        source = open_source(url)
        try:
            description = await source.describe()
            positions = await positions_at(source.settings["start"], source, description)
            checkpoint = Checkpoint(
                epoch=mint_epoch(),
                positions={partition: position for partition, position in positions.items() if position},
                topics=description.topics,
            )
            rig = cls(url, source, description, checkpoint)
            await source.subscribe(rig.subscription)
            for partition, found in (await source.baselines(rig.subscription)).items():
                absent = Sequences.of(found.absent).above(rig.checkpoint.floor(partition))
                floors = {partition: found.through[0]} if found.through else {}
                sequences = {partition: absent} if absent else {}
                marks = {partition: found.mark}
                delta = CheckpointDelta(
                    epoch=checkpoint.epoch, marks=marks, floors=floors, sequences=sequences
                )
                rig.checkpoint = rig.checkpoint.apply(delta)
            yield rig
        finally:
            await source.close()

    @property
    def subscription(self) -> Subscription:
        return Subscription(
            name=self.source.subscription_name("conformance", self.checkpoint.epoch),
            checkpoint=self.checkpoint,
            max_pipelines=4,
            batch_bytes=LARGEST_BATCH_BYTES,
        )

    def is_caught_up(self) -> bool:
        """With what was there when the rig was made."""
        extents = self.description.partitions.items()
        return all(self.checkpoint.position(partition) >= extent.end for partition, extent in extents)

    def publish(self, chunks: Sequence[Chunk]) -> None:
        admitted, delta = admit(chunks, self.checkpoint, ordered=self.source.ordered)
        self.checkpoint = self.checkpoint.apply(delta)
        self.published += [payload for chunk in admitted for payload in chunk.payloads]

    @asynccontextmanager
    async def pipeline(self) -> AsyncIterator["HandPipeline"]:
        async def reload() -> Checkpoint:
            return self.checkpoint

        consumer = f"conformance-{next(self._numbers):03}"
        source = open_source(self._url)
        try:
            context = Context(subscription=self.subscription, consumer=consumer, reload=reload)
            async with source.open(context) as reader:
                yield HandPipeline(self, reader)
        finally:
            await source.close()


class HandPipeline:
    def __init__(self, rig: Rig, reader: Reader) -> None:
        self._rig = rig
        self.reader = reader
        self.records_read = 0

    async def read(self, max_bytes: int = 1 << 20) -> Sequence[Chunk]:
        chunks = await self.reader.read(max_bytes, _READ_TIMEOUT_S)
        self.records_read += sum(map(len, chunks))
        await asyncio.sleep(0)
        return chunks

    async def take(self, records: int, max_bytes: int = 1 << 20) -> list[Chunk]:
        """Read at least so many records, and publish none."""
        chunks: list[Chunk] = []
        async with asyncio.timeout(PATIENCE_S):
            while sum(map(len, chunks)) < records:
                chunks += await self.read(max_bytes)
        return chunks

    async def settle(self, chunks: Sequence[Chunk]) -> None:
        self._rig.publish(chunks)
        await self.reader.ack(chunks, self._rig.checkpoint)

    async def work_until(self, is_done: Callable[[], bool]) -> None:
        async with asyncio.timeout(PATIENCE_S):
            while not is_done():
                if chunks := await self.read():
                    await self.settle(chunks)
