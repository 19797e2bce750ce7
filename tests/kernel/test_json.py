"""The kernel and the slow path make the same rows and the same dead letters of JSON."""

import json
import random

import pytest

from headrace.contracts import FastPathMiss
from headrace.contracts.columns import Kind, Type
from headrace.schema.declarations import declarations
from tests.kernel.differential import SEED, column, needs_kernel, vouched_for
from tests.kernel.values import VALUES, any_value, spoiled

pytestmark = [needs_kernel, pytest.mark.usefixtures("kernel_for_every_slice")]

INTEGER, TEXT, JSON = (Type(kind=kind) for kind in (Kind.INTEGER, Kind.TEXT, Kind.JSON))
PAIR = Type(kind=Kind.STRUCT, fields=(("x", INTEGER), ("y", Type(kind=Kind.ARRAY, item=TEXT))))
# Each with a value that it must vouch for.
TYPES = [
    (Type(kind=Kind.BOOLEAN), "false"),
    (INTEGER, "-9223372036854775808"),
    (Type(kind=Kind.INTEGER, bits=16), "32767"),
    (Type(kind=Kind.FLOAT), "0.10000000000000001"),
    (Type(kind=Kind.FLOAT, shortest_only=True), "0.30000000000000004"),
    (Type(kind=Kind.FLOAT, bits=32), "1.2345678"),
    (Type(kind=Kind.DECIMAL, length=4, scale=2), '"1.50"'),
    (Type(kind=Kind.DECIMAL, length=38, scale=0, numbers_only=True), "123456789012345678901234567890"),
    (Type(kind=Kind.DECIMAL, length=38, scale=18), "10000.0001"),
    (Type(kind=Kind.DECIMAL, as_text=True), "null"),
    (TEXT, r'"\ud83d\ude00"'),
    (Type(kind=Kind.TEXT, length=3, holds_nul=False), '"éé😀"'),
    (Type(kind=Kind.TEXT, spells=True), "-7"),
    (Type(kind=Kind.TIMESTAMP, scale=6), '"2026-01-31T09:00:00.120000000-05:30"'),
    (Type(kind=Kind.TIMESTAMP, scale=0), '"0001-01-01T00:00:00Z"'),
    (Type(kind=Kind.LOCAL_TIMESTAMP, scale=3), '"2026-01-31T09:00:00.123"'),
    (Type(kind=Kind.DATE), '"2024-02-29"'),
    (Type(kind=Kind.TIME, scale=6), '"23:59:59.999999"'),
    (Type(kind=Kind.UUID, as_text=True), '"0123abcd-0000-4000-8000-00000000AB07"'),
    (JSON, r'[1.50,1e2,"\u00e9\/\u001F"]'),
    (PAIR, '{"x":1,"z":null}'),
    (Type(kind=Kind.ARRAY, item=PAIR), '[{"x":1},null,{"y":["b"]}]'),
    (Type(kind=Kind.ARRAY, item=JSON), "[[1],[]]"),
    (Type(kind=Kind.ARRAY, item=Type(kind=Kind.UNKNOWN)), "[]"),
    (Type(kind=Kind.MAP, item=INTEGER), "null"),
]
CONVERSIONS = {
    "timestamp from epoch_s": "1700000000.5",
    "timestamp from epoch_s truncated": "1700000000.1234567",
    "timestamp from epoch_ms": '"1700000000"',
    "timestamp from epoch_us": "1700000000123456",
    "timestamp from epoch_ns": "1700000000123456000",
    "timestamp from epoch_ns truncated": "-1700000000123456789",
    "timestamp truncated": '"2026-01-31T09:00:00.1234567+01:00"',
    "timestamp in Europe/Paris": '"2026-01-31T09:00:00Z"',
    "local_timestamp from epoch_ms": "1700000000123",
    "local_timestamp from epoch_ns truncated": "1700000000123456789",
    "decimal(6,2) from base64": "null",
    "time truncated": '"23:59:59.9999999"',
    "date from epoch_days": "-719162",
    "integer from text": '"-7"',
    "integer truncated": "7",
    "float from text": '"1e2"',
    "decimal(6,2) from text": '"1.50"',
    "decimal(6,2) truncated": "99.99",
    "boolean from text": '"FALSE"',
    "text from number": "true",
    "bytes from base64": '"aGk="',
    "json from text": "null",
}
NOT_OBJECTS = [
    b"",
    None,
    b" ",
    b"{}",
    b"7",
    b"[]",
    b'[{"v":null},{"t":"x"}]',
    b'{"t":"x"}\n{"t":"y"}',
    b'\xef\xbb\xbf{"t":"x"}',
]


def of(value):
    return f'{{"v":{value},"t":"x"}}'.encode()


def payloads():
    chance = random.Random(SEED)
    yield from (*map(of, VALUES), *NOT_OBJECTS)
    for _ in range(400):
        pairs = [
            f'"v" :{any_value(chance)}',
            '"t": "x"',
            chance.choice(['"t":null', '"\\u0076":null', '"u":1']),
        ]
        del pairs[chance.choice([1, 2, 2, 2, 3]) :]
        chance.shuffle(pairs)
        yield spoiled(chance, f"{{{','.join(pairs)}}}".encode())


