"""Before any pipeline starts: both ends answer, and the checkpoint exists and belongs to them."""

import logging
from typing import NamedTuple

from headrace.admin.deleted_topics import deleted_topics, judge_deleted
from headrace.admin.ends import store_end, warnings_on_range
from headrace.admin.home import settle_home
from headrace.admin.identity import attach, check_identity, source_identity
from headrace.admin.preflight import Findings, examine
from headrace.admin.remedies import can_skip
from headrace.admin.repeats import note_successor
from headrace.admin.reset import take_baselines
from headrace.contracts import Description, Source
from headrace.contracts.options import spell
from headrace.ingest import Plan
from headrace.ingest.bounded import cut_at
from headrace.writing.thread import MetastoreThread
from headrace.writing.writer import SinkWriter
from headrace_checkpoint import Checkpoint, ConfigError

from .losses import skip_losses, unnoticed_losses
from .start_retry import StartRetry

log = logging.getLogger("headrace")


class Started(NamedTuple):
    description: Description
    checkpoint: Checkpoint
    losses: int  # Those that were skipped.


async def prepare(plan: Plan, source: Source, thread: MetastoreThread) -> Started:
    plan.ends = None  # Those of an earlier start would hide how far the partitions reach.
    retry, writer = StartRetry(source.request_timeout_s), plan.open_writer(thread.metastore)
    try:
        return await retry.retry(lambda: _prepare(plan, source, thread, writer, retry))
    finally:
        thread.post(writer.close)


async def _prepare(
    plan: Plan, source: Source, thread: MetastoreThread, writer: SinkWriter, retry: StartRetry
) -> Started:
    metastore, name = thread.metastore, plan.name
    broker = f"{plan.url.scheme}://{plan.url.authority}"
    # The source first, so that a mistyped topic leaves nothing behind in the database.
    description = await retry.ask(broker, source.describe())
    if not description.topics and plan.settings["until_caught_up"] and not await _is_stored(plan, thread):
        raise ConfigError(
            f"no topic matches {plan.url}, so there is nothing to catch up with. Check the spelling. A run "
            "without until_caught_up or end waits for the first."
        )
    await retry.ask("the schema registry", thread.call(plan.check_format))
    await thread.call(plan.sink.create)
    await retry.ask(metastore.database.label, thread.call(metastore.install))
    found = await retry.ask(broker, examine(plan, source, thread, writer, description))
    await _store(plan, source, thread, description, found)
    end = await thread.call(store_end, metastore, name, found.end)
    await thread.call(attach, plan, metastore, writer.sink)
    await thread.call(metastore.note_transform, name, has_one=plan.settings["transform"] is not None)

    skipped = 0
    if found.checkpoint and deleted_topics(source, found.checkpoint, description.topics):
        # Asked again, since another runner may have added a topic that is newer than the description.
        existing = (await retry.ask(broker, source.describe())).topics
        deleted = deleted_topics(source, found.checkpoint, existing)
        skipped = await thread.call(judge_deleted, plan, metastore, found.checkpoint, deleted)
    subscription = plan.subscription(source, await thread.call(metastore.load, name))
    losses = await unnoticed_losses(source, subscription, description) if found.checkpoint else []
    if losses and (await thread.call(metastore.load, name)).positions == subscription.checkpoint.positions:
        for loss in losses:
            if plan.settings["on_loss"] == "stop" or not can_skip(loss):
                raise loss
    else:
        losses = []  # Another runner is reading, and knows more.
    await settle_home(plan, source, thread)
    if losses:
        skipped += await skip_losses(plan, source, thread, losses)
    subscription = plan.subscription(source, await thread.call(metastore.load, name))
    await source.subscribe(subscription)
    await take_baselines(thread, source, name, subscription)
    checkpoint = await thread.call(metastore.load, name)
    if not description.topics:
        log.warning("%s: no topic matches %s yet; waiting for one", name, plan.url)
    if end is not None:
        log.info("%s: stores the records before %s, and then ends", name, end.at.isoformat())
        for sentence in warnings_on_range(source, description, found.starts, end):
            log.warning("%s: %s", name, sentence)
        plan.ends, description = end.positions, cut_at(description, end.positions)
    return Started(description, checkpoint, skipped)


async def _is_stored(plan: Plan, thread: MetastoreThread) -> bool:
    return plan.name in await thread.call(thread.metastore.ingests)


async def _store(
    plan: Plan, source: Source, thread: MetastoreThread, description: Description, found: Findings
) -> None:
    """Create the checkpoint, or add the topics that are new to it."""
    metastore, name, written = thread.metastore, plan.name, spell(source.settings["start"])
    if found.checkpoint is None:
        identity = source_identity(source, description)
        await thread.call(
            metastore.create,
            name,
            identity={**identity, "destination": plan.sink.label},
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
