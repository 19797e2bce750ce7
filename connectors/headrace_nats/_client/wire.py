"""All that reaches below nats-py's public API, which is why its version is bounded.

nats-py connects, authenticates and answers pings. Messages go around it: it spends a coroutine, a queue and
several objects on each, takes a user's `Status` header for the server's, and swallows cancellations as it
flushes.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, cast

from nats.aio.client import Client
from nats.errors import ProtocolError

import headrace_kernel

# A subject, a reply subject and raw headers. Only a stream's message has a reply subject.
Message: TypeAlias = tuple[bytes, bytes, bytes]
Receive: TypeAlias = Callable[[list[Message], list[bytes]], None]

_CRLF = b"\r\n"


class Parser:
    """Cuts bytes into messages and payloads, and passes on other lines. It ignores subscription ids."""

    def __init__(self, receive: Receive, control: Callable[[bytes], Awaitable[None]]) -> None:
        self._receive = receive
        self._control = control
        self.reset()

    def reset(self) -> None:
        self._parts: list[bytes] = []
        self._missing = 0

    async def parse(self, data: bytes) -> None:
        self._parts.append(data)
        self._missing -= len(data)
        if self._missing > 0:
            return  # So that a large payload is joined once, not once for each part.
        try:
            messages, payloads, lines = self._cut(b"".join(self._parts))
        except ValueError:
            raise ProtocolError from None
        if messages:
            self._receive(messages, payloads)
        for line in lines:
            await self._control(line)

    def _cut(self, data: bytes) -> tuple[list[Message], list[bytes], list[bytes]]:
        messages: list[Message] = []
        payloads: list[bytes] = []
        lines: list[bytes] = []
        at, size, find = 0, len(data), data.find
        self._missing = 0
        while True:
            if headrace_kernel.is_active:
                at = headrace_kernel.native.cut_messages(data, at, messages, payloads)
            if (line_end := find(_CRLF, at)) < 0:
                break
            words = data[at:line_end].split(b" ")
            start = line_end + 2
            if words[0] == b"MSG":
                body, reply = start, words[3] if len(words) == 5 else b""
            elif words[0] == b"HMSG":
                body, reply = start + int(words[-2]), words[3] if len(words) == 6 else b""
            else:
                lines.append(data[at:start])
                at = start
                continue
            end = start + int(words[-1])
            if end + 2 > size:
                self._missing = end + 2 - size
                break
            messages.append((words[1], reply, data[start:body]))
            payloads.append(data[body:end])
            at = end + 2
        self._parts = [data[at:]] if at < size else []
        return messages, payloads, lines


class Wire:
    """A client that has not connected yet, with every message diverted to `receive`."""

    def __init__(self, client: Client, receive: Receive) -> None:
        self._client = cast(Any, client)
        self._client._ps = Parser(receive, self._client._ps.parse)
        introduce = self._client._connect_command

        def introduce_quietly() -> Any:
            # After nats-py's upgrade to TLS, asyncio would log a warning whenever the server hangs up.
            transport = self._client._transport._io_writer.transport
            if protocol := transport.get_protocol():
                protocol._over_ssl = self._client._transport_encrypted
            return introduce()

        self._client._connect_command = introduce_quietly

    @property
    def greeting(self) -> dict[str, Any]:
        """The server's INFO, or nothing if it has sent none."""
        return dict(self._client._server_info)

    def write(self, commands: bytes) -> None:
        """Whole commands only, since the client writes its own between them."""
        self._client._transport.write(commands)

    def abort(self) -> None:
        """Drop the socket, without waiting for a frozen server to take what is buffered."""
        if writer := getattr(self._client._transport, "_io_writer", None):
            writer.transport.abort()
