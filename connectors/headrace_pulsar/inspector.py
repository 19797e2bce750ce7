"""What pulsar-client will not say, asked of the broker directly. It creates nothing.

The client cannot ask about a topic without creating it, and it drops in silence an entry that it cannot read.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, contextmanager, suppress
from typing import NamedTuple

from headrace import ConfigError, Position, Unavailable

from .errors import Moving, failure
from .login import Login
from .protocol import ERRORS, Command, Fields, connect_frame, decode, frame, parse
from .topics import Topic, topic_of

_MOST_FRAME_BYTES = 256 << 20
_MOST_REDIRECTS = 20
_MOST_PERMITS = 100
_MOVING_PAUSE_S = 0.1
_PAST_THE_END = ((1 << 63) - 1,) * 2
# Older brokers list the topics that they keep for the transactions of a subscription.
_PENDING_ACKS = "__transaction_pending_ack"
_ASKS_WITHOUT_CREATING = 5  # Among the broker's feature flags.
_CONNECT, _FAILED = 1, 2
_EXCLUSIVE, _FAILOVER = 0, 2
_RECORDS, _CHUNKS = 11, 27  # Among an entry's metadata.


class Entry(NamedTuple):
    id: Position
    records: int
    is_chunk: bool


class Bounds(NamedTuple):
    """`oldest` is the entry before a partition's first, and `last` may be of its compacted form."""

    oldest: Position
    last: Position


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, timeout_s: float) -> None:
        self._reader, self._writer, self._timeout_s = reader, writer, timeout_s
        self.features: Fields = {}

    def send(self, data: bytes) -> None:
        self._writer.write(data)

    async def receive(self, wanted: Command, subject: str, address: str) -> tuple[Fields, Fields]:
        async with asyncio.timeout(self._timeout_s):
            while (size := int.from_bytes(await self._reader.readexactly(4))) <= _MOST_FRAME_BYTES:
                command, fields, metadata = parse(await self._reader.readexactly(size))
                if command == wanted:
                    return fields, metadata
                if command == Command.ERROR:
                    raise failure(_name(fields[2]), address, subject)
                if command == Command.CLOSE_CONSUMER:  # Or the silence that follows would pass for the end.
                    raise failure("ServiceUnitNotReady", address, subject)
                if command == Command.PING:
                    self.send(frame(Command.PONG, {}))
        raise ValueError("not a frame of Pulsar's")

    def close(self) -> None:
        self._writer.transport.abort()


