"""pulsar-client under asyncio: everything that reaches below its public API.

That API wraps each message in a Python object, its blocking calls cannot be cancelled, and its asyncio half
has no batch receive and drops a message when a receive is cancelled. So this uses the binding beneath both.
"""

import asyncio
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import _pulsar
import pulsar

from headrace import RECORD_OVERHEAD_BYTES, Envelope, Position, Unavailable, WriterSchema
from headrace_pulsar.errors import failure
from headrace_pulsar.login import Login
from headrace_pulsar.positions import last_whole_entry, position_of

_TAKE_BYTES = 1 << 20
_TAKE_WAIT_MS = 1
# The binding has no name for it.
_DISCONNECTED = _pulsar.Result(46)
_UNREADABLE = "headrace-properties-incomplete"


class Received(NamedTuple):
    messages: list[Any]
    payloads: list[bytes]
    size_bytes: int  # Of payloads, keys and headers.


class Client:
    """Connects on first use."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._opened: Any = None
        self._examining = asyncio.Lock()
        self._is_examined = self._has_answered = False
        self.address, self.timeout_s = login.address, login.timeout_s

    async def join(self, partition: str, subscription: str, *, name: str, prefetch: int) -> "Consumer":
        """Become one of the subscription's Failover consumers."""
        settings = _pulsar.ConsumerConfiguration()
        settings.consumer_type(_pulsar.ConsumerType.Failover)
        settings.consumer_name(name)
        settings.receiver_queue_size(prefetch)
        # No count, which could be `prefetch` at most: an entry alone may hold hundreds of times as many.
        settings.batch_receive_policy(_pulsar.BatchReceivePolicy(-1, _TAKE_BYTES, _TAKE_WAIT_MS))
        return await self._subscribe(partition, subscription, settings)

    async def subscribe_for_acks(self, partition: str, subscription: str) -> "Consumer":
        """Join a subscription only to acknowledge on it, beside any others who do."""
        settings = _pulsar.ConsumerConfiguration()
        settings.consumer_type(_pulsar.ConsumerType.Failover)
        settings.receiver_queue_size(0)
        return await self._subscribe(partition, subscription, settings)

    async def borrow(self, partition: str, subscription: str) -> "Consumer":
        """Hold a subscription alone, receiving nothing. If it is `InUse`, its consumers notice nothing."""
        settings = _pulsar.ConsumerConfiguration()
        settings.consumer_type(_pulsar.ConsumerType.Exclusive)
        settings.receiver_queue_size(0)
        return await self._subscribe(partition, subscription, settings)

    async def scan(
        self, partition: str, start: Position | None, *, prefetch: int = 1, compacted: bool = False
    ) -> "Scan":
        """Read from the first record of the entry at `start`, or with None from the partition's end."""
        settings = _pulsar.ReaderConfiguration()
        settings.receiver_queue_size(prefetch)
        settings.start_message_id_inclusive(True)
        settings.read_compacted(compacted)
        settings.crypto_failure_action(_pulsar.ConsumerCryptoFailureAction.CONSUME)
        first = _pulsar.MessageId.latest if start is None else _entry_id(start)
        opened = await self.ask(partition, self._native.create_reader_async, partition, first, settings)
        return Scan(self, partition, opened)

    async def create_producer(self, partition: str, settings: Any) -> Any:
        return await self.ask(partition, self._native.create_producer_async, partition, settings)

    async def schema(self, topic: str, version: int) -> WriterSchema | None:
        """None if it has been deleted."""
        try:
            info = await asyncio.to_thread(self._native.get_schema_info, topic, version)
        except _pulsar.TopicNotFound:
            return None
        except _pulsar.PulsarException as error:
            raise failure(type(error).__name__, self.address, f"schema {version} of {topic}") from error
        definition = _raw(info.schema).decode(errors="replace")
        return WriterSchema(format=info.schema_type().name.lower(), definition=definition)

    async def close(self) -> None:
        opened, self._opened = self._opened, None
        self._is_examined = self._has_answered = False
        if opened is not None:
            # The blocking call, because it ends the threads that could otherwise call into Python at exit.
            with suppress(_pulsar.PulsarException):
                await asyncio.shield(asyncio.to_thread(opened.close))

    async def ask(self, subject: str, request: Callable[..., None], *arguments: object) -> Any:
        # To the client, a refused login or certificate looks like a broker that is down.
        if self._login.is_secured:
            async with self._examining:
                if not self._is_examined:
                    await self._login.examine()
                    self._is_examined = True
        try:
            answer = await self._ask(subject, request, *arguments)
        except Unavailable:
            self._is_examined = self._has_answered
            if not (self._has_answered or self._login.is_secured):
                await self._login.examine()
            raise
        self._has_answered = True
        return answer

    async def _ask(self, subject: str, request: Callable[..., None], *arguments: object) -> Any:
        try:
            # The client times out by itself, except when it is retrying a request of its own.
            async with asyncio.timeout(self.timeout_s + 1):
                begin = _begin_on_thread if self._login.oauth2 else _begin
                return self.check(subject, *await begin(request, *arguments))
        except TimeoutError:
            raise failure("Timeout", self.address, subject) from None

    def check(self, subject: str, result: Any, value: Any = None) -> Any:
        if result != _pulsar.Result.Ok:
            raise failure("Disconnected" if result == _DISCONNECTED else result.name, self.address, subject)
        return value

    @property
    def _native(self) -> Any:
        if self._opened is None:
            self._opened = pulsar.Client(
                **self._login.keywords(),
                stats_interval_in_seconds=0,
                # The default writes to standard output, and a Python logger can deadlock at exit.
                logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, os.devnull),
            )
        return self._opened._client

    async def _subscribe(self, partition: str, subscription: str, settings: Any) -> "Consumer":
        settings.subscription_initial_position(_pulsar.InitialPosition.Earliest)
        # By default the client withholds an encrypted message in silence.
        settings.crypto_failure_action(_pulsar.ConsumerCryptoFailureAction.CONSUME)
        subject = f"the subscription {subscription!r} of {partition}"
        opened = await self.ask(subject, self._native.subscribe_async, partition, subscription, settings)
        return Consumer(self, subject, opened)


