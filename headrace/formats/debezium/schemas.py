"""Kafka Connect's schemas: the column type of each field, and what converts its values."""

import binascii
import hashlib
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from headrace.contracts import Reject
from headrace.contracts.columns import KEEP, Kind, Type
from headrace.formats import logical
from headrace.formats.errors import Malformed
from headrace.formats.source_values import SourceArray
from headrace.formats.values import show

from . import scalars, times

Convert = Callable[[Any], Any]
# What a converter raises for a value that is not as its schema says.
MISMATCH = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError, Malformed)
_MOST_BITS, _MOST_DIGITS = 1 << 16, 1000


class ConnectSchema(msgspec.Struct):
    type: str
    field: str = ""
    name: str | None = None
    parameters: dict[str, str] | None = None
    fields: list["ConnectSchema"] = []
    items: "ConnectSchema | None" = None
    values: "ConnectSchema | None" = None

    def part(self, field: str) -> "ConnectSchema | None":
        return next((each for each in self.fields if each.field == field), None)


class Reading(NamedTuple):
    type: Type
    convert: Convert | None = None


def _as(kind: Kind, source_type: str, convert: Convert | None = None, **details: Any) -> Reading:
    return Reading(Type(kind=kind, source_type=source_type, **details), convert)


def _in_units(name: str, kind: Kind, source_type: str, convert: Callable[..., Any]) -> dict[str, Reading]:
    units = {"": 10**3, "Micro": 10**6, "Nano": 10**9}
    return {
        f"io.debezium.time.{unit}{name}": _as(kind, source_type, partial(convert, per_s=per_s))
        for unit, per_s in units.items()
    }


_TIMESTAMP, _TIME = "timestamp without time zone", "time without time zone"
_JSON = _as(Kind.JSON, "jsonb")
_POINT = _as(Kind.TEXT, "point", scalars.point)
_PLAIN: Mapping[str, Reading] = {
    "boolean": _as(Kind.BOOLEAN, "boolean"),
    "int8": _as(Kind.INTEGER, "smallint"),
    "int16": _as(Kind.INTEGER, "smallint"),
    "int32": _as(Kind.INTEGER, "integer"),
    "int64": _as(Kind.INTEGER, "bigint"),
    **dict.fromkeys(["float", "float32"], _as(Kind.FLOAT, "real", scalars.single)),
    **dict.fromkeys(["double", "float64"], _as(Kind.FLOAT, "double precision", scalars.double)),
    "string": _as(Kind.TEXT, "text"),
    "bytes": _as(Kind.BYTES, "bytea", scalars.binary),
}
_NAMED: dict[str, Reading] = {
    **_in_units("Timestamp", Kind.LOCAL_TIMESTAMP, _TIMESTAMP, times.timestamp),
    **_in_units("Time", Kind.TIME, _TIME, times.time_of_day),
    **_in_units("Duration", Kind.TEXT, "interval", times.duration),
    "io.debezium.time.Date": _as(Kind.DATE, "date", times.day),
    "io.debezium.time.ZonedTimestamp": _as(Kind.TIMESTAMP, "timestamp with time zone", times.zoned_timestamp),
    "io.debezium.time.ZonedTime": _as(Kind.TEXT, "time with time zone"),
    "io.debezium.time.Interval": _as(Kind.TEXT, "interval"),
    "io.debezium.time.IsoDate": _as(Kind.DATE, "date", times.iso_date),
    "io.debezium.time.IsoTime": _as(Kind.TIME, _TIME, times.iso_time),
    "io.debezium.time.IsoTimestamp": _as(Kind.LOCAL_TIMESTAMP, _TIMESTAMP, times.iso_timestamp),
    "io.debezium.data.Uuid": _as(Kind.UUID, "uuid", logical.uuid),
    "io.debezium.data.Json": _as(Kind.JSON, "jsonb", scalars.document),
    "io.debezium.data.VariableScaleDecimal": _as(Kind.DECIMAL, "numeric", scalars.variable_decimal),
}
_NAMED |= {
    f"org.apache.kafka.connect.data.{name}": _NAMED[f"io.debezium.time.{name}"]
    for name in ("Date", "Time", "Timestamp")
}
_BY_CONNECTOR: Mapping[tuple[str, str], Reading] = {
    # Its TIME goes from -838 to 838 hours.
    ("mysql", "io.debezium.time.MicroTime"): _NAMED["io.debezium.time.MicroDuration"],
    ("mariadb", "io.debezium.time.MicroTime"): _NAMED["io.debezium.time.MicroDuration"],
    ("postgresql", "io.debezium.data.geometry.Point"): _POINT,
    ("", "io.debezium.data.geometry.Point"): _POINT,  # An unwrapped row's schema names no connector.
}
# Types that travel as plain text. Only column.propagate.source.type tells them apart.
_PROPAGATED: Mapping[str, Reading] = {
    **dict.fromkeys(["numeric", "decimal"], _as(Kind.DECIMAL, "numeric", scalars.spelled_decimal)),
    **{
        name: _as(Kind.TEXT, name)
        for name in ("inet", "cidr", "macaddr", "macaddr8", "int4range", "int8range", "numrange")
    },
    **{name: _as(Kind.TEXT, name) for name in ("daterange", "tsrange", "tstzrange")},
}