class Inspector:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._kept: _Connection | None = None
        self._turn = asyncio.Lock()
        # False for a broker so old that asking about a topic may create it.
        self.can_tell_missing = True

    async def partitions(self, topic: Topic) -> int | None:
        """0 for a plain topic, and None for one that does not exist."""
        request = frame(Command.PARTITIONS, {1: _full(topic.name), 2: 0, 6: False})
        answer = await self._ask(request, Command.PARTITIONS_ANSWER, topic.name)
        if not answer.get(3):
            return int(answer.get(1, 0))
        if (result := _name(answer.get(4, 0))) != "TopicNotFound":
            raise failure(result, self._login.address, topic.name)
        return None

    async def topics(self, namespace: str) -> set[str]:
        """The persistent ones."""
        request = frame(Command.TOPICS, {1: 0, 2: namespace})
        answer = await self._ask(request, Command.TOPICS_ANSWER, f"the topics of {namespace}")
        names = (name.decode().split("/", 4)[-1] for name in answer[2])
        return {topic_of(Topic(namespace, name).name) for name in names if not name.endswith(_PENDING_ACKS)}

    async def check_owner(self, partition: str) -> None:
        """Raise `ConfigError` if the client would send the token to the partition's broker in the clear."""
        with self._translated(partition):
            await self._lookup(partition)

    async def entries(self, partition: str, start: Position, until: Position) -> list[Entry]:
        """Those that the broker delivers from `start` on, through the first at or after `until`."""
        found: list[Entry] = []
        async with self._reading(partition, start) as connection:
            if not _position(await self._last_id(connection, partition)):
                return found
            permits = min(until[1] - start[1] + 1, _MOST_PERMITS) if start and until[:1] == start[:1] else 1
            with suppress(TimeoutError):
                while not found or found[-1].id < until[:2]:
                    connection.send(frame(Command.FLOW, {1: 0, 2: max(permits, 1)}))
                    fields, metadata = await connection.receive(
                        Command.MESSAGE, partition, self._login.address
                    )
                    identity = decode(fields[2])
                    permits = metadata.get(_RECORDS, 1)
                    found.append(Entry((identity[1], identity[2]), permits, metadata.get(_CHUNKS, 1) > 1))
        return found

    async def bounds(self, partition: str) -> Bounds:
        async with self._reading(partition, (), compacted=True) as connection:
            answer = await self._last_id(connection, partition)
        return Bounds(_cursor(answer), _position(answer))

    async def last_written(self, partition: str) -> Position:
        """The last entry that it was given, still there or not. The entry's number is -1 if unknown."""
        # A cursor that starts past the end is put on that entry. A trim moves it off again, hence two tries.
        for _ in range(2):
            async with self._reading(partition, _PAST_THE_END) as connection:
                if (entry := _cursor(await self._last_id(connection, partition)))[1] >= 0:
                    break
        return entry

    async def acknowledged(self, partition: str, subscription: str) -> Position:
        """The last entry that a Failover subscription has passed.

        Joining it may change its active consumer.
        """
        async with self._subscribed(partition, {2: subscription, 3: _FAILOVER}) as connection:
            return _cursor(await self._last_id(connection, partition))

    def close(self) -> None:
        kept, self._kept = self._kept, None
        if kept is not None:
            kept.close()

    async def _last_id(self, connection: _Connection, partition: str) -> Fields:
        connection.send(frame(Command.LAST_ID, {1: 0, 2: 1}))
        return (await connection.receive(Command.LAST_ID_ANSWER, partition, self._login.address))[0]

    def _reading(
        self, partition: str, start: Position, *, compacted: bool = False
    ) -> AbstractAsyncContextManager[_Connection]:
        """Through a cursor that ends with its connection."""
        # With an index, the broker starts at that entry and not after it.
        first = {1: start[0], 2: start[1], 4: 0} if start else {1: -1, 2: -1}
        name = f"reader-{secrets.token_hex(5)}"
        return self._subscribed(partition, {2: name, 3: _EXCLUSIVE, 8: False, 9: first, 11: compacted})

    @asynccontextmanager
    async def _subscribed(self, partition: str, request: Fields) -> AsyncIterator[_Connection]:
        with self._translated(partition), closing(await self._once_loaded(partition, request)) as connection:
            yield connection

    async def _once_loaded(self, partition: str, request: Fields) -> _Connection:
        """A topic that moves is no outage, so wait for it as the client does."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._login.timeout_s
        while clock() < deadline:
            with suppress(Moving):
                return await self._subscribe(partition, request)
            await asyncio.sleep(_MOVING_PAUSE_S)
        return await self._subscribe(partition, request)

    async def _subscribe(self, partition: str, request: Fields) -> _Connection:
        connection = await self._connect(*await self._lookup(partition))
        try:
            connection.send(frame(Command.SUBSCRIBE, {1: _full(partition), 4: 0, 5: 0, 15: False} | request))
            await connection.receive(Command.SUCCESS, partition, self._login.address)
        except BaseException:
            connection.close()
            raise
        return connection

    async def _lookup(self, partition: str) -> tuple[list[str], str | None]:
        """Where to connect for a partition, and the broker to name there if that is a proxy."""
        login = self._login
        request = {1: _full(partition), 2: 0, 7: login.listener}
        answer = await self._ask(frame(Command.LOOKUP, request), Command.LOOKUP_ANSWER, partition)
        for _ in range(_MOST_REDIRECTS):
            if answer.get(3) == _FAILED:
                raise failure(_name(answer.get(6, 0)), login.address, partition)
            url = answer.get(2 if login.tls.enabled else 1, b"").decode()
            place = (login.hosts, url) if answer.get(8) else ([url.partition("://")[2]], None)
            login.require_protected(place[0])
            if answer.get(3) == _CONNECT:
                return place
            with closing(await self._connect(*place)) as connection:
                connection.send(frame(Command.LOOKUP, {**request, 3: answer.get(5, 0)}))
                answer, _ = await connection.receive(Command.LOOKUP_ANSWER, partition, login.address)
        raise failure("TooManyLookupRedirects", login.address, partition)

    async def _ask(self, request: bytes, wanted: Command, subject: str) -> Fields:
        async with self._turn:
            if self._kept is not None:
                with suppress(Unavailable):  # The broker may have closed it for being idle.
                    return await self._exchange(request, wanted, subject)
            try:
                return await self._exchange(request, wanted, subject)
            except (Unavailable, ConfigError):
                await self._login.examine()
                raise

    async def _exchange(self, request: bytes, wanted: Command, subject: str) -> Fields:
        try:
            with self._translated(subject):
                self._kept = connection = self._kept or await self._connect(self._login.hosts)
                self.can_tell_missing = bool(connection.features.get(_ASKS_WITHOUT_CREATING))
                connection.send(request)
                return (await connection.receive(wanted, subject, self._login.address))[0]
        except BaseException:
            self.close()
            raise

    async def _connect(self, hosts: list[str], behind_proxy: str | None = None) -> _Connection:
        for address in hosts[:-1]:
            with suppress(OSError, EOFError):
                return await self._log_in(address, behind_proxy)
        return await self._log_in(hosts[-1], behind_proxy)

    async def _log_in(self, address: str, behind_proxy: str | None) -> _Connection:
        login, (host, _, port) = self._login, address.rpartition(":")
        context = await asyncio.to_thread(login.tls.context) if login.tls.enabled else None
        credentials = await login.credentials()
        async with asyncio.timeout(login.timeout_s):
            streams = await asyncio.open_connection(host.strip("[]"), int(port), ssl=context)
        connection = _Connection(*streams, login.timeout_s)
        try:
            connection.send(
                connect_frame(*credentials, behind_proxy=behind_proxy and behind_proxy.partition("://")[2])
            )
            connection.features = decode(
                (await connection.receive(Command.CONNECTED, "a login", address))[0].get(4, b"")
            )
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _translated(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, ValueError, KeyError) as error:
            raise failure(type(error).__name__, self._login.address, subject) from error


def _position(last_id: Fields) -> Position:
    identity = decode(last_id[1])
    index = max(identity.get(4, 0), 0)
    return (identity[1], identity[2], index, index + 1) if identity[2] >= 0 else ()


def _cursor(last_id: Fields) -> Position:
    passed = decode(last_id.get(3, b""))
    return passed.get(1, -1), passed.get(2, -1)


def _full(name: str) -> str:
    return f"persistent://{'/'.join(Topic.parse(name))}"


def _name(code: int) -> str:
    return ERRORS.get(code, f"error {code}")
