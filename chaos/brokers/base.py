"""What a run asks of a topic."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import ClassVar

from chaos.ledger import Manner, Outcome, Send
from headrace.testing.servers import Broker, Server
from tests.support.proxy import Proxy

TOPIC = "events"
PARTITIONS = 3
# After this long, the outcome of a send is logged as unknown.
SEND_TIMEOUT_S = 3
ADMIN_TIMEOUT_S = 120

Messages = Sequence[tuple[int, bytes]]


class Topic(ABC):
    """Making one starts its servers, which end with the `ExitStack` that it is given."""

    is_ordered: ClassVar[bool] = True
    has_transactions: ClassVar[bool] = True
    settings: ClassVar[Mapping[str, str]] = {}
    partitions = PARTITIONS
    nodes: Sequence[Broker]
    proxies: Sequence[Proxy]

    def url(self) -> str:
        return f"{self.nodes[0].scheme}://{','.join(proxy.address for proxy in self.proxies)}/{TOPIC}"

    def add_partition(self) -> None:
        self.nodes[0].add_partitions(TOPIC, self.partitions + 1)
        self.partitions += 1

    def backlog(self, subscription: str) -> int:
        return self.nodes[0].backlog(TOPIC, subscription)

    @abstractmethod
    def send(self, messages: Messages, manner: Manner) -> Outcome:
        """Send payloads to their partitions, past the proxies. An aborted transaction has failed."""

    @abstractmethod
    def read_back(self, last: Send) -> Iterator[bytes]:
        """What the broker has kept, by its own client. `last` is the final record of each partition."""


class Cluster(Topic):
    """A topic that is replicated on three nodes."""

    @abstractmethod
    def leaders(self, witness: Broker) -> dict[str, Broker]:
        """The node that leads each part of the topic, as far as `witness` can say just now."""

    @abstractmethod
    def is_in_sync(self) -> bool: ...


def start_together(stack: ExitStack, servers: Sequence[Server]) -> None:
    """A node of a cluster answers only once most of the others run."""
    for server in servers:
        stack.callback(server.stop)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda server: server.start(), servers))
