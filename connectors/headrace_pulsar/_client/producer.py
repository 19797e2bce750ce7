"""pulsar-client's producer under asyncio, on the binding."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import _pulsar

from headrace import HeadraceError

from .binding import Client, _begin


class Producer:
    """That of one partition."""

    def __init__(self, client: Client, partition: str, native: Any) -> None:
        self._client, self._partition, self._native = client, partition, native
        # The highest sequence id that the broker has of this producer's name, or -1.
        self.last_sequence_id: int = native.last_sequence_id()

    @classmethod
    async def open(cls, client: Client, partition: str, name: str) -> "Producer":
        settings = _pulsar.ProducerConfiguration()
        settings.producer_name(name)
        # The broker drops a batch as a whole, and one that is sent again may end elsewhere.
        settings.batching_enabled(False)
        # No message may fail by itself while a later one is stored: its repeat would be dropped.
        settings.send_timeout_millis(0)
        settings.max_pending_messages(0)
        native = await client.create_producer(partition, settings)
        return cls(client, partition, native)

    def send(
        self, number: int, value: bytes | None, key: str | None, properties: Mapping[str, str]
    ) -> asyncio.Future[tuple[Any, ...]]:
        """The future's first item is the result, which has a `name`."""
        message = _pulsar.MessageBuilder()
        message.sequence_id(number)
        if value is None:
            message.set_null_value()
        else:
            message.content(value)
        if key is not None:
            message.partition_key(key)
        for name, text in properties.items():
            message.property(name, text)
        return _begin(self._native.send_async, message.build())

    async def close(self) -> None:
        with suppress(HeadraceError):
            await self._client.ask(self._partition, self._native.close_async)
