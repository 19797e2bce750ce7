"""A user's function as a sink: what it writes through `tx` commits together with the checkpoint."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

from headrace.contracts import Changes, Record, SinkContext, TransactionalSink, UserCodeError
from headrace_checkpoint import (
    Busy,
    ConfigError,
    StoredIngest,
    ThirdPartyUnavailable,
    Unavailable,
    format_position,
)

from .transaction import Statements, awaited_transaction

Handler: TypeAlias = Callable[[list[Record], Any], Any]


class HandlerSink(TransactionalSink):
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._is_async = any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))
        self._running: Future[None] | None = None

    @property
    def label(self) -> str:
        return "a handler"

    def configure(self, topics: Sequence[str], metastore: str | None) -> str:
        if metastore is None:
            raise ConfigError("a handler needs metastore=, the URL of the database that it writes to")
        return metastore

    def open(self, context: SinkContext) -> None:
        self._database = context.metastore.database
        self._loop = asyncio.get_running_loop()

    def writers(self, known: Sequence[StoredIngest]) -> Sequence[StoredIngest]:
        return ()  # Two handlers may do different things with one record.

    def write(self, changes: Changes, connection: Any) -> None:
        self._call(changes.records.copy(), connection)

    def interrupt(self) -> None:
        if self._running is not None:
            self._running.cancel()

    def _call(self, batch: list[Record], connection: Any) -> None:
        first = batch[0]
        try:
            (self._call_async if self._is_async else self._call_plain)(batch, connection)
        except UserCodeError:
            raise
        except Unavailable as error:
            if isinstance(error, ThirdPartyUnavailable | Busy):
                raise
            raise ThirdPartyUnavailable(
                "what the handler needs", str(error) or "it raised Unavailable"
            ) from error
        except (Exception, SystemExit) as error:
            outage = self._database.outage(error) or self._database.outage(error.__cause__ or error)
            raise (
                outage
                or self._database.misuse(error)
                or UserCodeError(
                    f"the handler raised {type(error).__name__}: {error}. Its batch, which starts at "
                    f"{first.partition} {format_position(first.position)}, was rolled back. Fix the handler "
                    "and start again."
                )
            ) from error

    def _call_plain(self, batch: list[Record], connection: Any) -> None:
        _require_done(self._handler(batch, connection))

    def _call_async(self, batch: list[Record], connection: Any) -> None:
        statements = Statements(connection)

        async def call() -> None:
            self.task = asyncio.current_task()
            with awaited_transaction(statements) as tx:
                _require_done(await self._handler(batch, tx))

        self._running = running = asyncio.run_coroutine_threadsafe(call(), self._loop)
        running.add_done_callback(lambda _: statements.close())
        statements.serve()
        running.result()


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
