"""Messages between a supervisor and a child process, over a socket pair that only they hold."""

import asyncio
import pickle
import signal
import socket
from dataclasses import dataclass
from typing import Any

# Past this, the other end is frozen, and what can be spared is dropped.
_MOST_UNSENT_BYTES = 1 << 20
# Makes a child write its threads' stacks, when it can no longer send a message.
STACKS_SIGNAL = signal.SIGUSR2


@dataclass(frozen=True, slots=True)
class Start:
    """The assignment stays pickled until the child has the path from which to import the user's code."""

    path: list[str]
    log_levels: dict[str, int]
    assignment: bytes


@dataclass(frozen=True, slots=True)
class Drain:
    pass


@dataclass(frozen=True, slots=True)
class Ended:
    """`error` is None if the pipeline settled. `trace` is the traceback of its cause, which cannot travel."""

    error: Exception | None = None
    trace: str | None = None


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, end: socket.socket) -> "Channel":
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(8) + data)

    def offer(self, message: object) -> None:
        """Send, unless the other end has stopped reading."""
        if self._writer.transport.get_write_buffer_size() < _MOST_UNSENT_BYTES:
            self.send(message)

    async def receive(self) -> Any:
        """The next message, or None once the other end has gone."""
        try:
            size = int.from_bytes(await self._reader.readexactly(8))
            return pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def close(self) -> None:
        self._writer.close()
