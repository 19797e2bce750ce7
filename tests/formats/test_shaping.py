"""Shaping, conversions and transforms, as people type them, on the slow path and the fast one."""

import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import msgspec
import pydantic
import pytest

from headrace import Chunk, ConfigError, Envelope
from headrace.contracts.columns import Schema
from headrace.contracts.options import read_options
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.schema import SchemaOptions, SchemaStore
from headrace.schema.builder import RowBuilder
from headrace.schema.projection import Projection
from headrace.schema.records import Records
from headrace.sinks.files.options import PARQUET_OPTIONS
from headrace.sinks.files.types import capabilities

EVENT = {"id": 1, "kind": "a", "user": {"e-mail": "a@b", "geo": {"cc": "NZ"}}, "items": [{"n": 1, "pin": 2}]}
NINE = datetime(2026, 1, 31, 9, tzinfo=UTC)


class Rows(SchemaStore):
    def __init__(self, transform=None, **options):
        settings = read_options([*FORMAT_OPTIONS, *PARQUET_OPTIONS], options, of="a test")
        self.options, self._schema = SchemaOptions(settings, capabilities(settings)), Schema()
        self.decoder = Decoder(settings, transform)
        self.builder = RowBuilder(self.decoder, self)

    def schema(self):
        return self._schema

    def alter(self, change):
        self._schema = change(self._schema)

    def of(self, *events):
        """For each, its row without nulls, its cause, or None if it was skipped."""
        payloads = [event if isinstance(event, bytes) else json.dumps(event).encode() for event in events]
        positions, envelopes = [(at,) for at in range(len(events))], [Envelope(b"k")] * len(events)
        chunk = Chunk(topic="t", partition="t/0", positions=positions, payloads=payloads, messages=envelopes)
        changes = self.builder.build(Records([chunk]))
        found = dict(changes.causes)
        for number, row in zip(changes.numbers, changes.rows, strict=True):
            found[number] = {c.field: v for c, v in zip(changes.columns, row, strict=True) if v is not None}
        return [found.get(number) for number in range(len(events))]


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"select": " id , country = user.geo.cc ,"}, {"id": 1, "country": "NZ"}),
        ({"select": ["user.geo.cc", "mail:user.e-mail"]}, {"user_geo_cc": "NZ", "mail": "a@b"}),
        ({"select": "n=items[0].n,both=join(',', [kind, user.geo.cc])"}, {"n": 1, "both": "a,NZ"}),
        ({"select": {"u": "user"}, "flatten": 1}, {"u_e-mail": "a@b", "u_geo": '{"cc":"NZ"}'}),
        ({"drop": "kind,user,items[*].pin"}, {"id": 1, "items": '[{"n":1}]'}),
        ({"drop": ["kind", "items", "user_e-mail"], "flatten": True}, {"id": 1, "user_geo_cc": "NZ"}),
        ({"where": "kind == 'a' && id < `2`", "select": "id"}, {"id": 1}),
        ({"where": "kind != 'a'"}, None),
        ({"drop": "kind,items,user_geo", "flatten": "all"}, {"id": 1, "user_e-mail": "a@b"}),
        ({"select": "u=user", "flatten": 1, "drop": "u.e-mail,u_geo.cc"}, {"u_geo": "{}"}),
    ],
)
def test_shaping(options, row):
    rows = Rows(**options)
    for _ in ("the slow path", "any fast one"):
        assert rows.of(EVENT) == [row]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": 'kind == "a"'}, "'a' in single quotes"),
        ({"where": "paid == True"}, "`true` in backticks"),
        ({"where": 'contains(tags, "a")'}, "'a' in single quotes"),
        ({"drop": "body.pw", "columns": "body:json from text"}, "cannot reach inside 'body'"),
        ({"where": "qty > 5"}, "character 7.*a number `5`"),
        ({"where": "kind = 'a'"}, "operators are =="),
        ({"where": "\"kind == 'a'\""}, "without quotes around"),
        ({"where": "startswith(kind, 'a')"}, "no function startswith"),
        ({"select": "a=x,a=y"}, "names that differ"),
        ({"select": "items[0]"}, "a name for"),
        ({"drop": "items[0]"}, "fields or paths"),
        ({"flatten": -1}, "a number of levels"),
        ({"select": "a", "format": "text"}, "means nothing to format=text"),
        ({"columns": "at:timestamp from epoch_millis"}, "Did you mean 'epoch_ms'"),
        ({"columns": "at:timestamp in Berlin"}, "a zone such as"),
        ({"columns": "v:list<integer"}, "'list<integer' is none"),
        ({"columns": "v:map<integer,text>"}, "map<text,type>"),
    ],
)
def test_a_mistake_is_named(options, words):
    with pytest.raises(ConfigError, match=words):
        Rows(**options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": "kind == a"}, "For the text write 'a'"),
        ({"where": "kind > `1`"}, "where 'kind > `1`' fails on it"),
        ({"select": "ID,n=tags[0]"}, "none of the fields that select names"),
        ({"flatten": 2}, "two fields the name 'user_geo_cc'"),
    ],
)
def test_a_record_that_a_mistake_would_lose_is_a_dead_letter(options, words):
    assert words in Rows(**options).of(EVENT | {"user_geo_cc": 1})[0]


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("timestamp from epoch_s", 1769850000.25, NINE.replace(microsecond=250_000)),
        ("timestamp from epoch_ms", "1769850000000", NINE),
        ("timestamp from epoch_us", 1769850000000001, NINE.replace(microsecond=1)),
        ("timestamp from epoch_ns truncated", 1769850000000000999, NINE),
        ("timestamp from epoch_ms", "2026-01-31T09:00:00Z", NINE),
        ("Timestamp in Europe/Berlin truncated", "2026-01-31 10:00:00.0000009", NINE),
        ("timestamp truncated", "2026-01-31T09:00:00.0000009Z", NINE),
        ("date from epoch_days", -1, date(1969, 12, 31)),
        ("integer from text", " +007", 7),
        ("float from text", "1e-3", 0.001),
        ("decimal(5,2) from text truncated", "-1.239", Decimal("-1.23")),
        ("boolean from text", "TRUE", True),
        ("json from text", '{"a": 0.100000000000000001}', '{"a":0.100000000000000001}'),
        ("bytes from base64", "_-8", b"\xff\xef"),
        ("text from number", 7, "7"),
    ],
)
def test_a_conversion(declared, value, expected):
    assert Rows(columns={"v": declared}).of({"v": value}) == [{"v": expected}]


