"""Emits to pulsar://host:6650/topic.

A record's number is its sequence id, under a producer name that stays the same. With deduplication on, the
broker keeps each partition's highest id and drops what is not above it. A record always goes to the same
partition, so sending it again is harmless.
"""

import asyncio
from collections.abc import Sequence
from functools import reduce

from headrace import ConfigError, Emitted, Emitter, Reject, Unavailable, Url

from ._client.producer import Producer
from .cluster import Cluster
from .login import Login
from .source import PulsarSource
from .tasks import for_each

_REFUSALS = ("MessageTooBig", "InvalidMessage")


class PulsarEmitter(Emitter):
    drops_repeats = True

    def __init__(self, url: Url) -> None:
        super().__init__(url)
        source = PulsarSource(url)
        if len(source.topics) != 1 or source.selection.patterns:
            raise ConfigError("a URL in emit names one topic, as in pulsar://localhost:6650/bills")
        self._cluster = Cluster(Login(url, source.settings), None)
        self._selection = source.selection
        self._producers: dict[str, Producer] = {}
        self._name = ""
        self._last_sent: tuple[str, int] | None = None

    async def open(self, producer: str, mark: str) -> int:
        self._name = producer
        partitions = (await self._cluster.whole_topology(self._selection)).partitions
        opened = await for_each(partitions, self._open)
        self._producers = {partition: opened[partition] for partition in partitions}
        return max(0, *(each.last_sequence_id for each in opened.values()))

    async def send(self, records: Sequence[tuple[int, Emitted]]) -> None:
        partitions, sending = list(self._producers), []
        # All first, so that none is under way when one is refused.
        texts = [_as_text(record, index) for index, (_, record) in enumerate(records)]
        for (number, record), (key, properties) in zip(records, texts, strict=True):
            partition = partitions[(number if key is None else _hash(key)) % len(partitions)]
            sending.append(self._producers[partition].send(number, record.value, key, properties))
            self._last_sent = partition, number
        for index, (result, *_) in enumerate(await asyncio.gather(*sending)):
            if result.name in _REFUSALS:
                raise Reject(result.name, index)
            if result.name != "Ok":
                raise Unavailable(
                    f"Pulsar did not store a record in {self.url}: {result.name}. Check its quota."
                )

    async def verify(self) -> None:
        """Only with deduplication does the broker tell a new producer where the last one ended."""
        assert self._last_sent is not None
        partition, number = self._last_sent
        await self._producers[partition].close()
        self._producers[partition] = await self._open(partition)
        if self._producers[partition].last_sequence_id < number:
            raise ConfigError(
                f"{self.url} has no deduplication, so a kill could repeat emitted records. Turn it on with "
                "`pulsar-admin namespaces set-deduplication --enable TENANT/NAMESPACE`, and start again."
            )

    async def close(self) -> None:
        self._producers = {}
        await self._cluster.close()

    async def _open(self, partition: str) -> Producer:
        try:
            return await Producer.open(self._cluster.client, partition, self._name)
        except ConfigError as error:
            raise ConfigError(f"{error} To emit, the role needs produce too.") from error


def _as_text(record: Emitted, index: int) -> tuple[str | None, dict[str, str]]:
    try:
        key = None if record.key is None else record.key.decode()
        return key, {name: value.decode() for name, value in record.headers}
    except UnicodeDecodeError:
        raise Reject("on Pulsar, a key and a header must be UTF-8", index) from None


def _hash(key: str) -> int:
    """Java's `String.hashCode`, by which its client chooses a partition."""
    units = memoryview(key.encode("utf-16")).cast("H")[1:]
    return reduce(lambda total, unit: (31 * total + unit) & 0xFFFFFFFF, units, 0) & 0x7FFFFFFF
