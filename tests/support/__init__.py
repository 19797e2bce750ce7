"""Looking into a database from a test, and waiting for something to show there."""

import asyncio
import contextlib
import json
import shlex
import sqlite3
import subprocess
import time

import pytest

import headrace
from headrace.cli import main
from headrace_checkpoint import Metastore


def eventually(condition, timeout_s=60):
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + timeout_s
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"still not so after {timeout_s} s"
        # A question that opens connections would otherwise take a core from what it waits for.
        time.sleep(min(max(0.02, 4 * (time.monotonic() - asked_at)), 0.2))


async def soon(condition, timeout_s=60):
    """The same, leaving the event loop free."""
    return await asyncio.to_thread(eventually, condition, timeout_s)


async def catch_up(source, sink, **options):
    """Run an ingest to the end of what is there. A `Store` as the sink means its table `events`."""
    ingest = headrace.Ingest(
        source, sink.sink() if isinstance(sink, Store) else sink, until_caught_up=True, **options
    )
    async with headrace.Service([ingest]) as service:
        await service.wait()
    return service.status()[ingest.name]


def ids(store, table="events"):
    return sorted(number for (number,) in store.execute(f"SELECT id FROM {table}"))


def remedy(error):
    """The arguments of the command that ends an error's message."""
    return [*shlex.split(str(error).strip().splitlines()[-1])[1:], "--yes"]


def send(memory, numbers, topic="events"):
    records = [{"id": number} for number in numbers]
    memory.produce(topic, [json.dumps(record).encode() for record in records])
    return records


async def operate(*arguments, status=0):
    """Run the command in this process."""
    assert await asyncio.to_thread(main, list(map(str, arguments))) == status


async def reset(source, store, to, name="events"):
    await operate(
        "checkpoint", "reset", store.url, f"--name={name}", f"--source={source}", f"--to={to}", "--yes"
    )


async def stops(source, sink, error, match, **options):
    """The error that keeps an ingest from catching up."""
    with pytest.raises(error, match=match) as caught:
        await catch_up(source, sink, **options)
    return caught.value


async def resolve(error):
    """Run the command that ends an error's message."""
    await operate(*remedy(error))


def process_state(pid):
    """The first letter of what `ps` says, or "" if there is no such process."""
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1]


class Store:
    """A SQLite or PostgreSQL database, through connections of the test's own."""

    def __init__(self, url):
        self.url = url
        self.dialect = url.partition(":")[0]
        self.mark = "?" if self.dialect == "sqlite" else "%s"

    def sink(self, table="events"):
        return f"{self.url}?table={table}"

    def connect(self):
        if self.dialect == "sqlite":
            path = self.url.removeprefix("sqlite:///")
            return sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        import psycopg

        return psycopg.connect(self.url, autocommit=True)

    def execute(self, sql):
        with contextlib.closing(self.connect()) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def dicts(self, sql):
        with contextlib.closing(self.connect()) as connection:
            cursor = connection.execute(sql)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def count(self, table="events"):
        """0 for a table that is not there yet."""
        catalog = "sqlite_master WHERE name" if self.dialect == "sqlite" else "pg_tables WHERE tablename"
        nocase = " COLLATE NOCASE" * (self.dialect == "sqlite")
        exists = self.execute(f"SELECT 1 FROM {catalog} = '{table}'{nocase}")
        return self.execute(f'SELECT count(*) FROM "{table}"')[0][0] if exists else 0

    def metastore(self):
        return contextlib.closing(Metastore(self.url))

    def checkpoint(self, name="events"):
        with self.metastore() as metastore:
            return metastore.load(name)

    def dead_letters(self, name="events"):
        with self.metastore() as metastore:
            return [filed.letter for filed in metastore.dead_letters.each(name)]
