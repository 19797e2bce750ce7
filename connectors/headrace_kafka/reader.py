"""One member of the consumer group.

The group decides only who reads what. Where to read from is the checkpoint's say: after every rebalance, and
after every error that aiokafka survives, whatever it fetched is dropped and each partition is sought anew.
The callbacks do no I/O, since records flow while they run and their exceptions are swallowed.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from headrace import (
    Checkpoint,
    Chunk,
    Context,
    Reader,
    RecordsLost,
    SourceChanged,
    TopicReplaced,
)

from .chunks import Taken
from .client import check_login, has_error_waiting
from .cluster import END, OLDEST, Cluster, Topology
from .errors import translated
from .partitions import name_of, next_offset

# Records are decompressed as they are taken, so taking few at a time keeps a read near its bound in bytes.
_MOST_PER_STEP = 512
# How stale the topics' ids may be when records are handed over, and when none are.
_VERIFY_BUSY_S, _VERIFY_IDLE_S = 0.5, 2.0
_COMMIT_TIMEOUT_S = 2.0


class KafkaReader(Reader, ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: AIOKafkaConsumer, cluster: Cluster, context: Context) -> None:
        self._consumer = consumer
        self._cluster = cluster
        self._reload = context.reload
        self._checkpoint = context.subscription.checkpoint
        self._assigned = asyncio.Event()
        self._rebalances = 0
        self._sought_at: int | None = None
        # Per partition, the offset after all that this reader has returned or found published.
        self._next: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._commit_is_owed = False
        self._verified_at = -_VERIFY_IDLE_S

    def on_partitions_revoked(self, revoked: object) -> None:
        self._rebalances += 1
        self._assigned.clear()

    def on_partitions_assigned(self, assigned: object) -> None:
        self._rebalances += 1
        self._assigned.set()

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        check_login(self._consumer)
        with translated(self._cluster.address):
            if self._assigned.is_set() and not self._is_sought():
                await self._seek()
            if self._commit_is_owed:
                await self._commit()
            chunks = await self._fetch(max_bytes, timeout_s)
        # Second, so that records fetched from a topic made anew are not taken for the old one's. aiokafka
        # retries a dead broker in silence, so this is also how an outage shows.
        if time.monotonic() - self._verified_at > (_VERIFY_BUSY_S if chunks else _VERIFY_IDLE_S):
            await self._verify_topics()
        return chunks

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        await self._commit()

    def _is_sought(self) -> bool:
        return self._sought_at == self._rebalances

    async def _seek(self) -> None:
        rebalances = self._rebalances
        self._checkpoint = checkpoint = await self._reload()
        if rebalances != self._rebalances:
            return
        for partition in self._consumer.assignment():
            # What we returned earlier is still on its way to the checkpoint, and need not be read twice.
            self._next[partition] = max(next_offset(checkpoint, partition), self._next.get(partition, 0))
            self._consumer.seek(partition, self._next[partition])
        self._sought_at = rebalances
        self._committed.clear()
        self._commit_is_owed = True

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
        chunks = []
        for partition in self._consumer.assignment():
            if partition not in taken and has_error_waiting(self._consumer, partition):
                continue  # aiokafka steps over a record that it cannot read, before it says so.
            # It passes transaction markers, aborted records and compacted gaps too.
            reached = await self._consumer.position(partition)
            if reached > self._next[partition]:
                self._next[partition] = reached
                chunks.append(taken.get(partition, Taken()).chunk(partition, reached))
        return chunks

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
                step = min((max_bytes - size) * count // size + 1, _MOST_PER_STEP)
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
        topology = await self._cluster.topology()
        for topic in self._consumer.subscription():
            then, now = self._checkpoint.topics.get(topic), topology.topic_ids.get(topic)
            if now is None:
                raise TopicReplaced.of(topic, "it has been deleted")
            if then and now and then != now:
                raise TopicReplaced.anew(topic, then, now)
        self._verified_at = asked_at
        return topology

    async def _explain(self, partition: TopicPartition) -> None:
        """Raise the reason why a partition's next offset is out of range, unless it no longer is."""
        topology = await self._verify_topics()
        needed = max(next_offset(await self._reload(), partition), self._next[partition])
        name = name_of(partition)
        if needed < (oldest := (await self._cluster.offsets(topology, OLDEST))[partition]):
            raise RecordsLost.between(name, (needed,), (oldest - 1,), cause="the topic's retention")
        if needed > (end := (await self._cluster.offsets(topology, END))[partition]):
            evidence = f"{name} ends at offset {end}, and the checkpoint is at {needed}"
            if not topology.topic_ids[partition.topic]:
                raise TopicReplaced.of(partition.topic, evidence)
            raise SourceChanged(
                f"{evidence}, so the broker has lost records, probably in an unclean leader election. "
                "Any that were sent since then took offsets that count as published, and need a backfill.",
                partition=name,
                resume="latest",
            )
