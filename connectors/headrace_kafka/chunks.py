"""aiokafka's records as chunks."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, cast

from aiokafka import TopicPartition

from headrace import RECORD_OVERHEAD_BYTES, Chunk, Envelope, Mark
from headrace_kernel import size_of

from ._client.records import Records, no_records, values_of
from .partitions import name_of, position_before

_offset = attrgetter("offset")


class Taken:
    """Records of one partition, in the order of their offsets."""

    def __init__(self) -> None:
        self._records = no_records()
        self._payloads: list[bytes | None] = []

    def add(self, records: Sequence[Any]) -> int:
        """Returns about what they weigh. For records just read, which are still in the CPU's cache."""
        payloads = values_of(records)
        self._records += records
        if not isinstance(self._records, Records):
            self._payloads += payloads
        beside = RECORD_OVERHEAD_BYTES + _envelope(records[0]).size_bytes() if records else 0
        return size_of(payloads) + len(records) * beside

    @property
    def records(self) -> Sequence[Any]:
        return cast(Sequence[Any], self._records)

    @property
    def last(self) -> Any:
        return self._records[-1] if self._records else None

    def chunk(self, partition: TopicPartition, reached: int, mark: Mark | None = None) -> Chunk:
        records = self._records
        is_dense = bool(records) and records[-1].offset - records[0].offset == len(records) - 1
        return Chunk(
            topic=partition.topic,
            partition=name_of(partition),
            positions=(
                Chunk.consecutive(records[0].offset, len(records))
                if is_dense
                else list(zip(map(_offset, records)))
            ),
            payloads=records.values if isinstance(records, Records) else self._payloads,
            messages=records,
            open_envelope=_envelope,
            through=position_before(reached),
            mark=mark,
            header_names=records.header_names() if isinstance(records, Records) else None,
        )


def _envelope(record: Any) -> Envelope:
    timestamp_ms = record.timestamp if record.timestamp is not None and record.timestamp >= 0 else None
    return Envelope(record.key, timestamp_ms, tuple(record.headers))
