"""Rows as Arrow columns, and such columns in a wider type."""

import struct
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Context, Decimal
from functools import reduce
from itertools import repeat
from operator import iadd, itemgetter, sub
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contracts import Changes
from headrace.contracts.columns import NESTED, Column, Kind, Row, Type
from headrace.formats.fitting import DoesNotFit
from headrace.schema.widening import refitter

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
    Kind.JSON: pa.json_(),
}
_EXACT_IN_A_FLOAT = 2**53
_EPOCH, _MICROSECONDS = datetime(1970, 1, 1, tzinfo=UTC), pa.duration("us")


class Converter:
    """For rows that have been fitted to the columns, so that no value changes here."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._types = [column.type for column in columns]
        self._schema = pa.schema([(column.name, arrow_type_of(column.type)) for column in columns])
        self._arrow_types = self._schema.types
        self._encoded_types = [arrow_type_of(to, json=pa.string()) for to in self._types]

    def batch(self, rows: Sequence[Row]) -> pa.RecordBatch:
        cells: list[Any] = reduce(iadd, rows, [])
        width = len(self._types)
        values = (cells[at::width] for at in range(width))
        arrays = list(map(_array, values, self._types, self._arrow_types))
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)

    def merged(self, changes: Changes) -> tuple[pa.RecordBatch, Sequence[int]]:
        """Its encoded rows and the others in their order, and the numbers of their records."""
        if (encoded := changes.encoded) is None:
            return self.batch(changes.rows), changes.numbers
        arrays = list(map(_from_buffers, encoded.data, self._encoded_types))
        batch = pa.RecordBatch.from_arrays(arrays, schema=self._schema)  # It casts those of another type.
        if not changes.rows:
            return batch, encoded.numbers
        numbers = pa.array([*encoded.numbers, *changes.numbers], pa.int32())
        order = pc.sort_indices(numbers)  # A stable sort, so the rows of one record keep their order.
        both = pa.concat_batches([batch, self.batch(changes.rows)])
        return both.take(order), numbers.take(order).to_pylist()


def _from_buffers(encoded: Any, to: pa.DataType) -> pa.Array:
    length, buffers, parts = encoded
    if not buffers:
        return pa.nulls(length, to)
    children = None
    if pa.types.is_map(to):
        entries = to.field(0).type
        children = [_from_buffers((parts[0][0], [None], parts), entries)]
    elif parts:
        children = [_from_buffers(part, to.field(at).type) for at, part in enumerate(parts)]
    wrapped = [None if each is None else pa.py_buffer(each) for each in buffers]
    return pa.Array.from_buffers(to, length, wrapped, children=children)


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
    # Arrow builds no JSON inside another type.
    plain = arrow_type_of(to, json=pa.string()) if to.kind in NESTED else arrow_type
    try:
        array = pa.array(values, plain)
    except pa.ArrowInvalid:
        array = pa.array([_trimmed(value, to) for value in values], plain)
    return array if plain == arrow_type else array.cast(arrow_type)


def beyond_floats(table: pa.Table, columns: Sequence[Column]) -> set[str]:
    """The fields whose column may still widen, and has an integer here that a float would round."""
    fields = set()
    for column, values in zip(columns, table.columns, strict=True):
        if column.inferred and column.type.kind is Kind.INTEGER:
            least, most = itemgetter("min", "max")(pc.min_max(values).as_py())
            if most is not None and max(most, -least) > _EXACT_IN_A_FLOAT:
                fields.add(column.field)
    return fields


def arrow_type_of(to: Type, *, json: pa.DataType = _TYPES[Kind.JSON]) -> pa.DataType:
    if to.as_text:
        return pa.string()
    if to.kind is Kind.STRUCT:
        return pa.struct([(name, arrow_type_of(its_type, json=json)) for name, its_type in to.fields])
    if to.item:
        # Readers disagree on a column with no type.
        item = pa.string() if to.item.kind is Kind.UNKNOWN else arrow_type_of(to.item, json=json)
        return pa.list_(item) if to.kind is Kind.ARRAY else pa.map_(pa.string(), item)
    if to.kind is Kind.DECIMAL:
        return pa.decimal128(to.length, to.scale)
    return json if to.kind is Kind.JSON else _TYPES[to.kind]


def is_retyped(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether they differ in more than the fields that structs have gained."""
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        return any(is_retyped(field.type, new[field.name].type) for field in old)
    if pa.types.is_map(old) and pa.types.is_map(new):
        return is_retyped(old.item_type, new.item_type)
    if pa.types.is_list(old) and pa.types.is_list(new):
        return is_retyped(old.value_type, new.value_type)
    return bool(old != new and old != pa.null())


