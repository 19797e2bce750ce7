"""Rows as Arrow columns."""

from collections.abc import Sequence
from decimal import Context, Decimal
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from headrace.formats.schema import Column, Kind, Row, Type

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


def to_table(rows: Sequence[Row], columns: Sequence[Column]) -> pa.Table:
    """The rows have been fitted to the columns, so no value changes here."""
    row_type = pa.struct([(column.name, _arrow_type(column.type)) for column in columns])
    try:
        # As structs, Arrow turns rows into columns without a Python object in between.
        return pa.Table.from_struct_array(pa.array(rows, row_type))
    except pa.ArrowInvalid:
        values = [[_trimmed(row[at], c.type) for row in rows] for at, c in enumerate(columns)]
        return pa.table(values, schema=pa.schema(row_type))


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
