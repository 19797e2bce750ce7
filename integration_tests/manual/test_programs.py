"""Every program, config file and piece of SQL in the manual."""

import ast
import asyncio
import inspect
import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, NullPool, create_engine

import headrace
from benchmarks.scaling.cases import MODEL, controller, steps
from headrace.scaling.simulator import simulate
from integration_tests.manual.shop import ORDERS, fill
from integration_tests.manual.test_commands import ALL_PUBLISHED, ELSEWHERE
from tests.support import Store, catch_up
from tests.support.manual import ROOT, example, examples
from tests.support.servers.secured_kafka import SecuredKafka
from tests.support.servers.secured_postgres import SecuredPostgres
from tests.support.transcripts import TRANSCRIBED

EVERY = len(ORDERS)
SQLITE = Store("sqlite:///shop.db")
# What each leaves in shop.db.
LIBRARY = {
    "docs/reference/handlers.md:python:0": ("SELECT count(*), min(cents) >= 0 FROM bills", [(EVERY - 1, 1)]),
    "docs/guides/outbox.md:python:0": ("SELECT stored, relayed FROM headrace_relays", [(EVERY, EVERY)]),
    "docs/guides/write-a-consumer.md:python:0": ("SELECT count(*), min(cents) FROM bills", [(EVERY, -1)]),
    "docs/guides/write-a-consumer.md:python:1": (
        "SELECT count(*), min(customer), max(euros) FROM sales",
        [(EVERY - 1, "Ada", 99.98)],
    ),
    "docs/guides/write-a-consumer.md:python:2": ("SELECT ingest FROM headrace_ingests", [("orders",)]),
}
# How to count the rows that each has found.
READERS = {
    "docs/reference/parquet.md:python:0": len,
    "docs/reference/parquet.md:python:1": lambda orders: len(orders.collect()),
    "docs/reference/parquet.md:python:2": lambda orders: orders.count_rows(),
}
TEST_MODULES = [each.name for each in examples() if each.name.startswith("docs/guides/testing.md:python")]
SINGLES = {
    "docs/reference/handlers.md:python:1",
    "docs/reference/handlers.md:toml:0",
    "docs/reference/shaping.md:toml:0",
    "docs/reference/routing.md:toml:0",
    "docs/explanation/scaling.md:python:0",
    "docs/guides/security.md:python:0",
    "docs/guides/security.md:sql:0",
    "docs/guides/security.md:toml:0",
    "docs/guides/write-a-connector.md:toml:0",
    "docs/guides/write-a-sink.md:toml:0",
    "docs/reference/configuration.md:toml:0",  # The `headrace.toml` of every command.
}


def evaluate(text, names):
    """Returns a coroutine if the text awaits."""
    names["__name__"] = "__main__"
    return eval(compile(text, "the manual", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)


def test_no_example_is_left_out():
    others = (each for each in examples() if each.language not in ("sh", "console"))
    names = {each.name for each in others if not each.name.startswith((*ELSEWHERE, *TRANSCRIBED))}
    assert names == {*LIBRARY, *READERS, *TEST_MODULES, *SINGLES}


def test_shaping(shop, kafka, command):
    event = b'{"id": 1, "kind": "%s", "user": {"geo": {"cc": "NZ"}}, "ms": 1500, "qty": "3"}'
    kafka.produce(topic := kafka.create_topic(), [event % b"a", event % b"b"])
    config = shop.localize(example("docs/reference/shaping.md:toml:0").text)
    Path("events.toml").write_text(config.replace('/events"', f'/{topic}"'))
    command("run", "--config=events.toml", "--until-caught-up").succeeds()
    row = {"id": 1, "country": "NZ", "at": "1970-01-01T00:00:01.500000+00:00", "qty": 3}
    assert SQLITE.dicts("SELECT * FROM events") == [row]


def test_routing(shop, kafka, command):
    events = [b'{"id": 1, "type": "%s", "card": "4111"}' % kind for kind in (b"order", b"order", b"click")]
    kafka.produce(topic := kafka.create_topic(), events, keys=[b"1"] * 3)
    config = shop.localize(example("docs/reference/routing.md:toml:0").text)
    Path("events.toml").write_text(config.replace('/events"', f'/{topic}"'))
    command("run", "--config=events.toml", "--until-caught-up").succeeds()
    assert SQLITE.dicts("SELECT * FROM ev_order") == [{"id": 1, "type": "order"}]
    assert SQLITE.dicts("SELECT * FROM ev_click") == [{"id": 1, "type": "click", "card": "4111"}]


@pytest.mark.parametrize("name", LIBRARY)
def test_the_library(name, shop, kafka):
    if "billed" not in kafka.topics():
        kafka.create_topic("billed")
    SQLITE.execute("CREATE TABLE bills (customer, cents)")
    if inspect.iscoroutine(result := evaluate(shop.localize(example(name).text), {})):
        asyncio.run(result)
    query, rows = LIBRARY[name]
    assert SQLITE.execute(query) == rows


@pytest.mark.parametrize("name", READERS)
async def test_reading_parquet(name, shop, kafka):
    await catch_up(kafka.url("orders"), "parquet:///lake/orders")
    evaluate(example(name).text, names := {})
    assert READERS[name](names["orders"]) == EVERY


@pytest.mark.parametrize("name", TEST_MODULES)
def test_the_kit(name, tmp_path):
    (tmp_path / "test_example.py").write_text(example(name).text)
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_alembic_leaves_the_metastore_alone(sqlite_store):
    evaluate(example("docs/reference/handlers.md:python:1").text, names := {})
    with sqlite_store.metastore() as metastore:
        metastore.install()
    with create_engine(sqlite_store.url, poolclass=NullPool).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), MetaData())
        told = MigrationContext.configure(connection, opts={"include_name": names["include_name"]})
        assert compare_metadata(told, MetaData()) == []


