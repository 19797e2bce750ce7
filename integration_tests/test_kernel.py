"""With the kernel and without it, PostgreSQL stores the same rows, and the same records are dead letters."""

import random
from contextlib import closing

import pytest

import headrace_kernel
from headrace.contracts.columns import Kind, Type
from headrace.sinks.sql import postgres
from tests.formats.conftest import registry
from tests.formats.writers import avro_bytes, record
from tests.kernel.differential import SEED, comparable, kernel_for_every_slice, needs_kernel
from tests.kernel.values import VALUES, any_value
from tests.sinks.sql.rig import Rig, chunk

__all__ = ["kernel_for_every_slice", "registry"]
pytestmark = needs_kernel

TYPES = [
    *("boolean", "smallint", "integer", "bigint", "real", "double precision"),
    *("numeric", "numeric(4,2)", "numeric(30,9)", "text", "varchar(3)", "char(4)", "uuid", "date", "time(3)"),
    *("timestamp", "timestamptz", "timestamptz(0)", "jsonb", "json"),
]


@pytest.fixture
def rig(postgres_store):
    with closing(Rig(postgres_store.url)) as rig:
        yield rig


@pytest.fixture
def encoded(monkeypatch):
    """The numbers of the records that the kernel has made rows of."""
    numbers, runs_of = [], postgres.runs_of

    def noting(part):
        numbers.extend(part.encoded.numbers if part.encoded else ())
        return runs_of(part)

    monkeypatch.setattr(postgres, "runs_of", noting)
    return numbers


@pytest.fixture
def both_ways(rig, monkeypatch):
    def compare(definition, batches, shown, normal=lambda row: row):
        outcomes = []
        for is_active in (True, False):
            monkeypatch.setattr(headrace_kernel, "is_active", is_active)
            rig.sql(f"CREATE TABLE {(table := rig.fresh_name())} ({definition})")
            feed = rig.sink(table)
            causes = [cause.replace(f'"{table}', "") for batch in batches for cause in feed.send(*batch)]
            outcomes.append(
                (list(map(normal, rig.sql(f"SELECT {shown} FROM {table} ORDER BY place"))), causes)
            )
        for with_kernel, without in zip(*outcomes, strict=True):
            assert with_kernel == without, (SEED, definition)
        return outcomes[0]

    return compare


def test_each_type(both_ways, encoded, kernel_for_every_slice):
    chance = random.Random(SEED)
    for sql_type in TYPES:
        values = [*VALUES, *(any_value(chance) for _ in range(200))]
        sent = [f'{{"n":{n},"v":{value}}}' for n, value in enumerate(values)]
        encoded.clear()
        to = Type(kind=Kind.JSON if sql_type == "json" else Kind.TEXT)
        both_ways(
            f"place int GENERATED ALWAYS AS IDENTITY, n int, v {sql_type}",
            [sent],
            "n, v::text",
            lambda row, to=to: (row[0], comparable(row[1], to)),
        )
        assert {values[number] for number in encoded} - {"null"}, sql_type


def test_columns_take_their_defaults_only_where_a_field_is_missing(both_ways, encoded):
    without = [
        {"n": n} | ({"v": None} if n % 50 == 0 else {"v": "x"} if n % 70 == 0 else {}) for n in range(200)
    ]
    given = [{"n": n} | ({"v": "y"} if n % 60 else {}) for n in range(200)]
    rows, _ = both_ways(
        "place serial, n int NOT NULL, v text DEFAULT 'd'", [without] * 2 + [given] * 2, "n, v"
    )
    assert {v for _, v in rows} == {None, "d", "x", "y"}
    assert len(encoded) > 380


def test_a_row_that_the_server_refuses_is_a_dead_letter(both_ways, encoded):
    sent = [{"n": n} for n in range(100)]
    rows, [cause] = both_ways("place serial, n int CHECK (n <> 50)", [sent[:40], sent[40:]], "n")
    assert len(rows) == 99
    assert "check constraint" in cause
    assert encoded


def test_the_registry_is_asked_before_the_transaction(rig, registry, encoded):
    schema = record(n="long")
    prefixes = [registry.add(schema), registry.add(schema)]
    feed = rig.sink(format="avro", schema_registry=registry.url)
    feed.send(prefixes[0] + avro_bytes(schema, {"n": 0}))
    feed.prepare(
        chunk([prefixes[n % 2] + avro_bytes(schema, {"n": n}) for n in range(1, 9)]), may_stream=True
    )
    asked = len(registry.requests)
    assert feed.commit() == []
    assert (len(registry.requests), rig.column("n"), len(encoded)) == (asked, list(range(9)), 8)
