"""Debezium's changes to 100 tables, from Kafka into PostgreSQL: Headrace, and Debezium's own JDBC sink.

python -m benchmarks.cdc
"""

import argparse
import base64
import compileall
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from benchmarks.running import ROOT, Running, Usage
from benchmarks.stage import say
from benchmarks.throughput import positive
from headrace.contracts import Url
from headrace.testing import Kafka, Postgres
from tests.support.debezium import Table, field
from tests.support.servers.connect import Connect

_PATIENCE_S = 900
_FIELDS = (
    field("id", "int64"),
    field("version", "int32"),
    field("customer", "string"),
    field("total", "bytes", "org.apache.kafka.connect.data.Decimal", scale=2, precision=12),
    field("is_paid", "boolean"),
    field("weight", "double"),
    field("placed", "int64", "io.debezium.time.MicroTimestamp"),
    field("changed", "string", "io.debezium.time.ZonedTimestamp"),
)
# Of a table: its rows, and the sums of their versions and their totals.
Summary = tuple[int, int, Decimal]


class Run(NamedTuple):
    usage: Usage
    start_cpu_s: float  # Until the first table was there.


def changes(
    table: Table, count: int, rows: dict[int, dict[str, Any]]
) -> Iterator[tuple[bytes, bytes | None]]:
    """Inserts, updates and deletes, 5:4:1, which leave `rows`. A tombstone follows a delete."""
    chance, live = random.Random(table.name), list[int]()
    for lsn in range(1, count + 1):
        op = chance.choices("cud", (5, 4, 1))[0] if live else "c"
        if op == "c":
            live.append(lsn)
        at = len(live) - 1 if op == "c" else chance.randrange(len(live))
        number = live.pop(at) if op == "d" else live[at]
        if op == "d":
            yield table.key(id=number), table.value(op, dict.fromkeys(rows.pop(number)) | {"id": number}, lsn)
            yield table.key(id=number), None
            continue
        rows[number] = {
            "id": number,
            "version": lsn,
            "customer": f"customer {chance.randrange(10**6)}",
            "total": base64.b64encode(chance.randrange(10**6).to_bytes(3)).decode(),
            "is_paid": op == "u",
            "weight": chance.randrange(10**4) / 100,
            "placed": 1_767_225_600_000_000 + number * 1_000_001,
            "changed": f"2026-01-31T09:00:00.{chance.randrange(10**6):06}Z",
        }
        yield table.key(id=number), table.value(op, rows[number], lsn)


