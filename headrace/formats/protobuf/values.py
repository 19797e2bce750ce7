"""Converts a parsed Protobuf message to plain values, with one function for each field of the schema."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from google.protobuf.descriptor import FieldDescriptor as Field

from headrace.formats import logical
from headrace.formats.cursor import utf8
from headrace.formats.errors import Malformed

from .wire import all_fields, is_map, name_of, no_symbol

Convert: TypeAlias = Callable[[Any], Any]


def _same(value: object) -> object:
    return value


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else utf8(value)  # proto2 lets any bytes pass for a string.


def _timestamp(message: Any) -> object:
    if not 0 <= message.nanos < logical.NANOSECONDS:
        raise Malformed(f"a timestamp cannot have {message.nanos} nanos")
    return logical.timestamp(message.seconds * logical.NANOSECONDS + message.nanos, per_s=logical.NANOSECONDS)


def _duration(message: Any) -> str:
    seconds, nanos = message.seconds, message.nanos
    if abs(nanos) >= logical.NANOSECONDS or seconds * nanos < 0:
        raise Malformed(f"a duration cannot have {seconds} seconds and {nanos} nanos")
    digits = f"{abs(seconds)}.{abs(nanos):09}".rstrip("0").rstrip(".")
    return f"{'-' * (seconds < 0 or nanos < 0)}{digits}s"


def _value(message: Any) -> object:
    match message.WhichOneof("kind"):
        case "struct_value":
            return _struct(message.struct_value)
        case "list_value":
            return _list(message.list_value)
        case "null_value" if message.null_value:
            raise Malformed(f"a null cannot have the number {message.null_value}")
        case "null_value" | None:
            return None
        case scalar:
            return getattr(message, scalar)


def _struct(message: Any) -> dict[str, object]:
    return {key: _value(message.fields[key]) for key in sorted(message.fields)}


def _list(message: Any) -> list[object]:
    return [_value(item) for item in message.values]


WRAPPERS = {
    f"google.protobuf.{name}Value"
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}
_WELL_KNOWN: Mapping[str, Convert] = {
    "google.protobuf.Timestamp": _timestamp,
    "google.protobuf.Duration": _duration,
    "google.protobuf.Struct": _struct,
    "google.protobuf.ListValue": _list,
    "google.protobuf.Value": _value,
    "confluent.type.Decimal": lambda message: logical.decimal(message.value, scale=message.scale),
    **dict.fromkeys(WRAPPERS, lambda message: message.value),
}


class Converters:
    def __init__(self) -> None:
        self._messages = dict(_WELL_KNOWN)

    def message(self, descriptor: Any) -> Convert:
        """A function from such a message to its value, which raises `Malformed`."""
        if descriptor.full_name in self._messages:
            return self._messages[descriptor.full_name]
        unset: dict[str, Any] = {}
        containers: dict[str, type] = {}
        converters: dict[Any, tuple[str, Convert]] = {}

        def convert_message(message: Any) -> dict[str, Any]:
            values = unset | {name: empty() for name, empty in containers.items()}
            for field, value in message.ListFields():
                name, convert = converters[field]
                try:
                    values[name] = convert(value)
                except Malformed as error:
                    raise error.in_field(name) from None
            return values

        self._messages[descriptor.full_name] = convert_message  # Before its fields, which may refer to it.
        for field in all_fields(descriptor):
            convert = self._field(field)
            converters[field] = name_of(field), convert
            if field.is_extension:
                continue  # It is in the value only when it is set.
            unset[field.name] = None
            if field.is_repeated:
                containers[field.name] = dict if is_map(field) else list
            elif not field.has_presence or (field.has_default_value and not field.containing_oneof):
                unset[field.name] = convert(field.default_value)
        return convert_message

    def _field(self, field: Any) -> Convert:
        if is_map(field):
            return partial(_map, self._item(field.message_type.fields_by_name["value"]))
        convert = self._item(field)
        if not field.is_repeated:
            return convert
        return list if convert is _same else partial(_repeated, convert)

    def _item(self, field: Any) -> Convert:
        if field.message_type:
            return self.message(field.message_type)
        if field.enum_type:
            # Reversed, so that of two aliases the first one wins.
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return partial(_symbol, field.enum_type, names)
        return _text if field.type == Field.TYPE_STRING else _same


def _symbol(enum: Any, names: Mapping[int, str], number: int) -> str:
    if number not in names:
        raise no_symbol(enum, number)
    return names[number]


def _repeated(convert: Convert, values: Any) -> list[Any]:
    items: list[Any] = []
    try:
        for value in values:
            items.append(convert(value))
    except Malformed as error:
        raise error.in_item(len(items)) from None
    return items


def _map(convert: Convert, entries: Any) -> dict[str, Any]:
    """Keys become text, as in Protobuf's JSON. Their order would differ from run to run if not sorted."""
    items = {}
    for key in sorted(entries):
        name = str(key).lower() if isinstance(key, int) else _text(key)
        try:
            items[name] = convert(entries[key])
        except Malformed as error:
            raise error.in_item(name) from None
    return items
