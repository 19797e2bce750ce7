"""The metastore on a connection of the user's database layer, so that the two share each transaction."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from headrace_checkpoint import Busy, Database, TransactionEnded, Unavailable
from headrace_checkpoint.databases.sqlite import Sqlite

from .link import Link, driver_error, ended


class Borrowed(Database):
    """Comes before a dialect's class, whose SQL it keeps and whose connection it replaces."""

    link: Link
    # Set once the connection is a handler's, whose engine may ask for more than READ COMMITTED.
    keeps_isolation = False

    def borrow(self, link: Link) -> None:
        self.link = link
        self.driver_error = link.error  # type: ignore[misc]

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        return self.link.execute(sql.format_map(self.fragments), parameters).rowcount

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        rows = list(rows)
        if len(rows) < 2 or not sql.startswith("INSERT") or "ON CONFLICT" in sql:
            return sum(self.run(sql, row) for row in rows)  # asyncpg's executemany counts no rows.
        self.link.execute_many(sql.format_map(self.fragments), rows)
        return len(rows)

    def rows_as_stored(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.link.execute(sql.format_map(self.fragments), parameters).rows

    def close(self) -> None:
        self.link.close()
        super().close()

    def interrupt(self) -> None:
        self.link.interrupt()

    def _layer_outage(self, error: BaseException) -> Unavailable | None:
        if self.link.is_busy(error):
            return Busy(f"the pool has no free connection to {self.label}. Make it larger")
        if self.link.is_lost(error):
            cause = str(driver_error(error)).partition("\n")[0]
            return Unavailable(f"cannot use {self.label}: {cause or 'the connection was lost'}")
        return None


class BorrowedSqlite(Borrowed, Sqlite):
    @contextmanager
    def _transaction(self, read_only: bool) -> Iterator[None]:
        # Our own connection runs no statement. It sets WAL mode, and holds the files that must stay in place.
        assert self.connection is not None
        self._require_in_place()
        with self.link.transaction():
            # The layer's own BEGIN takes no write lock, and a later statement would not wait for that.
            if self.link.driver().in_transaction:
                self.run("ROLLBACK")
            if not read_only:
                self.run("PRAGMA synchronous=FULL")
            self.run("BEGIN" if read_only else "BEGIN IMMEDIATE")
            yield
        if not read_only:
            self._require_in_place()

    def outage(self, error: BaseException) -> Unavailable | None:
        return super().outage(driver_error(error)) or self._layer_outage(error)

    def has_rolled_back(self) -> bool:
        driver = self.link.driver()
        return driver is None or not driver.in_transaction

    @contextmanager
    def lend(self) -> Iterator[Any]:
        driver = self.link.driver()

        def authorize(action: int, *_: str | None) -> int:
            ends_it = action == sqlite3.SQLITE_TRANSACTION or not driver.in_transaction
            return sqlite3.SQLITE_DENY if ends_it else sqlite3.SQLITE_OK

        self.link.authorize(authorize)
        try:
            yield self.link
        finally:
            self.link.authorize(None)
        if self.has_rolled_back():
            raise ended()

    def misuse(self, error: BaseException) -> TransactionEnded | None:
        return ended() if self.link.is_misuse(error) or super().misuse(driver_error(error)) else None
