"""A few records, read with no group, so that the broker keeps no trace of it."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiokafka import TopicPartition

from headrace import Chunk

from ._client.consumer import answers_of, start_consumer, stop_consumer
from .chunks import Taken

_TIMEOUT_S = 20.0
_FETCH_TIMEOUT_MS = 5000
_FETCH_BYTES = 1 << 20


async def sample(
    connection: Mapping[str, Any], offsets: Mapping[TopicPartition, int], most: int
) -> list[Chunk]:
    async with asyncio.timeout(_TIMEOUT_S):
        consumer = await start_consumer(
            **connection,
            enable_auto_commit=False,
            auto_offset_reset="earliest",  # Unlike a reader, it may jump over what has just been removed.
            isolation_level="read_committed",
            fetch_max_bytes=_FETCH_BYTES,
        )
        try:
            consumer.assign(list(offsets))
            for partition, offset in offsets.items():
                consumer.seek(partition, offset)
            found = await consumer.getmany(timeout_ms=_FETCH_TIMEOUT_MS, max_records=most)
            for _, failure in answers_of(consumer).failures.values():
                raise failure
        finally:
            await stop_consumer(consumer)
    taken = {partition: Taken() for partition in found}
    for partition, records in found.items():
        taken[partition].add(records)
    return [each.chunk(partition, 0) for partition, each in taken.items()]
