"""A metastore connection on a thread of its own, so that it never blocks the event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import ParamSpec, TypeVar

from headrace.contracts.futures import fulfil
from headrace_checkpoint import Metastore

P = ParamSpec("P")
T = TypeVar("T")

_CLOSE_TIMEOUT_S = 1.0


def _log_failure(done: Future[None]) -> None:
    if error := done.exception():
        logging.getLogger("headrace").warning("closing a sink raised %s: %s", type(error).__name__, error)


class MetastoreThread:
    """Runs calls one at a time, in order. A call that has begun goes on even if its caller is cancelled."""

    def __init__(self, metastore: Metastore) -> None:
        self.metastore = metastore
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.is_working = False
        self.calls = 0  # That have ended.
        # Not a ThreadPoolExecutor: that is joined at exit, so a stuck handler would outlast any deadline.
        self._thread = threading.Thread(target=self._serve, name="headrace-metastore", daemon=True)
        self._thread.start()

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._submit(partial(function, *args, **kwargs)))

    def post(self, call: Callable[[], None]) -> None:
        """Have it called in its turn, without waiting for that."""
        self._submit(call).add_done_callback(_log_failure)

    @property
    def working_ident(self) -> int | None:
        """The thread's identifier, while a call is in progress."""
        return self._thread.ident if self.is_working else None

    async def close(self) -> None:
        """Interrupt the call in progress, if any, and close the connection after it."""
        if self.is_working:
            self.metastore.database.interrupt()
        closed = self._submit(self.metastore.close)
        self._jobs.put(None)
        await asyncio.wait([asyncio.wrap_future(closed)], timeout=_CLOSE_TIMEOUT_S)

    def _submit(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put(partial(fulfil, future, partial(self._track, call)))
        return future

    def _track(self, call: Callable[[], T]) -> T:
        self.is_working = True
        try:
            return call()
        finally:
            self.is_working = False
            self.calls += 1

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            del job  # It holds a whole batch.