@pytest.mark.parametrize(
    ("declared", "value", "words"),
    [
        ("timestamp", 1769850000, "is not an RFC 3339"),
        ("timestamp from epoch_s", 1769850000000, "not in the years 1 to 9999 as epoch_s"),
        ("timestamp from epoch_ns", 1, "'v:timestamp from epoch_ns truncated'"),
        ("timestamp in Europe/Berlin", "2026-10-25T02:30:00", "show twice"),
        ("timestamp in Europe/Berlin", "2026-03-29T02:30:00", "show never"),
        ("integer from text", "1_000", "is not an integer"),
        ("integer from text", "2.5", "'v:decimal(38,1) from text'"),
        ("json from text", '{"a": 1, "a": 2}', "appears 2 times"),
        ("bytes from base64", "not base64!", "is not base64"),
    ],
)
def test_a_conversion_alters_nothing_that_it_was_not_told_to(declared, value, words):
    assert words in Rows(columns={"v": declared}).of({"v": value})[0]


def test_expressions_compare_a_writers_values_and_keep_their_types():
    where = "at > '2026-01-01' && day == '2026-01-31' && price == `19.99`"
    shape = Rows(where=where, select="first=prices[?@ > `1`] | [0]").decoder.shape
    fields = {
        "at": NINE,
        "day": NINE.date(),
        "price": Decimal("19.99"),
        "prices": [Decimal(1), Decimal("2.10")],
    }
    assert repr(shape.apply(fields)) == "{'first': Decimal('2.10')}"


def event(chance, depth=0):
    """JSON text, which at times has a field twice."""
    names = chance.sample("abc", chance.choice([0, 2, 3, 3])) + ["a"] * (chance.random() < 0.03)
    usual = {"a": ['"1"', '"-2"'], "b": ["3", "1769850000000"]}
    odd = ['"1,2"', "null", "2.5", "{}", '[{"a":1,"b":2}]', '{"a":"x"}', '""']
    values = (
        chance.choice(odd)
        if chance.random() < 0.05
        else chance.choice(usual.get(name) or [event(chance, depth + 1) if depth < 2 else "[1]"])
        for name in names
    )
    return "{" + ",".join(f'"{name}":{value}' for name, value in zip(names, values, strict=True)) + "}"


@pytest.mark.parametrize("new_fields", ["add", "ignore", "overflow"])
@pytest.mark.parametrize(
    "options",
    [
        {"select": "x=a,y=c.b,z=c.c.a,w=c.d", "columns": "x:integer from text,y:timestamp from epoch_ms"},
        {"select": "a,u=c", "flatten": 1, "drop": "c.c.a"},
        {"drop": "a,c.b,c.c.c"},
        {"flatten": "all", "drop": "c_b", "columns": "c_a:decimal(9,2) from text"},
        {"flatten": 1},
        {"select": "a,u=c", "flatten": 1, "drop": "u.a,u_c.b"},
    ],
    ids=str,
)
def test_the_fast_path_agrees_with_the_slow_one(options, new_fields, monkeypatch):
    chance = random.Random(1)
    batches = [[event(chance).encode() for _ in range(size)] for size in (3, *[60] * 12)]
    fast, slowly = Rows(new_fields=new_fields, **options), []
    fields = fast.decoder.fields
    monkeypatch.setattr(fast.decoder, "fields", lambda *place: slowly.append(place[0]) or fields(*place))
    found = [fast.of(*batch) for batch in batches]
    # Only the slow path fills the overflow column.
    assert new_fields == "overflow" or sum(chunk is slowly[-1] for chunk in slowly) < 60
    monkeypatch.setattr(Projection, "_compile", lambda projection: None)
    slow = Rows(new_fields=new_fields, **options)
    assert found == [slow.of(*batch) for batch in batches]


@dataclass
class Plain:
    at: datetime


class Struct(msgspec.Struct):
    at: datetime


class Model(pydantic.BaseModel):
    at: datetime


@pytest.mark.parametrize("model", [Plain, Struct, Model])
def test_a_transform_may_return_models(model):
    assert Rows(lambda value: [model(at=NINE)]).of({}) == [{"at": NINE}]


def test_only_a_second_parameter_without_a_default_gets_the_record():
    assert Rows(lambda value, record: {"key": record.key, **value}, select="id").of(EVENT) == [
        {"key": b"k", "id": 1}
    ]
    assert Rows(lambda value, rate=2: {"rate": rate}).of({}) == [{"rate": 2}]
    assert Rows(dict).of({"a": 1}) == [{"a": 1}]
