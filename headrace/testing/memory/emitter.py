"""Emits to memory://broker/topic."""

import time
import zlib
from collections.abc import Sequence

from headrace import ConfigError, Emitted, Emitter, Envelope, Url

from .broker import BROKERS, Stored, Topic


class MemoryEmitter(Emitter):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        if (broker := BROKERS.get(url.authority)) is None:
            raise ConfigError(f"this process has no in-memory broker named {url.authority!r}. Make one.")
        self._broker = broker

    async def open(self, producer: str, mark: str) -> int:
        self._producer = producer
        return self._topic().producers.get(producer, 0)

    async def send(self, records: Sequence[tuple[int, Emitted]]) -> None:
        with self._broker.lock:
            topic = self._topic()
            for number, record in records:
                if number > topic.producers.get(self._producer, 0):
                    log = topic.logs[(zlib.crc32(record.key) if record.key else number) % len(topic.logs)]
                    envelope = Envelope(record.key, time.time_ns() // 1_000_000, record.headers)
                    log.records.append(Stored(record.value, envelope))
                    topic.producers[self._producer] = number
        self._broker.notify()

    async def close(self) -> None:
        return

    def _topic(self) -> Topic:
        self._broker.check_up()
        if (topic := self._broker.stored.get(self.url.path)) is None:
            raise ConfigError(f"the in-memory broker has no topic {self.url.path!r}. Create it first.")
        return topic
