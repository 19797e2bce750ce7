"""Pulsar, with transactions, and with its Java client as the producer."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, ClassVar

import pulsar

from chaos.brokers.base import ADMIN_TIMEOUT_S, ECHO, PARTITIONS, SEND_TIMEOUT_S, TOPIC, Kept, Messages, Topic
from chaos.ledger import Manner, Outcome, Send
from chaos.waiting import until
from headrace.testing.servers import Pulsar
from headrace.testing.servers.pulsar import java
from headrace.testing.servers.server import HOST, free_port
from tests.support.proxy import Proxy

_OUTCOMES: dict[bytes, Outcome] = {
    b"succeeded\n": "succeeded",
    b"failed\n": "failed",
    b"unknown\n": "unknown",
}


class Node(Pulsar):
    """Has a second listener, which advertises its proxy."""

    def __init__(self, **more: object) -> None:
        behind = f"{HOST}:{free_port()}"
        self.proxy = Proxy(behind)
        settings: dict[str, object] = {
            "transactionCoordinatorEnabled": "true",
            # The client sends again what was not confirmed, which would make two records of one.
            "brokerDeduplicationEnabled": "true",
            # A lookup that comes in through the proxy is answered with the proxy's address.
            "bindAddresses": f"proxied:pulsar://{behind}",
            "internalListenerName": "direct",
            **more,
        }
        super().__init__(backend="process", settings=settings)
        listeners = f"direct:pulsar://{self.address},proxied:pulsar://{self.proxy.address}"
        settings["advertisedListeners"] = listeners


class PulsarTopic(Topic):
    # Prefetch follows the batch size. A small one costs a round trip for each entry, and a broker that is
    # short of processor time then cannot deliver as fast as it is fed.
    settings: ClassVar[Mapping[str, str]] = {"batch_size": "4MiB"}
    # The connector's WATCHED_FOR_S, and a little more.
    blind_s = 11
    nodes: Sequence[Pulsar]

    def __init__(self, stack: ExitStack) -> None:
        self.nodes = nodes = self._start(stack)
        self.proxies = [stack.enter_context(node.proxy) for node in nodes]
        self._direct = f"pulsar://{','.join(node.address for node in nodes)}"
        self._last_read: dict[str, Any] = {}
        nodes[0].create_topic(TOPIC, partitions=PARTITIONS)
        program = Path(__file__).with_name("Producer.java")
        self._producer = subprocess.Popen(
            [*java(), program, self._direct, TOPIC, str(SEND_TIMEOUT_S)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        stack.enter_context(self._producer)
        stack.callback(self._producer.kill)

    def send(self, messages: Messages, manner: Manner) -> Outcome:
        requests, answers = self._producer.stdin, self._producer.stdout
        assert requests is not None and answers is not None
        requests.writelines(b"%d %b\n" % (partition, payload) for partition, _, payload in messages)
        requests.write(manner.encode() + b"\n")
        requests.flush()
        for line in answers:
            if line in _OUTCOMES:  # Any other is the client's log.
                return _OUTCOMES[line]
        raise RuntimeError("the Java producer has ended")

    def read_on(self, last: Send) -> Iterator[Kept]:
        with closing(self._client()) as client:
            for final in last.records():
                name = f"{TOPIC}-partition-{final['part']}"
                reader = client.create_reader(name, self._last_read.get(name, pulsar.MessageId.earliest))
                payload, end = b"", b'"id":%d,' % final["id"]
                while end not in payload:
                    message = reader.read_next(ADMIN_TIMEOUT_S * 1000)
                    payload, at = message.data(), message.message_id()
                    yield Kept(name, (at.ledger_id(), at.entry_id(), max(at.batch_index(), 0)), payload)
                self._last_read[name] = at

    def read_echo(self) -> Iterator[bytes]:
        with closing(self._client()) as client:
            reader = client.create_reader(f"{ECHO}-partition-0", pulsar.MessageId.earliest)
            while reader.has_message_available():
                yield reader.read_next(ADMIN_TIMEOUT_S * 1000).data()

    def remove_all(self) -> None:
        self.nodes[0].unload(TOPIC)  # The ledger that is being written is never deleted.

        def is_trimmed() -> bool:  # The broker fails at it if a reader closes meanwhile.
            with suppress(RuntimeError):
                self.nodes[0].trim(TOPIC)
                return True
            return False

        until(is_trimmed, ADMIN_TIMEOUT_S, TimeoutError("Pulsar did not delete the ledgers"))
        self._last_read.clear()

    def disturb(self, subscription: str) -> None:
        self.nodes[0].skip_backlog(TOPIC, subscription)

    def _start(self, stack: ExitStack) -> Sequence[Node]:
        return [stack.enter_context(Node())]

    def _client(self) -> Any:
        return pulsar.Client(self._direct, logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, os.devnull))