class Placeholder:
    """What Debezium puts in place of a TOAST value that did not change, for each type."""

    def __init__(self, text: str) -> None:
        self.text = text
        raw = bytes.fromhex(text[4:]) if text.startswith("hex:") else text.encode()
        encoded = binascii.b2a_base64(raw, newline=False).decode()
        uuid = str(UUID(bytes=hashlib.md5(raw, usedforsecurity=False).digest(), version=3))
        self.by_type: Mapping[str, tuple[Any, ...]] = {
            "string": (text, json.dumps({text: text}, separators=(",", ":"))),
            "bytes": (encoded, raw),
            "array": (list(raw), [text], [uuid], [encoded], [raw]),
            "map": ({text: text},),
        }
        self.all = tuple(form for forms in self.by_type.values() for form in forms)


class RowSchema:
    """Converts the rows, or the keys, that were written with one struct."""

    def __init__(self, struct: ConnectSchema, connector: str, placeholder: Placeholder) -> None:
        self.name = struct.name or ""
        self.types: dict[str, Type] = {}
        self._steps: list[tuple[str, Convert | None, tuple[Any, ...]]] = []
        for each in struct.fields:
            self.types[each.field], convert = _reading(each, connector)
            unchanged = () if connector in ("mysql", "mariadb") else placeholder.by_type.get(each.type, ())
            if convert or unchanged:
                self._steps.append((each.field, convert, unchanged))

    def convert(self, row: dict[str, Any], *, may_keep: bool) -> None:
        """In place. Raises `Reject`."""
        for field, convert, unchanged in self._steps:
            if (value := row.get(field)) is None:
                continue
            if may_keep and value in unchanged:
                row[field] = KEEP
            elif convert:
                try:
                    row[field] = convert(value)
                except MISMATCH:
                    to = self.types[field]
                    raise Reject(
                        f"field {show(field)}: {show(value)} is not what its schema says, "
                        f"which is {(to.item or to).source_type}{'[]' * bool(to.item)}"
                    ) from None


def _reading(schema: ConnectSchema, connector: str) -> Reading:
    name, parameters = schema.name or "", schema.parameters or {}
    declared = parameters.get("__debezium.source.column.type", "").lower().lstrip("_")
    if name == "io.debezium.data.Json" and declared == "json" and connector == "postgresql":
        return _as(Kind.JSON, "json", scalars.document)
    if found := _BY_CONNECTOR.get((connector, name)) or _NAMED.get(name):
        return found
    if name == "org.apache.kafka.connect.data.Decimal":
        return _decimal(int(parameters["scale"]), int(parameters.get("connect.decimal.precision", 0)))
    if name == "io.debezium.data.Bits":
        length = int(parameters.get("length", 0))
        is_fixed = 0 < length <= _MOST_BITS and declared != "varbit"
        return _as(Kind.TEXT, "bit varying", partial(scalars.bits, length=length * is_fixed))
    if schema.type == "string" and declared in _PROPAGATED:
        return _PROPAGATED[declared]
    if schema.type == "array" and schema.items:
        to, convert = _reading(schema.items, connector)
        if to.item:
            return _JSON
        return Reading(Type(kind=Kind.ARRAY, item=to), partial(_array, convert))
    return _PLAIN.get(schema.type) or _JSON._replace(convert=_nested if schema.type == "struct" else None)


def _decimal(scale: int, digits: int) -> Reading:
    convert = partial(scalars.decimal, scale=scale)
    if 0 <= scale <= digits and 0 < digits <= _MOST_DIGITS:
        return _as(Kind.DECIMAL, f"numeric({digits},{scale})", convert, length=digits, scale=scale)
    return _as(Kind.DECIMAL, "numeric", convert)


def _array(convert: Convert | None, items: object) -> SourceArray:
    if not isinstance(items, list):
        raise TypeError("not an array")
    return SourceArray((None if item is None else convert(item) for item in items) if convert else items)


def _nested(value: Mapping[str, Any]) -> dict[str, Any]:
    """A geometry, say. Its bytes are base64, whether it came as JSON or as Avro."""
    return {
        name: binascii.b2a_base64(part, newline=False).decode() if isinstance(part, bytes) else part
        for name, part in value.items()
    }
