"""Kafka, alone or as three nodes, with an idempotent and a transactional producer."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from chaos.brokers.base import (
    ADMIN_TIMEOUT_S,
    ECHO,
    PARTITIONS,
    SEND_TIMEOUT_S,
    TOPIC,
    Cluster,
    Kept,
    Messages,
    Topic,
    data_of,
    start_together,
)
from chaos.ledger import Manner, Outcome, Send
from chaos.waiting import Missed, until
from headrace.testing.servers import Broker, Kafka, jvm
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, free_port
from tests.support.proxy import Proxy

# The clients would write a line for every connection that a fault refuses.
_QUIET = logging.getLogger("chaos.librdkafka")
_QUIET.disabled = logging.getLogger("aiokafka").disabled = True


class _Node(Kafka):
    """Has a second listener, which advertises its proxy."""

    def __init__(self, number: int, controllers: Sequence[str]) -> None:
        super().__init__(backend="process")
        behind = f"{HOST}:{free_port()}"
        self.proxy = Proxy(behind)
        replicas = len(controllers)
        self._overrides = {
            "node.id": number,
            "controller.quorum.voters": ",".join(f"{node}@{at}" for node, at in enumerate(controllers)),
            "listeners": f"PLAINTEXT://{self.address},PROXIED://{behind},CONTROLLER://{controllers[number]}",
            "advertised.listeners": f"PLAINTEXT://{self.address},PROXIED://{self.proxy.address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": replicas // 2 + 1,
            "min.insync.replicas": replicas // 2 + 1,
        }

    def _launch(self) -> Launch:
        launch = super()._launch()
        # Of two values for a key, the later counts.
        files = {name: text + jvm.properties(self._overrides) for name, text in launch.files.items()}
        cluster = "--cluster-id=aGVhZHJhY2UtY2hhb3MtMQ"
        setup = [cluster if word.startswith("--cluster-id=") else word for word in launch.setup]
        return replace(launch, files=files, setup=setup)


class KafkaTopic(Topic):
    size = 1
    can_lose_tail = True
    nodes: Sequence[Kafka]

    def __init__(self, stack: ExitStack) -> None:
        controllers = [f"{HOST}:{free_port()}" for _ in range(self.size)]
        self.nodes = nodes = [_Node(number, controllers) for number in range(self.size)]
        self.proxies = [stack.enter_context(node.proxy) for node in nodes]
        start_together(stack, nodes)
        self._settings = _settings(nodes)
        # By whether it is transactional, with the count of partitions that it knows of.
        self._producers: dict[bool, tuple[Producer, int]] = {}
        stack.callback(self._producers.clear)
        self._next: dict[int, int] = {}
        admin = AdminClient(self._settings)
        admin.create_topics([NewTopic(TOPIC, PARTITIONS, self.size)])[TOPIC].result(ADMIN_TIMEOUT_S)
        until(self.is_in_sync, ADMIN_TIMEOUT_S, TimeoutError("Kafka did not create the topic"))

    def send(self, messages: Messages, manner: Manner) -> Outcome:
        partitions = self.partitions
        is_transaction, errors = manner != "plain", list[KafkaError | None]()
        outcome: Outcome = "failed"
        try:
            producer = self._take_producer(is_transaction)
            if is_transaction:
                producer.begin_transaction()
            else:
                outcome = "unknown"
            for partition, key, payload in messages:
                producer.produce(
                    TOPIC, payload, key, partition=partition, on_delivery=lambda e, _: errors.append(e)
                )
            if producer.flush(SEND_TIMEOUT_S) or any(errors):
                producer.purge()
                return outcome
            if manner == "abort":
                producer.abort_transaction(SEND_TIMEOUT_S)
            elif manner == "commit":
                outcome = "unknown"
                producer.commit_transaction(SEND_TIMEOUT_S)
        except KafkaException:
            return outcome
        # Only one that had no trouble is used again. A new one aborts what the last left open.
        self._producers[is_transaction] = producer, partitions
        return "failed" if manner == "abort" else "succeeded"

    def read_on(self, last: Send) -> Iterator[Kept]:
        for message in self._read(TOPIC, {at: self._next.get(at, OFFSET_BEGINNING) for at in self._numbers}):
            partition, offset = message.partition(), message.offset()
            self._next[partition] = offset + 1
            yield Kept(f"{TOPIC}-{partition}", (offset,), message.value())

    def read_echo(self) -> Iterator[bytes]:
        return (message.value() for message in self._read(ECHO, {0: OFFSET_BEGINNING}))

    def remove_all(self) -> None:
        for partition, offset in self._next.items():
            self.nodes[0].delete_records(TOPIC, partition, offset)

    def disturb(self, subscription: str) -> None:
        consumer = Consumer({**self._settings, "group.id": subscription, "enable.auto.commit": False})
        partitions = [TopicPartition(TOPIC, at) for at in self._numbers]

        def commits() -> bool:  # Not while the group has a member that was killed.
            with suppress(KafkaException, TypeError):
                for partition in partitions:
                    partition.offset = consumer.get_watermark_offsets(partition, SEND_TIMEOUT_S)[1]
                return not any(at.error for at in consumer.commit(offsets=partitions, asynchronous=False))
            return False

        with closing(consumer):
            until(commits, ADMIN_TIMEOUT_S, Missed())

    def sync_point(self) -> Callable[[], None]:
        [node], read_to = self.nodes, dict(self._next)

        def segments() -> Iterator[Path]:
            return data_of(node).glob(f"{TOPIC}-*/*.log")

        sizes = {segment: segment.stat().st_size for segment in segments()}

        def cut_power() -> None:
            node.kill()
            for segment in segments():
                os.truncate(segment, sizes.get(segment, 0))
            node.start()
            self._next = read_to
            self._producers.clear()  # The broker has forgotten their sequence numbers.

        return cut_power

    @property
    def _numbers(self) -> range:
        return range(self.partitions)

    def _read(self, topic: str, starts: Mapping[int, int]) -> Iterator[Any]:
        settings = {"group.id": "read-back", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer({**self._settings, **settings, "isolation.level": "read_committed"})
        consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in starts.items()])
        unread = set(starts)
        while unread:
            if not (messages := consumer.consume(10_000, 0.2) or consumer.consume(1, ADMIN_TIMEOUT_S)):
                raise TimeoutError("Kafka did not give the topic back")
            for message in messages:
                if (error := message.error()) is None:
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition() or 0)
        consumer.close()

    def is_in_sync(self) -> bool:
        partitions = _partitions(self.nodes).values()
        return bool(partitions) and all(len(partition.isrs) == self.size for partition in partitions)

    def _take_producer(self, is_transaction: bool) -> Producer:
        producer, partitions = self._producers.pop(is_transaction, (None, 0))
        if producer is not None and partitions == self.partitions:
            return producer
        settings = {**self._settings, "enable.idempotence": True, "acks": "all"}
        if is_transaction:
            settings |= {"transactional.id": "chaos", "transaction.timeout.ms": 10_000}
        producer = Producer(settings)
        producer.list_topics(TOPIC, SEND_TIMEOUT_S)
        if is_transaction:
            producer.init_transactions(SEND_TIMEOUT_S)
        return producer


class KafkaCluster(KafkaTopic, Cluster):
    size = 3
    can_lose_tail = False

    def leaders(self, witness: Broker) -> dict[str, Broker]:
        found = _partitions([witness])
        return {
            name: self.nodes[partition.leader] for name, partition in found.items() if partition.leader >= 0
        }


def _settings(nodes: Sequence[Broker]) -> dict[str, Any]:
    return {"bootstrap.servers": ",".join(node.address for node in nodes), "logger": _QUIET}


def _partitions(nodes: Sequence[Broker]) -> dict[str, Any]:
    """The topic's, and those that hold the group and the transactions. Empty without an answer."""
    try:
        topics = AdminClient(_settings(nodes)).list_topics(timeout=SEND_TIMEOUT_S).topics
    except KafkaException:
        return {}
    found = {
        f"{name}-{index}": at for name, topic in topics.items() for index, at in topic.partitions.items()
    }
    return found if TOPIC in topics else {}