def test_the_handler_in_a_config_file(shop, command):
    SQLITE.execute("CREATE TABLE bills (customer, cents)")
    Path("app.py").write_text(example("docs/reference/handlers.md:python:0").text.partition("\nengine = ")[0])
    Path("billing.toml").write_text(shop.localize(example("docs/reference/handlers.md:toml:0").text))
    command("run", "--config=billing.toml", "--until-caught-up").succeeds()
    assert (SQLITE.count("bills"), len(SQLITE.dead_letters("billing"))) == (EVERY - 1, 1)


def test_the_scaling_policy():
    evaluate(example("docs/explanation/scaling.md:python:0").text, names := {})
    outcome = simulate(
        steps(2.5, 2.5, each_s=60), replace(MODEL, noise=0), controller(scaling_policy=names["PerThousand"])
    )
    assert [(each.target, each.reasons) for _, each in outcome.resizes] == [(3, ("input_rate",))]


def test_the_entry_point_is_the_examples():
    project = tomllib.loads((ROOT / "examples/headrace-ndjson/pyproject.toml").read_text())["project"]
    source, sink = (
        tomllib.loads(example(f"docs/guides/write-a-{page}.md:toml:0").text)["project"]
        for page in ("connector", "sink")
    )
    assert source["entry-points"] | sink["entry-points"] == project["entry-points"]


async def test_the_grants_are_enough(kafka, orders, postgres_store):
    role = f"role_{postgres_store.url.rpartition('_')[2]}"
    postgres_store.execute(f"CREATE SCHEMA ingest; CREATE ROLE {role} LOGIN PASSWORD 'narrow'")
    sink = f"{postgres_store.sink()}&schema=ingest"
    await catch_up(kafka.url(orders), sink)
    narrow = re.sub("//.*@", f"//{role}:narrow@", sink)
    with pytest.raises(headrace.ConfigError):
        await catch_up(kafka.url(orders), narrow, name="again", allow_repeat=True)
    postgres_store.execute(example("docs/guides/security.md:sql:0").text.replace("TO headrace", f"TO {role}"))
    assert (await catch_up(kafka.url(orders), narrow, name="again", allow_repeat=True)).rows == EVERY


async def test_logging_in(certificates, command, sqlite_store, tmp_path):
    with SecuredKafka(certificates) as kafka, SecuredPostgres(certificates) as postgres:
        source = f"kafka://127.0.0.1:{kafka.ports['sasl']}/{fill(kafka, 'orders')}"
        (tmp_path / "password").write_text(kafka.password)
        config = example("docs/guides/security.md:toml:0").text
        for shown, ours in {
            "kafka://kafka.example.com:9093/orders": source,
            "db.example.com/shop": postgres.create_database().partition("@")[2],
            "/etc/ssl/shop-ca.pem": certificates.ca,
            "/run/secrets/kafka": "password",
            'username = "headrace"': f'username = "{kafka.username}"',
        }.items():
            config = config.replace(shown, ours)
        assert set(re.findall(r"://(?:\w+@)?([^:/]+)", config)) == {"127.0.0.1"}
        Path(tmp_path / "secured.toml").write_text(config)
        run = command(
            "run", "--config=secured.toml", "--until-caught-up", env={"PGPASSWORD": postgres.password}
        )
        assert ALL_PUBLISHED in run.succeeds().output

        (tmp_path / "token").write_text(kafka.token())
        text = example("docs/guides/security.md:python:0").text.replace("/run/secrets", str(tmp_path))
        evaluate(text, names := {})
        status = await catch_up(source, sqlite_store, tls_ca=certificates.ca, token_callback=names["token"])
        assert status.rows == EVERY
