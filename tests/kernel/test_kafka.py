"""With the kernel and without it, a fetched answer gives the same records, offsets and failures."""

import random
import struct
import sys
from itertools import pairwise

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

import headrace_kernel
from headrace_kafka._client import unpacking
from headrace_kafka._client.batches import Record, headers_in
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


def test_any_answer(monkeypatch):
    chance, by_the_kernel = random.Random(SEED), 0
    for turn in range(300):
        case = (*answer(chance), chance.randrange(100, 130), chance.choice([1, 7, 512]))
        if any(one.last >= other.first for one, other in pairwise(headers_in(case[0]))):
            continue  # Such an answer is refused before it is read.
        *outcome, ours = read(*case)
        with monkeypatch.context() as patch:
            patch.setattr(headrace_kernel, "is_active", False)
            *expected, without = read(*case)
        assert outcome == expected, (SEED, turn)
        by_the_kernel += ours - without
    assert by_the_kernel > 4000


def test_a_few_records_among_others_do_not_keep_their_answer_in_memory():
    few, many = (
        batch(at, [(0, 0, None, bytes(size), [])], producer=by) for at, size, by in [(0, 9, -1), (1, 999, 7)]
    )
    for answer, is_kept in [(few + many, False), (few + many[:20], True)]:
        before = sys.getrefcount(answer)
        payloads, *_ = headrace_kernel.native.split_plain(answer, 0)
        assert list(payloads) == [bytes(9)]
        assert (sys.getrefcount(answer) > before) == is_kept
        del payloads


def test_payloads_are_sliced_and_extended_as_a_list_is():
    chance, ours, theirs = random.Random(SEED), headrace_kernel.native.Payloads(), []
    for _ in range(500):
        more = chance.choices([None, b"", chance.randbytes(5)], k=chance.randrange(1, 6))
        data = batch(0, [(at, 0, None, value, []) for at, value in enumerate(more)])
        ours.extend(chance.choice([more, headrace_kernel.native.split_plain(data, 0)[0]]))
        theirs += more
        index = chance.randrange(-len(theirs), len(theirs))
        assert (ours[index], ours[::-2]) == (theirs[index], theirs[::-2])
        for beyond in (len(theirs), -len(theirs) - 1):
            with pytest.raises(IndexError):
                ours[beyond]
        part = slice(chance.choice([0, 0, 1, -9, 99]), chance.choice([None, None, None, -1, 20]))
        ours, theirs = ours[part], theirs[part]
        assert list(ours) == theirs
        assert ours.size_bytes() == len(b"".join(filter(None, theirs)))
