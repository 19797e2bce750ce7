"""One metastore connection for all supervisors whose lower bound is zero, so that idle ingests take none."""

import asyncio
from typing import ClassVar

from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import Metastore

# Each has a connection of its own while it starts, and a server allows about a hundred.
_MOST_STARTING = 8


class SharedMetastore:
    """For short statements only: a call waits for those of every other ingest."""

    _open: ClassVar[dict[tuple[asyncio.AbstractEventLoop, str], "SharedMetastore"]] = {}

    def __init__(self, url: str) -> None:
        self._key = asyncio.get_running_loop(), url
        self._users = 0
        self.thread = MetastoreThread(Metastore(url))
        self.starting = asyncio.Semaphore(_MOST_STARTING)

    @classmethod
    def acquire(cls, url: str) -> "SharedMetastore":
        shared = cls._open.get((asyncio.get_running_loop(), url)) or cls(url)
        cls._open[shared._key] = shared
        shared._users += 1
        return shared

    async def release(self) -> None:
        self._users -= 1
        if not self._users:
            del self._open[self._key]
            await self.thread.close()
