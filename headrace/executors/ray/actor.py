"""What runs on a node: one pipeline, in the worker process that Ray gives its actor."""

import asyncio
import pickle
import socket
import sys
from collections import deque
from importlib.metadata import version

from headrace.executors.channel import Start
from headrace.executors.hosting import host

from .modules import Importer

# Past this the supervisor is frozen, and the oldest are dropped.
_MOST_UNSENT = 10_000


class PipelineActor:
    """It is made with no arguments, since Ray stores those, and no method raises, since Ray logs that."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._drain = asyncio.Event()
        self._unsent: deque[object] = deque(maxlen=_MOST_UNSENT)
        self._has_news = asyncio.Event()
        self._running: asyncio.Task[None] | None = None

    async def introduce(self) -> tuple[str, str]:
        """Its node, and the version of Headrace there."""
        import ray

        node = ray.get_runtime_context().get_node_id()[:8]
        return f"the Ray node {node} on {socket.gethostname()}", version("headrace")

    async def take(self, piece: bytes) -> None:
        self._pieces.append(piece)

    async def begin(self) -> None:
        modules, start = pickle.loads(b"".join(self._pieces))
        self._pieces.clear()
        sys.meta_path.insert(0, Importer(modules))
        self._running = asyncio.create_task(self._run(start))

    async def news(self) -> list[object]:
        """Wait for reports and log records. The last message of all is an `Ended`."""
        await self._has_news.wait()
        self._has_news.clear()
        messages = list(self._unsent)
        self._unsent.clear()
        return messages

    async def drain(self) -> None:
        self._drain.set()

    async def leave(self) -> None:
        """Exit in the usual way, flushing what the user's code has buffered."""
        import ray

        ray.actor.exit_actor()

    async def _run(self, start: Start) -> None:
        ended = await host(start, self._drain, self._offer)
        self._offer(ended)

    def _offer(self, message: object) -> None:
        self._unsent.append(message)
        self._has_news.set()
