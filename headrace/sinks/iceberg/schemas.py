"""Between an Iceberg schema and Arrow fields. Headrace's notes are a table property, by the fields' ids."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema

from headrace.sinks.lake.fields import FIELD_ID, NOTE, children, id_of

NOTES = "headrace.columns"
_TYPES: Mapping[types.IcebergType, pa.DataType] = {
    types.BooleanType(): pa.bool_(),
    types.IntegerType(): pa.int32(),
    types.LongType(): pa.int64(),
    types.FloatType(): pa.float32(),
    types.DoubleType(): pa.float64(),
    types.StringType(): pa.string(),
    types.BinaryType(): pa.binary(),
    types.DateType(): pa.date32(),
    types.TimeType(): pa.time64("us"),
    types.TimestamptzType(): pa.timestamp("us", "UTC"),
    types.TimestampType(): pa.timestamp("us"),
    types.UUIDType(): pa.uuid(),
}


class Unsupported(Exception):
    """The text completes "the table ..."."""


def arrow_field(field: types.NestedField, notes: Mapping[str, str]) -> pa.Field:
    note = {NOTE: notes[str(field.field_id)]} if str(field.field_id) in notes else {}
    to = arrow_type(field.field_type, field.name, notes)
    return pa.field(field.name, to, field.optional, {FIELD_ID: str(field.field_id), **note})


def arrow_type(to: types.IcebergType, name: str, notes: Mapping[str, str]) -> pa.DataType:
    if isinstance(to, types.StructType):
        return pa.struct([arrow_field(field, notes) for field in to.fields])
    if isinstance(to, types.ListType):
        return pa.list_(arrow_field(to.element_field, notes))
    if isinstance(to, types.MapType) and to.key_type == types.StringType():
        return pa.map_(arrow_field(to.key_field, notes), arrow_field(to.value_field, notes))
    if isinstance(to, types.DecimalType):
        return pa.decimal128(to.precision, to.scale)
    if isinstance(to, types.PrimitiveType) and to in _TYPES:
        return _TYPES[to]
    raise Unsupported(f"has the type {to} in the column {name!r}")


def numbered(fields: Iterable[pa.Field], ids: Iterator[int]) -> list[pa.Field]:
    """Give an id to each field that has none, in the order in which catalogs number a new table's."""
    level = [
        f if id_of(f) else f.with_metadata({**(f.metadata or {}), FIELD_ID: str(next(ids))}) for f in fields
    ]
    return [field.with_type(_numbered_inside(field.type, ids)) for field in level]


def _numbered_inside(to: pa.DataType, ids: Iterator[int]) -> pa.DataType:
    if not (parts := numbered(children(to), ids)):
        return to
    return (
        pa.struct(parts) if pa.types.is_struct(to) else (pa.map_ if pa.types.is_map(to) else pa.list_)(*parts)
    )


def notes_of(fields: Iterable[pa.Field]) -> dict[str, str]:
    notes = {}
    for field in fields:
        if NOTE in field.metadata:
            notes[str(id_of(field))] = field.metadata[NOTE].decode()
        notes |= notes_of(children(field.type))
    return notes


def iceberg_fields(fields: Iterable[pa.Field], old: types.IcebergType | None) -> list[types.NestedField]:
    """A field keeps the description that it has in the `old` struct."""
    before = {field.name: field for field in old.fields} if isinstance(old, types.StructType) else {}
    made = []
    for field in fields:
        then = before.get(field.name)
        to = iceberg_type(field.type, then.field_type if then else None)
        made.append(
            types.NestedField(id_of(field), field.name, to, not field.nullable, then.doc if then else None)
        )
    return made


def iceberg_type(to: pa.DataType, old: types.IcebergType | None = None) -> Any:
    if pa.types.is_struct(to):
        return types.StructType(*iceberg_fields(to, old))
    if pa.types.is_map(to):
        key, item = to.key_field, to.item_field
        value = iceberg_type(item.type, getattr(old, "value_type", None))
        return types.MapType(id_of(key), types.StringType(), id_of(item), value, not item.nullable)
    if pa.types.is_list(to):
        element = iceberg_type(to.value_type, getattr(old, "element_type", None))
        return types.ListType(id_of(to.value_field), element, not to.value_field.nullable)
    if pa.types.is_decimal(to):
        return types.DecimalType(to.precision, to.scale)
    return next(own for own, arrow in _TYPES.items() if arrow == to)


def next_schema(fields: pa.Schema, old: Schema, schema_id: int) -> Schema:
    made = iceberg_fields(fields, old.as_struct())
    return Schema(*made, schema_id=schema_id, identifier_field_ids=old.identifier_field_ids)
