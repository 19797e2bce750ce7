"""The in-memory broker, behaving as badly as the real ones were seen to, within the contract of `Reader`."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

from headrace import TopicSelection, Unavailable
from headrace.testing.memory import MemoryBroker, MemorySource
from headrace.testing.memory.readers import OrderedReader, SharedReader, release

from .loop import PROCESS

TOPIC = "events"
# Takes a position and is never delivered: an aborted record, or one outside the subject filter.
HIDDEN = b"hidden"


class ReaderBug(Exception):
    """Crashes a pipeline."""


class Broker(MemoryBroker):
    def __init__(self, world, *, shared):
        super().__init__(shared=shared, name="simulated", ack_wait_s=world.random.choice([0.05, 0.3, 1.5]))
        self.world = world
        self.session_s = world.random.choice([0.1, 0.5, 1.5])
        self.readers = []
        world.on_freeze.append(lambda process: world.later(self.session_s, self._expel, process))

    @property
    def logs(self):
        return self.stored[TOPIC].logs

    def check_up(self):
        if PROCESS.get().is_dead:
            raise Unavailable("the process is dead")
        super().check_up()

    def _expel(self, process):
        for reader in self.readers:
            if reader.process is process and process.is_frozen:
                reader.expel()


class _Unruly:
    def __init__(self, broker, judge, context):
        super().__init__(broker, TopicSelection(names=[TOPIC], max_topics=1), context)
        self.process = PROCESS.get()
        self.is_zombie = False
        self.returned = []
        self.acknowledged = context.subscription.checkpoint
        self._world = broker.world
        self._judge = judge
        self._is_broken = False

    def expel(self):
        self.is_zombie = True
        super().leave()

    def leave(self):
        try:
            self._broker.check_up()
        except Unavailable:
            # Its partitions and messages wait until it is evicted or its session ends.
            self._world.later(self._broker.session_s, super().leave)
        else:
            super().leave()

    async def read(self, max_bytes, timeout_s):
        world = self._world
        if self._is_broken:
            world.fail("a reader was read again after an error or a cancellation")
        self._is_broken = True
        if chunks := await super().read(max_bytes, timeout_s):
            chunks = [self._deliver(chunk) for chunk in chunks]
            chunks = [chunk for chunk in chunks if chunk or chunk.through]
            if world.random.random() < 0.3:
                await asyncio.sleep(world.delay_s(0.02))  # A drain that comes now makes it drop them.
            if world.happens("read that fails and drops records"):
                raise Unavailable("the connection was lost")
            if world.happens("bug in the reader"):
                raise ReaderBug
            world.note("read", *((chunk.partition, chunk.positions, chunk.through) for chunk in chunks))
        self._is_broken = False
        self.returned += chunks
        return chunks

    async def ack(self, chunks, checkpoint):
        world = self._world
        self._broker.check_up()
        self._judge.check_ack(chunks, checkpoint)
        if self.is_zombie and chunks:
            world.note("zombie that acks")
            self.is_zombie = not self._broker.shared  # A shared stream has no group to join again.
        if world.random.random() < 0.3:
            await asyncio.sleep(world.delay_s(0.02))
        if world.happens("ack lost in silence"):
            self._forget_ack()
        else:
            fails = world.happens("ack that fails")
            if not fails or world.random.random() < 0.5:
                await super().ack(chunks, checkpoint)
            if fails:
                raise Unavailable("the ack timed out")
        world.note("ack", checkpoint.positions)
        if checkpoint.continues(self.acknowledged):  # One made on assignment can be overtaken by a later one.
            self.acknowledged = checkpoint

    def _deliver(self, chunk):
        random = self._world.random
        if chunk and self._world.happens("replay"):
            # The buffer runs backwards, as after a handoff there and back.
            indexes = [index for (index,) in chunk.positions]
            cut = random.randrange(len(indexes)) + 1
            last = random.randint(max(indexes[cut - 1] - 3, 0), indexes[cut - 1])
            indexes[cut:cut] = range(max(last - random.randrange(3), 0), last + 1)
            self._room = 1 << 20
            [log] = [log for log in self._broker.logs if log.name == chunk.partition]
            chunk = self._chunk(log, indexes, through=chunk.through)
        if HIDDEN in chunk.payloads:
            self._world.note("gap in the positions")
            chunk = self._pass_hidden(chunk)
            chunk = chunk.select([index for index, payload in enumerate(chunk.payloads) if payload != HIDDEN])
        return chunk


class UnrulyOrderedReader(_Unruly, OrderedReader):
    _believed = None
    _notices_at_s = None

    def _assigned(self):
        """It goes on with the partitions that it had for a while, beside their new owner."""
        world, actual = self._world, super()._assigned()
        if self._believed and (self.is_zombie or _names(actual) != _names(self._believed)):
            if self._notices_at_s is None:
                self._notices_at_s = world.loop.now + world.random.choice([0, 0.2, 1])
            if world.loop.now < self._notices_at_s:
                lost = [log for log in self._believed if log.name not in _names(actual)]
                if any(self._next[log.name] < len(log.records) for log in lost):
                    world.note("overlap of two owners")
                return self._believed
        if self.is_zombie:
            self.is_zombie = False
            self.join()
            actual = super()._assigned()
        self._believed, self._notices_at_s = actual, None
        return actual

    def _forget_ack(self):
        """What the broker has not heard of, it sends again."""
        for log in self._broker.logs:
            if log.name in self._next:
                self._next[log.name] = min(self._next[log.name], self._cursor(log).floor + 1)
        self._broker.notify()

    def _pass_hidden(self, chunk):
        return replace(chunk, through=max(chunk.positions))


class UnrulySharedReader(_Unruly, SharedReader):
    async def _look(self):
        [log] = self._broker.logs
        me, now = self._context.consumer, self._world.loop.now
        if any(holder not in ("", me) and due <= now for holder, due in self._cursor(log).out.values()):
            self._world.note("redelivery of what another holds")
        return await super()._look()

    def _forget_ack(self):
        """They come again after `ack_wait_s`."""

    def _pass_hidden(self, chunk):
        cursor = self._cursor(self._broker.logs[0])
        for (index,), payload in zip(chunk.positions, chunk.payloads, strict=True):
            if payload == HIDDEN:
                cursor.out.pop(index, None)
        cursor.floor = min(cursor.out, default=cursor.unsent) - 1
        return chunk


class Source(MemorySource):
    def __init__(self, url, judge):
        super().__init__(url, {})
        self._judge = judge

    async def subscribe(self, subscription):
        self._broker.check_up()
        self._judge.check_ack((), subscription.checkpoint)
        await super().subscribe(subscription)

    async def evict(self, subscription, consumer):
        self._broker.check_up()
        self._broker.world.note("eviction", consumer)
        release(self._broker, self._group(subscription), consumer)

    @asynccontextmanager
    async def open(self, context):
        broker = self._broker
        await asyncio.sleep(broker.world.delay_s(0.02))
        async with super().open(context) as reader:
            broker.world.note("open", context.consumer)
            broker.readers.append(reader)
            try:
                yield reader
            finally:
                broker.readers.remove(reader)
            self._judge.check_drained(reader.returned, reader.acknowledged)

    def _reader(self, context):
        return (UnrulyOrderedReader if self.ordered else UnrulySharedReader)(
            self._broker, self._judge, context
        )


def _names(logs):
    return {log.name for log in logs}
