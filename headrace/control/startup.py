"""Before any pipeline starts: both ends answer, and the checkpoint exists and belongs to them."""

import logging
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from headrace.contracts import Description, Source
from headrace.pipeline import Plan
from headrace.pipeline.metastore_thread import MetastoreThread
from headrace.sinks.base import Sink
from headrace_checkpoint import Checkpoint, Position

from .home import has_moved, settle_home
from .identity import attach, check_destination, check_identity, check_topics, source_identity
from .losses import skip_losses, unnoticed_losses
from .patience import Patience
from .recovery import can_skip
from .repeats import check_not_superseded, check_repeats, note_successor
from .reset import positions_at, take_baselines

log = logging.getLogger("headrace")


class Started(NamedTuple):
    description: Description
    checkpoint: Checkpoint
    losses: int  # Those that were skipped.


class Findings(NamedTuple):
    """`starts` has the first positions of the partitions that the checkpoint, if there is one, lacks."""

    checkpoint: Checkpoint | None
    starts: Mapping[str, Position]
    predecessors: list[str]


async def prepare(plan: Plan, source: Source, thread: MetastoreThread, config: Path | None = None) -> Started:
    patience = Patience(source.request_timeout_s)
    return await patience.retry(lambda: _prepare(plan, source, thread, config, patience))


async def examine(
    plan: Plan, source: Source, thread: MetastoreThread, sink: Sink, description: Description
) -> Findings:
    """Raise whatever stands in the way of this checkpoint with these two ends. Changes nothing."""
    metastore, name = thread.metastore, plan.name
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
    await thread.call(sink.check)
    predecessors = []
    if starts:
        predecessors = await thread.call(check_repeats, plan, source, description, metastore, sink, starts)
    if checkpoint is None:
        await source.check_start(starts)
    return Findings(checkpoint, starts, predecessors)


async def _prepare(
    plan: Plan, source: Source, thread: MetastoreThread, config: Path | None, patience: Patience
) -> Started:
    metastore, name, sink = thread.metastore, plan.name, plan.sink(thread.metastore)
    broker = f"{plan.url.scheme}://{plan.url.authority}"
    # The source first, so that a mistyped topic leaves nothing behind in the database.
    description = await patience.ask(broker, source.describe())
    await patience.ask("the schema registry", thread.call(plan.check_format))
    await thread.call(plan.destination.create)
    await patience.ask(metastore.database.label, thread.call(metastore.install))
    found = await patience.ask(broker, examine(plan, source, thread, sink, description))
    await _store(plan, source, thread, description, found)
    await thread.call(attach, plan, metastore, sink)
    await thread.call(metastore.note_transform, name, has_one=plan.settings["transform"] is not None)

    skipped = 0
    subscription = plan.subscription(source, await thread.call(metastore.load, name))
    losses = await unnoticed_losses(source, subscription, description) if found.checkpoint else []
    if losses and (await thread.call(metastore.load, name)).positions == subscription.checkpoint.positions:
        for loss in losses:
            if plan.settings["on_loss"] == "stop" or not can_skip(loss):
                raise loss
    else:
        losses = []  # Another runner is reading, and knows more.
    await settle_home(plan, source, thread, config)
    if losses:
        skipped = await skip_losses(plan, source, thread, losses)
    subscription = plan.subscription(source, await thread.call(metastore.load, name))
    await source.subscribe(subscription)
    await take_baselines(thread, source, name, subscription)
    return Started(description, await thread.call(metastore.load, name), skipped)


async def _store(
    plan: Plan, source: Source, thread: MetastoreThread, description: Description, found: Findings
) -> None:
    """Create the checkpoint, or add the topics that are new to it."""
    metastore, name, start = thread.metastore, plan.name, source.settings["start"]
    written = start.isoformat() if isinstance(start, datetime) else start
    if found.checkpoint is None:
        identity = source_identity(source, description)
        await thread.call(
            metastore.create,
            name,
            identity={**identity, "destination": plan.destination.label},
            topics=description.topics,
            positions=found.starts,
            start=written,
        )
        await thread.call(check_identity, metastore, name, identity)  # Another runner may have been quicker.
    else:
        if any(not found.checkpoint.topics.get(topic) for topic in description.topics):
            await thread.call(metastore.add_topics, name, description.topics, found.starts)
        if (await thread.call(metastore.started_from, name) or "earliest") != written:
            log.warning(
                "%s: start=%s has no effect, since the ingest has a checkpoint and goes on from there. To "
                "move it, run `headrace checkpoint reset`.",
                name,
                written,
            )
    for predecessor in found.predecessors:
        await thread.call(note_successor, metastore, predecessor, name)
