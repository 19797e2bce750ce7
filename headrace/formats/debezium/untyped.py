"""JSON without schemas, where the destination's columns say what the values mean."""

import re
from collections.abc import Mapping
from typing import Any

from headrace.contracts import Reject
from headrace.contracts.columns import KEEP, Kind, Type
from headrace.formats.source_values import SourceArray
from headrace.formats.values import show

from . import scalars, times
from .schemas import MISMATCH, Placeholder

_SCHEMAS = "Set value.converter.schemas.enable=true in Connect"
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,6})?")
_PADDED_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)")
_HEX = re.compile(r"(?:[0-9a-f]{4})+")
_NUMBERS = (Kind.DECIMAL, Kind.NUMBER, Kind.INTEGER, Kind.FLOAT)
# The milliseconds of early 1973.
_LIKE_A_TIMESTAMP = 10**11
_FROM_TEXT = {
    Kind.TIMESTAMP: times.zoned_timestamp,
    Kind.LOCAL_TIMESTAMP: times.iso_timestamp,
    Kind.DATE: times.iso_date,
    Kind.TIME: times.iso_time,
    Kind.JSON: scalars.document,
}


class _Ambiguous(Exception):
    """What the value may be, and what to declare or to set instead of turning schemas on."""


class Untyped:
    """`columns` has None for a field that a declared conversion reads. A handler has no `columns`."""

    def __init__(self, placeholder: Placeholder) -> None:
        self._unchanged = placeholder.all
        self.columns: Mapping[str, Type | None] | None = None

    def convert(self, row: Mapping[str, Any], *, may_keep: bool) -> dict[str, Any]:
        converted = {}
        for field, value in row.items():
            try:
                is_kept = may_keep and value in self._unchanged
                converted[field] = KEEP if is_kept else self._field(field, value)
            except _Ambiguous as doubt:
                meaning, remedy = doubt.args
                raise Reject(
                    f"field {show(field)}: without a schema, {show(value)} {meaning}. {_SCHEMAS}, "
                    f"or {remedy.replace('FIELD', field)}."
                ) from None
            except MISMATCH:
                converted[field] = value  # Its column will say what is wrong with it.
        return converted

    def require_types(self) -> None:
        if self.columns is not None and not self.columns:
            raise Reject(
                "it has no schema, so a date would pass for an integer and a decimal for text. "
                f"{_SCHEMAS}, or give the types: create the table, or set columns."
            )

    def _field(self, field: str, value: Any) -> Any:
        if isinstance(value, dict) and value.keys() == {"scale", "value"}:
            return scalars.variable_decimal(value)
        if value is None or not self.columns:
            return value
        to = self.columns.get(field, Type(kind=Kind.UNKNOWN))
        return value if to is None else _value(to, value)


def _value(to: Type, value: Any) -> Any:
    if to.item and isinstance(value, list):
        return SourceArray(None if item is None else _value(to.item, item) for item in value)
    if type(value) is int:
        return _integer(to, value)
    if not isinstance(value, str):
        return scalars.variable_decimal(value) if isinstance(value, dict) and to.kind in _NUMBERS else value
    if to.kind in (Kind.FLOAT, Kind.NUMBER) and value in scalars.NOT_FINITE:
        return scalars.NOT_FINITE[value]
    if to.kind in _NUMBERS:
        if value in scalars.NOT_FINITE_DECIMALS or (_NUMBER.fullmatch(value) and not _may_be_base64(value)):
            return scalars.spelled_decimal(value)
        spelled = "FIELD:decimal from text, or " if _NUMBER.fullmatch(value) else ""
        raise _Ambiguous(
            "may be a decimal in base64, whose scale is only in the schema",
            "decimal.handling.mode=string in the connector, or declare it in columns as "
            f"{spelled}FIELD:decimal(12,2) from base64 with the source's scale",
        )
    if to.kind is Kind.BYTES and _HEX.fullmatch(value):
        raise _Ambiguous("may be base64 or hex", "declare it in columns as FIELD:bytes from base64")
    may_be_bytes = to.kind is Kind.ANY and len(value) % 4 == 0  # As in SQLite's BLOB.
    if may_be_bytes or (to.kind is Kind.UNKNOWN and _PADDED_BASE64.fullmatch(value)):
        raise _Ambiguous("may be text, bytes or a decimal", "declare the type of FIELD in columns")
    if to.kind is Kind.BYTES:
        return scalars.binary(value)
    return _FROM_TEXT[to.kind](value) if to.kind in _FROM_TEXT else value


def _may_be_base64(number: str) -> bool:
    return len(number) % 4 == 0 and number.isalnum()


def _integer(to: Type, value: int) -> object:
    if to.kind is Kind.DATE:
        return times.day(value)
    if to.kind in (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP, Kind.TIME):
        remedy = "time.precision.mode=isostring in the connector"
        if to.kind is not Kind.TIME:
            remedy += f", or declare it in columns as FIELD:{to.kind} from epoch_us or from epoch_ms"
        raise _Ambiguous("may count milliseconds or microseconds", remedy)
    if to.kind is Kind.OTHER:
        raise _Ambiguous("may be an interval in any unit", "interval.handling.mode=string in the connector")
    if to.kind is Kind.UNKNOWN and abs(value) >= _LIKE_A_TIMESTAMP:
        raise _Ambiguous("may be an integer or a timestamp", "declare the type of FIELD in columns")
    return value
