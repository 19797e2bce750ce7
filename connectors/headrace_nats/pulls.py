"""Pulling messages from the durable: one pull at a time, and only when the last one's are taken."""

import asyncio
import bisect
import itertools
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from headrace import RECORD_OVERHEAD_BYTES, Unavailable

from ._client.wire import Message
from .connection import Connection, Listener
from .messages import stored_of

# A pull cannot be withdrawn, so a drain may have to wait this long for it.
_EXPIRES_S = 0.5
# The server does not always say that a pull has ended.
_OVERDUE_S = 2.0
# Far below the 64 MiB at which the server cuts off a slow client.
_MOST_BYTES = 4 << 20
_ENDINGS = ("404", "408", "409 Batch Completed", "409 Leadership Change")
_TOO_LARGE = "409 Message Size Exceeds MaxBytes"


@dataclass(slots=True)
class _Pull:
    """With what it may still bring."""

    inbox: bytes
    messages: int
    size: int | None
    overdue_at: float
    is_empty: bool = True


class Puller(Listener):
    def __init__(self, connection: Connection, subject: str, config: Mapping[str, Any]) -> None:
        self._connection = connection
        self._subject = subject.encode()
        self._config = config
        self._clock = asyncio.get_running_loop().time
        self._pull: _Pull | None = None
        self._next_is_large = False
        self._ended_at = self._clock()
        self._longest_pause_s = 0.0
        self._longest_queue = 0
        self._refusal: str | None = None
        self._changed = asyncio.Event()
        self._payloads: list[bytes] = []
        self.messages: list[Message] = []
        connection.listener = self

    @property
    def is_pulling(self) -> bool:
        pull = self._pull
        return pull is not None and self._clock() < pull.overdue_at and not self._connection.failure

    def has_kept_up(self, longest_queue: int) -> bool:
        """Whether, since it was last asked, it was always pulling and never far behind."""
        pause_s = max(self._longest_pause_s, 0 if self.is_pulling else self._clock() - self._ended_at)
        queue, self._longest_pause_s, self._longest_queue = self._longest_queue, 0.0, 0
        return pause_s < _EXPIRES_S and queue <= longest_queue

    def check(self) -> None:
        self._connection.check()
        if self._refusal:
            raise Unavailable(f"NATS refused a pull: {self._refusal}")

    def pull(self, max_bytes: int) -> None:
        if self.is_pulling or self.messages:
            return
        size = min(max(max_bytes, 1), _MOST_BYTES, self._config.get("max_bytes") or _MOST_BYTES)
        count = size // RECORD_OVERHEAD_BYTES + 1
        count = min(count, self._config.get("max_batch") or count)
        expires_ns = min(round(_EXPIRES_S * 1e9), self._config.get("max_expires") or 1 << 62)
        pull = _Pull(self._connection.new_inbox(), count, size, self._clock() + _EXPIRES_S + _OVERDUE_S)
        if self._next_is_large:
            pull.messages, pull.size, self._next_is_large = 1, None, False
        request = {"batch": pull.messages, "max_bytes": pull.size or 0, "expires": expires_ns}
        self._connection.publish(self._subject, json.dumps(request).encode(), reply=pull.inbox)
        self._pull = pull
        self._longest_pause_s = max(self._longest_pause_s, self._clock() - self._ended_at)

    async def wait(self, deadline: float) -> None:
        """Until the first message, the pull's end, a failure, `wake` or `deadline`."""
        self._changed.clear()
        if self._pull and self.is_pulling:
            deadline = min(deadline, self._pull.overdue_at)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self._changed.wait()

    async def finish(self, timeout_s: float = _EXPIRES_S + _OVERDUE_S) -> None:
        """Wait for the pull to end."""
        deadline = self._clock() + timeout_s
        while self.is_pulling and self._clock() < deadline:
            await self.wait(deadline)

    def wake(self) -> None:
        self._changed.set()

    def take(self, max_bytes: int | None = None) -> tuple[list[Message], list[bytes]]:
        count = len(self.messages)
        if (
            max_bytes is not None
            and max_bytes < sum(map(len, self._payloads)) + count * RECORD_OVERHEAD_BYTES
        ):
            sizes = map(RECORD_OVERHEAD_BYTES.__add__, map(len, self._payloads))
            count = bisect.bisect_left(list(itertools.accumulate(sizes)), max_bytes) + 1
        taken = self.messages[:count], self._payloads[:count]
        del self.messages[:count], self._payloads[:count]
        return taken

    def on_messages(self, messages: list[Message], payloads: list[bytes]) -> None:
        if not messages:
            return
        if not self.messages:
            self.wake()
        self._longest_queue = max(self._longest_queue, stored_of(messages[0])[2], stored_of(messages[-1])[2])
        self.messages += messages
        self._payloads += payloads
        if pull := self._pull:
            pull.is_empty = False
            pull.overdue_at = max(pull.overdue_at, self._clock() + _OVERDUE_S)
            pull.messages -= len(messages)
            if pull.size is not None:
                # As the server counts. It says nothing when a pull's bytes come out exactly even.
                pull.size -= sum(map(len, itertools.chain(payloads, itertools.chain.from_iterable(messages))))
            if pull.messages <= 0 or pull.size == 0:
                self._end()

    def on_status(self, inbox: bytes, status: str) -> None:
        if self._pull is None or inbox != self._pull.inbox:
            return
        if status == _TOO_LARGE:
            self._next_is_large = self._pull.is_empty
        elif not status.startswith(_ENDINGS):
            self._refusal = (
                "503 the durable is gone, or has no leader" if status.startswith("503") else status
            )
        self._end()

    def on_failure(self) -> None:
        self.wake()

    def _end(self) -> None:
        self._pull, self._ended_at = None, self._clock()
        self.wake()