def load(kafka: Kafka, tables: int, count: int) -> dict[str, Summary]:
    wanted = {}
    for number in range(tables):
        table, rows = Table(f"t{number}", *_FIELDS), dict[int, dict[str, Any]]()
        keys, values = zip(*changes(table, count // tables, rows), strict=True)
        kafka.produce(kafka.create_topic(table.topic), values, keys=keys)
        cents = sum(int.from_bytes(base64.b64decode(row["total"])) for row in rows.values())
        wanted[table.name] = len(rows), sum(row["version"] for row in rows.values()), Decimal(cents) / 100
    return wanted


def headrace(kafka: Kafka, url: str, folder: Path) -> list[str]:
    source = f"kafka://{kafka.address}/shop.public.*"
    return [sys.executable, "-m", "headrace", "run", source, url, "--format=debezium", "--pipelines=1"]


def jdbc_sink(kafka: Kafka, url: str, folder: Path) -> list[str]:
    database = Url.parse(url)
    settings = {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics.regex": r"shop\.public\..*",
        "connection.url": f"jdbc:postgresql://{database.hosts(5432)[0]}/{database.path}",
        "connection.username": database.username,
        "connection.password": database.password,
        "collection.name.format": "${source.table}",
        "insert.mode": "upsert",
        "delete.enabled": "true",
        "primary.key.mode": "record_key",
        "schema.evolution": "basic",
        # Without it, every change between an upsert and a delete is a batch of its own.
        "use.reduction.buffer": "true",
        "batch.size": 5000,
        "consumer.override.max.poll.records": 5000,
        "transforms": "tombstones",
        "transforms.tombstones.type": "org.apache.kafka.connect.transforms.Filter",
        "transforms.tombstones.predicate": "tombstone",
        "predicates": "tombstone",
        "predicates.tombstone.type": "org.apache.kafka.connect.transforms.predicates.RecordIsTombstone",
    }
    launch = Connect(kafka, {database.path: settings}, plugins=("jdbc",)).launch()
    for name, text in launch.files.items():
        (folder / name).write_text(text)
    java, *rest = launch.command
    # The tests' flags would deny it the optimising compiler.
    flags = ["-Xms256m", "-Xmx2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [java, *flags, *(word for word in rest if not word.startswith("-X"))]


CONTENDERS = {"Headrace": headrace, "Kafka Connect with Debezium's JDBC sink": jdbc_sink}


def race(name: str, kafka: Kafka, url: str, wanted: dict[str, Summary]) -> Run:
    """It has finished when every table has the right rows."""
    waiting, start_cpu_s, deadline = dict(wanted), 0.0, time.monotonic() + _PATIENCE_S
    with (
        tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder,
        psycopg.connect(url, autocommit=True) as database,
        Running(name, CONTENDERS[name](kafka, url, Path(folder)), Path(folder)) as running,
    ):
        while waiting:
            time.sleep(0.2)
            usage = running.sample()
            if running.ended() or time.monotonic() > deadline:
                raise running.failure(f"has left {len(waiting)} tables unfinished")
            there = {table for (table,) in database.execute("SELECT tablename FROM pg_tables")}
            if there.isdisjoint(wanted):
                start_cpu_s = usage.cpu_s
            for table in list(waiting):
                query = f"SELECT count(*), sum(version), sum(total) FROM {table}"
                if table not in there or database.execute(query.encode()).fetchone() != waiting[table]:
                    break
                del waiting[table]
        return Run(running.sample(), start_cpu_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=positive, default=500_000, help="default: %(default)s")
    parser.add_argument("--tables", type=positive, default=100, help="default: %(default)s")
    parser.add_argument("--runs", type=positive, default=1, help="default: %(default)s")
    options = parser.parse_args()
    count = max(options.changes // options.tables, 2) * options.tables
    runs: dict[str, list[Run]] = {name: [] for name in CONTENDERS}
    for package in ("headrace", "checkpoint", "connectors"):
        compileall.compile_dir(ROOT / package, quiet=1)  # As an installed wheel is.
    with Kafka(backend="process") as kafka, Postgres(backend="process") as postgres:
        say(f"Loading {count:,} changes")
        wanted = load(kafka, options.tables, count)
        for _ in range(options.runs):
            for name in CONTENDERS:
                say(name)
                runs[name].append(race(name, kafka, url := postgres.create_database(), wanted))
                postgres.drop_database(url)
    how = f"median of {options.runs} runs" if options.runs > 1 else "one run"
    print(f"{count:,} changes to {options.tables} tables, {how}.\n")
    print(table_of(runs, count))


def table_of(runs: dict[str, list[Run]], count: int) -> str:
    """The last contender is the one to compare with."""
    medians = {}
    for name, its in runs.items():
        figures = [
            (count / u.cpu_s, count / (u.cpu_s - start_s), count / u.wall_s, u.largest_bytes, u.tree_bytes)
            for u, start_s in its
        ]
        medians[name] = [statistics.median(each) for each in zip(*figures, strict=True)]
    *_, rival = medians.values()
    lines = [
        "| | changes a CPU second | without its start | a wall second | largest process | all processes |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for name, (*rates, largest, tree) in medians.items():
        cells = [f"{rate:,.0f} ({rate / theirs:.1f}x)" for rate, theirs in zip(rates, rival, strict=False)]
        lines.append(f"| {name} | {' | '.join(cells)} | {largest / 1e6:,.0f} MB | {tree / 1e6:,.0f} MB |")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
