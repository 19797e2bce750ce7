"""Apache Kafka: one KRaft node that is both broker and controller."""

import asyncio
import base64
import contextlib
import socket
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

from headrace.testing.servers import jvm
from headrace.testing.servers.broker import Broker, Headers, LoopThread, Message, chunks
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, BackendName, Product, free_port, fresh_name

T = TypeVar("T")

VERSION = "4.4.0"
_DEPENDENCIES = f"""<dependencies>
  <dependency>
    <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
  </dependency>
  <dependency>
    <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
  </dependency>
</dependencies>"""
_NODE = 1
_OLDEST, _END = -2, -1


def local_java() -> list[str]:
    """Return a command, less its main class, that has Kafka's broker and Java client on its class path."""
    return jvm.java(f"kafka-{VERSION}", _DEPENDENCIES)


class Kafka(Broker):
    """Kafka with its default of creating any topic that a client asks about."""

    scheme = "kafka"
    _product = Product(
        name="kafka", scheme=scheme, client="aiokafka", image=f"apache/kafka:{VERSION}", default_port=9092
    )

    def __init__(self, *, backend: BackendName | None = None) -> None:
        super().__init__(backend=backend)
        self._controller_port = free_port()
        self._loop = LoopThread()
        self._producers: dict[tuple[str, str | None], Any] = {}

    def stop(self) -> None:
        try:
            self._loop.close(self._close_producers)
        finally:
            super().stop()

    def create_topic(self, name: str | None = None, *, partitions: int = 1, **config: object) -> str:
        """`config` takes the topic's settings with underscores, such as `cleanup_policy`."""
        from aiokafka.admin import NewTopic

        topic = name or fresh_name("topic")
        settings = {key.replace("_", "."): str(value) for key, value in config.items()}
        new = NewTopic(topic, partitions, 1, topic_configs=settings)
        response = self._admin(lambda admin: admin.create_topics([new]))
        _check(response.topic_errors[0][1], topic)
        self._loop.call(self._await_partitions(topic, partitions))
        return topic

    def delete_topic(self, topic: str) -> None:
        # Their sequence numbers would be wrong for a new topic of the same name.
        self._loop.call(self._close_producers(topic))
        response = self._admin(lambda admin: admin.delete_topics([topic]))
        _check(response.topic_error_codes[0][1], topic)
        self._loop.call(self._await_partitions(topic, 0))

    def add_partitions(self, topic: str, total: int) -> None:
        from aiokafka.admin import NewPartitions

        self._admin(lambda admin: admin.create_partitions({topic: NewPartitions(total)}))
        self._loop.call(self._await_partitions(topic, total))

    def topics(self) -> set[str]:
        return {name for name in self._admin(lambda admin: admin.list_topics()) if not name.startswith("__")}

    def produce(
        self,
        topic: str,
        values: Iterable[bytes | None],
        *,
        keys: Iterable[bytes | None] | None = None,
        headers: Iterable[Headers] | None = None,
        partition: int | None = None,
        compression: str | None = None,
    ) -> None:
        """As `Broker.produce`. `compression` is gzip, snappy, lz4 or zstd."""
        producer, partitions = self._loop.call(self._producer(topic, compression))
        for chunk in chunks(values, keys, partition, partitions, headers):
            self._loop.call(_send(producer, topic, chunk))

    def backlog(self, topic: str, subscription: str) -> int:
        """Count offsets, as lag tools do: a transaction's marker takes one too."""
        committed = self.committed(subscription)
        return sum(
            max(end - max(oldest, committed.get((topic, partition), 0)), 0)
            for partition, (oldest, end) in self._loop.call(self._extents(topic)).items()
        )

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        """Return the group's next offset to read, by topic and partition."""
        offsets = self._admin(lambda admin: admin.list_consumer_group_offsets(group))
        return {(at.topic, at.partition): stored.offset for at, stored in offsets.items()}

    def members(self, group: str) -> list[str]:
        """Return the client ids of the group's members, sorted."""
        (response,) = self._admin(lambda admin: admin.describe_consumer_groups([group]))
        (described,) = response.to_object()["groups"]
        _check(described["error_code"], group)
        return sorted(member["client_id"] for member in described["members"])

    def groups(self) -> set[str]:
        return {group[0] for group in self._admin(lambda admin: admin.list_consumer_groups())}

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """Remove the records at offsets below `before`, as retention would."""
        from aiokafka import TopicPartition
        from aiokafka.admin import RecordsToDelete

        doomed = {TopicPartition(topic, partition): RecordsToDelete(before_offset=before)}
        self._admin(lambda admin: admin.delete_records(doomed))

    def _launch(self) -> Launch:
        java = jvm.java_of_image("/opt/kafka/libs") if self.backend == "container" else local_java()
        controller = f"{HOST}:{self._controller_port}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": _NODE,
            "controller.quorum.voters": f"{_NODE}@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self._listen_host}:{self.port},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            # A killed broker cannot register again until its old session has expired.
            "broker.session.timeout.ms": 5000,
            "broker.heartbeat.interval.ms": 500,
            # Otherwise an idle controller syncs an empty record to disk twice a second.
            "metadata.max.idle.interval.ms": 0,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
        }
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        return Launch(
            files={"kafka.properties": jvm.properties(settings)},
            setup=[
                *java,
                "kafka.tools.StorageTool",
                "format",
                f"--cluster-id={cluster}",
                "-ckafka.properties",
            ],
            command=[*java, "kafka.Kafka", "kafka.properties"],
        )

    def _probe(self) -> None:
        # The client logs an error for each refused connection.
        socket.create_connection((self.host.strip("[]"), self.port), timeout=5).close()
        # The group coordinator is the last part to come up, and does so only when asked for.
        self.members("readiness-probe")

    def _admin(self, ask: Callable[[Any], Awaitable[T]]) -> T:
        from aiokafka.admin import AIOKafkaAdminClient

        async def connect_and_ask() -> T:
            # A connection per call cannot have gone stale in a restart.
            admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
            try:
                await admin.start()
                return await ask(admin)
            finally:
                await admin.close()

        return self._loop.call(connect_and_ask())

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[Any]:
        """Connect a client that asks about all topics at once, which creates none."""
        from aiokafka import AIOKafkaClient

        client = AIOKafkaClient(bootstrap_servers=self.address)
        try:
            await client.bootstrap()
            await client.force_metadata_update()
            yield client
        finally:
            await client.close()

    async def _await_partitions(self, topic: str, count: int) -> None:
        """Wait for the broker to learn what the controller has confirmed. The caller bounds the wait."""
        async with self._client() as client:
            while len(client.cluster.partitions_for_topic(topic) or ()) != count:
                await asyncio.sleep(0.02)
                await client.force_metadata_update()
            if count:
                await _offsets(client, topic, _END)

    async def _extents(self, topic: str) -> dict[int, tuple[int, int]]:
        async with self._client() as client:
            oldest, end = await _offsets(client, topic, _OLDEST), await _offsets(client, topic, _END)
        return {partition: (oldest[partition], end[partition]) for partition in end}

    async def _producer(self, topic: str, compression: str | None) -> tuple[Any, int]:
        from aiokafka import AIOKafkaProducer

        producer = self._producers.get((topic, compression))
        if producer is None:
            producer = AIOKafkaProducer(
                bootstrap_servers=self.address,
                compression_type=compression,
                enable_idempotence=True,
                max_batch_size=256 << 10,
            )
            try:
                await producer.start()
            except BaseException:
                await producer.stop()
                raise
            # Another thread's call may have got there first.
            if self._producers.setdefault((topic, compression), producer) is not producer:
                await producer.stop()
                producer = self._producers[topic, compression]
        await producer.client.force_metadata_update()
        return producer, len(_partitions(producer.client, topic))

    async def _close_producers(self, topic: str | None = None) -> None:
        doomed = [self._producers.pop(key) for key in list(self._producers) if topic in (None, key[0])]
        await asyncio.gather(*(producer.stop() for producer in doomed))


