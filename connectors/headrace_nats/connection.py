"""Connections to the server. One that fails is replaced, never repaired: its pulls are gone with it."""

import asyncio
import itertools
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nats import errors
from nats.aio.client import Client

from headrace import ConfigError, HeadraceError, Unavailable

from ._client.wire import Message, Wire
from .login import Login
from .messages import reply_of, status_of

_OLDEST_SERVER = (2, 10)


class Listener:
    """Hears, in order, all that is not the answer to a request. This one ignores it."""

    def on_messages(self, messages: list[Message], payloads: list[bytes]) -> None: ...

    def on_status(self, inbox: bytes, status: str) -> None: ...

    def on_failure(self) -> None: ...


class Connection:
    """Everything arrives under one inbox: answers go to their requests, and the rest to `listener`."""

    def __init__(self, address: str, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._address = address
        self._client = Client()
        self._wire = Wire(self._client, self._receive)
        self._inbox = b""
        self._numbers = itertools.count()
        self._requests: dict[bytes, asyncio.Future[bytes | None]] = {}
        self.listener = Listener()
        self.failure: HeadraceError | None = None

    @property
    def max_payload(self) -> int:
        return self._client.max_payload

    async def open(self, login: Login, name: str) -> None:
        settings = await asyncio.to_thread(login.keywords)
        self._inbox = f"{settings.get('inbox_prefix', '_INBOX')}.{secrets.token_hex(11)}".encode()
        try:
            async with asyncio.timeout(self._timeout_s):
                await self._client.connect(
                    **settings,
                    name=name,
                    connect_timeout=max(
                        round(self._timeout_s / 2), 1
                    ),  # So that a second server gets its turn.
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    error_cb=self._on_error,
                    closed_cb=self._on_closed,
                )
        except (errors.Error, OSError) as error:
            if refusal := login.refusal(error, self._wire.greeting):
                raise refusal from None
            if self._wire.greeting.get("tls_verify") and not isinstance(error, TimeoutError):
                await asyncio.to_thread(login.examine_certificate)
            raise self._unavailable(type(error).__name__) from error
        version = self._client.connected_server_version
        if (version.major, version.minor) < _OLDEST_SERVER:
            raise ConfigError(
                f"NATS at {self._address} is version {version.major}.{version.minor}. "
                "Upgrade it to 2.10 or later."
            )
        self.write(b"SUB %b.* 1\r\n" % self._inbox)

    async def close(self) -> None:
        self._fail(self._unavailable("the connection was closed"))
        with suppress(errors.Error, OSError):
            await self._client.close()

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def new_inbox(self) -> bytes:
        return b"%b.%d" % (self._inbox, next(self._numbers))

    def write(self, commands: bytes) -> None:
        self.check()
        self._wire.write(commands)

    def publish(self, subject: bytes, body: bytes, *, reply: bytes, headers: bytes = b"") -> None:
        if headers:
            sizes = len(headers), len(headers) + len(body)
            self.write(b"HPUB %b %b %d %d\r\n%b%b\r\n" % (subject, reply, *sizes, headers, body))
        else:
            self.write(b"PUB %b %b %d\r\n%b\r\n" % (subject, reply, len(body), body))

    async def request(self, subject: bytes, body: bytes, *, headers: bytes = b"") -> bytes | None:
        """The answer, or None if nothing listens on `subject`."""
        inbox = self.new_inbox()
        answer: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._requests[inbox] = answer
        try:
            self.publish(subject, body, reply=inbox, headers=headers)
            await asyncio.wait([answer], timeout=self._timeout_s)
        finally:
            del self._requests[inbox]
        if not answer.done():
            self._fail(self._unavailable(f"no answer in {self._timeout_s:g} s"))
        self.check()
        return answer.result()

    def _receive(self, messages: list[Message], payloads: list[bytes]) -> None:
        start = 0
        if not all(map(reply_of, messages)):
            for index, message in enumerate(messages):
                if not reply_of(message):
                    self.listener.on_messages(messages[start:index], payloads[start:index])
                    self._answer(message, payloads[index])
                    start = index + 1
        self.listener.on_messages(messages[start:], payloads[start:])

    def _answer(self, message: Message, payload: bytes) -> None:
        inbox, status = message[0], status_of(message)
        if (answer := self._requests.get(inbox)) is None:
            self.listener.on_status(inbox, status)
        elif not answer.done():
            answer.set_result(None if status else payload)

    def _fail(self, error: HeadraceError) -> None:
        self._wire.abort()
        self.failure = self.failure or error
        for answer in self._requests.values():
            if not answer.done():
                answer.set_result(None)
        self.listener.on_failure()

    async def _on_error(self, error: Exception) -> None:
        # Any other error also closes the connection.
        if "permissions violation" in str(error):
            self._fail(ConfigError(f"NATS at {self._address} refused us ({error}). Grant that permission."))

    async def _on_closed(self) -> None:
        self._fail(self._unavailable("the connection was lost"))

    def _unavailable(self, cause: str) -> Unavailable:
        return Unavailable(
            f"cannot reach NATS at {self._address} ({cause}). Check the address, and that it is running."
        )


@contextmanager
def _keeping_cancellation() -> Iterator[None]:
    """nats-py can swallow one as it connects or closes, and whoever awaits that task would wait for ever."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


class Link:
    """A working connection, made when one is wanted."""

    def __init__(self, login: Login, name: str) -> None:
        self.address = login.address
        self.api_prefix = login.api_prefix
        self._login = login
        self._name = name
        self._lock = asyncio.Lock()
        self._connection: Connection | None = None

    async def connection(self) -> Connection:
        async with self._lock:
            if self._connection is None or self._connection.failure:
                with _keeping_cancellation():
                    await self.close()
                    connection = Connection(self.address, self._login.timeout_s)
                    try:
                        await connection.open(self._login, self._name)
                    except BaseException:
                        await connection.close()
                        raise
                    self._connection = connection
            return self._connection

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()
