"""What starting an ingest would do, found out without changing anything at either end."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from headrace.contracts import Chunk, Description, RecordsLost, Source, SourceChanged
from headrace.formats.batch import Records
from headrace.formats.schema import Type
from headrace.pipeline import Plan
from headrace.pipeline.metastore_thread import MetastoreThread
from headrace.sinks.base import Sink
from headrace_checkpoint import (
    Checkpoint,
    ConfigError,
    HeadraceError,
    Metastore,
    Position,
    Unavailable,
    format_position,
)

from .recovery import with_remedy
from .startup import check_identity, check_topics, identity_of, positions_at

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


@dataclass(slots=True)
class Findings:
    """As far as it got before any `error`."""

    partitions: int | None = None
    blind_spots: Sequence[str] = ()
    has_checkpoint: bool | None = None
    sampled: int = 0
    no_sample_because: str | None = None
    rejected: Sequence[Rejected] = ()
    columns: Sequence[FoundColumn] = ()
    error: HeadraceError | None = None


async def inspect(plan: Plan, config: Path | None = None) -> Findings:
    """The user's transform does run, on the sample."""
    findings, source = Findings(), plan.source()
    thread = MetastoreThread(Metastore(plan.destination.metastore_url, read_only=True))
    try:
        async with asyncio.timeout(_GIVE_UP_AFTER_S):
            await _inspect(plan, source, thread, findings)
    except TimeoutError:
        findings.error = Unavailable(
            f"{plan.url} or {thread.metastore.database.label} does not answer. Check both."
        )
    except SourceChanged as error:
        findings.error = with_remedy(error, plan, config)
    except HeadraceError as error:
        findings.error = error
    finally:
        await thread.close()
        await source.close()
    return findings


async def _inspect(plan: Plan, source: Source, thread: MetastoreThread, findings: Findings) -> None:
    metastore, sink = thread.metastore, plan.sink(thread.metastore)
    description = None
    if hazard := await source.probe():
        findings.no_sample_because = hazard
    else:
        description = await source.describe()
        findings.partitions, findings.blind_spots = len(description.partitions), description.blind_spots
    await thread.call(plan.check_format)
    if not plan.destination.holds_metastore:
        await thread.call(metastore.check_usable)
    await thread.call(sink.check)
    findings.has_checkpoint = plan.name in await thread.call(metastore.ingests)
    if findings.has_checkpoint:
        await check_identity(thread, plan.name, identity_of(plan, description))
    chunks: Sequence[Chunk] = ()
    if description is not None:
        if findings.has_checkpoint:
            checkpoint = await thread.call(metastore.load, plan.name)
            check_topics(checkpoint, description)
            if source.ordered:  # On a shared stream, what was removed may never have been ours.
                _check_retention(checkpoint, description)
            positions = checkpoint.positions
        else:
            positions = await positions_at(source.settings["start"], source, description)
        chunks = await _sample(plan, source, description, positions, findings)
    await thread.call(_rehearse, sink, chunks, findings)


def _check_retention(checkpoint: Checkpoint, description: Description) -> None:
    for partition, extent in description.partitions.items():
        if extent.topic in checkpoint.topics and (at := checkpoint.position(partition)) < extent.oldest:
            raise RecordsLost(
                f"the records of {partition} after {format_position(at) or 'its beginning'}, up to "
                f"{format_position(extent.oldest)}, were removed before they were read. Backfill them from "
                "their origin if you can.",
                partition=partition,
            )


async def _sample(
    plan: Plan,
    source: Source,
    description: Description,
    positions: Mapping[str, Position],
    findings: Findings,
) -> Sequence[Chunk]:
    """The records that would be read next, or if there are none the oldest."""
    extents = description.partitions
    for starts in (positions, {}):
        after = {p: max(starts.get(p, ()), extent.oldest) for p, extent in extents.items()}
        if unread := {p: at for p, at in after.items() if at < extents[p].end}:
            chunks = await source.sample(unread, _SAMPLE_RECORDS, wants_schemas=plan.wants_schemas)
            if chunks is None:
                findings.no_sample_because = "this connector cannot read without joining the subscription"
                return ()
            if any(chunks):
                return chunks
    findings.no_sample_because = "the source holds no records"
    return ()


def _rehearse(sink: Sink, chunks: Sequence[Chunk], findings: Findings) -> None:
    records = Records(chunks)
    findings.sampled = len(records)
    before, rows = sink.rehearse(records)
    existing = {column.name for column in before.columns}
    findings.columns = [
        FoundColumn(column.name, _spell(column.type), column.name in existing)
        for column in rows.layout.schema.columns
    ]
    findings.rejected = [
        Rejected(letter.partition, format_position(letter.position), letter.cause)
        for letter in records.dead_letters(rows.causes)
    ]
    if findings.sampled and len(findings.rejected) == findings.sampled:
        raise ConfigError("every sampled record would be a dead letter. Check the format, and their causes.")


def _spell(to: Type) -> str:
    if to.item is not None:
        return f"{_spell(to.item)}[]"
    digits = ",".join(str(number) for number in (to.length, to.scale) if number is not None)
    return f"{to.kind}({digits})" if to.length else str(to.kind)
