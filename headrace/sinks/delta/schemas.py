"""Between a Delta schema, in its JSON form, and Arrow fields."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from headrace.sinks.lake.fields import NOTE, with_note

_TYPES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}
_NAMES = {to: name for name, to in _TYPES.items()}
_NOTE, _LENGTH = NOTE.decode(), "__CHAR_VARCHAR_TYPE_STRING"
# By how the keys of a field's metadata begin.
_UNCHECKED = {
    "delta.invariants": "an invariant",
    "delta.generationExpression": "a generated value",
    "delta.identity.": "an identity",
    "CURRENT_DEFAULT": "a default",
}


class Unsupported(Exception):
    """The text completes "the table ..."."""


def arrow_fields(struct: dict[str, Any]) -> list[pa.Field]:
    return list(map(_arrow_field, struct["fields"]))


def _arrow_field(field: dict[str, Any]) -> pa.Field:
    name, metadata = field["name"], field.get("metadata") or {}
    for start, feature in _UNCHECKED.items():
        if any(key.startswith(start) for key in metadata):
            raise Unsupported(f"has {feature} in the column {name!r}")
    note = {NOTE: metadata[_NOTE]} if _NOTE in metadata else None
    made = pa.field(name, _arrow_type(field["type"], name), field["nullable"], note)
    if _LENGTH in metadata and field["type"] == "string":
        if not (length := re.fullmatch(r"varchar\((\d+)\)", metadata[_LENGTH])):
            raise Unsupported(f"has the type {metadata[_LENGTH]} in the column {name!r}")
        return with_note(made, type={"kind": "text", "length": int(length[1])})
    if _LENGTH in metadata:
        raise Unsupported(f"limits the length of text inside the column {name!r}")
    return made


def _arrow_type(to: Any, name: str) -> pa.DataType:
    match to:
        case {"type": "struct"}:
            return pa.struct(arrow_fields(to))
        case {"type": "array"}:
            return pa.list_(pa.field("element", _arrow_type(to["elementType"], name), to["containsNull"]))
        case {"type": "map", "keyType": "string"}:
            return pa.map_(
                pa.string(), pa.field("value", _arrow_type(to["valueType"], name), to["valueContainsNull"])
            )
        case str() if to in _TYPES:
            return _TYPES[to]
        case str() if digits := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", to):
            return pa.decimal128(int(digits[1]), int(digits[2]))
    kind = to if isinstance(to, str) else "map, with keys that are not text,"
    raise Unsupported(f"has the type {kind} in the column {name!r}")


def delta_struct(fields: Iterable[pa.Field], old: Any = None) -> dict[str, Any]:
    """A field keeps the metadata, such as a comment, that it has in the `old` struct."""
    before = {field["name"]: field for field in old.get("fields", ())} if isinstance(old, dict) else {}
    made = []
    for field in fields:
        then = before.get(field.name, {})
        metadata = {key: value for key, value in then.get("metadata", {}).items() if key != _NOTE}
        if field.metadata and NOTE in field.metadata and _LENGTH not in metadata:
            metadata[_NOTE] = field.metadata[NOTE].decode()
        to = _delta_type(field.type, then.get("type"))
        made.append({"name": field.name, "type": to, "nullable": field.nullable, "metadata": metadata})
    return {"type": "struct", "fields": made}


def _delta_type(to: pa.DataType, old: Any) -> Any:
    then = old if isinstance(old, dict) else {}
    if pa.types.is_struct(to):
        return delta_struct(to, then)
    if pa.types.is_map(to):
        value, has_nulls = _delta_type(to.item_type, then.get("valueType")), to.item_field.nullable
        return {"type": "map", "keyType": "string", "valueType": value, "valueContainsNull": has_nulls}
    if pa.types.is_list(to):
        element = _delta_type(to.value_type, then.get("elementType"))
        return {"type": "array", "elementType": element, "containsNull": to.value_field.nullable}
    return f"decimal({to.precision},{to.scale})" if pa.types.is_decimal(to) else _NAMES[to]