class Stream(ABC):
    """Messages of one partition. Giving up a wait loses none."""

    def __init__(self, client: Client, subject: str, native: Any) -> None:
        self._client = client
        self._subject = subject
        self._native = native
        self._awaited: asyncio.Future[tuple[Any, ...]] | None = None
        self._taking: asyncio.Future[Received] | None = None
        self._is_dry = True

    async def wait(self, timeout_s: float) -> bool:
        """Whether `take` is worth calling."""
        if not self._is_dry:
            return True
        self._awaited = self._awaited or _begin(self._receive_later)
        done, _ = await asyncio.wait([self._awaited], timeout=timeout_s)
        return bool(done)

    async def first(self, timeout_s: float) -> Any:
        """The next message, or None if it does not come in time. Not to be mixed with `take`."""
        return self._claim()[0] if await self.wait(timeout_s) else None

    async def take(self) -> Received:
        """After `wait`: up to about a megabyte of what has arrived, which may be nothing."""
        self._taking = asyncio.ensure_future(asyncio.to_thread(self._gather, self._claim()))
        try:
            received = await asyncio.shield(self._taking)
        except _pulsar.PulsarException as error:
            raise failure(type(error).__name__, self._client.address, self._subject) from error
        self._taking, self._is_dry = None, not received.messages
        return received

    async def seek(self, to: object) -> None:
        await self._client.ask(self._subject, self._native.seek_async, to)

    async def aclose(self) -> None:
        """Sends the acks that the client has been holding back."""
        if self._taking is not None:
            # A receive that meets a close may never return.
            await asyncio.gather(self._taking, return_exceptions=True)
        with suppress(Unavailable):
            await self._client.ask(self._subject, self._native.close_async)

    @abstractmethod
    def _receive_later(self, deliver: Callable[..., None]) -> None: ...

    @abstractmethod
    def _receive_now(self) -> list[Any]: ...

    def _claim(self) -> list[Any]:
        awaited, self._awaited = self._awaited, None
        return [self._client.check(self._subject, *awaited.result())] if awaited else []

    def _gather(self, more: list[Any]) -> Received:
        messages: list[Any] = []
        payloads: list[bytes] = []
        size = 0
        while size + len(messages) * RECORD_OVERHEAD_BYTES < _TAKE_BYTES and (
            more := more or self._receive_now()
        ):
            theirs = list(map(_pulsar.Message.data, more))
            messages += more
            payloads += theirs
            size += sum(map(len, theirs)) + len(more) * envelope_of(more[-1]).size_bytes()
            more = []
        return Received(messages, payloads, size)


