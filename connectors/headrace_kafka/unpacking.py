"""Getting records out of a fetched answer without running Python for each one.

aiokafka walks every record through a generator and wraps it in a `ConsumerRecord`, which costs three times as
much as reading it. Here its generator sees one stand-in for each batch instead, so that checksums, aborted
transactions and markers remain its business. The compiled reader's own records have every attribute that we
use. An answer of any shape but the one we know is left to the public path.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from operator import attrgetter, length_hint
from typing import Any
from weakref import proxy

from aiokafka.consumer.fetcher import PartitionRecords

_offset = attrgetter("offset")


class Answers(dict[Any, Any]):
    """Takes the place of the fetcher's buffer, to meet each answer before anything is read from it."""

    def __setitem__(self, partition: Any, answer: Any) -> None:
        records = getattr(answer, "_partition_records", None)
        if type(records) is PartitionRecords and hasattr(records, "_consumer_record"):
            answer._partition_records = _Unpacked(records)
            answer.getall = partial(_take, proxy(answer))
        super().__setitem__(partition, answer)


def _take(answer: Any, most: int | None = None) -> list[Any]:
    """The answer's `getall`, without its loop."""
    if not answer.check_assignment(answer._topic_partition) or not answer.has_more():
        return []
    records = list(islice(answer._partition_records, most))
    answer._update_position()
    if len(records) != most:
        answer._partition_records = None
    return records


class _Unpacked:
    """What the fetcher needs of `PartitionRecords`: iteration that can be resumed, and the next offset."""

    def __init__(self, records: Any) -> None:
        self._cursor = _Cursor(records)
        self._records = chain.from_iterable(self._cursor)

    def __iter__(self) -> Iterator[Any]:
        return self._records

    @property
    def next_fetch_offset(self) -> int:
        return self._cursor.next_offset()


class _Cursor:
    """Yields an iterator over each batch that aiokafka lets through."""

    def __init__(self, records: Any) -> None:
        records._records = _Batches(records._records)
        records._consumer_record = _unwrap
        self._records = records
        self._batch: list[Any] = []
        self._left: Iterator[Any] = iter(())

    def __iter__(self) -> "_Cursor":
        return self

    def __next__(self) -> Iterator[Any]:
        wanted = self._records.next_fetch_offset
        batch: list[Any] = next(self._records)
        # A fetch returns whole batches, even from the middle of one.
        del batch[: bisect_left(batch, wanted, key=_offset)]
        self._batch, self._left = batch, iter(batch)
        return self._left

    def next_offset(self) -> int:
        left = length_hint(self._left)
        return int(self._batch[-left].offset if left else self._records.next_fetch_offset)


class _Batches:
    def __init__(self, batches: Any) -> None:
        self.has_next = batches.has_next
        self._next_batch = batches.next_batch

    def next_batch(self) -> Any:
        batch = self._next_batch()
        # Messages in the format before Kafka 0.11 have no producer id, and lack the rest too.
        return batch if batch.is_control_batch or batch.producer_id is None else _WholeBatch(batch)


class _WholeBatch:
    """A batch whose only record is itself, at the offset of its last real one."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        self.validate_crc, self.is_control_batch = batch.validate_crc, False
        self.producer_id, self.is_transactional = batch.producer_id, batch.is_transactional
        self.base_offset, self.next_offset = batch.base_offset, batch.next_offset

    def __iter__(self) -> Iterator["_WholeBatch"]:
        self.records = list(self._batch)
        if self.records:  # Compaction can leave a batch empty.
            self.offset = self.records[-1].offset
            yield self


def _unwrap(partition: object, record: Any) -> list[Any]:
    return record.records if type(record) is _WholeBatch else [record]
