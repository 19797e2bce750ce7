"""What aiokafka's compiled reader hides of a fetched batch, or cannot read in it."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from aiokafka import codec
from aiokafka.errors import UnsupportedCodecError
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.util import decode_varint

# The base offset, the length of the rest, the leader epoch, the format, the attributes, the last offset's
# distance from the first, and the number of records.
_HEADER = struct.Struct(">qiib4xhi30xi")
_COMPRESSION, _TRANSACTIONAL, _CONTROL = 0x07, 0x10, 0x20
_OFFSET_BYTES, _BEFORE_THE_REST = 8, 12
_FORMAT = 2
_COMPRESSION_AT, _BODY_AT = 22, 61
_DECOMPRESS = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}


class Header(NamedTuple):
    first: int
    last: int
    epoch: int
    start: int
    stop: int
    attributes: int
    records: int

    @property
    def is_compressed(self) -> bool:
        return bool(self.attributes & _COMPRESSION)

    @property
    def may_be_skipped(self) -> bool:
        """Whether a reader may get no record of it, though compaction has removed none."""
        is_whole = self.records == self.last - self.first + 1
        return bool(self.attributes & _CONTROL or (self.attributes & _TRANSACTIONAL and is_whole))


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def headers_in(data: bytes) -> Iterator[Header]:
    """Of the whole batches. The format before Kafka 0.11 has none."""
    at = 0
    while at + _HEADER.size <= len(data):
        first, length, epoch, version, attributes, distance, records = _HEADER.unpack_from(data, at)
        stop = at + _BEFORE_THE_REST + length
        if stop > len(data) or length <= 0:
            return
        if version == _FORMAT:
            yield Header(first, first + distance, epoch, at, stop, attributes, records)
        at = stop


def falls_after(data: bytes, header: Header) -> bool:
    """Whether the next batch starts no later than this one ends. It need not be whole."""
    first = data[header.stop : header.stop + _OFFSET_BYTES]
    return len(first) == _OFFSET_BYTES and int.from_bytes(first, signed=True) <= header.last


def end_of_batch(data: bytes, start: int) -> int:
    """Beyond `data` if the batch is cut short."""
    length = int.from_bytes(data[start + _OFFSET_BYTES : start + _BEFORE_THE_REST], signed=True)
    return start + _BEFORE_THE_REST + max(length, 0)


def body_of(batch: bytes) -> bytes | None:
    """A batch's records, if they were compressed."""
    if not (number := batch[_COMPRESSION_AT] & _COMPRESSION):
        return None
    if number not in _DECOMPRESS:
        raise UnsupportedCodecError(f"Unknown compression codec {number:#04x}")
    return bytes(_DECOMPRESS[number](batch[_BODY_AT:]))


def records_in(data: bytes, header: Header) -> list[Record]:
    """Slowly, but whatever bytes the name of a header has."""
    batch: Any = _DefaultRecordBatchPy(data[header.start : header.stop])
    batch._maybe_uncompress()
    buffer, at = batch._buffer, batch._pos

    def number() -> int:
        nonlocal at
        value, at = decode_varint(buffer, at)
        return int(value)

    def field() -> bytes | None:
        nonlocal at
        if (length := number()) < 0:
            return None
        at += length
        return bytes(buffer[at - length : at])

    records = []
    for _ in range(batch._num_records):
        number()  # Its length.
        at += 1  # Its attributes.
        timestamp, offset = batch.first_timestamp + number(), header.first + number()
        if batch.timestamp_type == batch.LOG_APPEND_TIME:
            timestamp = batch.max_timestamp
        key, value = field(), field()
        headers = [((field() or b"").decode(errors="replace"), field()) for _ in range(number())]
        records.append(Record(offset, timestamp, key, value, headers))
    return records
