import asyncio

import pytest

from headrace import Chunk
from headrace.pipeline.batching import LARGEST_BATCH_BYTES, SMALLEST_BATCH_BYTES, Batcher, next_limit, split
from headrace.pipeline.drain import Event, State, advance

MIB = 1 << 20


def chunk(records, size):
    return Chunk(topic="t", partition="p", positions=[(0,)] * records, payloads=[b"x" * size] * records)


async def is_waiting(awaitable):
    task = asyncio.ensure_future(awaitable)
    for _ in range(5):
        await asyncio.sleep(0)
    return task.cancel()


async def test_a_pause_keeps_the_reading_waiting_until_it_ends():
    batcher = Batcher(size_bytes=10_000, interval_s=3600)
    with batcher.paused():
        room = asyncio.create_task(batcher.room())
        assert await is_waiting(asyncio.shield(room))
    assert await room == 10_000


@pytest.mark.parametrize(("records", "size"), [(1, 10_000), (40, 0)], ids=["one large", "many empty"])
async def test_a_full_batch_closes_and_stops_the_reading(records, size):
    batcher = Batcher(size_bytes=10_000, interval_s=3600)
    batcher.add([chunk(1, 10)])
    assert await is_waiting(batcher.take())
    batcher.add([chunk(records, size)])
    assert await is_waiting(batcher.room())
    assert (await batcher.take()).records == records + 1
    assert await batcher.room() == 10_000


async def test_a_batch_closes_on_time_and_an_empty_one_never():
    batcher = Batcher(size_bytes=10_000, interval_s=0.001)
    batcher.add([chunk(1, 10)])
    assert (await batcher.take()).records == 1
    batcher.add([])
    assert await is_waiting(batcher.take())


async def test_closing_hands_over_what_is_there():
    batcher = Batcher(size_bytes=10_000, interval_s=3600)
    batcher.add([chunk(2, 10)])
    batcher.close()
    assert (await batcher.take()).records == 2
    assert await batcher.take() is None


LIMITS = {
    "grows after a quick full batch": (MIB // 2, MIB // 2, 0.01, 4 * MIB),
    "stops at the largest": (4 * MIB, 4 * MIB, 0.01, LARGEST_BATCH_BYTES),
    "does not shrink after a batch that closed on time": (MIB, 1000, 0.01, MIB),
    "grows after a quick one that was half full": (MIB, MIB // 2, 0.01, 4 * MIB),
    "shrinks after a slow one": (4 * MIB, 2 * MIB, 5.0, MIB),
    "stops at the smallest": (MIB, MIB, 1000.0, SMALLEST_BATCH_BYTES),
    "still grows when every publish takes two seconds": (MIB, MIB, 2.0, MIB * 5 // 4),
}


@pytest.mark.parametrize(("limit", "size", "took_s", "expected"), LIMITS.values(), ids=list(LIMITS))
def test_next_limit(limit, size, took_s, expected):
    assert next_limit(limit, size, took_s) == expected


def test_a_pipeline_settles_only_through_a_drain_and_stays_as_it_ended():
    assert advance(advance(State.RUNNING, Event.DRAIN), Event.FLUSHED) is State.SETTLED
    assert advance(State.DRAINING, Event.DEADLINE) is State.FAILED
    with pytest.raises(RuntimeError):
        advance(State.RUNNING, Event.FLUSHED)
    assert all(advance(end, event) is end for end in (State.SETTLED, State.FAILED) for event in Event)


def test_a_chunks_progress_goes_only_with_its_last_part():
    def records(first, count, through):
        positions = Chunk.consecutive(first, count)
        return Chunk(topic="t", partition="t-0", positions=positions, payloads=[b""] * count, through=through)

    parts = split([records(0, 2, (1,)), records(2, 5, (9,))], 2)
    assert [[(len(chunk), chunk.through) for chunk in part] for part in parts] == [
        [(2, (1,))],
        [(2, ())],
        [(2, ())],
        [(1, (9,))],
    ]
