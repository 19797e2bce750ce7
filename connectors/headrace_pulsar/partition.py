"""Reading one partition without skipping a record.

A Failover subscription cannot be trusted with that. After a handoff the broker may send the newest messages
first and never the older ones, and its cursor may be past the checkpoint. So `reached` moves only to a record
that provably follows it, to a record that a scan of the topic itself found next, or to the checkpoint.
Whatever else the subscription delivers only says how far to scan.
"""

import asyncio
import logging
import math
import time
from bisect import bisect_right
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from itertools import takewhile
from operator import attrgetter, itemgetter
from typing import Any

from headrace import Chunk, Mark, Position, SourceChanged, TopicReplaced, Unavailable

from ._client.binding import Consumer, Received, Scan, envelope_of
from .inspector import Entry
from .losses import RENEW_AFTER_S, Empty, held_mark, hidden
from .positions import Run, follows, is_chunked, is_record, position_of, runs_of, written
from .prefetch import Prefetch, Shape
from .shared import Shared
from .stall import Stall, Step
from .subscriptions import hold_name, once_free
from .topics import topic_of

log = logging.getLogger("headrace")

# Between looks at a partition that the last look found read to its end.
_AT_END_S = 1.5
# How long a busy partition goes without a look at its last record.
_BUSY_S = 5.0
_SAMPLE_TIMEOUT_S = 1.0
# Asking where the second subscription is takes a connection, so only one look in so many does.
_LOOKS_PER_HOLD = 10
# Another runner's supervisor holds the subscription for a moment when it starts and when it ends.
_JOIN_TIMEOUT_S = 3.0
# The broker's activeConsumerFailoverDelayTimeMillis, by default.
_FAILOVER_DELAY_S = 1.0
# More records than these in that time are a backlog, which can wait: a scan costs far more than a consumer.
_MOST_BRIDGED = 5000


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
        self._hold: Consumer | None = None
        self._scan: Scan | None = None
        self._mark: Mark | None = None
        self._hold_due_s = -math.inf
        self._has_own_entry = False
        self._prefetch: Prefetch

    def cover(self, published: Position, mark: Mark | None) -> None:
        """Learn from the checkpoint, whoever moved it, and acknowledge that."""
        # An older mark would pass for that of a skip, and hide a loss beyond what is yet to be published.
        if max(published, mark.position if mark else ()) >= self._reached:
            self._mark = mark
        if published > self._reached:
            self._reached, self._overtaken = published, True
        if published > self._published:
            self._published = published
            self._acknowledge()

    async def open(self) -> None:
        shared = self._shared
        self._prefetch = Prefetch(
            await self._sample(), share_bytes=shared.share_bytes, most=shared.most_prefetch
        )
        subscribe_for_acks = partial(
            shared.client.subscribe_for_acks, self._name, hold_name(shared.context.subscription.name)
        )
        self._hold = await once_free(subscribe_for_acks, _JOIN_TIMEOUT_S)
        await self._last_position(await self._join())

    async def run(self) -> None:
        """Hand over records until cancelled."""
        if not self._has_own_entry:
            await self._check_front()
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
        await asyncio.gather(
            self._leave(), self._close_scan(), *([self._hold.aclose()] if self._hold else [])
        )

    def _acknowledge(self) -> None:
        for consumer, position in ((self._hold, self._published[:2]), (self._consumer, self._published)):
            if consumer is not None:
                consumer.ack(position)

    async def _sample(self) -> Shape:
        async with aclosing(await self._shared.client.scan(self._name, self._reached)) as scan:
            message = await scan.first(_SAMPLE_TIMEOUT_S) if await scan.has_more() else None
        if message is None:
            return Shape()
        position = position_of(message.message_id())
        self._has_own_entry = position[:2] == self._reached[:2]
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
        self._acknowledge()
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
        while self._reached < through and not self._overtaken and await self._is_coming(self._scan, through):
            await self._receive_scanned(self._scan)

    async def _is_coming(self, scan: Scan, through: Position) -> bool:
        if await scan.wait(self._shared.client.timeout_s):
            return True
        entries = await self._shared.cluster.inspector.entries(self._name, self._reached, through)
        # One that is merely late is not to be blamed, so only a chunk is.
        if chunks := list(takewhile(attrgetter("is_chunk"), (e for e in entries if self._is_unread(e.id)))):
            raise hidden(self._name, chunks)
        return False

    def _is_unread(self, entry: Position) -> bool:
        return (*entry, 0) > self._reached

    async def _check_front(self) -> None:
        """When the entry at `reached` is gone: raise any loss, and read what compaction has kept."""
        cluster, needs_deletes = self._shared.cluster, self._shared.context.subscription.needs_deletes
        is_watched = self._shared.watch.vouches(self._name, self._reached, time.monotonic())
        find_loss = partial(cluster.loss, self._name, needs_deletes=needs_deletes, is_watched=is_watched)
        # Another pipeline may move the checkpoint, and let the ledgers go, while the broker is asked.
        while loss := await find_loss(*(asked := (self._reached, self._mark))):
            await self._shared.reload()
            if asked == (self._reached, self._mark):
                raise loss
        if await cluster.is_compacted(self._name):
            await self._read_compacted(await cluster.first_entry(self._name))

    async def _read_compacted(self, until: Position) -> None:
        """Up to that entry, or without one to the end. Its gaps are records that were superseded."""
        empty = await self._shared.cluster.emptiness(self._name)
        opening = self._shared.client.scan(
            self._name, self._reached, prefetch=self._prefetch.count, compacted=True
        )
        async with aclosing(await opening) as scan:
            while await scan.has_more():
                if not await scan.wait(self._shared.client.timeout_s):
                    raise Unavailable(
                        f"Pulsar does not deliver the compacted records of {self._name}. Check its log."
                    )
                for run in runs_of((received := await scan.take()).messages):
                    if until and run.positions[0] >= until:
                        return
                    await self._hand_over(received, run, compacted=empty)

    async def _receive_scanned(self, scan: Scan) -> int:
        """Returns how many records came."""
        async with self._shared.turn:
            await self._hand_over_scanned(received := await scan.take())
        return len(received.messages)

    async def _hand_over_scanned(self, received: Received) -> None:
        """The scan shows that no record lies in its gaps. The broker shows whether something else does."""
        runs = runs_of(received.messages)
        entries: list[Entry] | None = None
        for run in runs:
            if (first := run.positions[0]) > self._reached and not follows(self._reached, first):
                self._refuse_unsupported(received.messages[run.start])
                start, until = self._reached, runs[-1].positions[0]
                if entries is None:
                    entries = await self._shared.cluster.inspector.entries(self._name, start, until)
                    if not entries or entries[-1].id < until[:2]:
                        raise Unavailable(f"Pulsar no longer delivers {written(until)} of {self._name}")
                    if not start or entries[0].id[0] > start[0]:
                        await self._check_front()
                if unseen := [
                    entry for entry in entries if self._is_unread(entry.id) and entry.id < first[:2]
                ]:
                    raise hidden(self._name, unseen)
            await self._hand_over(received, run)

    async def _hand_over(self, received: Received, run: Run, *, compacted: Empty | None = None) -> None:
        """Hand over the part of a run that is new, given that nothing lies between `reached` and it.

        No subscription holds records of the `compacted` form, so they get the mark of an empty partition.
        """
        skip = bisect_right(run.positions, self._reached)
        positions = run.positions[skip:]
        new = slice(run.start + skip, run.start + len(run.positions))
        messages, payloads = received.messages[new], received.payloads[new]
        # An encrypted entry stays whole, and so passes for one record.
        singles = (at for at, position in enumerate(positions) if position[3] == 1)
        count = next((at for at in singles if messages[at].encryption_context()), len(positions))
        if count:
            self._reached = positions[count - 1]
            self._shared.watch.note_record(self._name, self._reached, messages[count - 1].publish_timestamp())
            self._mark = compacted.mark(self._reached) if compacted else held_mark(self._reached)
            chunk = self._chunk(positions[:count], messages[:count], payloads[:count])
            await self._shared.hand_over(_without_blanks(chunk) if compacted else chunk)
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
            mark=self._mark,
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
        self._acknowledge()  # The last one may have gone down with its connection.
        if (last := await self._last_position(consumer)) <= (reached := self._reached):
            if not last or await self._has_hold_expired():
                await self._note_empty(reached)
            self._shared.watch.note(self._name, self._reached, time.monotonic())
        step = self._stall.step(reached=self._reached, last=last, now_s=time.monotonic())
        if step is Step.ASK_AGAIN:
            consumer.ask_again()
        elif step is Step.FILL:
            await self._fill(last)
        return last

    async def _has_hold_expired(self) -> bool:
        """Then the next rollover deletes the checkpoint's ledger, though nothing is lost."""
        if Empty.of(self._mark, self._reached):
            return True
        if self._reached != self._published or time.monotonic() < self._hold_due_s:
            return False
        self._hold_due_s = time.monotonic() + _LOOKS_PER_HOLD * self._shared.idle_s
        hold = hold_name(self._shared.context.subscription.name)
        return await self._shared.cluster.inspector.acknowledged(self._name, hold) >= self._reached[:2]

    async def _note_empty(self, reached: Position) -> None:
        empty = Empty.of(self._mark, reached)
        if empty is None or empty.age_s > RENEW_AFTER_S:
            await self._check_front()
            empty = await self._shared.cluster.emptiness(self._name)
            if reached != self._reached:  # Records have come meanwhile, so it is not empty.
                return
            self._mark = mark = empty.mark(reached)
            await self._shared.hand_over(Chunk(topic=topic_of(self._name), partition=self._name, mark=mark))

    async def _last_position(self, consumer: Consumer) -> Position:
        published = self._published  # First, or it could be newer than the answer.
        last = await consumer.last_position()
        # Ledger ids only rise within a cluster. Going on would drop every new record as a repeat.
        if last and is_record(published) and published[:2] > last[:2]:
            evidence = f"{self._name} ends at {written(last)}, before the checkpoint's {written(published)}"
            raise TopicReplaced.of(topic_of(self._name), evidence)
        return last

    def _refuse_unsupported(self, message: Any) -> None:
        if is_chunked(message.message_id()):
            problem = "is chunked, and the client can lose such messages in silence. Turn chunking off"
        elif message.encryption_context():
            problem = "is encrypted, and Headrace has no keys. Turn encryption off"
        else:
            return
        position = written(position_of(message.message_id()))
        raise SourceChanged(
            f"the message at {position} of {self._name} {problem} in its producer, and send it again.",
            partition=self._name,
            resume=position,
        )


def _without_blanks(chunk: Chunk) -> Chunk:
    """Compaction leaves a blank for each record that it removes from a batch, and the client delivers it."""
    kept = [index for index, payload in enumerate(chunk.payloads) if payload]
    return replace(chunk.select(kept), through=chunk.positions[-1])
