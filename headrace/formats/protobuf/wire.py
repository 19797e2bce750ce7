"""Checks a Protobuf payload for what the library would drop, or refuse without naming the field.

The library keeps quiet about an unknown field, the bits that an int32 has no room for, and the first of two
values for one field. Each of those makes the message serialize differently, so only then is this walk needed.
"""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from headrace.formats.cursor import Cursor, utf8
from headrace.formats.errors import Malformed, NotInSchema

_VARINT, _FIXED64, _DELIMITED, _GROUP, _END_OF_GROUP, _FIXED32 = range(6)
_WIRE_TYPES = {
    **dict.fromkeys([Field.TYPE_DOUBLE, Field.TYPE_FIXED64, Field.TYPE_SFIXED64], _FIXED64),
    **dict.fromkeys([Field.TYPE_FLOAT, Field.TYPE_FIXED32, Field.TYPE_SFIXED32], _FIXED32),
    **dict.fromkeys([Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE], _DELIMITED),
    Field.TYPE_GROUP: _GROUP,
}
_BOUNDS = {Field.TYPE_BOOL: 2, Field.TYPE_UINT32: 2**32, Field.TYPE_SINT32: 2**32}


def is_map(field: Any) -> bool:
    return bool(field.is_repeated and field.message_type and field.message_type.GetOptions().map_entry)


def all_fields(descriptor: Any) -> list[Any]:
    """A message's own fields, then the extensions of it that the schema defines."""
    extensions = descriptor.file.pool.FindAllExtensions(descriptor) if descriptor.extension_ranges else ()
    return [*descriptor.fields, *sorted(extensions, key=lambda field: field.number)]


def name_of(field: Any) -> str:
    """An extension is named as in Protobuf's JSON, so that it cannot clash with a field."""
    return f"[{field.full_name}]" if field.is_extension else str(field.name)


class Walk(Cursor):
    """`allowance` bounds the fields of all the messages, sent or not: each one takes memory."""

    __slots__ = ("_allowance", "_most_levels")

    def __init__(self, payload: bytes, *, most_levels: int, allowance: int) -> None:
        super().__init__(payload)
        self._most_levels = most_levels
        self._allowance = allowance

    def message(self, descriptor: Any, depth: int = 1, group: int | None = None) -> object:
        """Raises `Malformed`. Returns the value of field 1 if it is a scalar: the key of a map's entry."""
        if depth > self._most_levels:
            raise Malformed(f"it is nested deeper than the {self._most_levels} levels that Protobuf allows")
        self._allowance -= len(descriptor.fields) + 1
        if self._allowance < 0:
            raise Malformed("its messages have more fields, sent or not, than max_record_bytes allows")
        fields = descriptor.fields_by_number
        first: object = None
        seen: dict[object, str] = {}
        while self.at < self.end or group is not None:
            number, wire_type = divmod(self.varint(), 8)
            if wire_type == _END_OF_GROUP and number == group:
                break
            field = fields[number] if number in fields else _extension(descriptor, number)
            try:
                value = self._field(field, wire_type, depth)
                _require_first(field, value, seen)
            except Malformed as error:
                raise error.in_field(name_of(field)) from None
            first = value if number == 1 else first
        return first

    def _field(self, field: Any, wire_type: int, depth: int) -> object:
        expected = _WIRE_TYPES.get(field.type, _VARINT)
        packed = field.is_repeated and wire_type == _DELIMITED and expected not in (_DELIMITED, _GROUP)
        if wire_type != expected and not packed:
            raise Malformed("it was written as another type than the schema gives it")
        if wire_type == _GROUP:
            return self.message(field.message_type, depth + 1, field.number)
        if not (packed or field.type == Field.TYPE_MESSAGE):
            return self._scalar(field, expected)
        length, outer_end = self.varint(), self.end
        if length > outer_end - self.at:
            raise self.misfit(length, outer_end - self.at)
        self.end = self.at + length
        value = None if packed else self.message(field.message_type, depth + 1)
        while self.at < self.end:
            self._scalar(field, expected)
        self.end = outer_end
        return value

    def _scalar(self, field: Any, wire_type: int) -> object:
        if wire_type == _DELIMITED:
            raw = self.take(self.varint())
            return utf8(raw) if field.type == Field.TYPE_STRING else raw
        if wire_type != _VARINT:
            return int.from_bytes(self.take(8 if wire_type == _FIXED64 else 4))
        number = self.varint()
        if field.type in (Field.TYPE_INT32, Field.TYPE_ENUM):
            number -= (number >> 63) << 64
            if not -(2**31) <= number < 2**31:
                raise NotInSchema(f"{number} is out of range for its type")
            if field.enum_type and number not in field.enum_type.values_by_number:
                raise no_symbol(field.enum_type, number)
        elif number >= _BOUNDS.get(field.type, 2**64):
            raise NotInSchema("its value is out of range for its type")
        return number


def no_symbol(enum: Any, number: int) -> Malformed:
    return NotInSchema(f"{enum.full_name} has no value number {number}")


def _extension(descriptor: Any, number: int) -> Any:
    for field in all_fields(descriptor):
        if field.number == number:
            return field
    what = f"{descriptor.full_name} has no field number {number}"
    raise NotInSchema(what) if number else Malformed(f"{what}, so this is probably not bare Protobuf")


def _require_first(field: Any, value: object, seen: dict[object, str]) -> None:
    if not field.is_repeated:
        slot = field.containing_oneof.name if field.containing_oneof else field.number
        if slot in seen:
            same = seen[slot] == field.name
            raise Malformed("it appears twice" if same else f"{seen[slot]!r} of the same oneof is set too")
        seen[slot] = field.name
    elif is_map(field):
        key = field.number, value or None  # A key that is left out is the default one.
        if key in seen:
            raise Malformed("a key appears twice")
        seen[key] = field.name
