"""What a test can ask of any broker."""

import asyncio
import itertools
import threading
from abc import abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar
from urllib.parse import urlencode

from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.server import BackendName, Server

T = TypeVar("T")
Headers = Mapping[str, str | bytes]
Message = tuple[int, bytes | None, bytes | None, list[tuple[str, bytes]]]
"""A partition, a key, a value and headers."""

CALL_TIMEOUT_S = 120
_CHUNK_MESSAGES = 20_000
_CHUNK_BYTES = 8 << 20


class Broker(Server):
    scheme: ClassVar[str]
    _url_options: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, *, backend: BackendName | None = None) -> None:
        super().__init__(backend=backend)
        given = self._given
        if given and (given.username or given.path or given.query.keys() - self._url_options):
            raise ServerUnavailable(
                f"the URL given for {type(self).__name__} has a login, a topic or an option, which the kit "
                "cannot use. Give only the address of a broker that needs no login."
            )

    def url(self, *topics: str, **query: object) -> str:
        """Return the source URL that reads `topics`, with `query` as its options."""
        options = f"?{urlencode(query)}" if query else ""
        return f"{self.scheme}://{self.address}/{','.join(topics)}{options}"

    @abstractmethod
    def create_topic(self, name: str | None = None, *, partitions: int = 1) -> str:
        """Create a topic, under a fresh name by default, and return the name."""

    @abstractmethod
    def delete_topic(self, topic: str) -> None: ...

    @abstractmethod
    def add_partitions(self, topic: str, total: int) -> None: ...

    @abstractmethod
    def topics(self) -> set[str]:
        """Return the topics that exist, less the broker's own."""

    @abstractmethod
    def produce(
        self,
        topic: str,
        values: Iterable[bytes | None],
        *,
        keys: Iterable[bytes | None] | None = None,
        headers: Iterable[Headers] | None = None,
        partition: int | None = None,
    ) -> None:
        """Send `values` in order, and return once the broker has confirmed them all.

        `keys` and `headers` have one item for each value.
        Without `partition`, value i of this call goes to partition i % partitions. A missing topic
        raises `LookupError` and is not created.
        """

    @abstractmethod
    def backlog(self, topic: str, subscription: str) -> int:
        """Return how much a group, subscription or durable has not acknowledged: 0 when all is."""


def chunks(
    values: Iterable[bytes | None],
    keys: Iterable[bytes | None] | None,
    partition: int | None,
    partitions: int,
    headers: Iterable[Headers] | None = None,
) -> Iterator[list[Message]]:
    """Assign values to partitions, in chunks small enough to be in flight at once."""
    if partition is not None and not 0 <= partition < partitions:
        raise ValueError(f"there is no partition {partition} in a topic of {partitions}")
    targets = itertools.cycle(range(partitions) if partition is None else [partition])
    pairs = zip(itertools.repeat(None), values) if keys is None else zip(keys, values, strict=True)
    chunk: list[Message] = []
    size = 0
    for given, (key, value) in zip(
        itertools.repeat(None) if headers is None else headers, pairs, strict=headers is not None
    ):
        named = (
            [(name, v.encode() if isinstance(v, str) else v) for name, v in given.items()] if given else []
        )
        chunk.append((next(targets), key, value, named))
        size += len(value or b"")
        if len(chunk) == _CHUNK_MESSAGES or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class LoopThread:
    """An event loop on a thread of its own, where an asyncio client lives between blocking calls."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def call(self, work: Coroutine[Any, Any, T], timeout_s: float = CALL_TIMEOUT_S) -> T:
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                self._running = loop, threading.Thread(target=loop.run_forever, daemon=True)
                self._running[1].start()
            future = asyncio.run_coroutine_threadsafe(work, self._running[0])
        try:
            return future.result(timeout_s)
        finally:
            future.cancel()

    def close(self, disconnect: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `disconnect` if the loop was ever used, then end the loop."""
        if self._running is None:
            return
        loop, thread = self._running
        try:
            self.call(_wind_down(disconnect))
        finally:
            self._running = None
            loop.call_soon_threadsafe(loop.stop)
            thread.join(CALL_TIMEOUT_S)
            loop.close()


async def _wind_down(disconnect: Callable[[], Coroutine[Any, Any, None]]) -> None:
    # A client may wait for ever to flush to a broker that is dead.
    await asyncio.wait([asyncio.create_task(disconnect())], timeout=5)
    if left := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in left:
            task.cancel()
        await asyncio.wait(left, timeout=5)
