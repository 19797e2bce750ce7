"""Finds the first or the last few records of a source, through `Source.sample` alone."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from heapq import merge
from typing import NamedTuple

from headrace.admin.reset import positions_at
from headrace.contracts import Chunk, Description, Source
from headrace.contracts.options import resolve, suggest
from headrace.contracts.source import check_order
from headrace_checkpoint import ConfigError, Position

_PARTITIONS_AT_ONCE = 8
_PAGE_RECORDS = 1000
# By how much a search backwards widens when it has found too few.
_GROWTH = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """`start="latest"` asks for the last records. A `position` is that of the first, and replaces `start`."""

    limit: int
    start: str | datetime | timedelta
    end: datetime | timedelta | None = None
    partitions: Sequence[str] = ()
    position: Position | None = None
    wants_schemas: bool = False


class Span(NamedTuple):
    partition: str
    after: Position
    through: Position


async def read(source: Source, query: Query) -> list[Chunk]:
    """A chunk for each record. Partitions keep their order, and are merged by the records' times."""
    if hazard := await source.probe():
        raise ConfigError(f"nothing was read, since looking could change the broker: {hazard}")
    spans = await _spans(source, query, await source.describe())
    is_tail = query.start == "latest" and query.position is None
    turns = asyncio.Semaphore(_PARTITIONS_AT_ONCE)

    async def of_partition(span: Span) -> list[Chunk]:
        async with turns:
            return await (_last if is_tail else _first)(source, query, span)

    tasks = [asyncio.create_task(of_partition(span)) for span in spans if span.after < span.through]
    try:
        found = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    records = list(merge(*found, key=lambda record: (_time_ms(record), record.positions[0])))
    return records[-query.limit :] if is_tail else records[: query.limit]


async def _spans(source: Source, query: Query, description: Description) -> list[Span]:
    chosen = (
        dict.fromkeys(_partition(name, description) for name in query.partitions) or description.partitions
    )
    now, start = datetime.now(UTC), "earliest" if query.start == "latest" else query.start
    if position := query.position:
        if len(chosen) > 1:
            raise ConfigError(f"a position belongs to one partition. Add --partition: {', '.join(chosen)}.")
        starts = dict.fromkeys(chosen, (*position[:-1], position[-1] - 1) if any(position) else ())
    else:
        if query.end is not None:
            check_order(start, query.end, now)
        starts = await positions_at(start, source, description)
    ends = await positions_at("latest" if query.end is None else resolve(query.end, now), source, description)
    return [Span(p, max(starts[p], description.partitions[p].oldest), ends[p]) for p in chosen]


def _partition(name: str, description: Description) -> str:
    """By its name, or by its number where that is enough."""
    known = description.partitions
    numbered = [partition for partition in known if name.isdigit() and partition.endswith(f"-{name}")]
    if name not in known and len(numbered) != 1:
        problem = "several partitions" if numbered else "no partition"
        raise ConfigError(f"the source has {problem} {name!r}. {suggest(name, numbered or known)}")
    return name if name in known else numbered[0]


async def _first(source: Source, query: Query, span: Span) -> list[Chunk]:
    found: list[Chunk] = []
    async for page in pages(source, span, query.limit, wants_schemas=query.wants_schemas):
        found += (record for record in page if record.positions[0] >= (query.position or ()))
        if len(found) >= query.limit:
            break
    return found[: query.limit]


async def _last(source: Source, query: Query, span: Span) -> list[Chunk]:
    """A broker reads only forwards, so this reads ever longer stretches, each before the one it has read."""
    found: list[Chunk] = []
    # A position of several numbers may be one of many in a batch, so there the first step is short.
    step, step_ms = query.limit if len(span.through) == 1 else 0, 1
    while len(found) < query.limit and span.after < span.through:
        *outer, number = span.through[:2]
        if not outer:
            after: Position = (number - step,) if number >= step else ()
        elif number > 0 or len(span.through) > 2:
            after = (*outer, max(number - step, 0))
        elif found and (time_ms := _time_ms(found[0])) > step_ms:
            # The numbers do not say how long the run before this one is, so only the time leads into it.
            moment = datetime.fromtimestamp((time_ms - step_ms) / 1000, UTC)
            after, step_ms = (await source.locate(moment))[span.partition], step_ms * _GROWTH**2
        else:
            after = ()
        stretch = span._replace(after=max(after, span.after))
        earlier: list[Chunk] = []
        async for page in pages(source, stretch, _PAGE_RECORDS, wants_schemas=query.wants_schemas):
            earlier = [*earlier, *page][-query.limit :]
        found = [*earlier, *found]
        span, step = span._replace(through=min(stretch.after, span.through)), max(step * _GROWTH, 1)
    return found[-query.limit :]


async def pages(
    source: Source, span: Span, most: int, *, wants_schemas: bool = False
) -> AsyncIterator[list[Chunk]]:
    """The span's records, a chunk for each, about `most` at a time."""
    partition, after, through = span
    while after < through:
        if len(through) == 1:
            most = min(most, through[0] - (after or (-1,))[0])
        chunks = await source.sample({partition: after}, most, wants_schemas=wants_schemas)
        if chunks is None:
            raise ConfigError(
                f"a {source.url.scheme}:// source cannot be read without joining its "
                f"{source.subscription_word}, which would leave a trace. Run it into a scratch table instead."
            )
        records = [chunk.select([index]) for chunk in chunks for index in range(len(chunk))]
        if new := [record for record in records if record.positions[0] > after]:
            yield [record for record in new if record.positions[0] <= through]
            after = new[-1].positions[0]
        elif len(records) < most:
            return
        else:
            most *= _GROWTH  # A sample may begin earlier than it was asked to, as at the start of a batch.


def _time_ms(record: Chunk) -> int:
    return record.envelope(0).timestamp_ms or 0
