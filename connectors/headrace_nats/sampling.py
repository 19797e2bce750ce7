"""A few messages, fetched by sequence. With no consumer and no ack, even a work queue keeps them."""

from base64 import b64decode
from datetime import datetime

from headrace import Chunk, Envelope

from .messages import headers_of
from .stream import Stream

_MOST_BYTES = 8 << 20


async def sample(stream: Stream, after: int, most: int) -> Chunk:
    positions: list[tuple[int]] = []
    payloads, envelopes, size = [], [], 0
    while len(positions) < most and size < _MOST_BYTES and (message := await stream.message_from(after + 1)):
        after = message["seq"]
        stored_ms = int(datetime.fromisoformat(message["time"]).timestamp() * 1000)
        headers = headers_of(b64decode(message.get("hdrs", "")))
        positions.append((after,))
        payloads.append(b64decode(message.get("data", "")))
        envelopes.append(Envelope(message["subject"].encode(), stored_ms, headers))
        size += len(payloads[-1])
    return Chunk(
        topic=stream.name, partition=stream.name, positions=positions, payloads=payloads, messages=envelopes
    )
