"""Reading from the in-memory broker, in its two modes."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable, Sequence

from headrace import (
    RECORD_OVERHEAD_BYTES,
    Checkpoint,
    Chunk,
    Context,
    Reader,
    RecordsLost,
    TopicReplaced,
    TopicSelection,
)

from .broker import Cursor, Group, Log, MemoryBroker


class MemoryReader(Reader):
    def __init__(self, broker: MemoryBroker, topics: TopicSelection, context: Context) -> None:
        self._broker = broker
        self._topics = topics
        self._context = context
        self._checkpoint = context.subscription.checkpoint
        self._group = broker.groups.setdefault(context.subscription.name, Group())
        self._room = 0
        self._has_joined = False

    def join(self) -> None:
        with self._broker.lock:
            self._group.members.append(self._context.consumer)
            self._has_joined = True
        self._broker.notify()

    def leave(self) -> None:
        # Only once, since the pipeline's next reader joins under the same name.
        has_joined, self._has_joined = self._has_joined, False
        release(self._broker, self._group, self._context.consumer, is_member=has_joined)

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout_s
        self._room = max_bytes
        if self._topics.patterns and not self._checkpoint.topics.keys() >= {
            *self._topics.among(self._broker.topics())
        }:
            self._checkpoint = await self._context.reload()
        while True:
            change = self._broker.next_change()
            try:
                self._broker.check_up()
                if (chunks := await self._look()) or loop.time() >= deadline:
                    return chunks
                await asyncio.wait([change], timeout=deadline - loop.time())
            finally:
                change.cancel()

    @abstractmethod
    async def _look(self) -> list[Chunk]: ...

    def _logs(self) -> list[Log]:
        logs = []
        for name in self._topics.followed(self._checkpoint):
            if (topic := self._broker.stored.get(name)) is None:
                if self._topics.matches(name):
                    continue
                raise TopicReplaced.of(name, "it has been deleted")
            if (then := self._checkpoint.topics.get(name, topic.id)) != topic.id:
                raise TopicReplaced.anew(name, then, topic.id)
            logs += topic.logs
        return logs

    def _cursor(self, log: Log) -> Cursor:
        return self._group.cursors.setdefault(log.name, Cursor())

    def _chunk(self, log: Log, wanted: Iterable[int], *, through: tuple[int, ...] = ()) -> Chunk:
        """As many of `wanted` as this read has room for."""
        indexes = []
        for index in wanted:
            if self._room <= 0:
                break
            if index < log.oldest:
                raise RecordsLost.between(log.name, (index,), (log.oldest - 1,), cause="retention")
            payload, envelope = log.records[index]
            self._room -= len(payload or b"") + envelope.size_bytes() + RECORD_OVERHEAD_BYTES
            indexes.append(index)
        return Chunk(
            topic=log.topic,
            partition=log.name,
            positions=[(index,) for index in indexes],
            payloads=[log.records[index].payload for index in indexes],
            messages=[log.records[index].envelope for index in indexes],
            through=through,
        )


class OrderedReader(MemoryReader):
    """Partition i belongs to member i mod n."""

    def __init__(self, broker: MemoryBroker, topics: TopicSelection, context: Context) -> None:
        super().__init__(broker, topics, context)
        self._next: dict[str, int] = {}

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        self._broker.check_up()
        advance(self._broker, self._group, checkpoint)

    def _assigned(self) -> list[Log]:
        members, me = sorted(self._group.members), self._context.consumer
        return self._logs()[members.index(me) :: len(members)] if me in members else []

    async def _look(self) -> list[Chunk]:
        mine = self._assigned()
        if {log.name for log in mine} != self._next.keys():
            checkpoint = await self._context.reload()
            self._next = {log.name: checkpoint.floor(log.name) + 1 for log in mine}
            await self.ack((), checkpoint)
        # The one furthest behind first, so that none starves.
        mine.sort(key=lambda log: self._next[log.name])
        chunks = [self._chunk(log, range(self._next[log.name], len(log.records))) for log in mine]
        for chunk in chunks:
            self._next[chunk.partition] += len(chunk)
        return list(filter(None, chunks))


class SharedReader(MemoryReader):
    """Any member gets the next records, and those that stay unacknowledged come again."""

    def __init__(self, broker: MemoryBroker, topics: TopicSelection, context: Context) -> None:
        super().__init__(broker, topics, context)
        self._told: dict[str, int] = {}

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        self._broker.check_up()
        self._checkpoint = checkpoint
        with self._broker.lock:
            for chunk in chunks:
                cursor = self._group.cursors.get(chunk.partition, Cursor())
                for (index,) in chunk.positions:
                    cursor.out.pop(index, None)
                cursor.floor = min(cursor.out, default=cursor.unsent) - 1
        self._broker.notify()

    async def _look(self) -> list[Chunk]:
        now, chunks = asyncio.get_running_loop().time(), []
        with self._broker.lock:
            for log in self._logs():
                cursor = self._cursor(log)
                overdue = sorted(index for index, (_, due) in cursor.out.items() if due <= now)
                fresh = range(cursor.unsent, min(len(log.records), cursor.unsent + max(self._room, 0)))
                has_risen = cursor.floor > self._told.get(log.name, self._checkpoint.floor(log.name))
                chunk = self._chunk(log, (*overdue, *fresh), through=(cursor.floor,) if has_risen else ())
                for (index,) in chunk.positions:
                    cursor.out[index] = (self._context.consumer, now + self._broker.ack_wait_s)
                    cursor.unsent = max(cursor.unsent, index + 1)
                if chunk or has_risen:
                    self._told[log.name] = cursor.floor
                    chunks.append(chunk)
        return chunks


def advance(broker: MemoryBroker, group: Group, checkpoint: Checkpoint) -> None:
    """Acknowledge everything up to the checkpoint's positions."""
    with broker.lock:
        for partition, (floor,) in checkpoint.positions.items():
            cursor = group.cursors.setdefault(partition, Cursor())
            cursor.floor, cursor.unsent = max(cursor.floor, floor), max(cursor.unsent, floor + 1)


def release(broker: MemoryBroker, group: Group, consumer: str, *, is_member: bool = True) -> None:
    with broker.lock:
        if is_member and consumer in group.members:
            group.members.remove(consumer)
        for cursor in group.cursors.values():
            cursor.out |= {
                index: ("", 0.0) for index, (holder, _) in cursor.out.items() if holder == consumer
            }
    broker.notify()
