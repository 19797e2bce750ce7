"""Checks that a checkpoint belongs to its source and its sink. A start and `headrace check` both do."""

from collections.abc import Mapping
from typing import NamedTuple

from headrace.contracts import Description, Source
from headrace.ingest import Plan
from headrace.writing.thread import MetastoreThread
from headrace.writing.writer import SinkWriter
from headrace_checkpoint import Checkpoint, Position

from .home import has_moved
from .identity import check_destination, check_identity, check_topics, source_identity
from .repeats import check_not_superseded, check_repeats
from .reset import positions_at


class Findings(NamedTuple):
    """`starts` has the first positions of the partitions that the checkpoint, if there is one, lacks."""

    checkpoint: Checkpoint | None
    starts: Mapping[str, Position]
    predecessors: list[str]


async def examine(
    plan: Plan, source: Source, thread: MetastoreThread, writer: SinkWriter, description: Description
) -> Findings:
    """Raise whatever stands in the way of this checkpoint with these two ends. Changes nothing."""
    metastore, name, sink = thread.metastore, plan.name, writer.sink
    checkpoint = None
    if name in await thread.call(metastore.ingests):
        await thread.call(check_identity, metastore, name, source_identity(source, description))
        await thread.call(check_destination, plan, metastore, sink)
        await thread.call(check_not_superseded, plan, metastore)
        await has_moved(thread, name, source)
        checkpoint = await thread.call(metastore.load, name)
        await check_topics(source, plan.subscription(source, checkpoint), description)
        starts = {p: e.oldest for p, e in description.partitions.items() if e.topic not in checkpoint.topics}
    else:
        starts = await positions_at(source.settings["start"], source, description)
    await thread.call(writer.check)
    predecessors = []
    if starts:
        predecessors = await thread.call(check_repeats, plan, source, description, metastore, sink, starts)
    if checkpoint is None:
        await source.check_start(starts)
    return Findings(checkpoint, starts, predecessors)
