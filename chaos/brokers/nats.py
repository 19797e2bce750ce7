"""NATS, alone or as three nodes."""

import asyncio
import json
import shutil
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

from chaos.brokers.base import (
    ADMIN_TIMEOUT_S,
    ECHO,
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
from chaos.waiting import until
from headrace.testing.servers import Broker, Nats
from headrace.testing.servers.broker import LoopThread
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, free_port, fresh_name
from tests.support.proxy import Proxy

_ERRORS = (nats.errors.Error, OSError)
_PULL = 10_000


class Node(Nats):
    def __init__(self, route: int, routes: Sequence[int]) -> None:
        super().__init__(backend="process")
        self.name = f"node-{route}"
        self._flags = ["--name", self.name, "--cluster_name", "test", "--cluster", f"nats://{HOST}:{route}"]
        # A client that heard of the other nodes could go round their proxies.
        self._flags += ["--no_advertise", "--routes", ",".join(f"nats://{HOST}:{port}" for port in routes)]

    def _launch(self) -> Launch:
        launch = super()._launch()
        return replace(launch, command=[*launch.command, *self._flags])

    def _probe(self) -> None:
        self._loop.call(self._connect())  # JetStream answers only once most of the nodes run.


def start_cluster(stack: ExitStack) -> list[Node]:
    """Three nodes, once they can place a stream on all three."""
    routes = [free_port() for _ in range(3)]
    nodes = [Node(route, routes) for route in routes]
    start_together(stack, nodes)
    refusal = TimeoutError("the NATS nodes did not form a cluster")
    until(
        lambda: ask(nodes[0], "STREAM.CREATE.probe", name="probe", num_replicas=3), ADMIN_TIMEOUT_S, refusal
    )
    return nodes


def ask(node: Nats, subject: str, **body: Any) -> dict[str, Any]:
    """JetStream's answer, which is empty during an election."""
    with suppress(RuntimeError, *_ERRORS):
        return node.api(subject, timeout_s=1, **body)
    return {}


class NatsTopic(Topic):
    is_ordered = has_transactions = False
    can_lose_tail = True
    nodes: Sequence[Nats]

    def __init__(self, stack: ExitStack) -> None:
        self.nodes = self._start(stack)
        self.proxies = [stack.enter_context(Proxy(node.address)) for node in self.nodes]
        self.nodes[0].create_topic(TOPIC, num_replicas=len(self.nodes))
        self._loop = LoopThread()
        self._next = 1
        self._client: Client | None = None
        stack.callback(self._loop.close, self._disconnect)

    def send(self, messages: Messages, manner: Manner) -> Outcome:
        async def publish(client: Client, inbox: str) -> None:
            for partition, _, payload in messages:
                await client.publish(f"{TOPIC}.{partition}", payload, reply=inbox)

        try:
            self._loop.call(self._connect())
        except _ERRORS:
            return "failed"
        with suppress(*_ERRORS):
            replies = self._loop.call(self._gather(publish, len(messages)), SEND_TIMEOUT_S)
            if all(reply.data and b'"error"' not in reply.data for reply in replies):
                return "succeeded"
        self._loop.close(self._disconnect)
        return "unknown"

    def read_on(self, last: Send) -> Iterator[Kept]:
        for message in self._read(TOPIC, self._next):
            sequence = int(message.reply.split(".")[-4])
            self._next = sequence + 1
            yield Kept(TOPIC, (sequence,), message.data)

    def create_echo(self) -> str:
        return f"{super().create_echo()}?subject={ECHO}.0"

    def read_echo(self) -> Iterator[bytes]:
        return (message.data for message in self._read(ECHO, 1))

    def remove_all(self) -> None:
        self.nodes[0].api(f"STREAM.PURGE.{TOPIC}", seq=self._next)

    def disturb(self, subscription: str) -> None:
        self.nodes[0].api(f"CONSUMER.DELETE.{TOPIC}.{subscription}")

    def sync_point(self) -> Callable[[], None]:
        [node], read_to = self.nodes, self._next
        data = data_of(node)
        node.pause()
        synced = shutil.copytree(data, data.with_name("synced"))
        node.resume()

        def cut_power() -> None:
            node.kill()
            shutil.rmtree(data)
            synced.rename(data)
            node.start()
            self._next = read_to

        return cut_power

    def _read(self, stream: str, start: int) -> Iterator[Msg]:
        name = fresh_name("back")
        config = {"name": name, "ack_policy": "none", "num_replicas": 1, "mem_storage": True}
        config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": start}
        config["inactive_threshold"] = 60 * 10**9
        made = self.nodes[0].api(f"CONSUMER.CREATE.{stream}.{name}", stream_name=stream, config=config)
        for left in range(made["num_pending"], 0, -_PULL):
            yield from self._pull(f"{stream}.{name}", min(left, _PULL))

    def _start(self, stack: ExitStack) -> Sequence[Nats]:
        return [stack.enter_context(Nats(backend="process"))]

    def _pull(self, consumer: str, count: int) -> list[Msg]:
        async def pull(client: Client, inbox: str) -> None:
            request = json.dumps({"batch": count}).encode()
            await client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{consumer}", request, reply=inbox)

        return self._loop.call(self._gather(pull, count))

    async def _gather(
        self, request: Callable[[Client, str], Coroutine[Any, Any, None]], count: int
    ) -> list[Msg]:
        client, replies, complete = await self._connect(), list[Msg](), asyncio.Event()

        async def collect(reply: Msg) -> None:
            replies.append(reply)
            if len(replies) == count:
                complete.set()

        await client.subscribe(inbox := client.new_inbox(), cb=collect, max_msgs=count)
        await request(client, inbox)
        await complete.wait()
        return replies

    async def _connect(self) -> Client:
        async def ignore(error: Exception) -> None:
            """The send that it affects times out."""

        if self._client is None or not self._client.is_connected:
            servers = [f"nats://{node.address}" for node in self.nodes]
            self._client = await nats.connect(
                servers,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                error_cb=ignore,
            )
        return self._client

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(*_ERRORS):
                await client.close()


class NatsCluster(NatsTopic, Cluster):
    can_lose_tail = False

    def leaders(self, witness: Broker) -> dict[str, Broker]:
        groups = self._groups(next(node for node in self.nodes if node is witness))
        return {name: self._named[group["leader"]] for name, group in groups.items() if group.get("leader")}

    def is_in_sync(self) -> bool:
        groups = self._groups(self.nodes[0]).values()
        return sum(replica["current"] for group in groups for replica in group.get("replicas", ())) == 4

    def _start(self, stack: ExitStack) -> Sequence[Nats]:
        self._named = {node.name: node for node in start_cluster(stack)}
        return list(self._named.values())

    def _groups(self, witness: Nats) -> dict[str, dict[str, Any]]:
        """The stream and the durable each elect a leader."""
        groups = {"stream": ask(witness, f"STREAM.INFO.{TOPIC}").get("cluster", {})}
        for name in ask(witness, f"CONSUMER.NAMES.{TOPIC}").get("consumers") or ():
            groups["durable"] = ask(witness, f"CONSUMER.INFO.{TOPIC}.{name}").get("cluster", {})
        return groups
