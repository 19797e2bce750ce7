"""Pulsar, with transactions, and with its Java client as the producer."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

import msgspec
import pulsar

from chaos.brokers.base import ADMIN_TIMEOUT_S, PARTITIONS, SEND_TIMEOUT_S, TOPIC, Messages, Topic
from chaos.ledger import Manner, Outcome, Send
from headrace.testing.servers import Pulsar
from headrace.testing.servers.pulsar import java
from headrace.testing.servers.server import HOST, free_port
from tests.support.proxy import Proxy

_OUTCOMES: dict[bytes, Outcome] = {
    b"succeeded\n": "succeeded",
    b"failed\n": "failed",
    b"unknown\n": "unknown",
}


class PulsarTopic(Topic):
    # Prefetch follows the batch size. A small one costs a round trip for each entry, and a broker that is
    # short of processor time then cannot deliver as fast as it is fed.
    settings: ClassVar[Mapping[str, str]] = {"batch_size": "4MiB"}

    def __init__(self, stack: ExitStack) -> None:
        behind = f"{HOST}:{free_port()}"
        proxy = stack.enter_context(Proxy(behind))
        settings: dict[str, object] = {
            "transactionCoordinatorEnabled": "true",
            # The client sends again what was not confirmed, which would make two records of one.
            "brokerDeduplicationEnabled": "true",
            # A lookup that comes in through the proxy is answered with the proxy's address.
            "bindAddresses": f"proxied:pulsar://{behind}",
            "internalListenerName": "direct",
        }
        self._broker = broker = Pulsar(backend="process", settings=settings)
        settings["advertisedListeners"] = f"direct:pulsar://{broker.address},proxied:pulsar://{proxy.address}"
        self.nodes, self.proxies = [stack.enter_context(broker)], [proxy]
        broker.create_topic(TOPIC, partitions=PARTITIONS)
        program = Path(__file__).with_name("Producer.java")
        self._producer = subprocess.Popen(
            [*java(), program, f"pulsar://{broker.address}", TOPIC, str(SEND_TIMEOUT_S)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        stack.enter_context(self._producer)
        stack.callback(self._producer.kill)

    def send(self, messages: Messages, manner: Manner) -> Outcome:
        requests, answers = self._producer.stdin, self._producer.stdout
        assert requests is not None and answers is not None
        requests.writelines([*(b"%d %b\n" % message for message in messages), manner.encode() + b"\n"])
        requests.flush()
        for line in answers:
            if line in _OUTCOMES:  # Any other is the client's log.
                return _OUTCOMES[line]
        raise RuntimeError("the Java producer has ended")

    def read_back(self, last: Send) -> Iterator[bytes]:
        quiet = pulsar.FileLogger(pulsar.LoggerLevel.Error, os.devnull)
        client = pulsar.Client(f"pulsar://{self._broker.address}", logger=quiet)
        for final in last.records():
            reader = client.create_reader(f"{TOPIC}-partition-{final['part']}", pulsar.MessageId.earliest)
            payload, end = b"", msgspec.json.encode(final)
            while payload != end:
                yield (payload := reader.read_next(ADMIN_TIMEOUT_S * 1000).data())
        client.close()
