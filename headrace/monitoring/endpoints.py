"""/metrics, /healthz, /readyz and /scaling. They run on the supervisors' event loop, and hang with it."""

import asyncio
import json
import logging
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

from headrace.contracts import Option
from headrace_checkpoint import ConfigError

from .metrics import runners_needed
from .status import Health

log = logging.getLogger("headrace")

_MOST_CONNECTIONS = 64
_LONGEST_REQUEST_BYTES = 16 << 10
_TIMEOUT_S = 10.0


class Address(NamedTuple):
    host: str
    port: int


def _address(value: object) -> Address:
    found = re.fullmatch(r"(?:(\[[0-9a-fA-F:.]+\]|[\w.-]*):)?([0-9]{1,5})", str(value).strip())
    if not found or int(found[2]) > 65535:
        raise ValueError("a port such as 9464, or HOST:PORT such as 0.0.0.0:9464")
    return Address((found[1] or "127.0.0.1").strip("[]"), int(found[2]))


METRICS = Option(
    "metrics",
    "Serve /metrics, /healthz, /readyz and /scaling at HOST:PORT. A port alone is on loopback.",
    _address,
)


class _Answer(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


@asynccontextmanager
async def serving(
    metrics: Callable[[], bytes], health: Callable[[], Health], host: str, port: int
) -> AsyncIterator[None]:
    endpoints = _Endpoints(metrics, health)
    try:
        server = await asyncio.start_server(endpoints.accept, host, port, limit=_LONGEST_REQUEST_BYTES)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "there is no such host"
        raise ConfigError(
            f"cannot serve metrics at {host}:{port}: {cause}. Choose another address."
        ) from None
    shown = f"[{host}]" if ":" in host else host
    log.info("metrics at http://%s:%d/metrics", shown, server.sockets[0].getsockname()[1])
    try:
        yield
    finally:
        server.close()
        await endpoints.close()


class _Endpoints:
    def __init__(self, metrics: Callable[[], bytes], health: Callable[[], Health]) -> None:
        self._metrics, self._health = metrics, health
        self._open: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._open) >= _MOST_CONNECTIONS:
            # The oldest makes room, so that idle connections cannot fail a health check.
            oldest = next(iter(self._open))
            self._open.pop(oldest).cancel()
            oldest.transport.abort()
        self._open[writer] = asyncio.create_task(self._serve(reader, writer))

    async def close(self) -> None:
        for writer in self._open:
            writer.transport.abort()
        await asyncio.gather(*self._open.values(), return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                async with asyncio.timeout(_TIMEOUT_S):
                    method, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")
                    status, body, content_type = self._answer(method, rest.split(b" ")[0].split(b"?")[0])
                    head = (
                        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
                        f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
                    )
                    writer.write(head.encode() + (b"" if method == b"HEAD" else body))
                    writer.close()
                    await writer.wait_closed()
        finally:
            self._open.pop(writer, None)
            writer.transport.abort()

    def _answer(self, method: bytes, path: bytes) -> _Answer:
        if method not in (b"GET", b"HEAD"):
            return _Answer(HTTPStatus.METHOD_NOT_ALLOWED, b"Use GET.\n")
        if path == b"/metrics":
            return _Answer(HTTPStatus.OK, self._metrics(), "text/plain; version=0.0.4; charset=utf-8")
        if path == b"/scaling":
            return self._scaling()
        if path not in (b"/healthz", b"/readyz"):
            return _Answer(HTTPStatus.NOT_FOUND, b"There are /metrics, /healthz, /readyz and /scaling.\n")
        # No error's text: anyone who can reach the port may ask.
        health = self._health()
        ok = health.is_healthy if path == b"/healthz" else health.is_ready
        body = json.dumps({"ok": ok, "ingests": health.ingests}).encode() + b"\n"
        return _Answer(HTTPStatus.OK if ok else HTTPStatus.SERVICE_UNAVAILABLE, body, "application/json")

    def _scaling(self) -> _Answer:
        """With no figure it fails, since an autoscaler then keeps the runners that there are."""
        needed = runners_needed(self._metrics())
        body = json.dumps({"runners_needed": max(needed.values(), default=None), "ingests": needed})
        status = HTTPStatus.OK if needed else HTTPStatus.SERVICE_UNAVAILABLE
        return _Answer(status, body.encode() + b"\n", "application/json")
