"""The databases and the folder, as a reader that knows nothing of Headrace sees them."""

import os
import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import psycopg
import pyarrow.parquet as pq
from psycopg.rows import dict_row

from headrace.testing.servers import Postgres
from tests.support.proxy import Proxy

# No unique key, so that a duplicate shows. `arrival` keeps the order.
_TABLE = (
    "CREATE TABLE events (arrival {}, id BIGINT, part BIGINT, big BIGINT, ratio DOUBLE PRECISION, note TEXT)"
)
_INDEX = "CREATE INDEX events_id ON events (id)"
_COUNT = "SELECT count(DISTINCT id) FROM events WHERE id >= {0.start} AND id < {0.stop}"
_ROWS = "SELECT id, part, big, ratio, note FROM events ORDER BY arrival"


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


class PostgresStore(Store):
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.server = stack.enter_context(Postgres(backend="process"))
        self.proxy = stack.enter_context(Proxy(self.server.address))
        first = self.server.create_database()
        self.metastore = f"{first.rpartition('/')[0]}/chaos"
        self.url = f"{self.metastore.replace(self.server.address, self.proxy.address)}?table=events"
        (space := folder / "tablespace").mkdir()
        if os.geteuid() == 0:
            shutil.chown(space, "nobody")
        with psycopg.connect(first, autocommit=True) as connection:
            connection.execute(f"CREATE TABLESPACE small LOCATION '{space}'")
            connection.execute("CREATE DATABASE chaos TABLESPACE small")
        self._connection = self._connect()
        stack.callback(lambda: self._connection.close())
        self._connection.execute(f"{_TABLE.format('BIGSERIAL')}; {_INDEX}")

    def holds(self, ids: range) -> bool:
        with suppress(psycopg.OperationalError):
            if self._connection.closed:
                self._connection = self._connect()
            return self._connection.execute(_COUNT.format(ids)).fetchone() == (len(ids),)
        return False

    def rows(self) -> Iterator[dict[str, Any]]:
        with self._connect() as connection:
            yield from connection.cursor(row_factory=dict_row, binary=True).execute(_ROWS)

    def _connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.metastore, autocommit=True, connect_timeout=10)


class SqliteStore(Store):
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._path = folder / "store.db"
        self.metastore = f"sqlite:///{self._path}"
        self.url = f"{self.metastore}?table=events"
        with closing(sqlite3.connect(self._path)) as connection:
            connection.executescript(f"{_TABLE.format('INTEGER PRIMARY KEY')}; {_INDEX}")

    def holds(self, ids: range) -> bool:
        # A connection that stayed open would spare the runners SQLite's recovery after a kill.
        with (
            suppress(sqlite3.OperationalError),
            closing(sqlite3.connect(self._path, timeout=1)) as connection,
        ):
            return bool(connection.execute(_COUNT.format(ids)).fetchone() == (len(ids),))
        return False

    def rows(self) -> Iterator[dict[str, Any]]:
        with closing(sqlite3.connect(self._path)) as connection:
            cursor = connection.execute(_ROWS)
            names = [column[0] for column in cursor.description]
            yield from (dict(zip(names, row, strict=True)) for row in cursor)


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
        for name in sorted(self._names()):
            yield from pq.ParquetFile(self._folder / name).read().to_pylist()

    def _names(self) -> set[str]:
        return {entry.name for entry in os.scandir(self._folder) if entry.name.endswith(".parquet")}
