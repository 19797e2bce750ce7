"""Stores samples in today's format, for every later version to open. Run it once for each format version."""

import io
import json
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, redirect_stdout
from pathlib import Path

from headrace import cli
from headrace.testing import Kafka, Nats, Postgres, Pulsar
from headrace_checkpoint import CheckpointDelta, Heartbeat, Sequences
from headrace_checkpoint.metastore import layout
from integration_tests.harness import Command
from integration_tests.stored import destinations
from integration_tests.stored.records import AHEAD, STORED, record, send, send_changes
from tests.support import Store

VIEWS = ("checkpoint show", "dead-letters list", "decisions")


def fill(store, work, *, kafka, nats, pulsar, changes):
    def run(source, sink, *flags):
        Command(work, "run", source, sink, "--until-caught-up", "--executor=tasks", *flags).succeeds(
            timeout_s=None
        )

    run(kafka, store.sink("orders"), "--pipelines=1..2")
    run(kafka, store.sink("latest") + "&key=customer")
    run(changes, store.sink("items"), "--format=debezium")  # Without types, all become dead letters.
    run(nats, store.sink("clicks"))
    run(pulsar, store.sink("visits"))
    Command(
        work, "checkpoint", "reset", store.url, "--name=visits", "--source", pulsar, "--to=latest", "--yes"
    ).succeeds()
    ahead = Sequences.of(number + 1 for number in AHEAD)
    delta = CheckpointDelta(epoch=store.checkpoint("clicks").epoch, sequences={"stored_clicks": ahead})
    with store.metastore() as metastore:
        with metastore.publishing("clicks", delta):
            rows = (tuple(record(number).values()) for number in AHEAD)
            metastore.database.run_many("INSERT INTO clicks (id, cents, note) VALUES (?, ?, ?)", rows)
        metastore.heartbeats.beat("orders", Heartbeat(runner="killed", protocol=1))


def fill_lake(work, kafka):
    """A runner dies between a publish and the move of its files."""
    (work / "committed").touch()
    flags = ("--commit-interval=2s", "--executor=tasks", "--transform=tests.sinks.parquet.kills:die_at_steps")
    assert Command(work, "run", kafka, "parquet:///lake", *flags).wait() == -9


def fill_destinations(folder):
    folder.mkdir()
    for name in destinations.INGESTS:
        arguments = destinations.arguments(name, STORED)
        Command(folder, "run", *arguments, env=destinations.CATALOG.environment).succeeds(timeout_s=None)
    destinations.replicate(folder, STORED)
    for log in folder.glob("*.log"):
        log.unlink()


def shrink(database):
    """Small pages, since most tables hold a row or none."""
    with closing(sqlite3.connect(database)) as connection:
        [(mode,)] = connection.execute("PRAGMA journal_mode")
        connection.executescript(
            f"PRAGMA journal_mode=DELETE; PRAGMA page_size=512; VACUUM; PRAGMA journal_mode={mode}"
        )


def views(url):
    """What the commands show of a metastore."""
    shown = {}
    for view in VIEWS:
        with redirect_stdout(io.StringIO()) as output:
            assert cli.main([*view.split(), url, "--json"]) == 0
        shown[view] = [json.loads(line) for line in output.getvalue().splitlines()]
    return shown


def dump(store):
    text = subprocess.check_output(["pg_dump", "--no-owner", "--inserts", store.url], text=True)
    return "".join(line for line in text.splitlines(True) if not line.startswith(("--", "\\", "\n")))


def main():
    (folder := Path(__file__).parent / f"v{layout.VERSION}").mkdir()
    with (
        tempfile.TemporaryDirectory() as temporary,
        Kafka() as kafka,
        Nats() as nats,
        Pulsar() as pulsar,
        Postgres() as postgres,
    ):
        work = Path(temporary)
        sources = {
            "kafka": send(kafka, "stored_orders", STORED),
            "nats": send(nats, "stored_clicks", STORED),
            "pulsar": send(pulsar, "stored_visits", STORED),
            "changes": send_changes(kafka, STORED),
        }
        stores = {
            "sqlite": Store(f"sqlite:///{work}/shop.db"),
            "postgresql": Store(postgres.create_database()),
        }
        for store in stores.values():
            fill(store, work, **sources)
        fill_lake(work, sources["kafka"])
        shown = {name: views(store.url) for name, store in stores.items()}
        shown["lake"] = views(f"parquet:///{work}/lake")
        (folder / "shown.json").write_text(json.dumps(shown, indent=1) + "\n")
        (folder / "shop.sql").write_text(dump(stores["postgresql"]))
        stores["sqlite"].execute(f"VACUUM INTO '{folder}/shop.db'")
        shutil.copytree(work / "lake", folder / "lake")
        fill_destinations(work / "destinations")
        shutil.copytree(work / "destinations", folder / "destinations")
    for database in folder.rglob("*.db"):
        shrink(database)


if __name__ == "__main__":
    main()
