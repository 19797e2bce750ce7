"""Getting records out of a fetched answer without running Python for each one.

aiokafka walks every record through a generator and wraps it in a `ConsumerRecord`, which costs three times as
much as reading it. Here its generator sees one stand-in for each batch instead, so that checksums, aborted
transactions and markers remain its business. The compiled reader's own records have every attribute that we
use. With the kernel, a stand-in covers many batches, and no record is an object. An answer of any shape but
the one we know is left to the public path.
"""

import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, cast
from weakref import proxy

from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

import headrace_kernel
from headrace import HeadraceError
from headrace_kafka.clock import now_ms
from headrace_kafka.errors import RETRIABLE, fetch_failure, out_of_order, unreadable
from headrace_kafka.partitions import name_of

from .batches import body_of, end_of_batch, falls_after, headers_in, records_in
from .records import Records, no_records

_offset = attrgetter("offset")
# aiokafka raises these itself, and would try any other again in silence.
_RAISED = (errors.OffsetOutOfRangeError.errno, errors.TopicAuthorizationFailedError.errno)
_DAMAGED = errors.CorruptRecordException.errno
_EPOCHS_KEPT = 64


class LogEnd(NamedTuple):
    """At that time, the log had nothing at this offset or beyond."""

    offset: int
    at_ms: int


class Answers(dict[Any, Any]):
    """Takes the place of the fetcher's buffer, to meet each answer before anything is read from it.

    `failures` has, by partition, the offset at which it cannot go on and the reason.
    """

    def __init__(self, client: Any) -> None:
        super().__init__()
        self.failures: dict[TopicPartition, tuple[int, HeadraceError]] = {}
        self._fetched: dict[TopicPartition, bytes] = {}
        # The first offset of each leader epoch that was fetched.
        self._epochs: dict[TopicPartition, list[tuple[int, int]]] = {}
        self.ends: dict[TopicPartition, LogEnd] = {}
        # If set, `take_skipped` must be called for all that is read.
        self.notes_skipped = False
        # Until then, the records of an answer weigh no more than it does.
        self.has_met_compression = False
        self._skipped: dict[TopicPartition, dict[int, range]] = defaultdict(dict)
        client.send = partial(self._send, client.send)

    def epoch_at(self, partition: TopicPartition, offset: int) -> int:
        epochs = self._epochs.get(partition, [])
        index = bisect_right(epochs, offset, key=itemgetter(0))
        return epochs[index - 1][1] if index else -1

    def take_skipped(self, partition: TopicPartition, span: range) -> list[range]:
        """The offsets of the markers, and of the batches that may have been aborted, up to the span's end."""
        batches = self._skipped[partition]
        self._skipped[partition] = {
            first: batch for first, batch in batches.items() if batch.stop > span.stop
        }
        return [batch for first, batch in batches.items() if first < span.stop]

    def __setitem__(self, partition: Any, answer: Any) -> None:
        records, data = getattr(answer, "_partition_records", None), self._fetched.pop(partition, b"")
        if type(records) is PartitionRecords and hasattr(records, "_consumer_record"):
            if not self._note_headers(partition, data):
                offset = answer._partition_records.next_fetch_offset
                self.failures[partition] = offset, out_of_order(name_of(partition), offset)
                return
            if self.notes_skipped:
                headers = filter(attrgetter("may_be_skipped"), headers_in(data))
                self._skipped[partition] |= {h.first: range(h.first, h.last + 1) for h in headers}
            answer._partition_records = _Unpacked(records, data, partial(self._fail, partition))
            answer.getall = partial(_take, proxy(answer))
        super().__setitem__(partition, answer)

    async def _send(self, send: Callable[..., Any], node: int, request: Any, **how: Any) -> Any:
        asked_ms = now_ms()
        response = await send(node, request, **how)
        if isinstance(request, FetchRequest):
            asked = {
                (topic, number): at for topic, partitions in request.topics for number, at, _ in partitions
            }
            self._fetched = {}  # The fetcher stores this answer before it awaits anything.
            for topic, partitions in response.topics:
                for number, code, end, *_, data in partitions:
                    partition, offset = TopicPartition(topic, number), asked[topic, number]
                    self._fetched[partition] = data
                    if not code:
                        self.ends[partition] = LogEnd(end, asked_ms)
                    if code == _DAMAGED or (code and code not in RETRIABLE and code not in _RAISED):
                        self.failures[partition] = offset, fetch_failure(code, name_of(partition), offset)
        return response

    def _note_headers(self, partition: TopicPartition, data: bytes) -> bool:
        """Returns whether the offsets rise. A batch's checksum does not cover them."""
        epochs = self._epochs.setdefault(partition, [])
        for header in headers_in(data):
            if falls_after(data, header):
                return False
            self.has_met_compression |= header.is_compressed
            while epochs and epochs[-1][0] >= header.first:
                epochs.pop()
            if not epochs or epochs[-1][1] != header.epoch:
                epochs.append((header.first, header.epoch))
        del epochs[:-_EPOCHS_KEPT]
        return True

    def _fail(self, partition: TopicPartition, offset: int, last: int, error: Exception) -> None:
        self.failures[partition] = offset, unreadable(name_of(partition), offset, last, error)


