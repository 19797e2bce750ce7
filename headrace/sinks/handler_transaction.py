"""The transaction as an `async def` handler sees it.

The connection belongs to the publishing thread, and the handler runs on the event loop. So the thread waits
for statements from the handler, and runs them one by one until the handler is done.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from headrace_checkpoint import TransactionEnded

from .futures import fulfil

T = TypeVar("T")
Parameters: TypeAlias = Sequence[Any] | Mapping[str, Any]


class Statements:
    """The queue between a handler and the publishing thread."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._open = True

    async def submit(self, statement: Callable[[Any], T]) -> T:
        if not self._open:
            raise TransactionEnded("tx was used after its handler had returned; await every call inside it")
        future: Future[T] = Future()
        self._queue.put(partial(fulfil, future, lambda: statement(self._connection.cursor())))
        return await asyncio.wrap_future(future)

    def serve(self) -> None:
        while (job := self._queue.get()) is not None:
            job()

    def close(self) -> None:
        self._open = False
        self._queue.put(None)


class Transaction:
    """What is written through it commits with the checkpoint. SQL uses the driver's own placeholders."""

    def __init__(self, statements: Statements) -> None:
        self._statements = statements

    async def execute(self, sql: str, parameters: Parameters | None = None) -> int:
        """Run one statement, and return the number of rows that it changed."""
        return await self._statements.submit(lambda cursor: int(_execute(cursor, sql, parameters).rowcount))

    async def executemany(self, sql: str, rows: Iterable[Parameters]) -> int:
        """Run one statement for each of `rows`, and return the number of rows changed in all."""

        def statement(cursor: Any) -> int:
            cursor.executemany(sql, rows)
            return int(cursor.rowcount)

        return await self._statements.submit(statement)

    async def fetch(self, sql: str, parameters: Parameters | None = None) -> list[tuple[Any, ...]]:
        """Run one query, and return its rows."""
        return await self._statements.submit(lambda cursor: list(_execute(cursor, sql, parameters)))


def _execute(cursor: Any, sql: str, parameters: Parameters | None) -> Any:
    # Given no parameters at all, psycopg leaves a % in the SQL alone.
    return cursor.execute(sql) if parameters is None else cursor.execute(sql, parameters)
