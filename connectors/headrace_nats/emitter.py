"""Emits to nats://host:4222/STREAM?subject=bills.new.

Each message has its number in `Nats-Msg-Id`. The server drops a repeat only within the stream's window, so a
relay that takes over also looks for those ids in the stream, from where it ended before the last send.
Messages go one at a time: otherwise one could be stored after an earlier one had failed, and hide that gap.
"""

import json
import re
from base64 import b64decode
from collections.abc import Sequence

from headrace import ConfigError, Emitted, Emitter, Reject, Unavailable, Url

from .connection import Link
from .login import Login
from .messages import headers_of
from .source import NatsSource
from .stream import Stream
from .subjects import covers

_ID = "Nats-Msg-Id"
# NATS has no keys.
_KEY = "Key"
# Of the subject's messages after the mark. Ours are among the first, since they were sent just after it.
_MOST_SEARCHED = 20_000
_NAME = re.compile(r"[!-9;-~]+")
# The message, or its headers, are larger than the stream allows.
_TOO_LARGE = (10054, 10097)
_WRONG_STREAM = 10060


class NatsEmitter(Emitter):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        source = NatsSource(url)  # It reads the options.
        self._subject: str = source.settings["subject"] or ""
        if not self._subject or re.search("[*>,]", self._subject):
            raise ConfigError(
                "a nats:// URL in emit needs one subject without wildcards, as in "
                "nats://localhost:4222/BILLS?subject=bills.new"
            )
        self._link = Link(Login(url, source.settings), "headrace relay")
        self._stream = Stream(self._link, source.topics[0], [self._subject])
        self._prefix = ""

    async def open(self, producer: str, mark: str) -> int:
        self._prefix, state = f"{producer}-", await self._stream.state()
        if not any(covers(taken, self._subject) for taken in state.config.get("subjects") or ()):
            raise ConfigError(
                f"the stream {self._stream.name} does not take the subject {self._subject}. Correct the "
                "URL in emit, or add the subject to the stream."
            )
        last, sequence = 0, int(mark or state.last)
        for _ in range(_MOST_SEARCHED):
            if sequence >= state.last or not (message := await self._stream.get(sequence + 1, self._subject)):
                break
            sequence = message["seq"]
            found = (
                dict(headers_of(b64decode(message.get("hdrs", "")))).get(_ID, b"").decode(errors="replace")
            )
            if found.startswith(self._prefix) and (number := found.removeprefix(self._prefix)).isdigit():
                last = max(last, int(number))
        return last

    async def mark(self) -> str:
        return str((await self._stream.state()).last)

    async def send(self, records: Sequence[tuple[int, Emitted]]) -> None:
        connection = await self._link.connection()
        for index, (number, record) in enumerate(records):
            headers, body = self._headers(number, record, index), record.value or b""
            if len(headers) + len(body) > connection.max_payload:  # The server would hang up.
                raise Reject(f"it is larger than the server's max_payload, {connection.max_payload:,}", index)
            if (answer := await connection.request(self._subject.encode(), body, headers=headers)) is None:
                raise Unavailable(
                    f"no stream answers for {self._subject}. Check that it exists and has a leader."
                )
            if error := json.loads(answer).get("error"):
                code, cause = error.get("err_code"), error.get("description")
                if code in _TOO_LARGE:
                    raise Reject(cause, index)
                if code == _WRONG_STREAM:
                    raise ConfigError(f"another stream takes {self._subject} now. Correct the URL in emit.")
                raise Unavailable(
                    f"{self._stream.name} takes no message just now: {cause}. Check its limits."
                )

    async def close(self) -> None:
        await self._link.close()

    def _headers(self, number: int, record: Emitted, index: int) -> bytes:
        given = [*([(_KEY, record.key)] if record.key else ()), *record.headers]
        for name, value in given:
            # Those of the server could drop the message or purge the stream, and a line end would add one.
            if not _NAME.fullmatch(name) or name.lower().startswith("nats-") or re.search(rb"[\r\n]", value):
                raise Reject(
                    f"the header {name!r} has a line end, or a name that NATS does not leave to us", index
                )
        ours = [
            (_ID, f"{self._prefix}{number}".encode()),
            ("Nats-Expected-Stream", self._stream.name.encode()),
        ]
        lines = (b"%b: %b\r\n" % (name.encode(), value) for name, value in (*ours, *given))
        return b"NATS/1.0\r\n%b\r\n" % b"".join(lines)
