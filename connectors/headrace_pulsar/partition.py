"""Reading one partition without skipping a record.

A Failover subscription cannot be trusted with that. After a handoff the broker may send the newest messages
first and never the older ones, and its cursor may be past the checkpoint. So `reached` moves only to a record
that provably follows it, to a record that a scan of the topic itself found next, or to the checkpoint.
Whatever else the subscription delivers only says how far to scan.
"""

import asyncio
import logging
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

from headrace import Chunk, Context, Position, RecordsLost, SourceChanged, TopicReplaced

from .client import REQUEST_TIMEOUT_S, Client, Consumer, Received, Scan, envelope_of
from .positions import Run, end_of_entry, follows, is_chunked, is_record, position_of, runs_of
from .prefetch import Appetite, Prefetch, Shape
from .stall import Stall, Step
from .subscriptions import once_free
from .topics import topic_of

log = logging.getLogger("headrace")

_IDLE_S = 0.5
# Between looks at a partition that the last look found read to its end.
_AT_END_S = 1.5
# How long a busy partition goes without a look at its last record.
_BUSY_S = 5.0
_SAMPLE_TIMEOUT_S = 1.0
# Another runner's supervisor holds the subscription for a moment when it starts and when it ends.
_JOIN_TIMEOUT_S = 3.0
# The broker's activeConsumerFailoverDelayTimeMillis, by default.
_FAILOVER_DELAY_S = 1.0
# More records than these in that time are a backlog, which can wait: a scan costs far more than a consumer.
_MOST_BRIDGED = 5000


@dataclass(slots=True, kw_only=True)
class Shared:
    """What the partitions of one pipeline have in common."""

    client: Client
    context: Context
    most_prefetch: int
    prefetch_bytes: int
    reload: Callable[[], Awaitable[None]]
    hand_over: Callable[[Chunk], Awaitable[None]]
    partitions: int = 1
    appetite: Appetite = field(default_factory=Appetite)
    # Held from taking records until they are handed over, so that memory does not grow with the partitions.
    turn: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))

    @property
    def share_bytes(self) -> int:
        return int(self.prefetch_bytes * self.appetite.fraction) // self.partitions

    @property
    def idle_s(self) -> float:
        """Each idle partition asks the broker a question this often, which makes 50 a second at most."""
        return max(_IDLE_S, self.partitions / 50)


