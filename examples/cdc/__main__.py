"""Replicate a busy PostgreSQL through Debezium into PostgreSQL and SQLite, and kill things meanwhile.

python -m examples.cdc
"""

import argparse
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from examples.cdc.comparison import differences
from examples.cdc.source import Shop
from examples.demo import say
from headrace.testing import Kafka, ServerUnavailable
from headrace.testing.servers.keeper import kill_tree
from tests.support import Store
from tests.support.servers.connect import Connect, LogicalPostgres, avro_converters, postgres_connector
from tests.support.servers.registry import SchemaRegistry

PATIENCE_S = 400


class Replica:
    """One `headrace run`, and the database that it fills."""

    def __init__(self, source: str, url: str, options: list[str], log: Path) -> None:
        self.store = Store(url)
        self.words = ["run", source, url, "--format", "debezium", "--name", "shop", *options]
        self._log = log
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, *more: str) -> None:
        with self._log.open("ab") as log:
            command = [sys.executable, "-m", "headrace", *self.words, *more]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self) -> None:
        if self._process and self._process.poll() is None:
            kill_tree(self._process.pid)
            self._process.wait()

    def has_note(self, number: int) -> bool:
        if self._process is None or self._process.poll() is not None:
            sys.exit(f"Headrace has stopped:\n{self._log.read_text()[-4000:]}")
        return bool(
            self.store.count("notes") and self.store.execute(f"SELECT 1 FROM notes WHERE id = {number}")
        )

    def finish(self) -> None:
        """Stop, and then store whatever is left in the topics."""
        assert self._process is not None
        self._process.terminate()
        self._process.wait(PATIENCE_S)
        self.start("--until-caught-up")
        if self._process.wait(PATIENCE_S):
            sys.exit(f"Headrace has failed:\n{self._log.read_text()[-4000:]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of kills (default: %(default)s)")
    parser.add_argument("--accounts", type=int, default=100_000, help="at most the default, %(default)s")
    parser.add_argument("--rate", type=int, default=200, help="pgbench's a second (default: %(default)s)")
    parser.add_argument("--pipelines", default="2", help="for each replica (default: %(default)s)")
    parser.add_argument("--avro", action="store_true", help="through a schema registry, instead of JSON")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    with ExitStack() as stack:
        say(f"Starting Kafka, PostgreSQL and Debezium (fetched the first time). Seed {arguments.seed}")
        kafka = stack.enter_context(Kafka(backend="process"))
        postgres = stack.enter_context(LogicalPostgres())
        shop = Shop(postgres.create_database(), accounts=arguments.accounts, seed=arguments.seed)
        stack.enter_context(closing(shop))
        settings = postgres_connector(shop.url, "shop")
        # Its rows get new keys while their large values stay, which needs the order of one partition.
        kafka.create_topic("shop.public.documents", partitions=1)
        options = ["--pipelines", arguments.pipelines]
        if arguments.avro:
            registry = stack.enter_context(SchemaRegistry())
            settings |= avro_converters(registry.url)
            options += ["--schema-registry", registry.url]
        plugins = ("postgres", "avro") if arguments.avro else ("postgres",)
        connect = Connect(kafka, {"shop": settings}, plugins=plugins, flush_interval_ms=4000)
        stack.enter_context(connect)

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-cdc-")))
        replicas = {
            name: Replica(
                f"kafka://{kafka.address}/shop.public.*?session_timeout=6s",
                url,
                options,
                folder / f"{name}.log",
            )
            for name, url in (
                ("PostgreSQL", postgres.create_database()),
                ("SQLite", f"sqlite:///{folder}/shop.db"),
            )
        }
        for replica in replicas.values():
            stack.callback(replica.kill)
            replica.start()
        say(f"headrace {shlex.join(replicas['SQLite'].words)}, and the same into PostgreSQL")
        disturb(shop, connect, list(replicas.values()), rounds=arguments.rounds, per_s=arguments.rate)
        return sum(
            not report(name, shop, replica.store, is_avro=arguments.avro)
            for name, replica in replicas.items()
        )


def disturb(shop: Shop, connect: Connect, replicas: list[Replica], *, rounds: int, per_s: int) -> None:
    def until(what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if (failures := connect.failures()) or time.monotonic() > deadline:
                sys.exit(f"Gave up waiting for {what}. {' '.join(failures)}")
            time.sleep(0.3)

    def until_replicated() -> None:
        number = shop.write_note()
        until("the replicas", lambda: all(replica.has_note(number) for replica in replicas))

    def until_captured() -> None:
        position = shop.position()
        until("Debezium", lambda: shop.is_captured(position))

    with shop.busy(per_s):
        say("Taking the snapshot, while pgbench runs and awkward rows change")
        until_captured()
        for turn in range(rounds):
            until_replicated()
            say("kill -9 of Connect, which will repeat changes, and of both replicas' Headrace")
            connect.kill()
            for replica in replicas:
                replica.kill()
                replica.start()
            shop.sql(f"ALTER TABLE documents ADD added_{turn} numeric(4,1)")
            shop.sql(f"UPDATE documents SET added_{turn} = 1.5 WHERE id % 2 = 0")
            connect.start()
        until_replicated()
    say("The source is quiet. Catching up")
    until_captured()
    for replica in replicas:
        replica.finish()


def report(name: str, shop: Shop, replica: Store, *, is_avro: bool) -> bool:
    causes = [cause for (cause,) in replica.execute("SELECT cause FROM headrace_dead_letters")]
    say(f"{name}: {len(causes):,} dead letters")
    for cause in causes[:5]:
        print(f"      {cause}")
    is_equal = not causes
    for table, rows, wrong in differences(shop.url, replica.url, is_avro=is_avro):
        print(f"    {table}: {rows:,} rows, {f'{len(wrong):,} differences' if wrong else 'equal'}")
        for row in sorted(wrong, key=lambda row: row.partition(" ")[2])[:4]:
            print(f"      {row[:1500]}")
        is_equal &= not wrong
    say(f"{name} {'equals its source, value for value' if is_equal else 'DIFFERS from its source'}")
    return is_equal


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ServerUnavailable as error:
        sys.exit(str(error))
