"""Answers that are received in place are those that were sent, however the bytes are cut."""

import asyncio
import random
import socket
from types import SimpleNamespace

import pytest

from headrace_kafka._client.frames import receive_in_place


@pytest.fixture
async def link():
    ours, theirs = socket.socketpair()
    (reader, writer), (_, broker) = [await asyncio.open_connection(sock=end) for end in (ours, theirs)]
    frames = asyncio.Queue()
    connection = SimpleNamespace(_reader=reader, _writer=writer, _handle_frame=frames.put_nowait)
    receive_in_place(connection)
    yield connection, broker, frames
    writer.close()
    broker.close()


async def test_frames_arrive_whole_and_then_the_end_does(link):
    connection, broker, frames = link
    chance = random.Random(1)
    sent = [chance.randbytes(size) for size in (1, 4, 5, 3_000_000, 2, 70_000)]
    wire = b"".join(len(frame).to_bytes(4) + frame for frame in sent) + b"\0\0\0\x09cut"
    while wire:
        cut = chance.choice([1, 2, 3, 100_000])
        broker.write(wire[:cut])
        await broker.drain()
        await asyncio.sleep(0)
        wire = wire[cut:]
    broker.close()
    assert await connection._reader.read() == b""
    assert [frames.get_nowait() for _ in range(frames.qsize())] == sent


@pytest.mark.parametrize(
    ("wire", "error"), [(b"\xff" * 4, ConnectionError), (b"\0\0\0\1x", ValueError)], ids=["size", "frame"]
)
async def test_nonsense_fails_the_stream_that_aiokafka_waits_on(link, wire, error):
    connection, broker, _ = link
    connection._handle_frame = int
    broker.write(wire)
    with pytest.raises(error):
        await connection._reader.read()


async def test_a_lost_connection_takes_back_the_buffer_that_a_traceback_may_still_hold(link):
    connection, _, _ = link
    transport = connection._writer.transport
    lent = transport.get_protocol().get_buffer(-1)
    transport.abort()
    await connection._writer.wait_closed()
    with pytest.raises(ValueError, match="released"):
        len(lent)
