"""A column at a time, values are fitted and refused exactly as they are one at a time."""

import math
from datetime import UTC, date, datetime
from itertools import product
from types import SimpleNamespace
from uuid import UUID

import pytest

from headrace.contracts.columns import DEFAULT, KEEP, Column, Kind, Type
from headrace.formats.debezium.fast_path import ParsedRows
from headrace.formats.fitting import fits, fitter
from headrace.formats.source_values import Outlier, SourceNaN
from headrace.formats.values import SchemaDecimal
from headrace.sinks.sql.postgres_types import type_of

TYPES = [
    *map(
        type_of, ["smallint", "bigint", "real", "double precision", "numeric(4,2)", "numeric(2,-1)", "text"]
    ),
    *map(type_of, ["character varying(1)", "boolean", "date", "uuid", "bytea", "jsonb"]),
    Type(kind=Kind.FLOAT, holds_nan=False),
    Type(kind=Kind.TEXT, holds_numerals=False),
    Type(kind=Kind.DATE, as_text=True),
    Type(kind=Kind.DECIMAL, length=4, scale=2, as_text=True),
]
VALUES = [
    *(True, 0, -32768, -32769, 32767, 32768, 2**63, 0.1, 0.1234567891, math.inf, math.nan, SourceNaN("nan")),
    *map(SchemaDecimal, ["0.00", "99.99", "-100.00", "0.001", "1.5", "99e1", "100e1", "NaN"]),
    *("", "007", "żó", "a\0", "\ud800", b"\0", Outlier("infinity"), UUID(int=1)),
    *(date(2026, 1, 31), datetime(2026, 1, 31, tzinfo=UTC)),
]


def rows_of(column, *rows):
    """None for one that is left to the slow path."""
    found, doubts = ParsedRows(SimpleNamespace(typed_rows=list), [column]).rows(rows)
    return [None if index in doubts else row for index, row in enumerate(found)]


@pytest.mark.parametrize("to", TYPES, ids=lambda to: to.kind)
def test_any_two_values(to):
    column = Column(name="v", field="v", type=to)
    for values in product([*VALUES, None], repeat=2):
        wanted = [(None,) if v is None else (fitter(to)(v),) if fits(to, v) else None for v in values]
        assert ascii(rows_of(column, *({"v": value} for value in values))) == ascii(wanted)


@pytest.mark.parametrize(
    ("facts", "null", "missing"),
    [({}, (None,), (None,)), ({"has_default": True}, (None,), (DEFAULT,)), ({"nullable": False}, None, None)],
)
def test_what_is_no_value(facts, null, missing):
    column = Column(name="v", field="v", type=type_of("bigint"), **facts)
    rows = [{"v": None}, {}, {"v": KEEP}, {"v": 1}, {"v": 1, "new": None}, None]
    assert rows_of(column, *rows) == [null, missing, (KEEP,), (1,), None, None]
    assert rows_of(column, {"v": None}, {"v": 1}) == [null, (1,)]
