"""What the topics hold, found without touching any subscription."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from headrace import Checkpoint, ConfigError, Position, TopicReplaced, Unavailable

from .admin import Admin
from .client import REQUEST_TIMEOUT_S, Client, Scan
from .positions import end_of_entry, position_of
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
    def __init__(self, client: Client, admin: Admin | None, topics: Sequence[Topic]) -> None:
        self.client = client
        self._admin = admin
        self._topics = topics

    async def topology(self) -> Topology:
        """Without the admin API, a missing topic passes for a plain one."""
        if (admin := self._admin) is None:
            counts = await for_each(self._topics, lambda topic: self.client.partitions(topic.name))
            return Topology(counts, {topic.name: "" for topic in counts})
        found = await for_each(self._topics, admin.partitions)
        counts = {topic: count for topic, count in found.items() if count is not None}
        ids = await for_each(counts, lambda topic: admin.topic_id(topic, counts[topic]))
        return Topology(counts, {topic.name: topic_id for topic, topic_id in ids.items()})

    async def whole_topology(self) -> Topology:
        topology = await self.topology()
        if missing := [topic.name for topic in self._topics if topic not in topology.counts]:
            raise ConfigError(
                f"Pulsar at {self.client.address} has no topic {missing[0]!r}. Check the spelling and "
                "admin_url, or create it: Headrace never does."
            )
        return topology

    async def topology_for(self, checkpoint: Checkpoint) -> Topology:
        """The topology, if its topics are still those that the checkpoint was made for."""
        topology = await self.topology()
        for topic in self._topics:
            then, now = checkpoint.topics.get(topic.name), topology.topic_ids.get(topic.name)
            if now is None:
                raise TopicReplaced.of(topic.name, "it has been deleted")
            if then and now and then != now:
                raise TopicReplaced.anew(topic.name, then, now)
            had_partitions = any(p != topic.name == topic_of(p) for p in checkpoint.positions)
            if self._admin is None and had_partitions and not topology.counts[topic]:
                raise TopicReplaced.of(topic.name, "its partitions are gone")
        return topology

    async def end(self, partition: str) -> Position:
        last = await self._last_message(partition)
        return () if last is None else end_of_entry(position_of(last.message_id()))

    async def locate(self, partition: str, moment_ms: int) -> Position:
        """The position that covers everything sent before the moment."""
        if (last := await self._last_message(partition)) is None:
            return ()
        if last.publish_timestamp() < moment_ms:
            return end_of_entry(position_of(last.message_id()))
        async with aclosing(await self.client.scan(partition, ())) as scan:
            await scan.seek(moment_ms)
            return position_of((await _first(scan, partition)).message_id())[:2]

    async def _last_message(self, partition: str) -> Any:
        async with aclosing(await self.client.scan(partition, None)) as from_end:
            # Asking is what moves it back to the last record. The answer is no if a marker follows that.
            if not await from_end.has_more():
                async with aclosing(await self.client.scan(partition, ())) as from_start:
                    if not await from_start.has_more():
                        return None
                await from_end.has_more()  # The partition's first record may have come in between.
            return await _first(from_end, partition)


async def _first(scan: Scan, partition: str) -> Any:
    if (message := await scan.first(REQUEST_TIMEOUT_S)) is None:
        raise Unavailable(
            f"Pulsar has a record in {partition} that it did not deliver. Check the broker's log, and that "
            "no producer sends chunked messages."
        )
    return message
