"""A few records, read through a cursor that the broker does not keep."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from headrace import Chunk, Position

from ._client.binding import Client, envelope_of
from .positions import position_of
from .topics import topic_of

_MOST_PARTITIONS = 8
_PREFETCH = 10


async def sample(client: Client, after: Mapping[str, Position], most: int) -> list[Chunk]:
    partitions = list(after)[: min(most, _MOST_PARTITIONS)]
    return [await _of_partition(client, name, after[name], most // len(partitions)) for name in partitions]


async def _of_partition(client: Client, partition: str, after: Position, most: int) -> Chunk:
    messages: list[Any] = []
    async with aclosing(await client.scan(partition, after, prefetch=_PREFETCH)) as scan:
        while len(messages) < most and await scan.has_more():
            if (message := await scan.first(client.timeout_s)) is None:
                break
            messages.append(message)
    return Chunk(
        topic=topic_of(partition),
        partition=partition,
        positions=[position_of(message.message_id()) for message in messages],
        payloads=[None if message.has_null_value() else message.data() for message in messages],
        messages=messages,
        open_envelope=envelope_of,
    )
