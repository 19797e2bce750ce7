"""Rows as Arrow columns."""

import struct
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Context, Decimal
from functools import reduce
from itertools import repeat
from operator import iadd, itemgetter, sub
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contracts.columns import Column, Kind, Row, Type

_TYPES = {
    Kind.UNKNOWN: pa.null(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.INTEGER: pa.int64(),
    Kind.FLOAT: pa.float64(),
    Kind.TEXT: pa.string(),
    Kind.BYTES: pa.binary(),
    Kind.TIMESTAMP: pa.timestamp("us", "UTC"),
    Kind.LOCAL_TIMESTAMP: pa.timestamp("us"),
    Kind.DATE: pa.date32(),
    Kind.TIME: pa.time64("us"),
    Kind.JSON: pa.string(),
}
_EXACT_IN_A_FLOAT = 2**53
_EPOCH, _MICROSECONDS = datetime(1970, 1, 1, tzinfo=UTC), pa.duration("us")


class Converter:
    """For rows that have been fitted to the columns, so that no value changes here."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._types = [column.type for column in columns]
        self._schema = pa.schema([(column.name, _arrow_type(column.type)) for column in columns])
        self._arrow_types = self._schema.types

    def batch(self, rows: Sequence[Row]) -> pa.RecordBatch:
        cells: list[Any] = reduce(iadd, rows, [])
        width = len(self._types)
        values = (cells[at::width] for at in range(width))
        arrays = list(map(_array, values, self._types, self._arrow_types))
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


def _array(values: list[Any], to: Type, arrow_type: pa.DataType) -> pa.Array:
    try:
        # Arrow's own conversion takes two or three times as long for these. A null leaves it to that.
        if to.kind is Kind.INTEGER and not to.as_text:
            packed = pa.py_buffer(struct.pack(f"={len(values)}q", *values))
            return pa.Array.from_buffers(arrow_type, len(values), [None, packed])
        if to.kind is Kind.TIMESTAMP and not to.as_text:
            return pa.array(list(map(sub, values, repeat(_EPOCH))), _MICROSECONDS).view(arrow_type)
    except (struct.error, TypeError):
        pass
    try:
        return pa.array(values, arrow_type)
    except pa.ArrowInvalid:
        return pa.array([_trimmed(value, to) for value in values], arrow_type)


def beyond_floats(table: pa.Table, columns: Sequence[Column]) -> set[str]:
    """The fields whose column may still widen, and has an integer here that a float would round."""
    fields = set()
    for column, values in zip(columns, table.columns, strict=True):
        if column.inferred and column.type.kind is Kind.INTEGER:
            least, most = itemgetter("min", "max")(pc.min_max(values).as_py())
            if most is not None and max(most, -least) > _EXACT_IN_A_FLOAT:
                fields.add(column.field)
    return fields


def _arrow_type(to: Type) -> pa.DataType:
    if to.as_text:
        return pa.string()
    return pa.decimal128(to.length, to.scale) if to.kind is Kind.DECIMAL else _TYPES[to.kind]


def _trimmed(value: object, to: Type) -> object:
    """Arrow refuses a decimal that is written with more zeros than its type has digits."""
    if isinstance(value, Decimal):
        return value.quantize(Decimal(1).scaleb(-(to.scale or 0)), context=Context(prec=to.length))
    return value
