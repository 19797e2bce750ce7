"""What starting an ingest would do, found out without changing anything at either end."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headrace.contracts import Chunk, Description, Sink, Source
from headrace.contracts.sink import REFUSED
from headrace.ingest import Plan
from headrace.ingest.bounded import cut_at, up_to
from headrace.routing.sink import RoutedSink
from headrace.schema.declarations import spell
from headrace.writing.thread import MetastoreThread
from headrace.writing.writer import Preview, SinkWriter
from headrace_checkpoint import (
    Checkpoint,
    ConfigError,
    HeadraceError,
    Metastore,
    Position,
    Unavailable,
    format_position,
)

from .deleted_topics import check_deleted, deleted_topics
from .ends import warnings_on_range
from .home import is_outside
from .identity import check_destination
from .preflight import examine
from .remedies import can_skip, with_remedy

_SAMPLE_RECORDS = 100
_GIVE_UP_AFTER_S = 60.0


@dataclass(frozen=True, slots=True)
class FoundColumn:
    name: str
    type: str
    exists: bool


@dataclass(frozen=True, slots=True)
class Rejected:
    partition: str
    position: str
    cause: str


@dataclass(frozen=True, slots=True)
class Range:
    """What is left to store of a partition. `after` is left out, and is None at its beginning."""

    partition: str
    after: str | None
    through: str


@dataclass(slots=True)
class Findings:
    """As far as it got before any `error`."""

    partitions: int | None = None
    blind_spots: Sequence[str] = ()
    has_checkpoint: bool | None = None
    ranges: Sequence[Range] = ()
    warnings: Sequence[str] = ()
    sampled: int = 0
    no_sample_because: str | None = None
    rejected: Sequence[Rejected] = ()
    columns: Sequence[FoundColumn] = ()
    error: HeadraceError | None = None


async def inspect(plan: Plan) -> Findings:
    """The user's transform does run, on the sample."""
    findings, source = Findings(), plan.source()
    thread = MetastoreThread(Metastore(plan.metastore_url, read_only=True))
    writer = plan.open_writer(thread.metastore)
    try:
        async with asyncio.timeout(_GIVE_UP_AFTER_S):
            await _inspect(plan, source, thread, writer, findings)
    except TimeoutError:
        findings.error = Unavailable(
            f"{plan.url} or {thread.metastore.database.label} does not answer. Check both."
        )
    except HeadraceError as error:
        findings.error = with_remedy(error, plan)
    finally:
        thread.post(writer.close)
        await thread.close()
        await source.close()
    return findings


async def _inspect(
    plan: Plan, source: Source, thread: MetastoreThread, writer: SinkWriter, findings: Findings
) -> None:
    metastore = thread.metastore
    description = None
    if hazard := await source.probe():
        findings.no_sample_because = hazard
    else:
        description = await source.describe()
        findings.partitions, findings.blind_spots = len(description.partitions), description.blind_spots
        if not description.topics:
            findings.warnings = [f"no topic matches {plan.url} yet"]
    await thread.call(plan.check_format)
    if not _makes_metastore_place(plan.sink):
        await thread.call(metastore.check_usable)
    findings.has_checkpoint = plan.name in await thread.call(metastore.ingests)
    if description is None:
        if findings.has_checkpoint:
            await thread.call(check_destination, plan, metastore, writer.sink)
        await thread.call(writer.check)
        return _note(await thread.call(writer.preview, (), Checkpoint(epoch="")), findings)
    stored, starts, _, end = await examine(plan, source, thread, writer, description)
    checkpoint = stored or Checkpoint(epoch="", topics=description.topics)
    check_deleted(plan, deleted_topics(source, checkpoint, description.topics))
    for loss in await source.losses(plan.subscription(source, stored), description) if stored else ():
        if plan.settings["on_loss"] == "stop" or not can_skip(loss):
            raise loss
    positions = {**checkpoint.positions, **starts}
    if end is not None:
        findings.warnings = list(warnings_on_range(source, description, starts, end))
        findings.ranges = [
            Range(partition, format_position(positions.get(partition, ())) or None, format_position(last))
            for partition, last in end.positions.items()
            if positions.get(partition, ()) < last
        ]
    chunks = await _sample(plan, source, description, positions, end.positions if end else None, findings)
    findings.sampled = sum(map(len, chunks))
    preview = await thread.call(writer.preview, chunks, checkpoint)
    # A record that is stored already meets its own row in a unique index.
    now = await thread.call(metastore.load, plan.name) if stored else checkpoint
    letters = [
        letter
        for letter in preview.dead_letters
        if not (letter.cause.startswith(REFUSED) and now.covers(letter.partition, letter.position))
    ]
    return _note(preview._replace(dead_letters=letters), findings)


def _makes_metastore_place(sink: Sink) -> bool:
    if isinstance(sink, RoutedSink):
        return sink.destinations.home is not None
    return type(sink).create is not Sink.create and not is_outside(sink.label)


async def _sample(
    plan: Plan,
    source: Source,
    description: Description,
    positions: Mapping[str, Position],
    ends: Mapping[str, Position] | None,
    findings: Findings,
) -> Sequence[Chunk]:
    """The records that would be read next, or if there are none and there is no end, the oldest."""
    extents = (description if ends is None else cut_at(description, ends)).partitions
    for starts in (positions, {}) if ends is None else (positions,):
        after = {p: max(starts.get(p, ()), extent.oldest) for p, extent in extents.items()}
        if unread := {p: at for p, at in after.items() if at < extents[p].end}:
            chunks = await source.sample(unread, _SAMPLE_RECORDS, wants_schemas=plan.wants_schemas)
            if chunks is None:
                findings.no_sample_because = "this connector cannot read without joining the subscription"
                return ()
            if ends is not None:
                chunks = [up_to(chunk, ends[chunk.partition]) for chunk in chunks]
            if any(chunks):
                return chunks
    findings.no_sample_because = f"the {'source' if ends is None else 'range'} holds no records"
    return ()


def _note(preview: Preview, findings: Findings) -> None:
    existing = {column.name for column in preview.before.columns}
    findings.columns = [
        FoundColumn(column.name, spell(column.type), column.name in existing)
        for column in preview.after.columns
    ]
    findings.rejected = [
        Rejected(letter.partition, format_position(letter.position), letter.cause)
        for letter in preview.dead_letters
    ]
    if findings.sampled and len(findings.rejected) == findings.sampled:
        raise ConfigError("every sampled record would be a dead letter. Check the format, and their causes.")
