"""One call of a handler, with the second argument that its metastore gives it, and within its time."""

import asyncio
import inspect
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, TypeAlias

from headrace.contracts import Batch, UserCodeError
from headrace.integrations.link import Link
from headrace.integrations.loop_calls import LoopCalls
from headrace_checkpoint import Database

from .transaction import Statements, Transaction, awaited

Handler: TypeAlias = Callable[[Batch[Any], Any], Any]

_UNWIND_S = 5.0


class HandlerTimeout(TimeoutError):
    """An `async def` handler was cancelled. Its transaction may have gone with it."""


def is_async(handler: Handler) -> bool:
    return any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))


class Caller:
    """Make it on the event loop, and call it on the pipeline's thread."""

    def __init__(self, handler: Handler, database: Database, timeout_s: float | None) -> None:
        self._handler = handler
        self._is_async = is_async(handler)
        self._database = database
        self._timeout_s = timeout_s
        self._running: tuple[Batch[Any], float] | None = None  # With the time of its start.
        self.calls = LoopCalls()

    def call(self, batch: Batch[Any], connection: Any) -> None:
        self._running = batch, time.monotonic()
        try:
            if self._is_async:
                return self._call_async(batch, connection)
            with (
                connection.session() if isinstance(connection, Link) else nullcontext(connection) as argument
            ):
                _require_done(self._handler(batch, argument))
            if error := self.overdue():
                raise error
        finally:
            self._running = None

    def overdue(self) -> UserCodeError | None:
        """From any thread: the error for a call that has overrun its time, and cannot be cancelled."""
        if (running := self._running) is None or self._timeout_s is None:
            return None
        batch, started_at = running
        # A cancelled coroutine gets some time to unwind.
        if time.monotonic() - started_at <= self._timeout_s + (_UNWIND_S if self._is_async else 0):
            return None
        why = (
            "it did not end when it was cancelled" if self._is_async else "a plain `def` cannot be cancelled"
        )
        error = UserCodeError(
            f"the handler took longer than handler_timeout, {self._timeout_s:g} s, and {why}. Its batch was "
            "rolled back. Give what it waits for a time-out, or raise handler_timeout."
        )
        return error.at(batch.current) if batch.current else error

    def _call_async(self, batch: Batch[Any], connection: Any) -> None:
        if isinstance(connection, Link):
            return self.calls.start(
                lambda: self._await(batch, connection.async_session(), "session")
            ).result()
        statements = Statements(connection)
        running = self.calls.start(lambda: self._await(batch, self._transaction(statements), "tx"))
        running.add_done_callback(lambda _: statements.close())
        statements.serve()
        return running.result()

    @asynccontextmanager
    async def _transaction(self, statements: Statements) -> AsyncIterator[Transaction]:
        try:
            yield Transaction(statements)
        except asyncio.CancelledError:
            if statements.is_running:  # Or the thread would wait for a statement that nobody wants.
                self._database.interrupt()
            raise

    async def _await(self, batch: Batch[Any], scope: AbstractAsyncContextManager[Any], name: str) -> None:
        deadline = asyncio.timeout(self._timeout_s)
        try:
            async with deadline, scope as argument:
                with awaited(argument, name):
                    _require_done(await self._handler(batch, argument))
        except Exception:
            if not deadline.expired():
                raise
        if deadline.expired():  # Also if the handler has swallowed its cancellation.
            raise HandlerTimeout(f"it took longer than handler_timeout, {self._timeout_s:g} s")


def _require_done(result: object) -> None:
    """Refuse a result that stands for work yet to be done, since committing would lose the batch."""
    if isinstance(result, Future | asyncio.Future) and result.done():
        return
    if isinstance(result, Awaitable | Generator | AsyncGenerator | Future | map):
        if inspect.iscoroutine(result):
            result.close()
        raise UserCodeError(
            f"the handler returned a {type(result).__name__} instead of doing its work, so its batch was "
            "rolled back. Make it a plain `def`, or an `async def` that awaits all it calls, with no yield."
        )
