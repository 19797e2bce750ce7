"""Where the contenders write, and the audit of what they wrote."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import psycopg

from benchmarks.flights import TEXT_FIELDS
from benchmarks.workload import Fingerprint, Workload, fingerprint_and_drop
from headrace.testing.servers import Postgres


class Target(ABC):
    title: str
    # A database's URL, or a folder.
    place: str
    expected: Fingerprint

    def prepare(self, name: str) -> None:
        return

    @abstractmethod
    def fingerprint_and_drop(self, name: str) -> Fingerprint: ...


class _Tables(Target):
    title = "PostgreSQL"

    def __init__(self, url: str, connection: psycopg.Connection[Any], workload: Workload) -> None:
        self.place, self._connection, self._workload = url, connection, workload
        self.expected = workload.expected(connection)

    def prepare(self, name: str) -> None:
        self._workload.create_table(self._connection, name)
        # So that nobody waits for the writes of the one before.
        self._connection.execute("CHECKPOINT")

    def fingerprint_and_drop(self, name: str) -> Fingerprint:
        return fingerprint_and_drop(self._connection, name)


class _Folders(Target):
    title = "Parquet"

    def __init__(self, folder: str, workload: Workload) -> None:
        self.place = folder
        self._types = {
            field: "VARCHAR" if field in TEXT_FIELDS | {"padding"} else "BIGINT"
            for field in next(workload.records())
        } | {"time_hour": "TIMESTAMPTZ"}
        with (sent := Path(folder, "sent.ndjson")).open("wb") as file:
            file.writelines(payload + b"\n" for payload in workload.payloads())
        self.expected = self._fingerprint(f"read_ndjson('{sent}', columns = {self._types})")
        sent.unlink()

    def fingerprint_and_drop(self, name: str) -> Fingerprint:
        found = self._fingerprint(f"read_parquet('{self.place}/{name}/*.parquet', union_by_name = true)")
        shutil.rmtree(Path(self.place, name))
        return found

    def _fingerprint(self, rows: str) -> Fingerprint:
        values = ", ".join(f'"{field}"::{to}' for field, to in self._types.items())
        with duckdb.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")  # pyarrow.json drops the Z.
            query = f"SELECT count(*), count(DISTINCT id), sum(hash({values})) FROM {rows}"
            return Fingerprint(*connection.execute(query).fetchall()[0])


@contextmanager
def open_target(sink: str, workload: Workload) -> Iterator[Target]:
    if sink == "parquet":
        with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder:
            yield _Folders(folder, workload)
    else:
        with Postgres() as server, psycopg.connect(url := server.create_database(), autocommit=True) as link:
            yield _Tables(url, link, workload)
