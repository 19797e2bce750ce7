"""What a run asks of a topic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar, NamedTuple

from chaos.ledger import Manner, Outcome, Send
from headrace import Position
from headrace.testing.servers import Broker, Server
from headrace.testing.servers.process import LocalProcess
from tests.support.proxy import Proxy

# The topic that is read, and the one that a handler emits to.
TOPIC, ECHO = "events", "echo"
PARTITIONS, MOST_PARTITIONS = 3, 12
# After this long, the outcome of a send is logged as unknown.
SEND_TIMEOUT_S = 3
ADMIN_TIMEOUT_S = 120


class Message(NamedTuple):
    """Only Kafka gets the key."""

    partition: int
    key: bytes | None
    payload: bytes


class Kept(NamedTuple):
    """A record as the broker holds it, with its partition and position as Headrace writes them."""

    partition: str
    position: Position
    payload: bytes


Messages = Sequence[Message]


class Topic(ABC):
    """Making one starts its servers, which end with the `ExitStack` that it is given."""

    is_ordered: ClassVar[bool] = True
    has_transactions: ClassVar[bool] = True
    # Whether it confirms records that are on no disk yet and on no other node.
    can_lose_tail: ClassVar[bool] = False
    # For so long after a reader's last look, the broker's answers cannot tell what it has removed.
    blind_s: ClassVar[float] = 0
    settings: ClassVar[Mapping[str, str]] = {}
    partitions = PARTITIONS
    nodes: Sequence[Broker]
    proxies: Sequence[Proxy]

    def url(self, topic: str = TOPIC) -> str:
        return f"{self.nodes[0].scheme}://{','.join(proxy.address for proxy in self.proxies)}/{topic}"

    def create_echo(self) -> str:
        """Return its URL."""
        return self.url(self.nodes[0].create_topic(ECHO))

    def add_partition(self) -> None:
        self.nodes[0].add_partitions(TOPIC, self.partitions + 1)
        self.partitions += 1

    def backlog(self, subscription: str) -> int:
        return self.nodes[0].backlog(TOPIC, subscription)

    @abstractmethod
    def send(self, messages: Messages, manner: Manner) -> Outcome:
        """Send payloads to their partitions, past the proxies. An aborted transaction has failed."""

    @abstractmethod
    def read_on(self, last: Send) -> Iterator[Kept]:
        """What came since the last call, by the broker's own client. `last` ends each partition."""

    @abstractmethod
    def read_echo(self) -> Iterator[bytes]: ...

    @abstractmethod
    def remove_all(self) -> None:
        """As retention does, whoever has read them. Call `read_on` first."""

    @abstractmethod
    def disturb(self, subscription: str) -> None:
        """Move it to the end or delete it, with the broker's own tools. Nobody may be reading."""

    def sync_point(self) -> Callable[[], None]:
        """Return a power cut, which loses all that came after this call. Call `read_on` before both."""
        raise NotImplementedError


class Cluster(Topic):
    """A topic that is replicated on three nodes."""

    can_lose_tail = False

    @abstractmethod
    def leaders(self, witness: Broker) -> dict[str, Broker]:
        """The node that leads each part of the topic, as far as `witness` can say just now."""

    @abstractmethod
    def is_in_sync(self) -> bool: ...


def data_of(server: Server) -> Path:
    assert isinstance(server._backend, LocalProcess)
    return server._backend.directory / "data"


def start_together(stack: ExitStack, servers: Sequence[Server]) -> None:
    """A node of a cluster answers only once most of the others run."""
    for server in servers:
        stack.callback(server.stop)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda server: server.start(), servers))
