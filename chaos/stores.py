"""The databases and the folder, as a reader that knows nothing of Headrace sees them."""

import os
import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psycopg
import pyarrow.parquet as pq

from chaos.brokers.base import MOST_PARTITIONS
from chaos.forms import FORMS, Form
from chaos.waiting import Failed, until
from headrace.testing.servers import Postgres
from headrace.testing.servers.postgres import installed_programs
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import fresh_name
from tests.support.proxy import Proxy

# No unique key, so that a duplicate shows. `arrival` keeps the order.
_TABLE = (
    "CREATE TABLE {} (arrival {}, id BIGINT, part BIGINT, big BIGINT, ratio DOUBLE PRECISION, note TEXT{})"
)
_COUNT = "SELECT count(DISTINCT id) FROM events WHERE id >= {0.start} AND id < {0.stop}"
_NAMES = ("id", "part", "big", "ratio", "note")
_ROWS = f"SELECT {', '.join(_NAMES)} FROM events ORDER BY arrival"
_REPLICA_TIMEOUT_S = 120


class Store(ABC):
    """Making one prepares an empty sink in `folder`. Headrace gets `url`, and others may read `metastore`."""

    url: str
    metastore: str
    settings: Mapping[str, str] = {}  # Further ones of the ingest.
    keeps_order = True

    @abstractmethod
    def __init__(self, stack: ExitStack, folder: Path) -> None: ...

    @abstractmethod
    def holds(self, ids: range) -> bool:
        """Whether all these records are there. False if it cannot be asked just now."""

    @abstractmethod
    def rows(self) -> Iterator[dict[str, Any]]:
        """In the order that they were published, if it `keeps_order`."""


class SqlStore(Store):
    """A database with the tables that the form needs. A reader finds all their rows in `events`."""

    def __init__(self, stack: ExitStack, folder: Path, form: Form = FORMS[""]) -> None:
        self._form = form
        database, driver, serial = self._open(stack, folder)
        self.keeps_order = not form.is_keyed
        self.url = f"{database}?table={'events_{part}' if form.is_routed else 'events'}"
        if form.handler:
            self.url = f"chaos.handlers:{form.handler}"
            self.settings = {
                "metastore": database.replace(":", f"+{driver}:", 1) if form.has_orm else database
            }
        names = [f"events_{part}" for part in range(MOST_PARTITIONS)] if form.is_routed else ["events"]
        for name in names:
            self.execute(_TABLE.format(name, serial, ", k BIGINT UNIQUE" * form.is_keyed))
            self.execute(f"CREATE INDEX {name}_id ON {name} (id)")
        if form.is_routed:  # A row in the wrong table counts as lost.
            each = (f"SELECT * FROM {name} WHERE part = {part}" for part, name in enumerate(names))
            self.execute(f"CREATE VIEW events AS {' UNION ALL '.join(each)}")

    @abstractmethod
    def _open(self, stack: ExitStack, folder: Path) -> tuple[str, str, str]:
        """Return the runners' URL, SQLAlchemy's async driver, and the type of a column that counts up."""

    @abstractmethod
    def execute(self, statement: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def vacuum(self) -> None:
        """Rewrite the tables, under the strongest lock."""

    def holds(self, ids: range) -> bool:
        with suppress(psycopg.OperationalError, sqlite3.OperationalError):
            query = _COUNT.format(ids) + " AND k >= 0" * self._form.is_keyed
            return self.execute(query) == [(self._form.lasting(ids),)]
        return False

    def rows(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(_NAMES, row, strict=True)) for row in self.execute(_ROWS))