class Consumer(Stream):
    """A partition as its subscription delivers it: with repeats, and at times with gaps."""

    def ack(self, covered: Position) -> None:
        """Never waits, and is never confirmed. Repeating it sends nothing, except after a reconnection."""
        if entry := last_whole_entry(covered):
            self._native.acknowledge_cumulative(_entry_id(entry))

    def ask_again(self) -> None:
        """Have all that is unacknowledged sent anew. The broker ignores a consumer that is not active."""
        self._native.redeliver_unacknowledged_messages()

    async def last_position(self) -> Position:
        last = await self._client.ask(self._subject, self._native.get_last_message_id_async)
        return position_of(last) if last.entry_id() >= 0 else ()

    async def rewind(self) -> None:
        await self.seek(_pulsar.MessageId.earliest)

    async def unsubscribe(self) -> None:
        await self._client.ask(self._subject, self._native.unsubscribe_async)

    def _receive_later(self, deliver: Callable[..., None]) -> None:
        self._native.receive_async(deliver)

    def _receive_now(self) -> list[Any]:
        messages: list[Any] = self._native.batch_receive()
        return messages


class Scan(Stream):
    """A partition as it is stored, through a cursor that nobody shares: what Pulsar calls a reader."""

    async def has_more(self) -> bool:
        return bool(await self._client.ask(self._subject, self._native.has_message_available_async))

    def _receive_later(self, deliver: Callable[..., None]) -> None:
        self._native.read_next_async(deliver)

    def _receive_now(self) -> list[Any]:
        try:
            return [self._native.read_next(_TAKE_WAIT_MS)]
        except _pulsar.Timeout:
            return []


def envelope_of(message: Any) -> Envelope:
    return Envelope(
        key=_raw(message.partition_key) or None,
        timestamp_ms=message.publish_timestamp(),
        headers=_properties(message),
    )


def _properties(message: Any) -> list[tuple[str, bytes]]:
    try:
        return [(name, value.encode()) for name, value in message.properties().items()]
    except UnicodeDecodeError as error:
        offending = error.object
    # The binding gives none if one is not UTF-8. Only the message's printed form has them, up to ten.
    printed = _raw(partial(str, message)).partition(b" props={")[2].removesuffix(b"})")
    pairs = re.findall(rb"'(.*?)':'(.*?)'(?:, (?=')| \.\.\.$|$)", printed, re.DOTALL)
    properties = [(name.decode(errors="replace"), value) for name, value in pairs]
    # What may be incomplete says so.
    return properties + [(_UNREADABLE, offending)] * (printed.endswith(b"...") or not pairs)


def _raw(text: Callable[[], str]) -> bytes:
    try:
        return text().encode()
    except UnicodeDecodeError as error:
        return error.object


def _entry_id(position: Position) -> Any:
    if not position:
        return _pulsar.MessageId.earliest
    ledger, entry = (*position, 0)[:2]
    return _pulsar.MessageId(-1, ledger, entry, -1)


def _begin(request: Callable[..., None], *arguments: object) -> asyncio.Future[tuple[Any, ...]]:
    """Make a request whose callback, on one of the client's threads, fulfils the future."""
    future: asyncio.Future[tuple[Any, ...]] = asyncio.get_running_loop().create_future()
    request(*arguments, partial(_call_back, [future]))
    return future


async def _begin_on_thread(request: Callable[..., None], *arguments: object) -> tuple[Any, ...]:
    """With OAuth2, a request that opens a connection asks the issuer for a token before it returns."""
    future: asyncio.Future[tuple[Any, ...]] = asyncio.get_running_loop().create_future()
    await asyncio.to_thread(request, *arguments, partial(_call_back, [future]))
    return await future


def _call_back(waiting: list[asyncio.Future[tuple[Any, ...]]], *outcome: object) -> None:
    # A reader keeps its callback. Were that to keep the future, which keeps the reader, none would be freed.
    if not waiting:
        return
    future = waiting.pop()

    def fulfil() -> None:
        if not future.done():
            future.set_result(outcome)

    with suppress(RuntimeError):  # The loop has closed, and an exception here would end the process.
        future.get_loop().call_soon_threadsafe(fulfil)
