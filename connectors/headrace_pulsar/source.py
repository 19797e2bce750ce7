"""pulsar://host:6650[,host:6650]/[tenant/namespace/]topic[,topic], or pulsar+ssl:// with TLS"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import datetime
from typing import Any

from headrace import (
    Baseline,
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

from . import sampling, subscriptions
from .admin import Admin, admin_url
from .cluster import Cluster
from .login import OPTIONS, Login
from .losses import Watch
from .reader import PulsarReader
from .schemas import Schemas
from .tasks import for_each
from .topics import Topic, names_in, topic_of, topics_in

_MAY_CREATE = (
    "this broker is too old to say that a topic is missing, so without admin_url a mistyped one is created"
)


class PulsarSource(Source):
    scheme = "pulsar"
    offers_schemas = True
    selection: TopicSelection
    options = (
        Option(
            "admin_url",
            "The broker's REST API, for lag and to notice a topic that was recreated.",
            admin_url,
        ),
        Option("prefetch", "The most records to fetch ahead in each partition.", Option.count, 1000),
        Option("prefetch_size", "The memory for what a pipeline fetches ahead.", Option.size, "80MiB"),
        TopicSelection.option,
        *OPTIONS,
    )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.url, self.given_options)  # A copy has connections of its own.

    def __init__(self, url: Url | str, options: Mapping[str, object] | None = None) -> None:
        super().__init__(url, options)
        url = self.url
        self._login = Login(url, self.settings)
        self._topics = topics_in(url.path)
        self.selection = TopicSelection(
            names=names_in(url.path),
            max_topics=self.settings["max_topics"],
            parse=names_in,
            topic_of=topic_of,
        )
        self._admin = Admin(self.settings["admin_url"], self._login) if self.settings["admin_url"] else None
        self._cluster = Cluster(self._login, self._admin)
        self._client = self._cluster.client
        self._watch = Watch()
        self.request_timeout_s = self._login.timeout_s

    @property
    def topics(self) -> Sequence[str]:
        return [topic.local_name for topic in self._topics]

    async def list_topics(self) -> set[str]:
        return await self._cluster.list_topics(self.selection)

    async def describe(self) -> Description:
        topology = await self._cluster.whole_topology(self.selection)
        ends = await for_each(topology.partitions, self._cluster.end)
        return Description(
            identity={},  # A cluster has only a name, and most are called the same.
            topics=topology.topic_ids,
            partitions={name: Extent(topic=topic_of(name), oldest=(), end=end) for name, end in ends.items()},
            blind_spots=[] if self._cluster.inspector.can_tell_missing else [_MAY_CREATE],
        )

    async def probe(self) -> str | None:
        if self._admin is not None or not (named := self.selection.named):
            return None
        # Asking an old broker about a topic can create it. Asking about a partition of it cannot.
        await self._cluster.inspector.partitions(Topic.parse(Topic.parse(named[0]).partitions(1)[0]))
        return None if self._cluster.inspector.can_tell_missing else _MAY_CREATE

    async def losses(self, subscription: Subscription, description: Description) -> Sequence[RecordsLost]:
        checkpoint = subscription.checkpoint
        found = await for_each(
            description.partitions,
            lambda p: self._cluster.loss(
                p, checkpoint.position(p), checkpoint.marks.get(p), needs_deletes=subscription.needs_deletes
            ),
        )
        return list(filter(None, found.values()))

    async def baselines(self, subscription: Subscription) -> Mapping[str, Baseline]:
        checkpoint = subscription.checkpoint
        unmarked = [
            p
            for p in (await self._cluster.topology(self.selection.followed(checkpoint))).partitions
            if p not in checkpoint.marks or checkpoint.marks[p].position < checkpoint.position(p)
        ]
        marks = await for_each(unmarked, lambda p: self._cluster.baseline(p, checkpoint.position(p)))
        return {partition: Baseline(mark=mark) for partition, mark in marks.items()}

    async def sample(
        self, after: Mapping[str, Position], most: int, *, wants_schemas: bool
    ) -> Sequence[Chunk]:
        chunks, schemas = await sampling.sample(self._client, after, most), Schemas(self._client)
        return [await schemas.attach(chunk) for chunk in chunks] if wants_schemas else chunks

    async def locate(self, moment: datetime) -> Mapping[str, Position]:
        moment_ms = max(round(moment.timestamp() * 1000), 0)
        partitions = (await self._cluster.whole_topology(self.selection)).partitions
        return await for_each(partitions, lambda partition: self._cluster.locate(partition, moment_ms))

    async def committed(self, subscription: str) -> Mapping[str, Position]:
        if (admin := self._admin) is None:
            raise ConfigError("only Pulsar's admin API shows where a subscription is: set admin_url")
        partitions = (await self._cluster.whole_topology(self.selection)).partitions
        found = await for_each(partitions, lambda partition: admin.acknowledged(partition, subscription))
        if not (positions := {partition: at for partition, at in found.items() if at is not None}):
            raise ConfigError(
                f"{self.url} has no subscription {subscription!r}. Check its name, or choose another start."
            )
        return positions

    async def subscribe(self, subscription: Subscription) -> None:
        name, checkpoint = subscription.name, subscription.checkpoint
        partitions = (await self._cluster.topology_for(self.selection, checkpoint)).partitions
        await for_each(
            partitions, lambda p: subscriptions.ensure(self._client, p, name, checkpoint.position(p))
        )

    async def unsubscribe(self, subscription: str) -> None:
        topics = self.selection.among(await self.list_topics())
        partitions = (await self._cluster.topology(topics)).partitions
        await for_each(partitions, lambda p: subscriptions.delete(self._client, p, subscription))

    async def resubscribe(self, old: str, new: Subscription) -> None:
        if old != new.name:
            return await super().resubscribe(old, new)
        # Deleting it, even for a moment, would let the broker drop its backlog.
        partitions = (await self._cluster.topology(self.selection.followed(new.checkpoint))).partitions
        await for_each(partitions, lambda p: subscriptions.rewind(self._client, p, old))
        return await self.subscribe(new)

    async def lag(self, subscription: Subscription) -> Mapping[str, int] | None:
        if (admin := self._admin) is None:
            return None

        async def stats_of(topic: Topic) -> dict[str, Any]:
            count = await admin.partitions(topic)
            return (
                {}
                if count is None and self.selection.matches(topic.name)
                else await admin.stats(topic, count or 0)
            )

        lag, topics = {}, map(Topic.parse, self.selection.followed(subscription.checkpoint))
        for found in (await for_each(topics, stats_of)).values():
            for partition, stats in found.items():
                if (records := estimate_lag(stats, subscription.name)) is None:
                    return None
                lag[partition] = records
        return lag

    async def close(self) -> None:
        await self._cluster.close()

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[PulsarReader]:
        # A client of its own, since closing that also ends a request to subscribe that was given up.
        cluster = Cluster(self._login, self._admin)
        try:
            reader = PulsarReader(
                cluster,
                self.selection,
                context,
                self._watch,
                most_prefetch=self.settings["prefetch"],
                prefetch_bytes=self.settings["prefetch_size"],
            )
            async with aclosing(reader):
                await reader.start()
                yield reader
        finally:
            await cluster.close()


def estimate_lag(stats: Mapping[str, Any], subscription: str) -> int | None:
    """Pulsar counts a backlog in entries and bytes, so records are worked out from their mean size."""
    if (backlog := stats.get("subscriptions", {}).get(subscription)) is None:
        return None
    entries: int = backlog["msgBacklog"]
    if entries <= 0:
        return 0
    # The counters start anew whenever a broker loads the topic.
    for way in ("In", "Out"):
        if size := stats.get(f"bytes{way}Counter"):
            return max(
                round(int(backlog["backlogSize"]) * int(stats[f"msg{way}Counter"]) / int(size)), entries
            )
    return None
