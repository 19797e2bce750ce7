"""/metrics, /healthz and /readyz. They answer from the supervisors' own event loop, so they hang with it."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

from prometheus_client import CollectorRegistry, generate_latest

from headrace_checkpoint import ConfigError

from .metrics import Metrics
from .roster import Roster

log = logging.getLogger("headrace")

_MOST_CONNECTIONS = 64
_LONGEST_REQUEST_BYTES = 16 << 10
_TIMEOUT_S = 10.0


class _Answer(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


@asynccontextmanager
async def serving(roster: Roster, host: str, port: int) -> AsyncIterator[None]:
    endpoints = _Endpoints(roster)
    try:
        server = await asyncio.start_server(endpoints.attend, host, port, limit=_LONGEST_REQUEST_BYTES)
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
        await endpoints.hang_up()


class _Endpoints:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._registry = CollectorRegistry()
        self._registry.register(Metrics(roster))
        self._open: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._open) >= _MOST_CONNECTIONS:
            # The oldest makes room, so that idle connections cannot fail a health check.
            oldest = next(iter(self._open))
            self._open.pop(oldest).cancel()
            oldest.transport.abort()
        self._open[writer] = asyncio.create_task(self._converse(reader, writer))

    async def hang_up(self) -> None:
        for writer in self._open:
            writer.transport.abort()
        await asyncio.gather(*self._open.values(), return_exceptions=True)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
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
            text = generate_latest(self._registry)
            return _Answer(HTTPStatus.OK, text, "text/plain; version=0.0.4; charset=utf-8")
        if path not in (b"/healthz", b"/readyz"):
            return _Answer(HTTPStatus.NOT_FOUND, b"There are /metrics, /healthz and /readyz.\n")
        # No error's text: anyone who can reach the port may ask.
        ingests = {
            name: {"state": vitals.status.state, "ready": vitals.is_ready}
            for name, vitals in self._roster.vitals().items()
        }
        if path == b"/healthz":
            ok = all(each["state"] != "failed" for each in ingests.values())
        else:
            ok = all(each["ready"] or each["state"] == "stopped" for each in ingests.values())
        body = json.dumps({"ok": ok, "ingests": ingests}).encode() + b"\n"
        return _Answer(HTTPStatus.OK if ok else HTTPStatus.SERVICE_UNAVAILABLE, body, "application/json")
