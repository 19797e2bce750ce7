"""Seeing that a log was cut, even if it has grown past the checkpoint again.

A mark has the leader epoch at its position, and the broker knows where each epoch ended. A restored backup
can repeat an epoch, so the mark also has the last record's time and checksum.
"""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from headrace import LogRewound, Mark

from .cluster import OLDEST, Cluster, Topology
from .partitions import name_of, position_before

UNKNOWN = -1


class Evidence(NamedTuple):
    """The log has `epoch` at `reached`, and the record at `offset` has that `timestamp` and `checksum`.

    `since_ms` is for a sink that needs deletes: see `deletes`.
    """

    reached: int
    epoch: int = UNKNOWN
    offset: int = UNKNOWN
    timestamp: int = UNKNOWN
    checksum: int = UNKNOWN
    since_ms: int = UNKNOWN

    @classmethod
    def of(cls, mark: Mark) -> "Evidence":
        return cls(mark.position[0], *map(int, mark.value.split()))

    def with_record(self, record: Any) -> "Evidence":
        checksum = zlib.crc32(record.value or b"", zlib.crc32(record.key or b""))
        timestamp = UNKNOWN if record.timestamp is None else record.timestamp
        return self._replace(offset=record.offset, timestamp=timestamp, checksum=checksum)

    def mark(self) -> Mark:
        return Mark((self.reached,), " ".join(map(str, self[1:])))


async def evidence_at(
    cluster: Cluster, topology: Topology, partition: TopicPartition, offset: int
) -> Evidence | None:
    """None if the log no longer has that offset."""
    if (found := await cluster.batch_at(topology, partition, offset)) is None:
        return None
    epoch, record = found
    return Evidence(offset, epoch) if record is None else Evidence(offset, epoch).with_record(record)


async def find_rewinds(
    cluster: Cluster, topology: Topology, evidence: Mapping[TopicPartition, Evidence]
) -> list[LogRewound]:
    evidence = {partition: each for partition, each in evidence.items() if partition in topology.leaders}
    if not evidence:
        return []
    epoch_ends = await cluster.epoch_ends(topology, {p: e.epoch for p, e in evidence.items() if e.epoch >= 0})
    ends = await cluster.log_ends(topology)
    found = []
    for partition, then in evidence.items():
        name = name_of(partition)
        if 0 <= (end := epoch_ends.get(partition, UNKNOWN)) <= then.reached:
            cause = (
                f"leader epoch {then.epoch} ends at offset {end}, and offset {then.reached} was read in it"
            )
            # The epoch that is still open ends where the log does, and says nothing of where they parted.
            if (
                end < ends[partition]
                or (later := await _first_later(cluster, topology, partition, then)) is None
            ):
                found.append(LogRewound.at(name, position_before(end), cause))
            else:
                found.append(LogRewound.at(name, position_before(later), cause, is_exact=False))
        elif difference := await _discrepancy(cluster, topology, partition, then, ends[partition]):
            later = await _first_later(cluster, topology, partition, then)
            if later is None and ends[partition] <= then.reached:
                found.append(LogRewound.at(name, position_before(ends[partition]), difference))
            else:
                at = (await cluster.offsets(topology, OLDEST))[partition] if later is None else later
                found.append(LogRewound.at(name, position_before(at), difference, is_exact=False))
    return found


async def _discrepancy(
    cluster: Cluster, topology: Topology, partition: TopicPartition, then: Evidence, end: int
) -> str | None:
    if end <= then.reached:
        return f"it ends at offset {end}, and the checkpoint is at {then.reached}"
    # A record that is gone says nothing: compaction and retention remove what was read.
    now = await evidence_at(cluster, topology, partition, then.offset) if then.offset >= 0 else None
    if now and now.offset == then.offset and (now.timestamp, now.checksum) != (then.timestamp, then.checksum):
        return f"the record at offset {then.offset} is not the one that was read there"
    return None


async def _first_later(
    cluster: Cluster, topology: Topology, partition: TopicPartition, then: Evidence
) -> int | None:
    """The first offset that counts as read, and has a record that is newer than the last one read."""
    if then.timestamp < 0:
        return None
    offset = (await cluster.offsets(topology, then.timestamp + 1))[partition]
    return offset if 0 <= offset <= then.reached else None
