"""kafka://host:9092[,host:9092]/topic[,topic], where * in a topic's name stands for any text"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import datetime
from typing import Any

from aiokafka import TopicPartition

from headrace import (
    Baseline,
    Checkpoint,
    Chunk,
    ConfigError,
    Context,
    Description,
    Extent,
    Option,
    Position,
    RecordsLost,
    Source,
    Subscription,
    TopicSelection,
    Url,
)

from . import sampling
from ._client.consumer import start_consumer, stop_consumer
from .assignor import LoadAssignor
from .clock import now_ms
from .cluster import END, OLDEST, REQUESTS_PER_QUESTION, Cluster, Topology
from .errors import translated
from .loads import LoadMeter
from .login import OPTIONS, Login
from .partitions import name_of, next_offset, position_before
from .reader import KafkaReader
from .rewinds import UNKNOWN, Evidence, evidence_at, find_rewinds

_FETCH_TIMEOUT_S = 40.0  # aiokafka's own.
_TUNING: dict[str, Any] = {
    "heartbeat_interval_ms": 500,  # How soon a rebalance is noticed.
    "metadata_max_age_ms": 5000,  # How soon an added partition is.
    "max_partition_fetch_bytes": 2 << 20,
    "fetch_max_bytes": 8 << 20,
}
_NO_TOPIC_IDS = (
    "this broker gives no topic ids (Kafka 2.8 does), so a topic that is recreated and outgrows the "
    "checkpoint while nobody reads it cannot be told from the old one"
)


class KafkaSource(Source):
    subscription_word = "group"
    # A hot partition gets a pipeline to itself, which scaling counts on.
    places_by_load = True
    client_loggers = ("aiokafka",)
    selection: TopicSelection
    options = (
        # The least that a broker allows by default; after kill -9 of a whole runner, it is the pause.
        Option("session_timeout", "How long the group waits for a silent pipeline.", Option.duration, "6s"),
        Option("request_timeout", "How long to wait for a broker's answer.", Option.duration, "4s"),
        TopicSelection.option,
        *OPTIONS,
    )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.url, self.given_options)  # A copy has connections of its own.

    def __init__(self, url: Url | str, options: Mapping[str, object] | None = None) -> None:
        super().__init__(url, options)
        url = self.url
        login = Login(url, self.settings)
        self._connection: dict[str, Any] = {
            "bootstrap_servers": url.hosts(9092),
            "client_id": "headrace",
            "login": login,
        }
        self.request_timeout_s = self.settings["request_timeout"]
        self.selection = TopicSelection(names=self.topics, max_topics=self.settings["max_topics"])
        self._cluster = Cluster(self._connection, self.request_timeout_s)

    async def list_topics(self) -> Sequence[str]:
        return await self._cluster.list_topics() if self.selection.patterns else []

    async def describe(self) -> Description:
        topology = await self._topology()
        oldest, end = (
            await self._cluster.offsets(topology, OLDEST),
            await self._cluster.offsets(topology, END),
        )
        return Description(
            identity={"cluster": topology.cluster_id},
            topics=topology.topic_ids,
            partitions={
                name_of(p): Extent(
                    topic=p.topic, oldest=position_before(oldest[p]), end=position_before(end[p])
                )
                for p in sorted(topology.leaders)
            },
            blind_spots=[] if all(topology.topic_ids.values()) else [_NO_TOPIC_IDS],
        )

    async def losses(self, subscription: Subscription, description: Description) -> Sequence[RecordsLost]:
        checkpoint, topology = subscription.checkpoint, await self._topology(subscription.checkpoint)
        evidence = {
            p: Evidence.of(mark) if (mark := checkpoint.marks.get(name_of(p))) else Evidence(offset - 1)
            for p in topology.leaders
            if (offset := next_offset(checkpoint, p))
        }
        rewinds = await find_rewinds(self._cluster, topology, evidence)
        rewound = {rewind.partition for rewind in rewinds}
        removed = await super().losses(subscription, description)
        return [*rewinds, *(loss for loss in removed if loss.partition not in rewound)]

    async def baselines(self, subscription: Subscription) -> Mapping[str, Baseline]:
        checkpoint, topology = subscription.checkpoint, await self._topology(subscription.checkpoint)
        renewed = await self._renewed_marks(checkpoint, topology) if subscription.needs_deletes else {}
        return renewed | {
            name_of(p): Baseline(mark=evidence.mark())
            for p in topology.leaders
            if name_of(p) not in checkpoint.marks and (offset := next_offset(checkpoint, p))
            if (evidence := await evidence_at(self._cluster, topology, p, offset - 1))
        }

    async def sample(
        self, after: Mapping[str, Position], most: int, *, wants_schemas: bool
    ) -> Sequence[Chunk]:
        topology = await self._cluster.topology({*map(self.selection.topic_of, after)})
        partitions = {name_of(partition): partition for partition in topology.leaders}
        offsets = {
            partitions[name]: at[0] + 1 if at else 0 for name, at in after.items() if name in partitions
        }
        with translated(self._cluster.address):
            return await sampling.sample(self._connection, offsets, most)

    async def locate(self, moment: datetime) -> Mapping[str, Position]:
        topology = await self._topology()
        # The end first, or a record sent between the two questions would be skipped.
        end = await self._cluster.offsets(topology, END)
        found = await self._cluster.offsets(topology, max(round(moment.timestamp() * 1000), 0))
        return _positions({p: end[p] if offset < 0 else offset for p, offset in found.items()})

    async def committed(self, subscription: str) -> Mapping[str, Position]:
        if not (offsets := await self._cluster.committed(subscription, await self._topology())):
            raise ConfigError(
                f"the group {subscription!r} has no offsets for {self.url}. Check its name, or choose "
                "another start."
            )
        return _positions(offsets)

    async def subscribe(self, subscription: Subscription) -> None:
        partitions = (await self._topology(subscription.checkpoint)).leaders
        if offsets := {p: next_offset(subscription.checkpoint, p) for p in partitions}:
            await self._cluster.commit(subscription.name, offsets)

    async def unsubscribe(self, subscription: str) -> None:
        await self._cluster.delete_group(subscription)

    async def lag(self, subscription: Subscription) -> Mapping[str, int]:
        topology = await self._cluster.topology(self.selection.followed(subscription.checkpoint))
        ends = await self._cluster.offsets(topology, END)
        return {name_of(p): max(end - next_offset(subscription.checkpoint, p), 0) for p, end in ends.items()}

    async def evict(self, subscription: Subscription, consumer: str) -> None:
        await self._cluster.remove_member(subscription.name, consumer)

    async def close(self) -> None:
        await self._cluster.close()

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[KafkaReader]:
        connection: dict[str, Any] = self._connection | {"client_id": context.consumer}
        tuning: dict[str, Any] = _TUNING | {
            "request_timeout_ms": round(max(self.request_timeout_s, _FETCH_TIMEOUT_S) * 1000)
        }
        meter = LoadMeter()
        with translated(self._cluster.address):
            async with asyncio.timeout(REQUESTS_PER_QUESTION * self.request_timeout_s):
                consumer = await start_consumer(
                    **connection,
                    group_id=context.subscription.name,
                    partition_assignment_strategy=(LoadAssignor(meter),),
                    enable_auto_commit=False,
                    auto_offset_reset="none",  # Any other jumps over lost records in silence.
                    isolation_level="read_committed",
                    session_timeout_ms=round(self.settings["session_timeout"] * 1000),
                    consumer_timeout_ms=1000,
                    **tuning | (self.settings["client_options"] or {}),
                )
        try:
            async with aclosing(
                KafkaReader(consumer, self._cluster, self.selection, context, meter)
            ) as reader:
                yield reader
        finally:
            await stop_consumer(consumer)

    async def _renewed_marks(self, checkpoint: Checkpoint, topology: Topology) -> dict[str, Baseline]:
        """Of the partitions that have nothing new. A run that is caught up may end before it has a reader."""
        asked_ms, ends = now_ms(), await self._cluster.log_ends(topology)
        return {
            name_of(p): Baseline(mark=evidence._replace(since_ms=asked_ms).mark(), is_renewal=True)
            for p, end in ends.items()
            if end == next_offset(checkpoint, p) and (mark := checkpoint.marks.get(name_of(p)))
            if (evidence := Evidence.of(mark)).since_ms != UNKNOWN
        }

    async def _topology(self, checkpoint: Checkpoint | None = None) -> Topology:
        """Of the topics that are read under a checkpoint, or without one of all that match."""
        known = checkpoint.topics if checkpoint else await self.list_topics()
        topology = await self._cluster.topology(self.selection.among(known))
        if missing := [topic for topic in self.selection.named if topic not in topology.topic_ids]:
            raise ConfigError(
                f"Kafka at {self._cluster.address} has no topic {missing[0]!r}. Check the spelling, or "
                "create it: Headrace never does."
            )
        return topology


def _positions(offsets: Mapping[TopicPartition, int]) -> dict[str, Position]:
    return {name_of(partition): position_before(offset) for partition, offset in offsets.items()}
