"""The fast path and the slow one give the same rows."""

import itertools
import json
import random

import pytest

from headrace.contracts import Chunk
from headrace.contracts.columns import NESTED, Column, Kind, Schema, Type
from headrace.contracts.options import read_options
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.formats.base import Read
from headrace.schema.inference import Capabilities
from headrace.schema.layout import Layout
from headrace.schema.options import SCHEMA_OPTIONS, SchemaOptions

SETTINGS = read_options([*FORMAT_OPTIONS, *SCHEMA_OPTIONS], {"max_depth": 3}, of="a test")
TRAITS = Capabilities(types={}, widenings={}, max_columns=10, max_name_bytes=63)
TYPES = [
    *(Type(kind=kind, holds_nul=False) for kind in Kind if kind not in (Kind.BYTES, *NESTED)),
    Type(kind=Kind.INTEGER, bits=16),
    Type(kind=Kind.FLOAT, bits=32),
    Type(kind=Kind.FLOAT, shortest_only=True),
    Type(kind=Kind.TEXT, spells=True),
    Type(kind=Kind.MAP, item=Type(kind=Kind.INTEGER)),
    Type(kind=Kind.DECIMAL, length=4, scale=2),
    Type(kind=Kind.DECIMAL, length=3, scale=0),
    Type(kind=Kind.DECIMAL, numbers_only=True),
    Type(kind=Kind.TEXT, length=3),
    Type(kind=Kind.TIMESTAMP, scale=6),
    Type(kind=Kind.TIMESTAMP, scale=0, as_text=True),
    Type(kind=Kind.ANY, holds_numerals=False),
    Type(kind=Kind.ARRAY, item=Type(kind=Kind.FLOAT)),
]
VALUES = r"""
    null true 0 -7 32768 2.0 2.5 12.345 1e2 1E-400 1e999 9007199254740993 9223372036854775808
    0.10000000000000001 0.100000000000000001 0.30000000000000004
    "" "007" "1.50" "a,b" "\u002c" "\u0000" "é" "\ud800" "2026-01-31"
    "09:00:00.5" "2026-01-31T09:00:00Z" "2026-01-31T09:00:00.1234567+01:00" "2026-01-31T09:00:00.5\u0031Z"
    "2026-01-31T09:00:00" "00000000-0000-0000-0000-000000000007" [] [1.5,null] [[1]] [[[1]]] {"x":1,"y":"1:2"}
    {"x":1,"x":2} {"x":1,"x":"\u003a"}""".split()  # noqa: SIM905


def payloads(chance):
    for value in VALUES:
        yield f'{{"v":{value},"t":"x"}}'.encode()
    for _ in range(1500):
        pairs = [
            f'"{name}" :{chance.choice(VALUES)}' for name in chance.choices("vvt", k=chance.randrange(4))
        ]
        payload = bytearray(f"{{{','.join(pairs)}}}".encode())
        if chance.random() < 0.2:
            payload[chance.randrange(len(payload))] = chance.choice(b'0.e,:"\\ \xff')
        yield bytes(payload)


def comparable(row, to):
    if to.kind is Kind.JSON and isinstance(row[0], str):
        return (json.loads(row[0]), *row[1:])  # 1e2 and 100.0 are spellings of one value.
    return row


@pytest.mark.parametrize(
    "constraints", [{}, {"nullable": False, "has_default": True}], ids=["plain", "strict"]
)
@pytest.mark.parametrize("to", TYPES, ids=lambda to: to.kind)
def test_the_fast_path_agrees_with_the_slow_one(to, constraints):
    columns = (
        Column(name="v", field="v", type=to, **constraints),
        Column(name="t", field="t", type=Type(kind=Kind.TEXT)),
    )
    layout = Layout(Schema(columns=columns), SchemaOptions(SETTINGS, TRAITS))
    decoder = Decoder(SETTINGS, None)
    sent = list(payloads(random.Random(1)))
    chunk = Chunk(topic="t", partition="t/0", positions=[(n,) for n in range(len(sent))], payloads=sent)
    fast_path, vouched = decoder.format.fast_path([Read(column, (column.field,)) for column in columns]), 0
    for _ in ("every field required", "every field optional"):
        rows, doubts = fast_path.rows(sent)
        for index in set(range(len(sent))) - doubts:
            [fields] = decoder.fields(chunk, index)
            assert comparable(rows[index], to) == comparable(layout.row(fields), to), sent[index]
            vouched += 1
        fast_path.learn([{}])
    assert vouched


def test_in_any_slice_just_the_records_that_repeat_a_field_are_doubted_for_it():
    """A slice is cleared by its total of commas, so no record's lack must hide another's surplus."""
    good = [
        b'{"t":"a","j":null,"f":1}',
        b'{"t":"a,b,,","j":{"x":[1,2],"y":","},"f":null}',
        b'{"t":null}',
        b'{"j":[1, 2]}',
    ]
    repeating = [b'{"t":"a","t":"a"}', b'{"t":",","t":"","j":1,"f":1}', b'{"j":[{"x":1,"x":1}],"f":2}']
    otherwise_doubted = [b"", b"{}", b'{"t":"a",,,', b'{"t":"\\u002c","j":["\\u002C"]}', b'{"other":[1,2]}']
    kinds = {"t": Kind.TEXT, "j": Kind.JSON, "f": Kind.FLOAT}
    columns = [Column(name=name, field=name, type=Type(kind=kind)) for name, kind in kinds.items()]
    fast_path = Decoder(SETTINGS, None).format.fast_path(
        [Read(column, (column.field,)) for column in columns]
    )
    fast_path.learn([{}])
    for sent in itertools.product([*good, *repeating, *otherwise_doubted], repeat=3):
        assert fast_path.rows(sent)[1] == {at for at, payload in enumerate(sent) if payload not in good}, sent


def test_ordinary_records_all_take_the_fast_path():
    record = {
        Kind.INTEGER: 1,
        Kind.FLOAT: 0.1 + 0.2,
        Kind.DECIMAL: 12.5,
        Kind.TEXT: 'Smith, "J"',
        Kind.TIMESTAMP: "2026-01-31T09:00:00.123Z",
        Kind.JSON: {"a": [1, 2.5]},
    }
    columns = [Column(name=kind, field=kind.value, type=Type(kind=kind)) for kind in record]
    fast_path = Decoder(SETTINGS, None).format.fast_path(
        [Read(column, (column.field,)) for column in columns]
    )
    fast_path.learn([{"integer": 1}])
    sent = [record, {"integer": 1}, dict.fromkeys(record)]
    assert fast_path.rows([json.dumps(fields, indent=1).encode() for fields in sent])[1] == set()
