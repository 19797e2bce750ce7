"""The column types of a Protobuf message's fields, which match the values that `values` gives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor as Field

from headrace.contracts.columns import Kind, Type
from headrace.formats.field_types import JSON, Collection, Struct, TypeBuilder

from .values import WRAPPERS
from .wire import all_fields, is_map, name_of

_UINT64 = Type(kind=Kind.DECIMAL, length=20, scale=0)
_KINDS = {
    Field.CPPTYPE_BOOL: Kind.BOOLEAN,
    Field.CPPTYPE_ENUM: Kind.TEXT,
    **dict.fromkeys([Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE], Kind.FLOAT),
    **dict.fromkeys([Field.CPPTYPE_INT32, Field.CPPTYPE_UINT32, Field.CPPTYPE_INT64], Kind.INTEGER),
}
_WELL_KNOWN = {
    "google.protobuf.Timestamp": Type(kind=Kind.TIMESTAMP),
    "google.protobuf.Duration": Type(kind=Kind.TEXT),
    "google.protobuf.Struct": JSON,
    "google.protobuf.ListValue": JSON,
    "google.protobuf.Value": JSON,
    "confluent.type.Decimal": Type(kind=Kind.DECIMAL),
}


class _Part(NamedTuple):
    """A field, or one item of a repeated field."""

    field: Any
    is_item: bool = False


def field_types(descriptor: Any) -> dict[str, Type]:
    if descriptor.full_name in _WELL_KNOWN or descriptor.full_name in WRAPPERS:
        return {}  # Its value does not have the message's fields.
    types = TypeBuilder(_describe).field_types(Struct(descriptor.full_name, _parts(descriptor)))
    # Most uint64 fields hold small numbers, for which a column of integers serves better.
    return {name: to for name, to in types.items() if to is not _UINT64}


def _parts(descriptor: Any) -> Iterator[tuple[str, _Part]]:
    for field in all_fields(descriptor):
        yield name_of(field), _Part(field)


def _describe(part: _Part) -> Type | Struct[_Part] | Collection[_Part]:
    field = part.field
    if is_map(field):
        return Collection(Kind.MAP, _Part(field.message_type.fields_by_name["value"]))
    if field.is_repeated and not part.is_item:
        return Collection(Kind.ARRAY, _Part(field, is_item=True))
    if message := field.message_type:
        if message.full_name in WRAPPERS:
            return _describe(_Part(message.fields_by_name["value"]))
        return _WELL_KNOWN.get(message.full_name) or Struct(message.full_name, _parts(message))
    if field.cpp_type == Field.CPPTYPE_UINT64:
        return _UINT64
    if field.cpp_type == Field.CPPTYPE_STRING:
        return Type(kind=Kind.TEXT if field.type == Field.TYPE_STRING else Kind.BYTES)
    return Type(kind=_KINDS[field.cpp_type])
