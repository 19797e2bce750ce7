"""What the topics hold, found without touching any subscription."""

import time
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from headrace import (
    Checkpoint,
    ConfigError,
    Mark,
    Position,
    RecordsLost,
    TopicReplaced,
    TopicSelection,
    Unavailable,
)

from ._client.binding import Client
from .admin import Admin
from .inspector import Inspector
from .login import Login
from .losses import Empty, find_loss, held_mark, missed_deletes
from .positions import end_of_entry, is_record, position_of
from .tasks import for_each
from .topics import Topic, topic_of


@dataclass(frozen=True, slots=True)
class Topology:
    """The topics that exist: how many partitions each has, 0 if it is plain, and its id."""

    counts: Mapping[Topic, int]
    topic_ids: Mapping[str, str]

    @property
    def partitions(self) -> list[str]:
        return [partition for topic, count in self.counts.items() for partition in topic.partitions(count)]


class Cluster:
    def __init__(self, login: Login, admin: Admin | None) -> None:
        self.client, self.inspector = Client(login), Inspector(login)
        self._may_leak = login.has_token and not login.tls.enabled
        self._checked: set[str] = set()
        self._admin = admin

    async def close(self) -> None:
        self.inspector.close()
        await self.client.close()

    async def list_topics(self, selection: TopicSelection) -> set[str]:
        namespaces = {Topic.parse(pattern).namespace for pattern in selection.patterns}
        return set().union(*(await for_each(namespaces, self.inspector.topics)).values())

    async def topology(self, topics: Iterable[str]) -> Topology:
        admin = self._admin
        found = await for_each(map(Topic.parse, topics), (admin or self.inspector).partitions)
        counts = {topic: count for topic, count in found.items() if count is not None}
        ids = await for_each(counts, lambda topic: admin.topic_id(topic, counts[topic])) if admin else {}
        topology = Topology(counts, {topic.name: ids.get(topic, "") for topic in counts})
        if self._may_leak:
            await for_each({*topology.partitions} - self._checked, self.inspector.check_owner)
            self._checked = {*topology.partitions}
        return topology

    async def whole_topology(self, selection: TopicSelection) -> Topology:
        """Of all that is named or matches."""
        topology = await self.topology(selection.among(await self.list_topics(selection)))
        if missing := [topic for topic in selection.named if topic not in topology.topic_ids]:
            raise ConfigError(
                f"Pulsar at {self.client.address} has no topic {missing[0]!r}. Check the spelling and "
                "any admin_url, or create it: Headrace never does."
            )
        return topology

    async def topology_for(self, selection: TopicSelection, checkpoint: Checkpoint) -> Topology:
        """The topology, if its topics are still those that the checkpoint was made for."""
        topology = await self.topology(topics := selection.followed(checkpoint))
        partitioned = {topic_of(p) for p in checkpoint.positions if topic_of(p) != p}
        for topic in map(Topic.parse, topics):
            then, now = checkpoint.topics.get(topic.name), topology.topic_ids.get(topic.name)
            if now is None and selection.matches(topic.name):
                continue
            if now is None:
                raise TopicReplaced.of(topic.name, "it has been deleted")
            if then and now and then != now:
                raise TopicReplaced.anew(topic.name, then, now)
            if self._admin is None and topic.name in partitioned and not topology.counts[topic]:
                raise TopicReplaced.of(topic.name, "its partitions are gone")
        return topology

    async def end(self, partition: str) -> Position:
        if (last := await self._last_message(partition)) is not None:
            return end_of_entry(position_of(last.message_id()))
        return (await self.inspector.bounds(partition)).last  # It may be compacted, or a chunk.

    async def first_entry(self, partition: str, start: Position = ()) -> Position:
        entries = await self.inspector.entries(partition, start, ())
        return entries[0].id if entries else ()

    async def is_compacted(self, partition: str) -> bool:
        """Whether it has records that only its compacted form still holds."""
        async with aclosing(await self.client.scan(partition, (), compacted=True)) as scan:
            message = await scan.first(self.client.timeout_s) if await scan.has_more() else None
        if message is None:
            return False
        first = await self.first_entry(partition)
        return not first or position_of(message.message_id())[:2] < first

    async def loss(
        self,
        partition: str,
        position: Position,
        mark: Mark | None,
        *,
        needs_deletes: bool,
        is_watched: bool = False,
    ) -> RecordsLost | None:
        if mark is None and not position:
            return None
        first = await self.first_entry(partition)
        if first and position and first[0] <= position[0]:
            return None
        if (is_compacted := await self.is_compacted(partition)) and not (
            needs_deletes and is_record(position)
        ):
            return None
        oldest, last = await self.inspector.bounds(partition)
        if not first and last:  # Its first record has just come.
            first = await self.first_entry(partition)
        last_written = await self._last_written(partition)
        if not first and last_written[1:] >= (0,):
            first = await self.first_entry(partition)
        loss = find_loss(
            partition,
            position,
            mark,
            first=first,
            oldest=oldest,
            last_written=last_written,
            is_watched=is_watched,
            is_compacted=is_compacted,
        )
        return missed_deletes(partition, position) if loss and is_compacted else loss

    async def baseline(self, partition: str, position: Position) -> Mark:
        empty = await self.emptiness(partition)
        first = await self.first_entry(partition, position)
        return held_mark(max(first, position)) if first else empty.mark(position)

    async def emptiness(self, partition: str) -> Empty:
        """What to note of a partition in which no subscription holds an entry."""
        last_written = await self._last_written(partition)
        oldest = (await self.inspector.bounds(partition)).oldest
        is_gone = last_written[1] >= 0 and not await self.first_entry(partition)
        return Empty(oldest[0], round(time.time()), last_written if is_gone else ())

    async def locate(self, partition: str, moment_ms: int) -> Position:
        """The position that covers everything sent before the moment."""
        if (last := await self._last_message(partition)) is None:
            # Neither a compacted record nor a chunk can be found by its time.
            if await self.end(partition):
                raise ConfigError(
                    f"{partition} is compacted or chunked, so it cannot start at a time. Use earliest or "
                    "latest."
                )
            return ()
        if last.publish_timestamp() < moment_ms:
            return end_of_entry(position_of(last.message_id()))
        async with aclosing(await self.client.scan(partition, ())) as scan:
            await scan.seek(moment_ms)
            while (message := await scan.first(self.client.timeout_s)) is not None:
                # A seek can leave earlier records to come first, so only their own times count.
                if message.publish_timestamp() >= moment_ms:
                    return position_of(message.message_id())[:2]
        raise Unavailable(f"Pulsar has a record in {partition} that it did not deliver. Check its log.")

    async def _last_written(self, partition: str) -> Position:
        return await (self._admin or self.inspector).last_written(partition)

    async def _last_message(self, partition: str) -> Any:
        async with aclosing(await self.client.scan(partition, None)) as from_end:
            # Asking is what moves it back to the last record. The answer is no if a marker follows that.
            if not await from_end.has_more():
                async with aclosing(await self.client.scan(partition, ())) as from_start:
                    if not await from_start.has_more():
                        return None
                await from_end.has_more()  # The partition's first record may have come in between.
            return await from_end.first(self.client.timeout_s)
