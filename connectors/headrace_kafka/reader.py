"""One member of the consumer group.

The group decides only who reads what. Where to read from is the checkpoint's say: after every rebalance, and
after every error that aiokafka survives, whatever it fetched is dropped and each partition is sought anew.
The callbacks do no I/O, since records flow while they run and their exceptions are swallowed.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from headrace import (
    Checkpoint,
    Chunk,
    Context,
    Reader,
    RecordsLost,
    TopicReplaced,
    TopicSelection,
)

from ._client.consumer import answers_of, check_login, has_error_waiting
from ._client.group import request_rebalance
from .chunks import Taken
from .cluster import OLDEST, Cluster, Topology
from .deletes import DeleteWatch
from .errors import translated
from .loads import SAMPLE_INTERVAL_S, LoadMeter, Offsets
from .partitions import name_of, next_offset
from .rewinds import Evidence, find_rewinds

# Records are decompressed as they are taken, so taking few at a time keeps a read near its bound in bytes.
_MOST_COMPRESSED_PER_STEP, _MOST_PER_STEP = 512, 4096
# How stale the topics' ids may be when records are handed over, and when none are.
_VERIFY_BUSY_S, _VERIFY_IDLE_S = 0.5, 2.0
_COMMIT_TIMEOUT_S = 2.0
_RELOAD_S = 1.0


class KafkaReader(Reader, ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        cluster: Cluster,
        selection: TopicSelection,
        context: Context,
        meter: LoadMeter,
    ) -> None:
        self._consumer = consumer
        self._cluster = cluster
        self._selection = selection
        self._meter = meter
        self._measured_at = -SAMPLE_INTERVAL_S
        self._reload = context.reload
        self._checkpoint = context.subscription.checkpoint
        self._assigned = asyncio.Event()
        self._rebalances = 0
        self._sought_at: int | None = None
        # Per partition, the offset after all that this reader has returned or found published.
        self._next: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._answers = answers_of(consumer)
        # Per partition, what the log had where this reader is, and the latest leader epoch that it was true
        # in.
        self._evidence: dict[TopicPartition, Evidence] = {}
        self._true_in: dict[TopicPartition, int] = {}
        self._deletes = DeleteWatch(cluster, self._answers) if context.subscription.needs_deletes else None
        # The evidence as of the last `read` that returned. One that is cancelled has got further.
        self._returned: Mapping[TopicPartition, Evidence] = {}
        self._commit_is_owed = False
        self._verified_at = -_VERIFY_IDLE_S
        # Beside `read`, since a reload waits for any publish that is under way.
        self._following = asyncio.create_task(self._follow_checkpoint()) if selection.patterns else None
        self._subscribe(selection.followed(self._checkpoint))

    async def aclose(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.gather(self._following, return_exceptions=True)

    def on_partitions_revoked(self, revoked: object) -> None:
        self._rebalances += 1
        self._assigned.clear()

    def on_partitions_assigned(self, assigned: object) -> None:
        self._rebalances += 1
        self._assigned.set()

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        check_login(self._consumer)
        if self._following and self._following.done():
            self._following.result()
        with translated(self._cluster.address):
            if self._assigned.is_set() and not self._is_sought():
                await self._seek()
            if self._commit_is_owed:
                await self._commit()
            for partition, (offset, failure) in self._answers.failures.items():
                if self._is_sought() and offset == self._next.get(partition):
                    raise failure
            before = self._evidence.copy()
            chunks = await self._fetch(max_bytes, timeout_s)
        # Second, so that records fetched from a topic recreated are not taken for the old one's. aiokafka
        # retries a dead broker in silence, so this is also how an outage shows.
        has_new_epoch = any(now.epoch > self._true_in.get(p, -1) for p, now in self._evidence.items())
        if has_new_epoch or time.monotonic() - self._verified_at > (
            _VERIFY_BUSY_S if chunks else _VERIFY_IDLE_S
        ):
            await self._verify_logs(topology := await self._verify_topics(), before)
            if deletes := self._deletes:
                chunks += self._renew_marks(
                    [p for p, e in self._evidence.items() if await deletes.is_due(p, e)]
                )
            self._subscribe(topology.topic_ids)
        self._measure_loads()
        self._returned = self._evidence.copy()
        return chunks

    async def finish(self) -> Sequence[Chunk]:
        self._evidence = dict(self._returned)
        return self._renew_marks(self._evidence)

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        await self._commit()

    async def _follow_checkpoint(self) -> None:
        """That is where the topics that have begun to match show."""
        while True:
            await asyncio.sleep(_RELOAD_S)
            self._checkpoint = await self._reload()

    def _subscribe(self, topics: Collection[str]) -> None:
        if self._consumer.subscription() != set(topics):
            self.on_partitions_revoked(())  # aiokafka drops them at once, and says so only later.
            if topics:
                self._consumer.subscribe(list(topics), listener=self)
            else:
                self._consumer.unsubscribe()

    def _renew_marks(self, partitions: Iterable[TopicPartition]) -> list[Chunk]:
        """Note that they still had nothing new a moment ago."""
        chunks = []
        for partition in partitions:
            evidence = self._evidence[partition]
            if (
                self._deletes
                and (since_ms := self._deletes.since_ms(partition, evidence)) > evidence.since_ms
            ):
                self._evidence[partition] = evidence = evidence._replace(since_ms=since_ms)
                chunks.append(
                    Chunk(topic=partition.topic, partition=name_of(partition), mark=evidence.mark())
                )
        return chunks

    def _is_sought(self) -> bool:
        return self._sought_at == self._rebalances

    def _measure_loads(self) -> None:
        if not self._is_sought() or (now := time.monotonic()) < self._measured_at + SAMPLE_INTERVAL_S:
            return
        self._measured_at = now
        ends = {p: self._consumer.highwater(p) for p in self._consumer.assignment()}
        self._meter.add(now, {p: Offsets(self._next[p], end) for p, end in ends.items() if end is not None})
        if self._meter.wants_rebalance(now):
            request_rebalance(self._consumer)

    async def _seek(self) -> None:
        rebalances = self._rebalances
        self._checkpoint = checkpoint = await self._reload()
        if rebalances != self._rebalances:
            return
        for partition in self._consumer.assignment():
            # What we returned earlier is still on its way to the checkpoint, and need not be read twice.
            if (stored := next_offset(checkpoint, partition)) > self._next.get(partition, -1):
                self._next[partition] = stored
                mark = checkpoint.marks.get(name_of(partition))
                self._evidence[partition] = Evidence.of(mark) if mark else Evidence(stored - 1)
                self._true_in.pop(partition, None)
            self._consumer.seek(partition, self._next[partition])
        self._answers.failures.clear()
        self._sought_at = rebalances
        self._committed.clear()
        self._commit_is_owed = True
        self._verified_at = -_VERIFY_IDLE_S

    async def _fetch(self, max_bytes: int, timeout_s: float) -> list[Chunk]:
        try:
            if not self._is_sought():
                await self._await_assignment(timeout_s)
                return []
            taken = await self._take(max_bytes, timeout_s)
        except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError) as error:
            # Until we have sought, these are about the group's offsets, which mean nothing to us.
            if self._is_sought() and isinstance(error, errors.OffsetOutOfRangeError):
                await self._explain(next(iter(error.args[0])))
            self._sought_at = None
            return []
        if not self._is_sought():
            return []
        # They pass transaction markers, aborted records and compacted gaps too.
        positions = {
            partition: await self._consumer.position(partition)
            for partition in self._consumer.assignment()
            # aiokafka steps over a record that it cannot read, before it says so.
            if partition in taken or not has_error_waiting(self._consumer, partition)
        }
        return [await self._advance(p, taken[p], at) for p, at in positions.items() if at > self._next[p]]

    async def _advance(self, partition: TopicPartition, taken: Taken, reached: int) -> Chunk:
        before, epoch = self._evidence[partition], self._answers.epoch_at(partition, reached - 1)
        evidence = before._replace(reached=reached - 1, epoch=epoch)
        if taken.last:
            evidence = evidence.with_record(taken.last)
        if self._deletes:
            await self._deletes.check(partition, before, taken.records, range(self._next[partition], reached))
            since_ms = self._deletes.since_ms(partition, evidence, has_records=bool(taken.records))
            evidence = evidence._replace(since_ms=since_ms)
        self._next[partition], self._evidence[partition] = reached, evidence
        return taken.chunk(partition, reached, evidence.mark())

    async def _await_assignment(self, timeout_s: float) -> None:
        # Polling shows the group's errors, and tells aiokafka that we are alive and want to rejoin.
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._consumer.getmany(max_records=1)
                await self._assigned.wait()

    async def _take(self, max_bytes: int, timeout_s: float) -> dict[TopicPartition, Taken]:
        taken: dict[TopicPartition, Taken] = defaultdict(Taken)
        count = size = 0
        # During a rebalance `getmany` ignores its time-out. It takes no record before its last wait.
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s + 0.5):
                found = await self._consumer.getmany(timeout_ms=timeout_s * 1000, max_records=1)
            while found and self._is_sought():
                for partition, records in found.items():
                    count += len(records)
                    size += taken[partition].add(records)
                if size >= max_bytes:
                    break
                most = _MOST_COMPRESSED_PER_STEP if self._answers.has_met_compression else _MOST_PER_STEP
                step = min((max_bytes - size) * count // size + 1, most)
                found = await self._consumer.getmany(max_records=step)
        return taken

    async def _commit(self) -> None:
        """Only lag tools read the group's offsets, so a failure is retried later and stops nothing."""
        self._commit_is_owed = True
        if not self._is_sought():
            return
        offsets = {
            partition: offset
            for partition in self._consumer.assignment()
            if (offset := next_offset(self._checkpoint, partition)) > self._committed.get(partition, -1)
        }
        self._commit_is_owed = False
        try:
            async with asyncio.timeout(_COMMIT_TIMEOUT_S):
                if offsets:
                    await self._consumer.commit(offsets)
        except (errors.KafkaError, TimeoutError):
            self._commit_is_owed = True
        else:
            self._committed |= offsets

    async def _verify_topics(self) -> Topology:
        asked_at = time.monotonic()
        topology = await self._cluster.topology(topics := self._selection.followed(self._checkpoint))
        for topic in topics:
            then, now = self._checkpoint.topics.get(topic), topology.topic_ids.get(topic)
            if now is None and topic in self._selection.named:
                raise TopicReplaced.of(topic, "it has been deleted")
            if then and now and then != now:
                raise TopicReplaced.anew(topic, then, now)
        self._verified_at = asked_at
        return topology

    async def _verify_logs(self, topology: Topology, evidence: Mapping[TopicPartition, Evidence]) -> None:
        """A log can lose its end only when its leader changes."""
        epochs = {p: max(topology.epochs.get(p, -1), now.epoch) for p, now in self._evidence.items()}
        doubted = {p: then for p, then in evidence.items() if epochs[p] > self._true_in.get(p, -2)}
        for rewind in await find_rewinds(self._cluster, topology, doubted):
            raise rewind
        self._true_in |= epochs

    async def _explain(self, partition: TopicPartition) -> None:
        """Raise the reason why a partition's next offset is out of range, unless it no longer is."""
        if partition not in (topology := await self._verify_topics()).leaders:
            return
        needed = max(next_offset(await self._reload(), partition), self._next[partition])
        name = name_of(partition)
        if needed < (oldest := (await self._cluster.offsets(topology, OLDEST))[partition]):
            raise RecordsLost.between(name, (needed,), (oldest - 1,), cause="the topic's retention")
        evidence = self._evidence[partition]
        for rewind in await find_rewinds(self._cluster, topology, {partition: evidence}):
            raise rewind
        if needed > (await self._cluster.log_ends(topology))[partition]:  # Ahead of its mark, after a skip.
            for rewind in await find_rewinds(self._cluster, topology, {partition: Evidence(needed - 1)}):
                raise rewind
