"""With the kernel and without it, a fetched answer gives the same records, offsets and failures."""

import random
import struct

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

import headrace_kernel
from headrace_kafka._client import unpacking
from headrace_kafka._client.batches import Record
from headrace_kafka.chunks import Taken
from tests.kernel.differential import SEED, needs_kernel

pytestmark = needs_kernel
PARTITION = TopicPartition("t", 0)
LOG_APPEND_TIME, CONTROL = 0x08, 0x20


def batch(base, records, *, codec=0, producer=-1, flags=0, span=None, renamed=b"name"):
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 1 << 24)
    for record in records:
        builder.append(*record)
    data = bytearray(builder.build())
    if not codec:
        data = data.replace(b"name", renamed)
    struct.pack_into(">q", data, 0, base)
    data[22] |= flags
    if span:
        struct.pack_into(">i", data, 23, span - 1)
    struct.pack_into(">I", data, 17, calc_crc32c(bytes(data[21:])))
    return bytes(data)


def answer(chance):
    """Its bytes, and its aborted transactions."""
    data, aborted, base = b"", [], 100
    for _ in range(chance.randrange(1, 12)):
        offsets = sorted(chance.sample(range(30), chance.choice([0, 1, 5, 30])))
        headers = [("name", b"value" * 20), ("é", None), ("name", b"")]
        records = [
            (
                at,
                5000 - at,
                *chance.choices([None, b"", b"%d" % at * 90], k=2),
                headers[: chance.randrange(4)],
            )
            for at in offsets
        ]
        producer = chance.choice([-1, -1, 7])
        odd = {"codec": chance.choice([0, 0, 0, 1, 2, 3, 4]), "flags": chance.choice([0, LOG_APPEND_TIME])}
        renamed = chance.choice([b"name"] * 9 + [b"na\xffe"])
        data += batch(base, records, producer=producer, span=30, renamed=renamed, **odd)
        if producer >= 0:
            is_committed = chance.randrange(2)
            aborted += [] if is_committed else [(producer, base)]
            marker = (0, 0, struct.pack(">hh", 0, is_committed), bytes(6), [])
            data += batch(base + 30, [marker], producer=producer, flags=CONTROL)
        base += 31
    if chance.random() < 0.3:
        at = chance.randrange(len(data))
        data = chance.choice([data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]])
    return data, aborted


def read(data, aborted, start, step):
    seen, taken, positions = [], Taken(), {}
    fetched = PartitionRecords(
        PARTITION, MemoryRecords(data), aborted, start, None, None, True, READ_COMMITTED
    )
    unpacked = unpacking._Unpacked(
        fetched, data, lambda at, last, error: seen.append((at, last, repr(error)))
    )
    count = 0
    while True:
        taken.add(records := unpacked.take(step))
        positions[count := count + len(records)] = unpacked.next_fetch_offset
        if len(records) < step:
            break
    chunk = taken.chunk(PARTITION, 0)
    for count, position in positions.items():  # Where the next fetch would start.
        assert all(((position,) > at) == (index < count) for index, at in enumerate(chunk.positions))
    part = chunk.select(range(len(chunk) // 3, len(chunk) // 2))
    letters = [each.dead_letter(index, "") for each in (chunk, part) for index in range(len(each))]
    if chunk.header_names is not None:
        assert chunk.header_names >= {name for letter in letters for name, _ in letter.headers}
    return (
        seen,
        unpacked.next_fetch_offset,
        letters,
        sum(type(message) is Record for message in chunk.messages),
    )


@pytest.mark.parametrize("split_bytes", [1, 1 << 20])
def test_any_answer(monkeypatch, split_bytes):
    monkeypatch.setattr(unpacking, "_SPLIT_BYTES", split_bytes)
    chance, by_the_kernel = random.Random(SEED), 0
    for turn in range(150):
        case = (*answer(chance), chance.randrange(100, 130), chance.choice([1, 7, 512]))
        *outcome, ours = read(*case)
        with monkeypatch.context() as patch:
            patch.setattr(headrace_kernel, "is_active", False)
            *expected, without = read(*case)
        assert outcome == expected, (SEED, turn)
        by_the_kernel += ours - without
    assert by_the_kernel > 2000
