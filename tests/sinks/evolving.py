"""Types that change, from a broker to a reader. On PostgreSQL these run among the integration tests."""

import json
import random
import shlex
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace import ConfigError
from headrace.sinks.parquet import rewriting
from headrace.sinks.sql import postgres_retyping, sqlite
from tests.formats.writers import avro_bytes, logical, record
from tests.sinks.sql.rig import exact_json
from tests.support import Store, catch_up, operate

FINE, FINER = "2026-01-31T09:00:00.123456Z", "2026-01-31T09:00:00.1234567Z"


class Route:
    """A topic and one destination: a database, or else a folder."""

    def __init__(self, memory, *, store=None, folder=None):
        self._memory, self._store, self.folder = memory, store, folder
        self._source = memory.url(memory.create_topic("events", partitions=1))
        self._sink = store or f"parquet:///{folder}"
        self.metastore = store or Store(f"sqlite:///{folder}/.headrace/metastore.db")
        self.dialect = store.dialect if store else "parquet"
        self._sent = 0

    async def send(self, *values, **options):
        """Each is the JSON text of the field v."""
        payloads = [f'{{"id": {id}, "v": {v}}}'.encode() for id, v in enumerate(values, self._sent)]
        await self.send_raw(*payloads, **options)

    async def send_raw(self, *payloads, **options):
        self._sent += len(payloads)
        self._memory.produce("events", payloads)
        await catch_up(self._source, self._sink, name="events", **options)

    def causes(self):
        return [letter.cause for letter in self.metastore.dead_letters()]

    async def remedy(self):
        """Run the command that ends the first dead letter's cause."""
        await operate(*shlex.split(self.causes()[0].partition("To store it, run: headrace")[2]))

    def rows(self):
        """As a plain read gives them, with JSON parsed."""
        if self.dialect == "postgresql":
            texts = self._store.execute("SELECT to_jsonb(events)::text FROM events ORDER BY id")
            return [exact_json(text) for (text,) in texts]
        if self.dialect == "sqlite":
            declared = self._store.execute("SELECT name, type FROM pragma_table_info('events')")
            types = {name: pa.json_() if to == "JSON_TEXT" else None for name, to in declared}
            rows = self._store.dicts("SELECT * FROM events ORDER BY id")
        else:
            found = duckdb.connect().sql(f"FROM '{self.folder}/*.parquet' ORDER BY id")
            types = {field.name: field.type for field in pq.read_schema(min(self.folder.glob("*.parquet")))}
            rows = found.to_arrow_table().to_pylist()
        return [{name: parsed(value, types[name]) for name, value in row.items()} for row in rows]

    def values(self):
        return [row.get("v") for row in self.rows()]


def parsed(value, to):
    if isinstance(value, dict):
        return {name: parsed(part, to[name].type) for name, part in value.items()}
    if isinstance(value, list):
        return [parsed(item, to.value_type) for item in value]
    return exact_json(value) if value is not None and isinstance(to, pa.JsonType) else value


@pytest.fixture
def large(monkeypatch):
    """Any destination with a row in it is past the bound."""
    monkeypatch.setattr(rewriting, "SMALL_FOLDER_BYTES", 0)
    monkeypatch.setattr(postgres_retyping, "SMALL_TABLE_BYTES", 0)
    monkeypatch.setattr(sqlite, "SMALL_TABLE_ROWS", 0)


def same(sent, stored):
    if isinstance(sent, dict):  # A struct does not tell a null from a missing field.
        names = {*sent, *(stored if isinstance(stored, dict) else ())}
        return isinstance(stored, dict) and all(same(sent.get(name), stored.get(name)) for name in names)
    if isinstance(sent, list):
        return isinstance(stored, list) and len(sent) == len(stored) and all(map(same, sent, stored))
    if sent == FINE:  # A timestamp keeps the instant, and not its spelling.
        found = stored if isinstance(stored, datetime) else datetime.fromisoformat(stored)
        return found == datetime.fromisoformat(FINE)
    if isinstance(sent, bool):  # SQLite has 1 and 0.
        return sent == stored and isinstance(stored, int)
    if isinstance(sent, int | Decimal):
        # SQLite keeps a decimal as text.
        return not isinstance(stored, bool | dict | list) and sent == Decimal(str(stored))
    return sent == stored


POOLS = [
    ["1", "-7", "2.5", "10.0", str(2**53 + 1), str(2**63), "0.100000000000000001", "1e40", "null"],
    [f'"{FINE}"', f'"{FINER}"', '"n/a"', '"007"', "null"],
    ['{"a": 1}', '{"a": 2.5, "b": [1]}', '{"a": "x"}', '{"b": []}', '{"b": [{"c": true}], "A": 1}', "{}"],
    ["[]", "[1]", "[2.5, null]", '["x"]', "[[1]]"],
]


