"""Emits to kafka://host:9092/topic.

Each send is one Kafka transaction, which also commits its last number as the offset of a group. So the topic
and that number cannot disagree. Starting a producer ends the transaction of any earlier one, and fences it.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from aiokafka import TopicPartition, errors

from headrace import ConfigError, Emitted, Emitter, Reject, Unavailable, Url

from ._client.producer import abandon_producer, failure_of, make_producer
from .cluster import Cluster
from .errors import translated, unwrapped
from .login import Login
from .source import KafkaSource

# An open transaction holds back readers of the topic, so that of a killed relay should end soon.
_TRANSACTION_TIMEOUT_MS = 30_000
# Above any broker's limit, so that it is the broker that decides.
_LARGEST_REQUEST_BYTES = 64 << 20
# Corrupt, too large, a list too large, and invalid, as one without a key is in a compacted topic.
_REFUSALS = (2, 10, 18, 87)
_TAKEN_OVER = (
    errors.ProducerFenced,
    errors.InvalidProducerEpoch,
    errors.InvalidProducerIdMapping,
    errors.InvalidTxnState,
    errors.OutOfOrderSequenceNumber,
    errors.UnknownProducerId,
)
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)


class KafkaEmitter(Emitter):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        source = KafkaSource(url)  # It reads the options.
        if len(source.topics) != 1 or source.selection.patterns:
            raise ConfigError("a URL in emit names one topic, as in kafka://localhost:9092/bills")
        [self._topic] = source.topics
        self._connection: dict[str, Any] = {
            "bootstrap_servers": url.hosts(9092),
            "client_id": "headrace",
            "login": Login(url, source.settings),
        }
        self._cluster = Cluster(self._connection, source.request_timeout_s)
        self._producer: Any = None
        self._name = ""

    async def open(self, producer: str, mark: str) -> int:
        topology = await self._cluster.topology([self._topic])
        if self._topic not in topology.topic_ids:
            raise ConfigError(
                f"Kafka at {self._cluster.address} has no topic {self._topic!r} to emit to. Check the "
                "spelling, or create it: Headrace never does."
            )
        self._name = producer
        self._producer = make_producer(
            **self._connection,
            transactional_id=producer,
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            max_request_size=_LARGEST_REQUEST_BYTES,
        )
        with self._translated():
            await self._producer.start()
        # Only now, when no earlier transaction can commit any more.
        return (await self._cluster.committed(producer, topology)).get(TopicPartition(self._topic, 0), 0)

    async def send(self, records: Sequence[tuple[int, Emitted]]) -> None:
        producer = self._producer
        confirmations: list[asyncio.Future[Any]] = []
        with self._translated():
            await producer.begin_transaction()
            try:
                for _, record in records:
                    if record.value is None and record.key is None:
                        raise Reject("it has neither a value nor a key", len(confirmations))
                    sending = producer.send(
                        self._topic,
                        record.value,
                        record.key,
                        # Kafka expires records by it, and refuses one that is far from its own time.
                        timestamp_ms=record.timestamp_ms,
                        headers=list(record.headers),
                    )
                    confirmations.append(await sending)
                await asyncio.gather(*confirmations)
            except errors.KafkaError as error:
                if getattr(error, "errno", None) in _REFUSALS:
                    raise Reject(type(error).__name__) from error
                raise
            finally:
                for confirmation in confirmations:  # Or each failure would be logged as unheard.
                    confirmation.add_done_callback(lambda done: done.cancelled() or done.exception())
            await producer.send_offsets_to_transaction(
                {TopicPartition(self._topic, 0): records[-1][0]}, self._name
            )
            await producer.commit_transaction()

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await abandon_producer(producer)
        await self._cluster.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        with translated(self._cluster.address):
            try:
                yield
            except errors.KafkaError as raised:
                error = unwrapped((self._producer and failure_of(self._producer)) or raised)
                name = type(error).__name__
                if isinstance(error, _TAKEN_OVER):
                    raise Unavailable(f"Kafka has ended this relay's transaction ({name})") from error
                if isinstance(error, _FORBIDDEN):
                    raise ConfigError(
                        f"Kafka refused to emit with {name}. Grant this user Write and Read on "
                        f"{self._topic}, Write on the transactional ids and Read on the groups that start "
                        "with headrace-."
                    ) from error
                if isinstance(error, errors.InvalidTimestampError):
                    raise ConfigError(
                        f"Kafka refused the time of a record for {self._topic}, so its clock and that of the "
                        "metastore's machine disagree. Set the wrong one right, and start again. Nothing is "
                        "lost: the records wait in the outbox."
                    ) from error
                raise error from error.__cause__
