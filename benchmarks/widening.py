"""How long a column takes to widen in a destination that is only just small.

python -m benchmarks.widening
"""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import msgspec
import psycopg

from benchmarks import flights
from benchmarks.writing import opened
from headrace.sinks.parquet.rewriting import SMALL_FOLDER_BYTES, SMALL_FOLDER_FILES
from headrace.sinks.sql.postgres_retyping import SMALL_TABLE_BYTES
from headrace.sinks.sql.sqlite import SMALL_TABLE_ROWS
from headrace.testing import Postgres

_NEARLY = 0.95


def measure(label: str, sink: str, step: int, is_full: Callable[[int], bool]) -> None:
    """Fill it `step` records at a time, then send a fraction for a column of integers."""
    records = cycle(map(msgspec.json.encode, flights.flights()))
    # On SQLite only a writer's decimal takes rewriting, so a declared change stands in for it.
    with opened(sink) as publish:
        count = 0
        while not count or not is_full(count):
            publish(list(islice(records, step)))
            count += step
        started = time.perf_counter()
        if not sink.startswith("sqlite"):
            publish([b'{"distance": 0.5}'])
    if sink.startswith("sqlite"):
        with opened(sink, columns="distance:decimal(12,2)") as publish:
            publish([b'{"distance": 0.5}'])
    print(f"{label}: {count:,} rows, {time.perf_counter() - started:.1f} s")


def main() -> None:
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch:
        with closing(psycopg.connect(url := postgres.create_database(), autocommit=True)) as connection:

            def table_is_full(count: int) -> bool:
                [(size,)] = connection.execute("SELECT pg_total_relation_size('t')").fetchall()
                return bool(size > _NEARLY * SMALL_TABLE_BYTES)

            measure("PostgreSQL", url, 5000, table_is_full)
        measure("SQLite", f"sqlite:///{scratch}/t.db", SMALL_TABLE_ROWS, lambda count: True)

        def folder_is_full(count: int) -> bool:
            sizes = [file.stat().st_size for file in Path(scratch, "t").glob("*.parquet")]
            return len(sizes) >= SMALL_FOLDER_FILES or sum(sizes) > _NEARLY * SMALL_FOLDER_BYTES

        measure("Parquet", f"parquet:///{scratch}/t", 1000, folder_is_full)


if __name__ == "__main__":
    main()