@pytest.mark.parametrize("seed", range(10))
async def test_any_value_is_stored_unchanged_or_its_command_then_stores_it(route, seed, request):
    chance, sent = random.Random(seed), []
    if seed % 2:
        request.getfixturevalue("large")
    options = {"nested": "struct"} if route.dialect == "parquet" else {}
    pool = POOLS[seed // 2 % len(POOLS)]
    for turn in range(5):
        choices = pool if turn < 4 else ["true", *(value for each in POOLS for value in each)]
        sent += (values := chance.choices(choices, k=chance.randint(1, 2)))
        await route.send(*values, **options)
        while causes := route.causes():
            await route.remedy()
            assert len(route.causes()) < len(causes), causes[0]
        stored = route.values()
        assert len(stored) == len(sent)
        assert all(map(same, map(exact_json, sent), stored)), (sent, stored)


async def test_a_seventh_digit_of_a_second_widens_the_column(route):
    await route.send(f'"{FINE}"')
    await route.send(f'"{FINER}"', "5")
    assert same(FINE, route.values()[0]) and route.values()[1:] == [FINER]
    assert [cause[:24] for cause in route.causes()] == ["field 'v': 5 is not text"]


async def test_past_the_bound_nothing_is_rewritten_until_someone_asks(route, large):
    await route.send("10")
    await route.send("10.5", "11")
    if route.dialect != "sqlite":  # There it takes no rewriting.
        assert [(value, type(value)) for value in route.values()] == [(10, int), (11, int)]
        await route.remedy()
    await route.send("0.25")
    assert (route.values(), route.causes()) == ([10, 10.5, 11, 0.25], [])


async def test_a_column_of_nulls_gets_its_type_at_any_size(route, large):
    await route.send("null")
    await route.send("7")
    assert (route.values(), route.causes()) == ([None, 7], [])


async def test_a_run_changes_a_column_to_text_which_then_takes_numbers_too(route):
    await route.send("7", columns="v:integer")
    await route.send(columns="v:text")
    assert route.values() == ["7"]
    await route.send('"n/a"', "8", columns="v:integer")  # As a runner that has not been told.
    assert (route.values(), route.causes()) == (["7", "n/a", "8"], [])


@pytest.mark.parametrize(
    ("first", "columns", "why"),
    [('"x"', "v:integer", "can only widen"), ("123.456", "v:decimal(5,2)", "cannot change to that")],
)
async def test_a_declaration_that_would_alter_a_stored_value_is_refused(route, first, columns, why):
    await route.send(first)
    with pytest.raises(ConfigError, match=why):
        await route.send(columns=columns)
    assert same(exact_json(first), *route.values())


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
async def test_a_writers_decimal_gains_digits(route, tmp_path, is_large, request):
    if is_large:
        request.getfixturevalue("large")
    sent = [Decimal("1234.56"), Decimal("1234567890.12"), Decimal("0.1234")]
    for id, (value, digits) in enumerate(zip(sent, [(6, 2), (12, 2), (14, 4)], strict=True)):
        schema = record(id="int", v=logical("decimal", "bytes", precision=digits[0], scale=digits[1]))
        (path := tmp_path / "writer.avsc").write_text(json.dumps(schema))
        await route.send_raw(avro_bytes(schema, {"id": id, "v": value}), format="avro", schema_file=path)
        if is_large and route.causes():
            await route.remedy()
        assert route.causes() == []
    assert list(map(Decimal, route.values())) == sent


async def test_a_long_print_of_a_double(route):
    await route.send("12.5")
    await route.send("12.25", "647083212.57442331")
    expected = "647083212.57442331" if route.dialect == "postgresql" else "647083212.5744233"
    assert (str(route.values()[2]), route.causes()) == (expected, [])


@pytest.mark.parametrize("is_first", [True, False], ids=["among the first", "later"])
async def test_one_stray_record_takes_no_columns(route, is_first):
    stray = json.dumps({"id": 9} | {f"f{n}": n for n in range(998)}).encode()
    if not is_first:
        await route.send("1")
    await route.send_raw(stray, b'{"id": 1, "v": 2}')
    assert {*route.rows()[0]} == {"id", "v"}
    await route.remedy()
    assert (route.rows()[-1]["f997"], route.causes()) == (997, [])


async def test_the_command_keeps_the_shaping_and_the_conversions(route):
    options = {
        "where": "kind == 'a'",
        "select": {"id": "id", "it's": "user.geo.cc", "at": "ms", "qty": "qty"},
        "columns": {"at": "timestamp from epoch_ms", "qty": "integer from text"},
    }
    events = [
        {"id": id, "kind": kind, "user": {"geo": {"cc": cc}}, "ms": 1500, "qty": "3"}
        for id, (kind, cc) in enumerate([("a", "NZ"), ("b", "DE"), ("a", 49)])
    ]
    for event in events:
        await route.send_raw(json.dumps(event).encode(), **options)
    await route.remedy()
    rows = route.rows()
    times = {at if isinstance(at := row.pop("at"), datetime) else datetime.fromisoformat(at) for row in rows}
    assert rows == [{"id": 0, "it's": "NZ", "qty": 3}, {"id": 2, "it's": 49, "qty": 3}]
    assert times == {datetime.fromtimestamp(1.5, UTC)}


async def test_a_time_before_the_year_1_in_utc_is_written_out(route):
    await route.send('"0001-01-01T00:00:00+01:00"')
    await route.send(f'"{FINER}"')
    assert route.values()[0][:19] == (
        "0001-01-01T00:00:00" if route.dialect == "sqlite" else "0000-12-31T23:00:00"
    )
