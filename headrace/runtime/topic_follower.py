"""Keeps the checkpoint's topics in step with the broker's, for a source whose URL has a pattern."""

import logging
from collections.abc import Callable

from headrace.admin.deleted_topics import deleted_topics, judge_deleted
from headrace.admin.preflight import examine
from headrace.admin.repeats import note_successor
from headrace.admin.reset import take_baselines
from headrace.contracts import Description, Source
from headrace.ingest import Plan
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import Checkpoint

log = logging.getLogger("headrace")

LOOK_INTERVAL_S = 2.0


class TopicFollower:
    def __init__(
        self, plan: Plan, source: Source, thread: MetastoreThread, count_losses: Callable[[int], None]
    ) -> None:
        self._plan = plan
        self._source = source
        self._thread = thread
        self._count_losses = count_losses
        # Those whose loss `on_loss=skip` has accepted.
        self._deleted: list[str] = []

    def is_deleted(self, partition: str) -> bool:
        selection = self._source.selection
        return selection is not None and selection.topic_of(partition) in self._deleted

    async def look(self) -> None:
        """Add new topics to the checkpoint, where the readers find them."""
        plan, source, thread = self._plan, self._source, self._thread
        assert source.selection is not None
        # The checkpoint first, or a topic that another runner adds in between would seem deleted.
        checkpoint = await thread.call(thread.metastore.load, plan.name)
        existing = source.selection.among(await source.list_topics())
        deleted = deleted_topics(source, checkpoint, existing)
        # A run with an end leaves new topics to the next, since it may end at any moment.
        has_new = not plan.settings["until_caught_up"] and not checkpoint.topics.keys() >= {*existing}
        if not has_new and deleted == self._deleted:
            return
        description = await source.describe()
        deleted = deleted_topics(source, checkpoint, description.topics)
        self._count_losses(await thread.call(judge_deleted, plan, thread.metastore, checkpoint, deleted))
        self._deleted = deleted
        if has_new:
            await self._add(checkpoint, description)

    async def _add(self, checkpoint: Checkpoint, description: Description) -> None:
        plan, source, thread = self._plan, self._source, self._thread
        if not (new := sorted(description.topics.keys() - checkpoint.topics.keys())):
            return
        writer = plan.open_writer(thread.metastore)
        try:
            found = await examine(plan, source, thread, writer, description)
        finally:
            thread.post(writer.close)
        for predecessor in found.predecessors:
            await thread.call(note_successor, thread.metastore, predecessor, plan.name)
        await thread.call(thread.metastore.add_topics, plan.name, description.topics, found.starts)
        log.info("%s: now also reads %s", plan.name, ", ".join(new))
        subscription = plan.subscription(source, await thread.call(thread.metastore.load, plan.name))
        await source.subscribe(subscription)
        await take_baselines(thread, source, plan.name, subscription)