class PostgresStore(SqlStore):
    def _open(self, stack: ExitStack, folder: Path) -> tuple[str, str, str]:
        self._stack, self._folder = stack, folder
        self.server: Postgres = stack.enter_context(_Primary(backend="process"))
        self.proxy = stack.enter_context(Proxy(self.server.address))
        self._space = self._new_tablespace()
        self.server._execute(f"CREATE TABLESPACE small LOCATION '{self._space}'")
        self.server._execute("CREATE DATABASE chaos TABLESPACE small")
        self.metastore = self.server._url("chaos")
        self._connection = self._connect()
        stack.callback(lambda: self._connection.close())
        return self.metastore.replace(self.server.address, self.proxy.address), "psycopg", "BIGSERIAL"

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        if self._connection.closed:
            self._connection = self._connect()
        cursor = self._connection.execute(statement, binary=True)
        return cursor.fetchall() if cursor.description else []

    def vacuum(self) -> None:
        tables = self.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        self.execute(f"VACUUM FULL {', '.join(name for (name,) in tables)}")

    @contextmanager
    def failover(self, *, is_synchronous: bool) -> Iterator[Proxy]:
        """A replica follows through the yielded proxy. On leaving, it takes the killed server's place."""
        space = self._new_tablespace()
        with Proxy(self.server.address) as link:
            replica = self._stack.enter_context(_Replica(self.server, link, f"{self._space}={space}"))
            if is_synchronous:
                self.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
                self.execute("SELECT pg_reload_conf()")
            wanted = [("streaming", "sync" if is_synchronous else "async")]
            query = "SELECT state, sync_state FROM pg_stat_replication"
            until(lambda: self.execute(query) == wanted, _REPLICA_TIMEOUT_S, Failed("no replica follows"))
            yield link
            self.server.stop()
        shutil.rmtree(self._space)
        self._connection.close()
        self.server, self._space, self.metastore = replica, space, replica._url("chaos")
        self.proxy.redirect(replica.address)  # Before the promotion, so that runners also meet a standby.
        self.execute(f"SELECT pg_promote(true, {_REPLICA_TIMEOUT_S})")

    def _new_tablespace(self) -> Path:
        (space := self._folder / fresh_name("tablespace")).mkdir(0o700)
        if os.geteuid() == 0:
            shutil.chown(space, "nobody")
        return space

    def _connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.metastore, autocommit=True, connect_timeout=10)


class _Primary(Postgres):
    def _launch(self) -> Launch:
        launch = super()._launch()
        rules = f"{launch.files['hba.conf']}host replication all all scram-sha-256\n"
        return replace(launch, files={**launch.files, "hba.conf": rules})


class _Replica(_Primary):
    def __init__(self, primary: Postgres, link: Proxy, tablespaces: str) -> None:
        super().__init__(backend="process")
        self.password = primary.password
        origin = primary._url("postgres").replace(primary.address, link.address)
        self._copying = [f"--dbname={origin}", f"--tablespace-mapping={tablespaces}", "--pgdata=data"]

    def _launch(self) -> Launch:
        flags = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        setup = [str(installed_programs() / "pg_basebackup"), *self._copying, *flags]
        return replace(super()._launch(), setup=setup)


class SqliteStore(SqlStore):
    def _open(self, stack: ExitStack, folder: Path) -> tuple[str, str, str]:
        self._path = folder / "store.db"
        self.metastore = f"sqlite:///{self._path}"
        return self.metastore, "aiosqlite", "INTEGER PRIMARY KEY"

    def execute(self, statement: str, timeout_s: float = 1) -> list[tuple[Any, ...]]:
        # A connection that stayed open would spare the runners SQLite's recovery after a kill.
        with closing(sqlite3.connect(self._path, timeout=timeout_s)) as connection:
            return connection.execute(statement).fetchall()

    def vacuum(self) -> None:
        self.execute("VACUUM", timeout_s=60)

    def back_up(self) -> Callable[[], None]:
        """Return what puts the copy in the database's place. No runner may have it open then."""
        copy = self._path.with_name("backup.db")
        self.execute(f"VACUUM INTO '{copy}'", timeout_s=60)

        def restore() -> None:
            for path in self._path.parent.glob(f"{self._path.name}-*"):
                path.unlink()
            copy.replace(self._path)

        return restore


class ParquetStore(Store):
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._folder = folder / "events"
        self._folder.mkdir()
        self.metastore = f"sqlite:///{self._folder}/.headrace/metastore.db"
        self.url = f"parquet:///{self._folder}?commit_interval=1s"
        self._read: set[str] = set()
        self._ids: set[int] = set()

    def holds(self, ids: range) -> bool:
        if not self._ids.issuperset(ids):
            for name in self._names() - self._read:
                self._ids.update(pq.ParquetFile(self._folder / name).read(["id"])["id"].to_pylist())
                self._read.add(name)
        return self._ids.issuperset(ids)

    def rows(self) -> Iterator[dict[str, Any]]:
        # Not by name, which has the time of a runner's clock, and that may be skewed.
        for name in sorted(self._names(), key=lambda name: ((self._folder / name).stat().st_mtime_ns, name)):
            yield from pq.ParquetFile(self._folder / name).read().to_pylist()

    def _names(self) -> set[str]:
        return {entry.name for entry in os.scandir(self._folder) if entry.name.endswith(".parquet")}
