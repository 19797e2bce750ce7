"""Coroutines that a pipeline's thread runs on the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class LoopCalls:
    """One at a time. Make it on the event loop.

    Unlike that of `run_coroutine_threadsafe`, a future is done only once its coroutine has ended, even if
    that is cancelled. So the thread never uses a connection while a handler is still unwinding on it.
    """

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.task: asyncio.Task[None] | None = None

    def start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        future: Future[T] = Future()

        async def run() -> None:
            try:
                future.set_result(await work())
            except (Exception, SystemExit) as error:
                future.set_exception(error)

        def end(task: asyncio.Task[None]) -> None:
            self.task = None if self.task is task else self.task
            if not future.done():
                future.set_exception(CancelledError())

        def begin() -> None:
            self.task = self.loop.create_task(run())
            self.task.add_done_callback(end)

        self.loop.call_soon_threadsafe(begin)
        return future

    def cancel(self) -> None:
        """From any thread. Does not block."""
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(lambda: self.task and self.task.cancel())
