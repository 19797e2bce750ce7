"""A SQLAlchemy engine, sync or async. Each transaction takes a connection from its pool, and returns it."""

import itertools
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, Engine, event, exc
from sqlalchemy.orm import Session, SessionTransaction

from headrace_checkpoint import Unavailable

from .link import Link, Result, ended
from .loop_calls import LoopCalls

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

T = TypeVar("T")

_STRICTER_LEVELS = ("REPEATABLE READ", "SERIALIZABLE")
# In a savepoint, so that a flush that fails takes only its own attempt with it.
_SESSION: dict[str, Any] = {"join_transaction_mode": "create_savepoint", "expire_on_commit": False}


class EngineLink(Link):
    """An engine that it `owns` was made from a URL, and is disposed of at the end."""

    error = exc.SQLAlchemyError

    def __init__(self, engine: Engine, *, owns: bool) -> None:
        self._engine = engine
        self._owns = owns
        self._connection: Connection | None = None
        self._driver: Any = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._connect()
        try:
            self._use(self._begin)
            yield
            self._use(self._commit)
        finally:
            self._driver = None
            with suppress(exc.SQLAlchemyError, Unavailable):  # It rolls back, or finds the connection lost.
                if self._connection is not None:
                    self._use(Connection.close)
            self._connection = None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Result:
        def run(connection: Connection) -> Result:
            result = connection.exec_driver_sql(self._spell(sql), tuple(parameters))
            return Result(result.rowcount, list(map(tuple, result)) if result.returns_rows else [])

        return self._use(run)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._use(lambda connection: connection.exec_driver_sql(self._spell(sql), list(map(tuple, rows))))

    def driver(self) -> Any:
        return None if self._connection is None or self._connection.invalidated else self._driver

    def is_lost(self, error: BaseException) -> bool:
        is_invalid = self._connection is not None and self._connection.invalidated
        return getattr(error, "connection_invalidated", False) or (
            is_invalid and isinstance(error, self.error)
        )

    def is_busy(self, error: BaseException) -> bool:
        return isinstance(error, exc.TimeoutError)

    def is_misuse(self, error: BaseException) -> bool:
        is_second = isinstance(error, exc.InvalidRequestError) and "already begun" in str(error)
        return is_second or isinstance(error, exc.PendingRollbackError)

    def close(self) -> None:
        if self._owns:
            self._engine.dispose()

    @contextmanager
    def session(self) -> Iterator[Session]:
        with Session(self._connection, **_SESSION) as session, self._watching(session) as check:
            yield session
            check()
            session.commit()

    @contextmanager
    def _watching(self, session: Session) -> Iterator[Callable[[], None]]:
        """A session's commit or rollback ends only our savepoint, but a rollback would lose writes."""
        assert self._connection is not None
        outer, inner, is_checked = self._connection.get_transaction(), session.begin(), False

        def has_ended(transaction: SessionTransaction) -> bool:
            return session.get_transaction() is not transaction or not (outer and outer.is_active)

        def check() -> None:
            nonlocal is_checked
            if has_ended(inner) or not inner.is_active:
                raise ended()
            is_checked = True

        try:
            yield check
        except Exception as error:
            if not is_checked and has_ended(inner) and not self._connection.invalidated:
                raise ended() from error
            raise

    def _connect(self) -> None:
        self._connection = self._engine.connect()

    def _use(self, call: Callable[[Connection], T]) -> T:
        assert self._connection is not None
        try:
            return call(self._connection)
        except OSError as error:  # asyncpg's are not wrapped.
            raise Unavailable(f"lost the connection to the database: {error}") from error

    def _begin(self, connection: Connection) -> None:
        level = (
            connection.get_execution_options().get("isolation_level") or connection.default_isolation_level
        )
        if connection.dialect.name == "postgresql":
            # Always said, since an engine in autocommit would commit each statement by itself.
            stricter = str(level).upper().replace("_", " ") in _STRICTER_LEVELS
            connection.execution_options(isolation_level=level if stricter else "READ COMMITTED")
        else:
            connection.execution_options(isolation_level="SERIALIZABLE")
        connection.begin()
        self._driver = connection.connection.driver_connection

    def _commit(self, connection: Connection) -> None:
        try:
            connection.commit()
        except exc.DBAPIError:
            # SQLite keeps a transaction whose commit has failed, and the pool would pass it on.
            connection.invalidate()
            self._connection = None  # So that the refusal does not pass for a lost connection.
            connection.close()
            raise

    def _spell(self, sql: str) -> str:
        style, numbers = self._engine.dialect.paramstyle, itertools.count(1)
        if style == "numeric_dollar":
            return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
        return sql if style == "qmark" else sql.replace("?", "%s")


class AsyncEngineLink(EngineLink):
    """Its connections belong to the event loop, so the thread has every statement run there."""

    def __init__(self, engine: "AsyncEngine", *, owns: bool) -> None:
        super().__init__(engine.sync_engine, owns=owns)
        self._async_engine = engine
        self._async_connection: AsyncConnection | None = None
        self._calls = LoopCalls()

    def authorize(self, callback: Callable[..., int] | None) -> None:
        if (driver := self.driver()) is not None:
            self._wait(lambda: driver.set_authorizer(callback))

    def interrupt(self) -> None:
        self._calls.cancel()

    def close(self) -> None:
        if self._owns:
            self._wait(self._async_engine.dispose)

    @asynccontextmanager
    async def async_session(self) -> AsyncIterator[Any]:
        from sqlalchemy.ext.asyncio import AsyncSession

        async with AsyncSession(self._async_connection, **_SESSION) as session:
            with self._watching(session.sync_session) as check, self._requiring_transaction():
                yield session
                check()
                await session.commit()

    @contextmanager
    def _requiring_transaction(self) -> Iterator[None]:
        """After a ROLLBACK in plain SQL, asyncpg would commit each further statement by itself."""
        is_open = getattr(self._driver, "is_in_transaction", lambda: True)

        def require(*_: object) -> None:
            if not is_open():
                raise ended()

        event.listen(connection := self._connection, "before_cursor_execute", require)
        try:
            yield
        finally:
            event.remove(connection, "before_cursor_execute", require)

    def _connect(self) -> None:
        self._async_connection = self._wait(lambda: self._async_engine.connect().start())
        self._connection = self._async_connection.sync_connection

    def _use(self, call: Callable[[Connection], T]) -> T:
        connection, use = self._async_connection, super()._use
        assert connection is not None
        return self._wait(lambda: connection.run_sync(lambda _: use(call)))

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return self._calls.start(work).result()
        except CancelledError:
            raise Unavailable("the statement was cancelled") from None


def open_link(engine: Any, *, is_async: bool) -> Link:
    """`engine` may be a URL, of which a pipeline in any process makes one of its own."""
    owns = isinstance(engine, str)
    if not is_async:
        from sqlalchemy import create_engine

        return EngineLink(create_engine(engine) if owns else engine, owns=owns)
    from sqlalchemy.ext.asyncio import create_async_engine

    return AsyncEngineLink(create_async_engine(engine) if owns else engine, owns=owns)
