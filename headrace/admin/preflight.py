"""Checks that a checkpoint belongs to its source and its sink. A start and `headrace check` both do."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from headrace.contracts import Description, Source
from headrace.contracts.options import resolve
from headrace.contracts.source import check_order
from headrace.ingest import Plan
from headrace.writing.thread import MetastoreThread
from headrace.writing.writer import SinkWriter
from headrace_checkpoint import Checkpoint, Position

from .ends import End, find_end, stored_end
from .home import has_moved
from .identity import check_destination, check_identity, check_topics, source_identity
from .repeats import Stretch, check_not_superseded, check_repeats
from .reset import positions_at


class Findings(NamedTuple):
    """`starts` has the first positions of the partitions that the checkpoint, if there is one, lacks."""

    checkpoint: Checkpoint | None
    starts: Mapping[str, Position]
    predecessors: list[str]
    end: End | None


async def examine(
    plan: Plan, source: Source, thread: MetastoreThread, writer: SinkWriter, description: Description
) -> Findings:
    """Raise whatever stands in the way of this checkpoint with these two ends. Changes nothing."""
    metastore, name, sink = thread.metastore, plan.name, writer.sink
    start, now = source.settings["start"], datetime.now(UTC)
    checkpoint = earlier_end = None
    if name in await thread.call(metastore.ingests):
        await thread.call(check_identity, metastore, name, source_identity(source, description))
        await thread.call(check_destination, plan, metastore, sink)
        await thread.call(check_not_superseded, plan, metastore)
        await has_moved(thread, name, source)
        checkpoint = await thread.call(metastore.load, name)
        await check_topics(source, plan.subscription(source, checkpoint), description)
        starts = {p: e.oldest for p, e in description.partitions.items() if e.topic not in checkpoint.topics}
        earlier_end = await thread.call(stored_end, metastore, name)
    else:
        if source.settings["end"] is not None:
            check_order(start, source.settings["end"], now)
        at = start if isinstance(start, str) else resolve(start, now)
        starts = await positions_at(at, source, description)
    end = await find_end(name, source, description, checkpoint, earlier_end, now)
    await thread.call(writer.check)
    unchecked = dict(starts)
    if checkpoint and earlier_end and (end is None or end.at != earlier_end.at):
        # It was compared with the other ingests only as far as its earlier end.
        unchecked = {p: checkpoint.position(p) for p in description.partitions} | unchecked
    predecessors = []
    if unchecked:
        ends = end.positions if end else None
        stretch = Stretch(unchecked, ends, has_lost_its_end=bool(earlier_end and not end))
        predecessors = await thread.call(check_repeats, plan, source, description, metastore, sink, stretch)
    if checkpoint is None:
        await source.check_start(starts)
    return Findings(checkpoint, starts, predecessors, end)
