"""A source that has an `end`, as the pipelines and their supervisor see it: with nothing beyond that.

The connector's reader does fetch records beyond the end. They never reach the pipeline, and no progress that
it reports goes past the end, so the checkpoint cannot cover them. They are in no chunk that is acknowledged.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Protocol, cast

from headrace.contracts import Chunk, Context, Description, Reader, Source, Subscription
from headrace_checkpoint import Checkpoint, Position

# A reader that is beyond the end must go on, since it may be given a dead pipeline's share. It does so
# slowly: all else that it fetches is dropped, or on a shared stream kept in memory until it closes.
_PAUSE_S = 0.25
_SHARED_READ_BYTES = 64 << 10


class HasEnds(Protocol):
    ends: Mapping[str, Position] | None


def bounded(source: Source, plan: HasEnds) -> Source:
    """The source itself if it has no `end`. Until the plan has its `ends`, it is not cut."""
    return source if source.settings["end"] is None else cast(Source, _BoundedSource(source, plan))


def cut_at(description: Description, ends: Mapping[str, Position]) -> Description:
    """A partition that is newer than the ends has nothing before them."""
    extents = {p: replace(extent, end=ends.get(p, ())) for p, extent in description.partitions.items()}
    return replace(description, partitions=extents)


def up_to(chunk: Chunk, last: Position) -> Chunk:
    """The same object if it has no record beyond `last`."""
    if max(chunk.positions, default=()) <= last:
        return chunk
    return chunk.select([index for index, position in enumerate(chunk.positions) if position <= last])


class _BoundedSource:
    """No subclass of `Source`, whose defaults would hide the connector's own methods."""

    def __init__(self, source: Source, plan: HasEnds) -> None:
        self._source = source
        self._plan = plan

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    async def describe(self) -> Description:
        description, ends = await self._source.describe(), self._plan.ends
        return description if ends is None else cut_at(description, ends)

    async def lag(self, subscription: Subscription) -> Mapping[str, int] | None:
        lag, ends = await self._source.lag(subscription), self._plan.ends
        if lag is None or ends is None:
            return lag
        return {p: lag_within(subscription.checkpoint, p, ends.get(p, ()), all_) for p, all_ in lag.items()}

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Reader]:
        if (ends := self._plan.ends) is None:
            raise RuntimeError("a source with an end was opened before its last positions were found")
        async with self._source.open(context) as reader:
            if self._source.ordered:
                yield _OrderedReader(reader, ends)
            else:
                yield _SharedReader(reader, ends, self._source, context)


def lag_within(checkpoint: Checkpoint, partition: str, last: Position, lag: int) -> int:
    if checkpoint.position(partition) >= last:
        return 0
    if len(last) > 1:  # Such positions do not say how many records lie between them.
        return lag
    return min(
        lag, max(last[0] - checkpoint.floor(partition) - len(checkpoint.sequences.get(partition, ())), 0)
    )


class _BoundedReader(Reader):
    def __init__(self, reader: Reader, ends: Mapping[str, Position]) -> None:
        self._reader = reader
        self._ends = ends
        self.max_unacknowledged = reader.max_unacknowledged
        self.ack_needs_payloads = reader.ack_needs_payloads

    async def finish(self) -> Sequence[Chunk]:
        return self._cut(await self._reader.finish())

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        await self._reader.ack(chunks, checkpoint)

    def _cut(self, chunks: Sequence[Chunk]) -> list[Chunk]:
        kept = []
        for chunk in chunks:
            last = self._ends.get(chunk.partition, ())
            within = up_to(chunk, last)
            through = self._progress(chunk, last, has_more=within is not chunk)
            mark = chunk.mark if chunk.mark and chunk.mark.position <= last else None
            if within or through or mark:
                kept.append(replace(within, through=through, mark=mark))
        return kept

    def _progress(self, chunk: Chunk, last: Position, *, has_more: bool) -> Position:
        """The `through` of a chunk, which `has_more` if some of its records are beyond `last`."""
        return min(chunk.through, last)


class _OrderedReader(_BoundedReader):
    def __init__(self, reader: Reader, ends: Mapping[str, Position]) -> None:
        super().__init__(reader, ends)
        # For each partition that it has read from, whether it has reported the end.
        self._is_done: dict[str, bool] = {}

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        if self._is_done and all(self._is_done.values()):
            await asyncio.sleep(min(_PAUSE_S, timeout_s))
        return self._cut(await self._reader.read(max_bytes, timeout_s))

    def _progress(self, chunk: Chunk, last: Position, *, has_more: bool) -> Position:
        if self._is_done.get(chunk.partition):
            return ()
        # A reader skips nothing, so a later record shows that none is left, though `last` may be no record.
        is_done = self._is_done[chunk.partition] = has_more or chunk.through >= last
        return last if is_done else chunk.through


class _SharedReader(_BoundedReader):
    """Records come in any order, so one beyond the end says only that all before it were delivered once."""

    def __init__(
        self, reader: Reader, ends: Mapping[str, Position], source: Source, context: Context
    ) -> None:
        super().__init__(reader, ends)
        self._source = source
        self._context = context
        # The streams whose last chunk reached beyond the end, with their topics.
        self._beyond: dict[str, str] = {}
        self._unacknowledged = 0

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        if self._beyond.keys() >= self._ends.keys():
            await asyncio.sleep(min(_PAUSE_S, timeout_s))
            if self._unacknowledged:
                return ()
            if rest := await self._pass_the_rest():
                return rest
            max_bytes = min(max_bytes, _SHARED_READ_BYTES)
        chunks = self._cut(await self._reader.read(max_bytes, timeout_s))
        self._unacknowledged += sum(map(len, chunks))
        return chunks

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        await super().ack(chunks, checkpoint)
        self._unacknowledged -= sum(map(len, chunks))

    def _progress(self, chunk: Chunk, last: Position, *, has_more: bool) -> Position:
        if has_more:
            self._beyond[chunk.partition] = chunk.topic
        elif chunk:
            self._beyond.pop(chunk.partition, None)
        return min(chunk.through, last)

    async def _pass_the_rest(self) -> list[Chunk]:
        """Progress to the end, over what a filter leaves out after the last record that is ours.

        The broker's floor may stay short of that while the next record is unacknowledged. Gaps between
        published records are left to the connector's reader, which can tell a loss from them.
        """
        checkpoint, chunks = await self._context.reload(), []
        subscription = replace(self._context.subscription, checkpoint=checkpoint)
        for stream, last in self._ends.items():
            if (floor := checkpoint.position(stream)) >= last or checkpoint.sequences.get(stream):
                continue
            following = await self._source.sample({stream: floor}, 1, wants_schemas=False)
            if following is None or any(up_to(chunk, last) for chunk in following):
                continue
            if not await self._source.losses(subscription, await self._source.describe()):
                chunks.append(Chunk(topic=self._beyond[stream], partition=stream, through=last))
        return chunks