def conformed(table: pa.Table, columns: Sequence[Column], changed: Mapping[str, Type]) -> pa.Table:
    """With each of these columns, and then any others. Raises `DoesNotFit`.

    `changed` has the former type of each column whose values are to be converted, by its name.
    """
    arrays = {}
    for column in columns:
        wanted = arrow_type_of(column.type)
        if column.name not in table.column_names:
            arrays[column.name] = pa.nulls(len(table), wanted)
        elif column.name in changed and table[column.name].type != wanted:
            arrays[column.name] = converted(table[column.name], changed[column.name], column.type)
        else:
            arrays[column.name] = table[column.name]
    return pa.table(arrays | {name: table[name] for name in table.column_names if name not in arrays})


def with_dictionaries(table: pa.Table, names: Collection[str]) -> pa.Table:
    for at, field in enumerate(table.schema):
        if field.name in names and field.type == pa.string():
            table = table.set_column(at, field.name, table[at].dictionary_encode())
    return table


def converted(values: pa.ChunkedArray, old: Type, new: Type) -> pa.ChunkedArray:
    """The same values in a wider type. Raises `DoesNotFit`."""
    wanted = arrow_type_of(new)
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), wanted)])
    if (values.type, wanted) == (pa.int64(), pa.float64()):
        try:
            return values.cast(wanted)
        except pa.ArrowInvalid:
            raise DoesNotFit("would be rounded in a 64-bit float") from None
    if pa.types.is_timestamp(values.type):
        # Python has no year 0, where .NET's least time lies if it has an offset.
        spelled = pc.strftime(values.cast(pa.timestamp(values.type.unit)), "%Y-%m-%dT%H:%M:%S")
        values = pc.replace_substring_regex(
            spelled, r"(\.0+)?$", "Z" if values.type.tz else "", max_replacements=1
        )
    refit = refitter(old if arrow_type_of(old) == values.type else _type_of(values.type), new)
    try:
        chunks = [_array(list(map(refit, chunk.to_pylist())), new, wanted) for chunk in values.chunks]
    except OverflowError:
        raise DoesNotFit("holds a time that is not in the years 1 to 9999") from None
    return pa.chunked_array(chunks, wanted)


def _type_of(found: pa.DataType) -> Type:
    """As much as it takes to read the values of a file whose type is neither the old one nor the new."""
    if pa.types.is_struct(found):
        return Type(kind=Kind.STRUCT, fields=tuple((field.name, _type_of(field.type)) for field in found))
    if pa.types.is_map(found):
        return Type(kind=Kind.MAP, item=_type_of(found.item_type))
    if pa.types.is_list(found) or pa.types.is_large_list(found):
        return Type(kind=Kind.ARRAY, item=_type_of(found.value_type))
    return Type(kind=Kind.JSON if isinstance(found, pa.JsonType) else Kind.ANY)


def _trimmed(value: Any, to: Type) -> object:
    """Arrow refuses a decimal that is written with more zeros than its type has digits."""
    if isinstance(value, Decimal):
        return value.quantize(Decimal(1).scaleb(-(to.scale or 0)), context=Context(prec=to.length))
    if isinstance(value, dict):
        return {name: _trimmed(part, to.item or dict(to.fields)[name]) for name, part in value.items()}
    return [_trimmed(item, to.item) for item in value] if to.item and value else value