def _take(answer: Any, most: int | None = None) -> Sequence[Any]:
    """The answer's `getall`, without its loop."""
    if not answer.check_assignment(answer._topic_partition) or not answer.has_more():
        return []
    records: Sequence[Any] = answer._partition_records.take(sys.maxsize if most is None else most)
    answer._update_position()
    if len(records) != most:
        answer._partition_records = None
    return records


class _Unpacked:
    """Takes the place of `PartitionRecords`, and gives the records of the batches that it lets through."""

    def __init__(self, records: Any, data: bytes, fail: Callable[[int, int, Exception], None]) -> None:
        self._data, self._fail = data, fail
        records._records = (
            _SplitBatches(data) if headrace_kernel.is_active and data else _Batches(records._records, data)
        )
        records._contains_abort_marker = _is_abort
        records._consumer_record = _unwrap
        self._records = records
        self._batch: Sequence[Any] = []
        self._taken = 0  # Of that batch.

    @property
    def next_fetch_offset(self) -> int:
        is_inside = self._taken < len(self._batch)
        return int(self._batch[self._taken].offset if is_inside else self._records.next_fetch_offset)

    def take(self, most: int) -> Sequence[Any]:
        taken = no_records()
        while (room := most - len(taken)) and (self._taken < len(self._batch) or self._advance()):
            taken += (some := self._batch[self._taken : self._taken + room])
            self._taken += len(some)
        return cast(Sequence[Any], taken)

    def _advance(self) -> bool:
        wanted = self._records.next_fetch_offset
        try:
            batch = next(self._records, None)
        except Exception as error:
            # Not raised here, which would lose the good records that were taken before it.
            at = self._records.next_fetch_offset
            self._fail(at, next((h.last for h in headers_in(self._data) if h.last >= at), at), error)
            return False
        if batch is None:
            return False
        # A fetch returns whole batches, even from the middle of one.
        self._batch = batch
        self._taken = bisect_left(batch, wanted, key=_offset) if batch[0].offset < wanted else 0
        return True


class _Batches:
    def __init__(self, batches: Any, data: bytes) -> None:
        self._data = data
        self.has_next = batches.has_next
        self._next_batch = batches.next_batch

    def next_batch(self) -> Any:
        batch = self._next_batch()
        return _WholeBatch(batch, self._data) if _is_ordinary(batch) else batch


class _SplitBatches:
    """The same with the kernel. Whatever that doubts is read by aiokafka."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def has_next(self) -> bool:
        return end_of_batch(self._data, self._at) <= len(self._data)

    def next_batch(self) -> Any:
        if split := headrace_kernel.native.split_plain(self._data, self._at):
            values, envelopes, next_offset, size = split
            self._at += size
            return _PlainBatches(Records(values, envelopes), next_offset)
        start, self._at = self._at, end_of_batch(self._data, self._at)
        batch = MemoryRecords(data := self._data[start : self._at]).next_batch()
        return _SplitBatch(batch, data) if _is_ordinary(batch) else batch


def _is_ordinary(batch: Any) -> bool:
    # Messages in the format before Kafka 0.11 have no producer id, and lack the rest too.
    return not batch.is_control_batch and batch.producer_id is not None


class _StandIn:
    """A batch whose only record is itself, at the offset of its last real one."""

    is_control_batch = False

    def __iter__(self) -> Iterator["_StandIn"]:
        self.records = self._read()
        if self.records:  # Compaction can leave a batch empty.
            self.offset = self.records[-1].offset
            yield self

    def _read(self) -> Sequence[Any]:
        raise NotImplementedError


class _PlainBatches(_StandIn):
    """Batches that are intact and in no transaction."""

    producer_id = None

    def __init__(self, records: Records, next_offset: int) -> None:
        self.records, self.next_offset = records, next_offset

    def validate_crc(self) -> bool:
        return True

    def _read(self) -> Sequence[Any]:
        return self.records


class _WholeBatch(_StandIn):
    def __init__(self, batch: Any, data: bytes) -> None:
        self._batch, self._data = batch, data
        self.validate_crc = batch.validate_crc
        self.producer_id, self.is_transactional = batch.producer_id, batch.is_transactional
        self.base_offset, self.next_offset = batch.base_offset, batch.next_offset

    def _read(self) -> Sequence[Any]:
        try:
            return list(self._batch)
        except UnicodeDecodeError:  # In the name of a header.
            header = next(each for each in headers_in(self._data) if each.first == self.base_offset)
            return records_in(self._data, header)


class _SplitBatch(_WholeBatch):
    """One that is compressed, in a transaction, or in doubt. `data` has no other."""

    def __init__(self, batch: Any, data: bytes) -> None:
        super().__init__(batch, data)
        self.validate_crc = lambda: headrace_kernel.native.is_intact(data) or batch.validate_crc()

    def _read(self) -> Sequence[Any]:
        split = headrace_kernel.native.split_batch(self._data, body_of(self._data))
        return Records(*split[:2]) if split else super()._read()


def _is_abort(control_batch: Any) -> bool:
    """The cleaner keeps a producer's last marker as an empty batch, on which aiokafka's own raises."""
    return any(ControlRecord.parse(record.key) == ABORT_MARKER for record in control_batch)


def _unwrap(partition: object, record: Any) -> Sequence[Any]:
    return record.records if isinstance(record, _StandIn) else [record]
