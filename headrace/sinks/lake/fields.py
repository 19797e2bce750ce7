"""Between Headrace's columns and a table's fields, which are Arrow fields here.

A field carries a note for what the format cannot say, such as that its text is JSON. The table stores the
notes in the same commit as the fields, so every writer of the table agrees on them.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import msgspec
import pyarrow as pa

from headrace.contracts.columns import Column, Kind, Type
from headrace.sinks.files.arrow import arrow_type_of

NOTE, FIELD_ID = b"headrace", b"PARQUET:field_id"
_DEFAULTS = asdict(Type(kind=Kind.UNKNOWN))
_KINDS = {pa.bool_(): Kind.BOOLEAN, pa.string(): Kind.TEXT, pa.binary(): Kind.BYTES, pa.date32(): Kind.DATE}


def note_of(field: pa.Field) -> dict[str, Any]:
    return json.loads(field.metadata[NOTE]) if field.metadata and NOTE in field.metadata else {}


def id_of(field: pa.Field) -> int | None:
    return int(field.metadata[FIELD_ID]) if field.metadata and FIELD_ID in field.metadata else None


def with_note(field: pa.Field, /, **entries: Any) -> pa.Field:
    note = note_of(field) | {name: value for name, value in entries.items() if value}
    return field.with_metadata({**(field.metadata or {}), NOTE: json.dumps(note)}) if note else field


def field_of(column: Column) -> pa.Field:
    renamed = {"field": [column.field]} if column.field != column.name else {}
    return with_note(_field(column.name, column.type), inferred=column.inferred, **renamed)


def _field(name: str, to: Type) -> pa.Field:
    leaf = to
    while leaf.item:
        leaf = leaf.item
    is_plain = leaf.kind in (Kind.STRUCT, Kind.UNKNOWN) or _type(_stored(leaf), None) == leaf
    note = {} if is_plain else {key: value for key, value in asdict(leaf).items() if value != _DEFAULTS[key]}
    return with_note(pa.field(name, _stored(to)), type=note)


def _stored(to: Type) -> pa.DataType:
    if to.kind is Kind.STRUCT:
        return pa.struct([_field(name, its_type) for name, its_type in to.fields])
    if to.item:
        item = _stored(to.item)
        return pa.list_(pa.field("element", item)) if to.kind is Kind.ARRAY else pa.map_(pa.string(), item)
    return pa.string() if to.kind is Kind.UNKNOWN else arrow_type_of(to, json=pa.string())


def column_of(field: pa.Field) -> Column:
    note = note_of(field)
    return Column(
        name=field.name,
        field=f"partition_by={note['partition']}"
        if "partition" in note
        else note.get("field", [field.name])[0],
        type=type_of(field),
        nullable=field.nullable,
        generated="partition" in note,
        inferred=note.get("inferred", False),
    )


def type_of(field: pa.Field) -> Type:
    return _type(field.type, note_of(field).get("type"))


def _type(found: pa.DataType, noted: dict[str, Any] | None) -> Type:
    if pa.types.is_struct(found):
        return Type(kind=Kind.STRUCT, fields=tuple((field.name, type_of(field)) for field in found))
    if pa.types.is_map(found):
        return Type(kind=Kind.MAP, item=_type(found.item_type, noted))
    if pa.types.is_list(found):
        return Type(kind=Kind.ARRAY, item=_type(found.value_type, noted))
    if noted and _stored(to := msgspec.convert(noted, Type)) == found:
        return to
    if pa.types.is_integer(found) or pa.types.is_floating(found):
        return Type(kind=Kind.INTEGER if pa.types.is_integer(found) else Kind.FLOAT, bits=found.bit_width)
    if pa.types.is_decimal(found):
        return Type(kind=Kind.DECIMAL, length=found.precision, scale=found.scale)
    if pa.types.is_timestamp(found):
        return Type(kind=Kind.TIMESTAMP if found.tz else Kind.LOCAL_TIMESTAMP, scale=6)
    if pa.types.is_time(found):
        return Type(kind=Kind.TIME, scale=6)
    return Type(kind=Kind.UUID, as_text=True) if isinstance(found, pa.UuidType) else Type(kind=_KINDS[found])


def as_stored(to: Type) -> Type:
    """The type as a table would give it back: the items of lists that were all empty are text."""
    if to.kind is Kind.UNKNOWN:
        return Type(kind=Kind.TEXT)
    fields = tuple((name, as_stored(its_type)) for name, its_type in to.fields)
    return replace(to, item=to.item and as_stored(to.item), fields=fields)


def only_gains(old: Type, new: Type) -> bool:
    """Whether they differ in no more than the fields that structs have gained."""
    if old.kind is not new.kind:
        return False
    if old.item and new.item:
        return only_gains(old.item, new.item)
    fields = dict(new.fields)
    return all(n in fields and only_gains(to, fields[n]) for n, to in old.fields) if fields else old == new


def with_gains(old: pa.Field, new: pa.Field) -> pa.Field:
    """`old` just as it is, with the further fields that the structs of `new` have."""
    if pa.types.is_struct(old.type):
        added = {field.name: field for field in new.type}
        kept = [with_gains(field, added.pop(field.name)) for field in old.type]
        return old.with_type(pa.struct([*kept, *added.values()]))
    if pa.types.is_map(old.type):
        return old.with_type(
            pa.map_(old.type.key_field, with_gains(old.type.item_field, new.type.item_field))
        )
    if pa.types.is_list(old.type):
        return old.with_type(pa.list_(with_gains(old.type.value_field, new.type.value_field)))
    return old


def children(to: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(to):
        return [to.key_field, to.item_field]
    return [to.value_field] if pa.types.is_list(to) else list(to) if pa.types.is_struct(to) else []


def still_holds(old: Iterable[pa.Field], new: Iterable[pa.Field]) -> bool:
    """Whether a file that was written for the old fields is right for the new ones."""
    added = {field.name: field for field in new}
    return all(field.name in added and _is_same(field, added.pop(field.name)) for field in old) and all(
        field.nullable for field in added.values()
    )


def _is_same(old: pa.Field, new: pa.Field) -> bool:
    if id_of(old) != id_of(new) or old.nullable > new.nullable or old.type.id != new.type.id:
        return False
    if note_of(old).get("type") != note_of(new).get("type"):
        return False
    if pa.types.is_struct(old.type):
        return still_holds(old.type, new.type)
    if parts := children(old.type):
        return all(map(_is_same, parts, children(new.type)))
    return bool(old.type == new.type)
