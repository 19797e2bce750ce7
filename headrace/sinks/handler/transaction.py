"""The transaction as an `async def` handler sees it.

The connection belongs to the publishing thread, and the handler runs on the event loop. So the thread waits
for statements from the handler, and runs them one by one until the handler is done.
"""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from headrace.contracts import UserCodeError
from headrace.contracts.futures import fulfil
from headrace_checkpoint import TransactionEnded

T = TypeVar("T")
Parameters: TypeAlias = Sequence[Any] | Mapping[str, Any]


class Statements:
    """The queue between a handler and the publishing thread."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._open = True
        self.is_running = False

    async def submit(self, statement: Callable[[Any], T]) -> T:
        if not self._open:
            raise TransactionEnded("tx was used after its handler had returned; await every call inside it")
        future: Future[T] = Future()
        self._queue.put(partial(fulfil, future, lambda: statement(self._connection.cursor())))
        return await asyncio.wrap_future(future)

    def serve(self) -> None:
        while (job := self._queue.get()) is not None:
            self.is_running = True
            job()
            self.is_running = False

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


@contextmanager
def awaited(tx: Any, word: str) -> Iterator[None]:
    """Watch `tx` or a session. Leaving raises if work on it is unfinished, which a commit would lose."""
    earlier_tasks, names = asyncio.all_tasks(), _awaitable_methods(tx.__class__)
    unfinished: dict[Coroutine[Any, Any, Any], str] = {}

    def track(name: str, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        async def statement() -> Any:
            try:
                result = await getattr(type(tx), name)(tx, *args, **kwargs)
            except Exception:  # Not a cancellation, after which nobody knows whether it ran.
                del unfinished[call]
                raise
            del unfinished[call]
            return result

        unfinished[call := statement()] = f"{word}.{name}"
        return call

    # The body of an `async def` runs only once it is awaited, so it could not notice that it never is.
    for name in names:
        setattr(tx, name, partial(track, name))
    try:
        yield
    finally:
        for name in names:
            delattr(tx, name)
        tasks = [task for task in asyncio.all_tasks() - earlier_tasks if _holds(task.get_coro(), tx)]
        for task in tasks:
            task.cancel()
        for call in unfinished.keys() - {task.get_coro() for task in tasks}:
            if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:
                call.close()
    if left := [*unfinished.values(), *(f"a task that has {word}" for _ in tasks)]:
        raise UserCodeError(
            f"the handler returned before {left[0]} had finished, so its batch was rolled back. "
            "Add the missing `await`, and start again."
        )


@cache
def _awaitable_methods(kind: type) -> list[str]:
    return [
        name for name, member in vars(kind).items() if inspect.iscoroutinefunction(member) and name[0] != "_"
    ]


def _holds(coroutine: Any, tx: object) -> bool:
    """Whether it, or one that it awaits, has `tx` in a variable."""
    while frame := getattr(coroutine, "cr_frame", None):
        if any(value is tx for value in frame.f_locals.values()):
            return True
        coroutine = coroutine.cr_await
    return False


def _execute(cursor: Any, sql: str, parameters: Parameters | None) -> Any:
    # Given no parameters at all, psycopg leaves a % in the SQL alone.
    return cursor.execute(sql) if parameters is None else cursor.execute(sql, parameters)
