"""SQLite: one writer at a time, in WAL mode, with every commit synced."""

import os
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote

from headrace_checkpoint.errors import Busy, ConfigError, HeadraceError, Unavailable, UnknownOption

from .base import LOCK_TIMEOUT_S, Database, TransactionEnded
from .file_identity import file_identity

_BUSY = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
_OUTAGES = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_INTERRUPT}


class Sqlite(Database):
    dialect = "sqlite"
    driver_error = sqlite3.Error
    # BEGIN IMMEDIATE has already locked everything that {share} and {lock} would.
    fragments: ClassVar[Mapping[str, str]] = {
        "now": "((julianday('now') - 2440587.5) * 86400)",
        "bytes": "BLOB",
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "rowid": "INTEGER",
        "share": "",
        "lock": "",
    }

    def __init__(self, url: str) -> None:
        host, _, path = url.partition("://")[2].partition("/")
        path, _, query = path.partition("?")
        if host or not path or path == ":memory:":
            raise ConfigError("SQLite needs a file: sqlite:///relative.db, or sqlite:////absolute/path.db")
        if query:
            raise UnknownOption(query.partition("=")[0], ())
        # Absolute now, so that a later change of directory does not change the database.
        self.path = Path(unquote(path)).expanduser().absolute()
        super().__init__(f"SQLite at {unquote(path)}")
        # The files that the connection has open, by path. They must stay where others will look for them.
        self._opened: dict[Path, int | None] = {}

    def exists(self) -> bool:
        return self.path.exists()

    def _connect(self) -> sqlite3.Connection:
        if not self.read_only:
            self._require_folder()
        connection = None
        try:
            # To one who only looks, a missing file is an empty database.
            place = ":memory:" if self.read_only and not self.exists() else self.path
            connection = sqlite3.connect(place, timeout=LOCK_TIMEOUT_S, check_same_thread=False)
            if self.read_only:
                # Not mode=ro, which leaves the -wal and -shm files behind.
                connection.execute("PRAGMA query_only=ON")
            else:
                self._enter_wal_mode(connection)
            connection.execute("PRAGMA synchronous=FULL")
            if not self.read_only:
                connection.execute("PRAGMA schema_version")  # The first read opens the write-ahead log.
                real = self.path.resolve()
                logs = [real.with_name(real.name + suffix) for suffix in ("-wal", "-shm")]
                self._opened = {path: _inode(path) for path in (self.path, *logs)}
        except sqlite3.Error as error:
            if connection is not None:
                connection.close()
            raise self.outage(error) or ConfigError(
                f"cannot open {self.label}: {error}. Name a SQLite file that this user may write."
            ) from error
        return connection

    def _enter_wal_mode(self, connection: sqlite3.Connection) -> None:
        """When several make a new file at once, SQLite refuses the losers without using its time-out."""
        deadline = time.monotonic() + LOCK_TIMEOUT_S
        while True:
            try:
                connection.execute("PRAGMA journal_mode=WAL")
                return
            except sqlite3.Error as error:
                if not isinstance(self.outage(error), Busy) or time.monotonic() > deadline:
                    raise
            time.sleep(0.01)

    def _require_folder(self) -> None:
        if not self.path.parent.is_dir():
            raise ConfigError(f"cannot open {self.label}: there is no folder {self.path.parent}. Create it.")

    def check_creatable(self) -> None:
        self._require_folder()
        if not all(os.access(path, os.W_OK) for path in (self.path, self.path.parent) if path.exists()):
            raise ConfigError(f"this user may not write {self.label}, or its folder. Grant that.")

    @contextmanager
    def _transaction(self, read_only: bool) -> Iterator[None]:
        connection = self.connection
        self._require_in_place()
        connection.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
        try:
            yield
            connection.commit()
        except BaseException:
            connection.rollback()
            raise
        if not read_only:
            self._require_in_place()  # Or we would acknowledge what only a removed file holds.

    def _require_in_place(self) -> None:
        gone = [path for path, inode in self._opened.items() if _inode(path) != inode]
        if not gone:
            return
        with suppress(sqlite3.Error):
            # Into the old file, wherever it is: a log that stayed behind would corrupt the new one.
            self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        raise HeadraceError(
            f"{gone[0]} was removed, moved or replaced while it was in use, so nothing more is stored or "
            "acknowledged. Put the right database in its place, with no runner running, and start again."
        )

    def has_rolled_back(self) -> bool:
        return not self.connection.in_transaction

    def may_alter(self, table: str) -> bool:
        return True

    def home(self) -> Mapping[str, str]:
        return file_identity(self.path)

    def outage(self, error: BaseException) -> Unavailable | None:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _BUSY:
            return Busy(f"{self.label} is locked by another writer")
        return Unavailable(f"{self.label} cannot be written: {error}") if code in _OUTAGES else None

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", (name,)))

    def lock_definitions(self) -> None:
        """A writing transaction is alone already."""

    @contextmanager
    def lend(self) -> Iterator[sqlite3.Connection]:
        connection = self.connection

        def authorize(action: int, *_: str | None) -> int:
            # After an OR ROLLBACK, a write would be a transaction of its own.
            ends_it = action == sqlite3.SQLITE_TRANSACTION or not connection.in_transaction
            return sqlite3.SQLITE_DENY if ends_it else sqlite3.SQLITE_OK

        connection.set_authorizer(authorize)
        try:
            yield connection
        finally:
            connection.set_authorizer(None)
            connection.row_factory, connection.text_factory = None, str
        if not connection.in_transaction:
            raise TransactionEnded("the handler went on after SQLite had rolled back. Let the error out.")

    def misuse(self, error: BaseException) -> TransactionEnded | None:
        if getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_AUTH:
            return None
        return TransactionEnded(
            "the handler tried to end its transaction. Remove its commit, rollback, executescript or "
            "`with connection`: returning commits, and raising rolls back."
        )

    def terminate_others(self, prefix: str, spare: Collection[str]) -> list[str]:
        return []  # There is no server to ask: a frozen writer blocks everyone until it is killed.

    def interrupt(self) -> None:
        if (connection := self._connection) is not None:
            with suppress(sqlite3.ProgrammingError):  # Closed meanwhile.
                connection.interrupt()


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Unavailable(f"cannot look at {path}: {error.strerror}") from error
