"""memory://broker/topic[,topic]"""

from bisect import bisect_left
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime

from headrace import (
    Chunk,
    ConfigError,
    Context,
    Description,
    Extent,
    Position,
    Reader,
    Source,
    Subscription,
    TopicSelection,
    Url,
)

from .broker import BROKERS, Group, Log
from .readers import MemoryReader, OrderedReader, SharedReader, advance, release


class MemorySource(Source):
    options = (TopicSelection.option,)
    selection: TopicSelection

    def __init__(self, url: Url, options: Mapping[str, object]) -> None:
        super().__init__(url, options)
        if (broker := BROKERS.get(url.authority)) is None:
            raise ConfigError(
                f"this process has no in-memory broker named {url.authority!r}. Make a MemoryBroker, "
                'take the URL from its url(), and use executor="tasks".'
            )
        self._broker = broker
        self.ordered = not broker.shared
        self.selection = TopicSelection(names=self.topics, max_topics=self.settings["max_topics"])

    async def list_topics(self) -> Sequence[str]:
        self._broker.check_up()
        return list(self._broker.stored)

    async def describe(self) -> Description:
        logs = self._logs()
        return Description(
            identity={"broker": self._broker.address},
            topics={log.topic: self._broker.stored[log.topic].id for log in logs},
            partitions={
                log.name: Extent(topic=log.topic, oldest=_before(log.oldest), end=_before(len(log.records)))
                for log in logs
            },
        )

    async def sample(
        self, after: Mapping[str, Position], most: int, *, wants_schemas: bool
    ) -> Sequence[Chunk]:
        chunks = []
        for log in (log for log in self._logs() if log.name in after):
            first = (after[log.name] or (-1,))[0] + 1
            records = log.records[first : first + most]
            most -= len(records)
            chunks.append(
                Chunk(
                    topic=log.topic,
                    partition=log.name,
                    positions=[(first + index,) for index in range(len(records))],
                    payloads=[record.payload for record in records],
                    messages=[record.envelope for record in records],
                )
            )
        return chunks

    async def locate(self, moment: datetime) -> Mapping[str, Position]:
        at_ms = moment.timestamp() * 1000
        return {
            log.name: _before(
                bisect_left(log.records, at_ms, log.oldest, key=lambda r: r.envelope.timestamp_ms or 0)
            )
            for log in self._logs()
        }

    async def committed(self, subscription: str) -> Mapping[str, Position]:
        if (group := self._broker.groups.get(subscription)) is None:
            raise ConfigError(f"there is no subscription {subscription!r}. Check its name.")
        return {partition: _before(cursor.floor + 1) for partition, cursor in group.cursors.items()}

    async def subscribe(self, subscription: Subscription) -> None:
        self._broker.check_up()
        advance(self._broker, self._group(subscription), subscription.checkpoint)

    async def unsubscribe(self, subscription: str) -> None:
        self._broker.groups.pop(subscription, None)

    async def lag(self, subscription: Subscription) -> Mapping[str, int]:
        checkpoint, logs = subscription.checkpoint, self._logs()
        above = {partition: len(sequences) for partition, sequences in checkpoint.sequences.items()}
        return {
            log.name: max(len(log.records) - 1 - checkpoint.floor(log.name) - above.get(log.name, 0), 0)
            for log in logs
        }

    async def evict(self, subscription: Subscription, consumer: str) -> None:
        release(self._broker, self._group(subscription), consumer)

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Reader]:
        await self.subscribe(context.subscription)
        reader = self._reader(context)
        reader.join()
        try:
            yield reader
        finally:
            reader.leave()

    def _reader(self, context: Context) -> MemoryReader:
        return (OrderedReader if self.ordered else SharedReader)(self._broker, self.selection, context)

    def _group(self, subscription: Subscription) -> Group:
        return self._broker.groups.setdefault(subscription.name, Group())

    def _logs(self) -> list[Log]:
        self._broker.check_up()
        if missing := [name for name in self.selection.named if name not in self._broker.stored]:
            raise ConfigError(f"the in-memory broker has no topic {missing[0]!r}. Create it first.")
        with self._broker.lock:
            stored = self._broker.stored
            return [log for name in self.selection.among(stored) for log in stored[name].logs]


def _before(index: int) -> Position:
    return (index - 1,) if index else ()