@pytest.mark.parametrize(("to", "usual"), TYPES, ids=[to.kind for to, _ in TYPES])
def test_each_type(to, usual):
    assert of(usual) in vouched_for([column("v", to), column("t", TEXT)], list(payloads()), max_depth=4)


def test_a_value_for_a_column_of_no_type_is_left_to_change_the_schema():
    columns = [column("v", Type(kind=Kind.UNKNOWN)), column("t", TEXT)]
    assert vouched_for(columns, [of("null")]) == [of("null")]
    for value in ("0", "1.5", "true", '""', "[]", "{}"):
        with pytest.raises(FastPathMiss):
            vouched_for(columns, [of("null"), of(value)])


@pytest.mark.parametrize(("declared", "usual"), CONVERSIONS.items(), ids=list(CONVERSIONS))
def test_each_conversion(declared, usual):
    [(to, _)] = declarations(f"v:{declared}").values()
    columns = [column("v", to), column("t", TEXT)]
    assert of(usual) in vouched_for(columns, list(payloads()), columns=f"v:{declared}")


def test_nulls_and_large_records_are_refused_alike():
    columns = [column("v", JSON, nullable=False), column("t", TEXT)]
    assert of("7") in vouched_for(columns, list(payloads()), max_record_bytes=60)


SHAPES = {
    "flatten": ({"flatten": "all"}, ["id", "a_x", "a_b_x"]),
    "flatten one level": ({"flatten": 1}, ["id", "a_x", "a_b"]),
    "select": ({"select": "id,deep=a.b.x"}, ["id", "deep"]),
    "select and flatten": ({"select": "n=a", "flatten": "all"}, ["n_x", "n_b_x"]),
    "drop": ({"drop": "a"}, ["id"]),
    "drop under flatten": ({"drop": "a.b", "flatten": "all"}, ["id", "a_x"]),
    "ignore": ({"new_fields": "ignore"}, ["id"]),
    "overflow": ({"new_fields": "overflow"}, ["id", "a", "_overflow"]),
}


def nested_payloads():
    chance = random.Random(SEED)

    def some(usual):
        return usual if chance.random() < 0.9 else chance.choice(["null", "{}", any_value(chance)])

    def fields(**usual):
        pairs = [f'"{name}":{some(value)}' for name, value in usual.items() if chance.random() < 0.95]
        pairs += chance.sample([*pairs, '"a_x":1', '"new":null', '"new":2'], k=chance.random() < 0.05)
        return f"{{{','.join(pairs)}}}"

    for number in range(1500):
        yield spoiled(chance, fields(id=number, a=fields(x=1, b=fields(x=2))).encode())


@pytest.mark.parametrize(("options", "names"), SHAPES.values(), ids=list(SHAPES))
def test_each_shape(options, names):
    sent = list(nested_payloads())
    assert len(vouched_for([column(name, JSON) for name in names], sent, **options)) > len(sent) / 3


def test_what_is_dropped_inside_a_column_never_arrives():
    sent = list(nested_payloads())
    vouched = vouched_for([column("id", JSON), column("a", JSON)], sent, drop="a.b")
    assert not any(json.loads(payload).get("a") for payload in vouched)


def test_behind_a_registrys_header(registry):
    known = registry.add({"type": "object"}, schemaType="JSON")
    sent = [known + of(1), b"\0\0\0\0\x09" + of(2), of(3), known, known + of(4)]
    columns = [column("v", INTEGER), column("t", TEXT)]
    assert vouched_for(columns, sent, schema_registry=registry.url) == [sent[0], sent[4]]


def test_tiny_items_of_a_wide_type_are_left_to_python():
    wide = Type(kind=Kind.STRUCT, fields=tuple((f"f{n}", INTEGER) for n in range(100)))
    sent = [json.dumps({"v": [None] * count}).encode() for count in (10, 1000)]
    assert vouched_for([column("v", Type(kind=Kind.ARRAY, item=wide))], sent) == sent[:1]


def test_integers_and_names_of_each_length_wherever_they_lie():
    """Short ones are read a word at a time, if the payload goes on for that long."""
    numbers = [
        f"{sign}{digits[:count]}"
        for sign in ("", "-")
        for digits in ("987654321", "100000000", "09")
        for count in range(1, 10)
    ]
    values = [number + tail for number in numbers for tail in ("", ".0", "e1", "E1", ":", "/", "é")]
    for length in range(1, 26):
        name, other = "n" * length, "n" * (length - 1) + "m"
        columns = [column(name, INTEGER), column(other, JSON), column("t", TEXT)]
        pairs = [f'"{name}":{value}' for value in (values if length == 1 else values[:1])]
        pairs += [pair.replace(name, other, 1) for pair in pairs] + [f'"{other}":{{"{name}":1,"{name}":1}}']
        pairs += [f'"{other}":{{"{name}":1,"{other}":1}}']
        sent = [f"{{{pair}{rest}}}".encode() for pair in pairs for rest in ("", f',"t":"{"x" * 30}"')]
        assert {sent[0], sent[1], sent[-1]} <= set(vouched_for(columns, sent))