def _check(code: int, subject: str) -> None:
    from aiokafka.errors import for_code

    if code:
        raise for_code(code)(subject)


def _partitions(client: Any, topic: str) -> set[int]:
    partitions: set[int] | None = client.cluster.partitions_for_topic(topic)
    if not partitions:
        raise LookupError(f"there is no topic {topic}")
    return partitions


async def _offsets(client: Any, topic: str, which: int) -> dict[int, int]:
    """Return an offset per partition, once each has its leader. The caller bounds the wait."""
    from aiokafka import TopicPartition
    from aiokafka.errors import for_code
    from aiokafka.protocol.offset import OffsetRequest

    offsets: dict[int, int] = {}
    while True:
        wanted = _partitions(client, topic) - offsets.keys()
        leaders = {
            index: client.cluster.leader_for_partition(TopicPartition(topic, index)) for index in wanted
        }
        for leader in set(leaders.values()) - {None, -1}:
            asked = [(index, which) for index in wanted if leaders[index] == leader]
            ((_, answers),) = (await client.send(leader, OffsetRequest(-1, 0, [(topic, asked)]))).topics
            for partition, code, _, offset, *_ in answers:
                if not code:
                    offsets[partition] = offset
                elif not for_code(code).retriable:
                    _check(code, topic)
        if wanted <= offsets.keys():
            return offsets
        await asyncio.sleep(0.02)
        await client.force_metadata_update()


async def _send(producer: Any, topic: str, messages: list[Message]) -> None:
    confirmations = []
    batches = {partition: producer.create_batch() for partition in {message[0] for message in messages}}
    for partition, key, value, headers in messages:
        if batches[partition].append(timestamp=None, key=key, value=value, headers=headers) is None:
            confirmations.append(await producer.send_batch(batches[partition], topic, partition=partition))
            batches[partition] = producer.create_batch()
            # An empty batch takes a record of any size.
            batches[partition].append(timestamp=None, key=key, value=value, headers=headers)
    for partition, batch in batches.items():
        confirmations.append(await producer.send_batch(batch, topic, partition=partition))
    await asyncio.gather(*confirmations)