class PartitionReader:
    def __init__(self, name: str, shared: Shared) -> None:
        self._name = name
        self._shared = shared
        self._published: Position = ()
        # Everything up to here is published, or has been handed over.
        self._reached: Position = ()
        self._overtaken = False
        self._stall = Stall()
        self._consumer: Consumer | None = None
        self._scan: Scan | None = None
        self._prefetch: Prefetch

    def cover(self, published: Position) -> None:
        """Learn from the checkpoint, whoever moved it, and acknowledge that."""
        if published > self._reached:
            self._reached, self._overtaken = published, True
        if published > self._published:
            self._published = published
            if self._consumer is not None:
                self._consumer.ack(published)

    async def open(self) -> None:
        shared = self._shared
        self._prefetch = Prefetch(
            await self._sample(), share_bytes=shared.share_bytes, most=shared.most_prefetch
        )
        await self._last_position(await self._join())

    async def run(self) -> None:
        """Hand over records until cancelled."""
        looked_at, is_at_end = time.monotonic(), False
        while True:
            consumer = self._consumer or await self._rejoin()
            wait_s, is_at_end = max(self._shared.idle_s, _AT_END_S if is_at_end else 0), False
            if not await consumer.wait(wait_s):
                await self._close_scan()
                is_at_end = await self._look_at_tail(consumer) <= self._reached
                looked_at = time.monotonic()
            elif beyond_gap := await self._receive(consumer):
                await self._fill(beyond_gap)
            elif time.monotonic() - looked_at > _BUSY_S and self._consumer is not None:
                await self._last_position(consumer)
                looked_at = time.monotonic()

    async def close(self) -> None:
        await asyncio.gather(self._leave(), self._close_scan())

    async def _sample(self) -> Shape:
        async with aclosing(await self._shared.client.scan(self._name, self._reached)) as scan:
            message = await scan.first(_SAMPLE_TIMEOUT_S) if await scan.has_more() else None
        if message is None:
            return Shape()
        position = position_of(message.message_id())
        # A partition's oldest record follows nothing, and this saves scanning for it again.
        self._reached = self._reached or position[:2]
        size_bytes = message.length() + envelope_of(message).size_bytes()
        return Shape(record_bytes=size_bytes, entry_records=position[3])

    async def _join(self) -> Consumer:
        context = self._shared.context
        join = partial(
            self._shared.client.join,
            self._name,
            context.subscription.name,
            name=context.consumer,
            prefetch=self._prefetch.count,
        )
        self._consumer = await once_free(join, _JOIN_TIMEOUT_S)
        self._consumer.ack(self._published)
        return self._consumer

    async def _rejoin(self) -> Consumer:
        """The broker sends a consumer nothing for a while after it joins, so read the topic until then."""
        await self._close_scan()
        consumer = await self._join()
        until, records = time.monotonic() + _FAILOVER_DELAY_S, 0
        scan = await self._shared.client.scan(self._name, self._reached, prefetch=self._prefetch.count_beside)
        async with aclosing(scan):
            while records < _MOST_BRIDGED and (left_s := until - time.monotonic()) > 0:
                if await scan.wait(left_s):
                    records += await self._receive_scanned(scan)
        return consumer

    async def _leave(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            await consumer.aclose()

    async def _close_scan(self) -> None:
        scan, self._scan = self._scan, None
        if scan is not None:
            await scan.aclose()

    async def _receive(self, consumer: Consumer) -> Position:
        """Hand over what provably comes next. If more came than that, return the highest position of it."""
        async with self._shared.turn:
            received = await consumer.take()
            if not (runs := runs_of(received.messages)):
                return ()
            if self._adapt_prefetch(received, runs):
                await self._leave()  # Now, since handing over may take long and the client goes on fetching.
            before = self._reached
            for run in runs:
                if run.positions[0] > self._reached and not follows(self._reached, run.positions[0]):
                    self._refuse_unsupported(received.messages[run.start])
                    return max(run.positions[-1] for run in runs)
                await self._hand_over(received, run)
        # While gaps keep coming, as they do between transactions, one scan serves them all.
        if self._reached > before:
            await self._close_scan()
        return ()

    async def _fill(self, through: Position) -> None:
        """Read from the topic itself. It may stop short, since the gap then only shows again."""
        if self._scan is None:
            await self._shared.reload()  # After most handoffs, the last owner has published the gap.
        elif self._overtaken:
            await self._close_scan()
        self._overtaken = False
        if self._reached >= through:
            return
        if self._scan is None:
            log.debug("%s: filling a gap from the topic, after %s", self._name, self._reached)
            self._scan = await self._shared.client.scan(
                self._name, self._reached, prefetch=self._prefetch.count
            )
        while self._reached < through and not self._overtaken and await self._scan.wait(REQUEST_TIMEOUT_S):
            await self._receive_scanned(self._scan)

    async def _receive_scanned(self, scan: Scan) -> int:
        """Returns how many records came."""
        async with self._shared.turn:
            await self._hand_over_scanned(received := await scan.take())
        return len(received.messages)

    async def _hand_over_scanned(self, received: Received) -> None:
        for run in runs_of(received.messages):
            if (first := run.positions[0]) > self._reached and not follows(self._reached, first):
                self._refuse_unsupported(received.messages[run.start])
                if is_record(self._reached) and self._reached < (last := end_of_entry(self._reached)):
                    ledger, entry, index, size = self._reached
                    lost = (ledger, entry, index + 1, size)
                    raise RecordsLost.between(
                        self._name, lost, last, cause="the namespace's retention or TTL"
                    )
            await self._hand_over(received, run)

    async def _hand_over(self, received: Received, run: Run) -> None:
        """Hand over the part of a run that is new, given that nothing lies between `reached` and it."""
        skip = bisect_right(run.positions, self._reached)
        positions = run.positions[skip:]
        new = slice(run.start + skip, run.start + len(run.positions))
        messages, payloads = received.messages[new], received.payloads[new]
        # An encrypted entry stays whole, and so passes for one record.
        singles = (at for at, position in enumerate(positions) if position[3] == 1)
        count = next((at for at in singles if messages[at].encryption_context()), len(positions))
        if count:
            self._reached = positions[count - 1]
            await self._shared.hand_over(self._chunk(positions[:count], messages[:count], payloads[:count]))
        if count < len(positions):
            self._refuse_unsupported(messages[count])

    def _chunk(self, positions: list[Position], messages: list[Any], payloads: list[bytes]) -> Chunk:
        values: list[bytes | None] = list(payloads)
        if not all(payloads):
            values = [None if m.has_null_value() else p for m, p in zip(messages, payloads, strict=True)]
        return Chunk(
            topic=topic_of(self._name),
            partition=self._name,
            positions=positions,
            payloads=values,
            messages=messages,
            open_envelope=envelope_of,
        )

    def _adapt_prefetch(self, received: Received, runs: list[Run]) -> bool:
        records = len(received.payloads)
        shape = Shape(
            record_bytes=received.size_bytes // records,
            entry_records=max(map(itemgetter(3), runs[-1].positions)),
        )
        return self._prefetch.adapt(shape, records, share_bytes=self._shared.share_bytes)

    async def _look_at_tail(self, consumer: Consumer) -> Position:
        """No later record will reveal a gap at the end of a quiet partition. This also shows an outage."""
        consumer.ack(self._published)  # The last one may have gone down with its connection.
        last = await self._last_position(consumer)
        step = self._stall.step(reached=self._reached, last=last, now_s=time.monotonic())
        if step is Step.ASK_AGAIN:
            consumer.ask_again()
        elif step is Step.FILL:
            await self._fill(last)
        return last

    async def _last_position(self, consumer: Consumer) -> Position:
        published = self._published  # First, or it could be newer than the answer.
        last = await consumer.last_position()
        # Ledger ids only rise within a cluster. Going on would drop every new record as a repeat.
        if last and is_record(published) and published[:2] > last[:2]:
            evidence = f"{self._name} ends at {_written(last)}, before the checkpoint's {_written(published)}"
            raise TopicReplaced.of(topic_of(self._name), evidence)
        return last

    def _refuse_unsupported(self, message: Any) -> None:
        if is_chunked(message.message_id()):
            problem = "is chunked, and the client can lose such messages in silence. Turn chunking off"
        elif message.encryption_context():
            problem = "is encrypted, and Headrace has no keys. Turn encryption off"
        else:
            return
        position = _written(position_of(message.message_id()))
        raise SourceChanged(
            f"the message at {position} of {self._name} {problem} in its producer, and send it again.",
            partition=self._name,
            resume=position,
        )


def _written(position: Position) -> str:
    return ":".join(map(str, position))
