"""The in-memory broker's data, and the controls that it shares with the real ones."""

import asyncio
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import urlencode
from weakref import WeakValueDictionary

from headrace import Envelope, Unavailable
from headrace.testing.servers.broker import Headers, chunks
from headrace.testing.servers.server import fresh_name

BROKERS: "WeakValueDictionary[str, MemoryBroker]" = WeakValueDictionary()


class Stored(NamedTuple):
    payload: bytes | None
    envelope: Envelope


@dataclass
class Log:
    """One partition. A record's position is its index; those below `oldest` count as removed."""

    topic: str
    name: str
    records: list[Stored] = field(default_factory=list)
    oldest: int = 0


@dataclass
class Topic:
    id: str
    logs: list[Log] = field(default_factory=list)
    producers: dict[str, int] = field(default_factory=dict)  # The last number that each has emitted.


@dataclass
class Cursor:
    """A subscription's place in one partition. `out` and `unsent` matter only on a shared stream."""

    floor: int = -1
    unsent: int = 0
    # Delivered and not acknowledged: who has it, and when it may be given to another.
    out: dict[int, tuple[str, float]] = field(default_factory=dict)


@dataclass
class Group:
    members: list[str] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)


class MemoryBroker:
    """Ordered partitions spread over a group, or with `shared=True`, streams whose records go to any reader.

    It has the methods of `Broker`, which any thread may call.
    """

    def __init__(self, *, shared: bool = False, name: str | None = None, ack_wait_s: float = 5.0) -> None:
        self.address = name or fresh_name("broker")
        self.shared = shared
        self.ack_wait_s = ack_wait_s
        self.lock = threading.RLock()
        self.stored: dict[str, Topic] = {}
        self.groups: dict[str, Group] = {}
        self._is_up = True
        self._waiters: list[asyncio.Future[None]] = []
        BROKERS[self.address] = self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> None:
        self._is_up = True

    def kill(self) -> None:
        self._is_up = False
        self.notify()

    def stop(self) -> None:
        self.kill()
        with self.lock:
            self.stored.clear()
            self.groups.clear()

    restart = resume = start
    pause = kill

    def url(self, *topics: str, **query: object) -> str:
        return f"memory://{self.address}/{','.join(topics)}{'?' * bool(query)}{urlencode(query)}"

    def create_topic(self, name: str | None = None, *, partitions: int = 1, id: str | None = None) -> str:
        """A fixed `id` lets another process rebuild what counts as the same topic."""
        name = name or fresh_name("topic")
        with self.lock:
            self.stored[name] = Topic(id or fresh_name("id"))
            self.add_partitions(name, partitions)
        return name

    def delete_topic(self, topic: str) -> None:
        with self.lock:
            for log in self.stored.pop(topic).logs:
                for group in self.groups.values():
                    group.cursors.pop(log.name, None)
        self.notify()

    def add_partitions(self, topic: str, total: int) -> None:
        with self.lock:
            logs = self.stored[topic].logs
            logs += [Log(topic, f"{topic}-{n}") for n in range(len(logs), 1 if self.shared else total)]
        self.notify()

    def topics(self) -> set[str]:
        return set(self.stored)

    def produce(
        self,
        topic: str,
        values: Iterable[bytes | None],
        *,
        keys: Iterable[bytes | None] | None = None,
        headers: Iterable[Headers] | None = None,
        partition: int | None = None,
    ) -> None:
        logs = self.stored[topic].logs
        for chunk in chunks(values, keys, None if self.shared else partition, len(logs), headers):
            with self.lock:
                now_ms = time.time_ns() // 1_000_000
                for number, key, value, pairs in chunk:
                    logs[number].records.append(Stored(value, Envelope(key, now_ms, pairs)))
            self.notify()

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """Remove the records at positions below `before`, as retention would."""
        self.stored[topic].logs[partition].oldest = before
        self.notify()

    def backlog(self, topic: str, subscription: str) -> int:
        with self.lock:
            cursors = self.groups.get(subscription, Group()).cursors
            return sum(
                len(log.records) - max(cursors.get(log.name, Cursor()).floor + 1, log.oldest)
                for log in self.stored[topic].logs
            )

    def check_up(self) -> None:
        if not self._is_up:
            raise Unavailable(f"the in-memory broker {self.address} is down. Start it.")

    def next_change(self) -> asyncio.Future[None]:
        """Ask before looking, so that no change falls between the look and the wait."""
        waiter = asyncio.get_running_loop().create_future()
        with self.lock:
            self._waiters = [*(other for other in self._waiters if not other.done()), waiter]
        return waiter

    def notify(self) -> None:
        with self.lock:
            waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            with suppress(RuntimeError):  # Its loop has closed.
                waiter.get_loop().call_soon_threadsafe(waiter.cancel)
