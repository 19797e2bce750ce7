"""Getting records out of a fetched answer without running Python for each one.

aiokafka walks every record through a generator and wraps it in a `ConsumerRecord`, which costs three times as
much as reading it. Here its generator sees one stand-in for each batch instead, so that checksums, aborted
transactions and markers remain its business. The compiled reader's own records have every attribute that we
use. An answer of any shape but the one we know is left to the public path.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from operator import attrgetter, itemgetter, length_hint
from typing import Any, NamedTuple
from weakref import proxy

from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from headrace import HeadraceError
from headrace_kafka.clock import now_ms
from headrace_kafka.errors import RETRIABLE, fetch_failure, unreadable
from headrace_kafka.partitions import name_of

from .batches import headers_in, records_in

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
            self._note_epochs(partition, data)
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

    def _note_epochs(self, partition: TopicPartition, data: bytes) -> None:
        epochs = self._epochs.setdefault(partition, [])
        for header in headers_in(data):
            while epochs and epochs[-1][0] >= header.first:
                epochs.pop()
            if not epochs or epochs[-1][1] != header.epoch:
                epochs.append((header.first, header.epoch))
        del epochs[:-_EPOCHS_KEPT]

    def _fail(self, partition: TopicPartition, offset: int, last: int, error: Exception) -> None:
        self.failures[partition] = offset, unreadable(name_of(partition), offset, last, error)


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

    def __init__(self, records: Any, data: bytes, fail: Callable[[int, int, Exception], None]) -> None:
        self._cursor = _Cursor(records, data, fail)
        self._records = chain.from_iterable(self._cursor)

    def __iter__(self) -> Iterator[Any]:
        return self._records

    @property
    def next_fetch_offset(self) -> int:
        return self._cursor.next_offset()


class _Cursor:
    """Yields an iterator over each batch that aiokafka lets through."""

    def __init__(self, records: Any, data: bytes, fail: Callable[[int, int, Exception], None]) -> None:
        self._data, self._fail = data, fail
        records._records = _Batches(records._records, data)
        records._contains_abort_marker = _is_abort
        records._consumer_record = _unwrap
        self._records = records
        self._batch: list[Any] = []
        self._left: Iterator[Any] = iter(())

    def __iter__(self) -> "_Cursor":
        return self

    def __next__(self) -> Iterator[Any]:
        wanted = self._records.next_fetch_offset
        try:
            batch: list[Any] = next(self._records)
        except StopIteration:
            raise
        except Exception as error:
            # Not raised here, which would lose the good records that were taken before it.
            at = self._records.next_fetch_offset
            self._fail(at, next((h.last for h in headers_in(self._data) if h.last >= at), at), error)
            raise StopIteration from None
        # A fetch returns whole batches, even from the middle of one.
        del batch[: bisect_left(batch, wanted, key=_offset)]
        self._batch, self._left = batch, iter(batch)
        return self._left

    def next_offset(self) -> int:
        left = length_hint(self._left)
        return int(self._batch[-left].offset if left else self._records.next_fetch_offset)


class _Batches:
    def __init__(self, batches: Any, data: bytes) -> None:
        self._data = data
        self.has_next = batches.has_next
        self._next_batch = batches.next_batch

    def next_batch(self) -> Any:
        batch = self._next_batch()
        # Messages in the format before Kafka 0.11 have no producer id, and lack the rest too.
        return (
            batch if batch.is_control_batch or batch.producer_id is None else _WholeBatch(batch, self._data)
        )


class _WholeBatch:
    """A batch whose only record is itself, at the offset of its last real one."""

    def __init__(self, batch: Any, data: bytes) -> None:
        self._batch, self._data = batch, data
        self.validate_crc, self.is_control_batch = batch.validate_crc, False
        self.producer_id, self.is_transactional = batch.producer_id, batch.is_transactional
        self.base_offset, self.next_offset = batch.base_offset, batch.next_offset

    def __iter__(self) -> Iterator["_WholeBatch"]:
        try:
            self.records: list[Any] = list(self._batch)
        except UnicodeDecodeError:  # In the name of a header.
            header = next(each for each in headers_in(self._data) if each.first == self.base_offset)
            self.records = records_in(self._data, header)
        if self.records:  # Compaction can leave a batch empty.
            self.offset = self.records[-1].offset
            yield self


def _is_abort(control_batch: Any) -> bool:
    """The cleaner keeps a producer's last marker as an empty batch, on which aiokafka's own raises."""
    return any(ControlRecord.parse(record.key) == ABORT_MARKER for record in control_batch)


def _unwrap(partition: object, record: Any) -> list[Any]:
    return record.records if type(record) is _WholeBatch else [record]
