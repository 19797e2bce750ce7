"""Where the contenders write, and the audit of what they wrote."""

import contextlib
import itertools
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import psycopg
import pyarrow.parquet as pq

from benchmarks.workload import Shape, Workload
from headrace.testing.servers.server import fresh_name


class Audit(NamedTuple):
    rows: int
    lost: int
    duplicated: int
    # Rows with a wrong value, or with a number that was never sent.
    altered: int

    @property
    def passed(self) -> bool:
        return not (self.lost or self.duplicated or self.altered)


class Target(ABC):
    """A place for many outputs, each of which is a table or a folder with a name."""

    title: str
    # A database's URL, or a folder.
    place: str

    def __init__(self) -> None:
        self._expected: dict[tuple[Shape, int], str] = {}

    @abstractmethod
    def create(self, workload: Workload, extra_columns: Mapping[str, str] | None = None) -> str:
        """Make an empty output, and return its name."""

    @abstractmethod
    def url(self, name: str) -> str:
        """Return the output as Headrace's sink."""

    @abstractmethod
    def size(self, name: str) -> int:
        """Return a number that grows when rows are written. It reads none, so it can be asked in a race."""

    @abstractmethod
    def rows(self, name: str) -> int: ...

    @abstractmethod
    def drop(self, name: str) -> None: ...

    def audit(self, name: str, workload: Workload) -> Audit:
        """Compare every stored value with what was sent, by a hash of each row."""
        if not self.rows(name):
            return Audit(rows=0, lost=workload.count, duplicated=0, altered=0)
        if (key := (workload.shape, workload.period)) not in self._expected:
            self._expected[key] = self._store_expected(workload)
        sent = f"stored.seq BETWEEN 0 AND {workload.count - 1}"
        [(rows, known, ids, intact)] = self.query(
            f"""SELECT count(*), count(*) FILTER (WHERE {sent}),
                count(DISTINCT stored.seq) FILTER (WHERE {sent}),
                count(*) FILTER (WHERE {sent} AND stored.digest = expected.digest)
            FROM ({self._digests(name, workload)}) stored
            LEFT JOIN {self._expected[key]} expected ON expected.seq = stored.seq % {workload.period}"""
        )
        return Audit(rows=rows, lost=workload.count - ids, duplicated=known - ids, altered=rows - intact)

    @abstractmethod
    def query(self, statement: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def _digests(self, name: str, workload: Workload) -> str:
        """Return a query for each row's `seq`, and a `digest` of its other values."""

    @abstractmethod
    def _store_expected(self, workload: Workload) -> str:
        """Make a table of the distinct records' digests, with no broker on the way, and return its name."""


class Tables(Target):
    title = "PostgreSQL"

    def __init__(self, url: str, connection: psycopg.Connection[Any]) -> None:
        super().__init__()
        self.place, self._connection = url, connection
        self.query("SET work_mem = '512MB'")

    def create(self, workload: Workload, extra_columns: Mapping[str, str] | None = None) -> str:
        name = fresh_name("flights")
        columns = ", ".join(map(" ".join, {**workload.columns, **(extra_columns or {})}.items()))
        # A vacuum would take a core from whoever happened to be running.
        quiet = "autovacuum_enabled = off, toast.autovacuum_enabled = off"
        self.query(f"CREATE TABLE {name} ({columns}) WITH ({quiet})")
        # So that nobody waits for the writes of the one before.
        self.query("CHECKPOINT")
        return name

    def url(self, name: str) -> str:
        return f"{self.place}?table={name}"

    def size(self, name: str) -> int:
        return int(self.query(f"SELECT pg_table_size('{name}')")[0][0])

    def rows(self, name: str) -> int:
        return int(self.query(f"SELECT count(*) FROM {name}")[0][0])

    def drop(self, name: str) -> None:
        self.query(f"DROP TABLE {name}")

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        cursor = self._connection.execute(statement.encode())
        return cursor.fetchall() if cursor.description else []

    def _digests(self, name: str, workload: Workload) -> str:
        values = ", ".join(column for column in workload.columns if column != "seq")
        # With the seed 0, a null and empty JSON may hash alike.
        return f"SELECT seq, hash_record_extended(ROW({values}), 1) AS digest FROM {name}"

    def _store_expected(self, workload: Workload) -> str:
        sent = self.create(workload)
        with self._connection.cursor().copy(f"COPY {sent} FROM STDIN (FORMAT BINARY)".encode()) as copy:
            copy.set_types(list(workload.columns.values()))
            for record in itertools.islice(workload.records(), workload.period):
                copy.write_row(tuple(record.values()))
        self.query(f"CREATE UNLOGGED TABLE {sent}_digests AS {self._digests(sent, workload)}")
        self.query(f"VACUUM ANALYZE {sent}_digests")
        self.drop(sent)
        return f"{sent}_digests"


class Folders(Target):
    title = "Parquet"

    def __init__(self, folder: Path, connection: duckdb.DuckDBPyConnection) -> None:
        super().__init__()
        self.place, self._connection = str(folder), connection
        self.query("SET TimeZone = 'UTC'")  # pyarrow.json drops the Z.

    def create(self, workload: Workload, extra_columns: Mapping[str, str] | None = None) -> str:
        Path(self.place, name := fresh_name("flights")).mkdir()
        return name

    def url(self, name: str) -> str:
        return f"parquet:///{self.place}/{name}"

    def size(self, name: str) -> int:
        # Files never change once they have their names, and a rival may write hundreds.
        return sum(1 for _ in Path(self.place, name).rglob("*.parquet"))

    def rows(self, name: str) -> int:
        return sum(self._files(name).values())

    def drop(self, name: str) -> None:
        shutil.rmtree(Path(self.place, name))

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(statement).fetchall()

    def _files(self, name: str) -> dict[str, int]:
        """The rows of each file that a reader would take: those that are neither hidden nor cut short."""
        folder, files = Path(self.place, name), {}
        for path in folder.rglob("*.parquet"):
            if not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts):
                with contextlib.suppress(OSError, ValueError):
                    files[str(path)] = pq.read_metadata(path).num_rows
        return files

    def _digests(self, name: str, workload: Workload) -> str:
        return self._hash(f"read_parquet({list(self._files(name))}, union_by_name = true)", workload)

    def _store_expected(self, workload: Workload) -> str:
        with (sent := Path(self.place, name := fresh_name("sent"))).open("wb") as file:
            file.writelines(line + b"\n" for line in itertools.islice(workload.payloads(), workload.period))
        rows = f"read_ndjson('{sent}', columns = {self._types(workload)})"
        self.query(f"CREATE TABLE {name} AS {self._hash(rows, workload)}")
        sent.unlink()
        return name

    def _types(self, workload: Workload) -> dict[str, str]:
        types = {"time_hour": "TIMESTAMPTZ", **workload.shape.nested}
        return {name: types.get(name, kind) for name, kind in workload.columns.items()}

    def _hash(self, rows: str, workload: Workload) -> str:
        # Some store nested values as JSON text, and others as structs and lists.
        values = ", ".join(
            f"{name}::JSON::{kind}" if name in workload.shape.nested else f"{name}::{kind}"
            for name, kind in self._types(workload).items()
            if name != "seq"
        )
        return f"SELECT seq, hash({values}) AS digest FROM {rows}"
