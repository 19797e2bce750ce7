"""Gives Arrow data the fields of a table: their order, ids and exact types. No value changes here."""

from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

import pyarrow as pa

from .fields import id_of


def cast_table(table: pa.Table, schema: pa.Schema, constants: Mapping[str, Any] | None = None) -> pa.Table:
    """A field that the data lacks is null, unless `constants` has a value for it."""
    columns = []
    for field, at in zip(schema, matches(table.schema, schema), strict=True):
        if constants and constants.get(field.name) is not None:
            columns.append(pa.repeat(pa.scalar(constants[field.name], field.type), len(table)))
        elif at is None:
            columns.append(pa.nulls(len(table), field.type))
        else:
            columns.append(cast_column(table[at], field.type))
    return pa.Table.from_arrays(columns, schema=schema)


def cast_column(values: pa.ChunkedArray, to: pa.DataType) -> pa.ChunkedArray:
    if values.type.equals(to, check_metadata=True):
        return values
    return pa.chunked_array([_cast(chunk, to) for chunk in values.chunks], to)


def matches(found: Iterable[pa.Field], wanted: Iterable[pa.Field]) -> list[int | None]:
    """Where each wanted field is among those found: by id if both sides have ids, or else by name."""
    fields = list(found)
    ids = {id_of(field): at for at, field in enumerate(fields)}
    names = {field.name.lower(): at for at, field in enumerate(fields)}
    exact = {field.name: at for at, field in enumerate(fields)}
    wanted = list(wanted)
    taken = {exact[field.name] for field in wanted if field.name in exact}
    names = {name: at for name, at in names.items() if at not in taken}
    return [
        exact.get(field.name, names.get(field.name.lower()))
        if None in ids or id_of(field) is None
        else ids.get(id_of(field))
        for field in wanted
    ]


def _cast(values: pa.Array, to: pa.DataType) -> pa.Array:
    if values.type.equals(to, check_metadata=True):
        return values
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if values.null_count == len(values):
        return pa.nulls(len(values), to)
    if isinstance(to, pa.UuidType) and pa.types.is_string(values.type):
        values = pa.array([text and UUID(text).bytes for text in values.to_pylist()], to.storage_type)
    if isinstance(to, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(to, values.cast(to.storage_type))
    if not pa.types.is_nested(to):
        return values.cast(to)
    mask = values.is_null() if values.null_count else None
    if pa.types.is_struct(to):
        parts = [
            pa.nulls(len(values), field.type) if at is None else _cast(values.field(at), field.type)
            for field, at in zip(to, matches(values.type, to), strict=True)
        ]
        return pa.StructArray.from_arrays(parts, fields=list(to), mask=mask)
    values = pa.concat_arrays([values]) if values.offset else values  # A mask needs offsets from 0.
    offsets = values.offsets.cast(pa.int32())
    if pa.types.is_map(to):
        keys, items = _cast(values.keys, to.key_type), _cast(values.items, to.item_type)
        return pa.MapArray.from_arrays(offsets, keys, items, type=to, mask=mask)
    return pa.ListArray.from_arrays(offsets, _cast(values.values, to.value_type), type=to, mask=mask)
