"""A value as a column's type holds it, or the reason why it would not arrive unchanged."""

import base64
import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache, partial
from typing import Annotated, Any
from uuid import UUID

import msgspec
from msgspec import Meta

from headrace.contracts.columns import NESTED, Kind, Type

from .source_values import JsonText, Outlier, SourceArray, SourceNaN
from .values import SchemaDecimal, as_double, is_single, show

Fit = Callable[[Any], Any]


def _reader(python_type: Any) -> Callable[[bytes | msgspec.Raw], Any]:
    return msgspec.json.Decoder(python_type | None).decode


# For each kind that travels as text: what reads that text as a JSON value, and what to call it.
SPELLED = {
    Kind.TIMESTAMP: (_reader(Annotated[datetime, Meta(tz=True)]), "an RFC 3339 timestamp with a zone"),
    Kind.LOCAL_TIMESTAMP: (_reader(Annotated[datetime, Meta(tz=False)]), "a timestamp without a zone"),
    Kind.DATE: (_reader(date), "a date such as 2026-01-31"),
    Kind.TIME: (_reader(Annotated[time, Meta(tz=False)]), "a time of day without a zone"),
    Kind.UUID: (_reader(UUID), "a UUID"),
}

_PLAIN_TEXT = Type(kind=Kind.TEXT)
_FRACTION = re.compile(r"\.(\d*[1-9])")
_PLAIN_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_NUMERAL = re.compile(r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")
_ESCAPED_NUL = re.compile(r"(?<!\\)(\\\\)*\\u0000")
# PostgreSQL's bounds on either side of the point. They also keep 1e999999999 from being written out.
_MOST_WHOLE_DIGITS, _MOST_FRACTION_DIGITS = 131072, 16383
_JSON_SCALARS = (str, int, type(None), date, time, UUID, msgspec.Raw)
_JSON = msgspec.json.Encoder(decimal_format="number", enc_hook=Decimal)  # The hook is for a `SchemaDecimal`.


class DoesNotFit(ValueError):
    """The text ends a sentence that starts with the value."""


@lru_cache(maxsize=4096)
def fitter(to: Type) -> Fit:
    """A function that converts a value other than None, or raises `DoesNotFit`."""
    if to.kind in NESTED:
        return _nested_fitter(to)
    fit = partial(_FITS[to.kind], to)
    if not to.holds_numerals:
        return lambda value: _no_numeral(fit(value))
    # The commonest values skip the full check, which would take most of the time of a row.
    if to.kind is Kind.INTEGER:
        least, most = -(1 << to.bits - 1), (1 << to.bits - 1) - 1
        return lambda value: value if type(value) is int and least <= value <= most else fit(value)
    if to.kind is Kind.TEXT and to.length is None:
        return lambda value: value if type(value) is str and value.isprintable() else fit(value)
    if to.kind in (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP) and to.scale in (None, 6):
        zone, keep = UTC if to.kind is Kind.TIMESTAMP else None, not to.as_text
        return lambda value: (
            (value if keep else value.isoformat())
            if type(value) is datetime and value.tzinfo is zone
            else fit(value)
        )
    return fit


def fits(to: Type, value: object) -> bool:
    try:
        fitter(to)(value)
    except DoesNotFit:
        return False
    return True


def spell_scalar(value: float | Decimal) -> str:
    """A number or a boolean as text."""
    return (
        str(value).lower()
        if isinstance(value, bool)
        else str(Decimal(value) if isinstance(value, int) else value)
    )


def _no_numeral(value: object) -> object:
    if isinstance(value, str) and _NUMERAL.fullmatch(value):
        raise DoesNotFit("is text that the column would turn into a number")
    return value


def _unknown(to: Type, value: object) -> None:
    raise DoesNotFit("fits no type of column")


def _boolean(to: Type, value: object) -> bool:
    if not isinstance(value, bool):
        raise DoesNotFit("is not true or false")
    return value


def _exactly(value: object, expected: str) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise DoesNotFit(f"is not {expected}")
    return Decimal(float.__repr__(value) if isinstance(value, float) else value)


def _integer(to: Type, value: Any) -> int:
    if type(value) is not int:
        value = _exactly(value, "an integer")
        if not value.is_finite() or value != value.to_integral_value():
            raise DoesNotFit("is not an integer")
    bound = 1 << to.bits - 1
    if not -bound <= value < bound:
        raise DoesNotFit(f"is out of range for a {to.bits}-bit integer")
    return int(value)


def _float(to: Type, value: object) -> Any:
    double = float(value) if isinstance(value, float) else as_double(_exactly(value, "a number"))
    # Past 2^53 an integer is an id or a count, and its neighbours would not be told apart.
    if double is None or (isinstance(value, int) and abs(value) > 1 << (53 if to.bits == 64 else 24)):
        raise DoesNotFit(f"would be rounded in a {to.bits}-bit float")
    every_digit_counts = isinstance(value, Decimal if to.shortest_only else SchemaDecimal)
    if every_digit_counts and math.isfinite(double) and Decimal(repr(double)) != value:
        raise DoesNotFit(f"would be rounded in a {to.bits}-bit float")
    if to.bits == 32 and not is_single(double):
        raise DoesNotFit("would be rounded in a 32-bit float")
    if not to.holds_nan and math.isnan(double):
        if isinstance(value, SourceNaN):
            return "NaN"
        raise DoesNotFit("would be stored as null")
    return double


def _number(to: Type, value: object) -> Any:
    if isinstance(value, int) and not isinstance(value, bool):
        return _integer(to, value)
    if isinstance(double := _float(to, value), str):
        return double
    # Such a column stores a whole double as an integer: the one that was written, not the double's own.
    return _integer(to, value) if 2**53 < abs(double) < 2**63 else double


def _decimal(to: Type, value: object) -> Decimal | str:
    if isinstance(value, Outlier):
        return _outlier(to, value)
    # Money often travels as text. Where someone chose the type, they meant that to be read.
    spelled = isinstance(value, str) and not to.numbers_only and _PLAIN_DECIMAL.fullmatch(value)
    number = Decimal(spelled[0]) if spelled else _exactly(value, "a number")
    if not number.is_finite():
        raise DoesNotFit("is not a finite number")
    _, digits, exponent = number.as_tuple()
    written = -int(exponent)
    if written > _MOST_FRACTION_DIGITS or number.adjusted() >= _MOST_WHOLE_DIGITS:
        raise DoesNotFit("is out of range for a decimal")
    if to.length is not None and to.scale is not None and number:
        zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
        if written - zeros > to.scale:
            raise DoesNotFit(f"would be rounded in a decimal({to.length},{to.scale})")
        if number.adjusted() >= to.length - to.scale:
            raise DoesNotFit(f"is out of range for a decimal({to.length},{to.scale})")
    return str(number) if to.as_text else number


def _text(to: Type, value: object) -> str:
    if to.spells and isinstance(value, int | float | Decimal):
        value = spell_scalar(value)
    if not isinstance(value, str):
        if not isinstance(value, date | time | UUID):
            raise DoesNotFit("is not text")
        value = str(value) if isinstance(value, UUID) else value.isoformat()
    if to.length is not None and len(value) > to.length:
        raise DoesNotFit(f"is longer than the column's {to.length} characters")
    if not to.holds_nul and "\0" in value:
        raise DoesNotFit("has a NUL character, which the column cannot hold")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise DoesNotFit("has half a surrogate pair, so it is not Unicode text") from None
    return str.__str__(value)  # The value of an enum, where `str` could give its name.


def _bytes(to: Type, value: object) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise DoesNotFit("is not bytes")
    return bytes(value)


def _within_scale(to: Type, text: str) -> str:
    if (
        to.scale is not None
        and "." in text
        and any(len(digits) > to.scale for digits in _FRACTION.findall(text))
    ):
        raise DoesNotFit(f"would be rounded to {to.scale} digits after the point")
    return text


def _outlier(to: Type, value: Outlier) -> str:
    if not (to.holds_outliers or to.as_text):
        raise DoesNotFit(f"is out of range for the column's {to.kind}")
    return _within_scale(to, str(value))


def _spelled(to: Type, value: object) -> object:
    if isinstance(value, Outlier):
        return _outlier(to, value)
    read, expected = SPELLED[to.kind]
    try:
        text = _text(to, value)
        parsed = read(_JSON.encode(text))
    except (DoesNotFit, msgspec.ValidationError):
        raise DoesNotFit(f"is not {expected}") from None
    _within_scale(to, text)
    return text if to.as_text else parsed


def _json(to: Type, value: object) -> str:
    if isinstance(value, Outlier | SourceArray):
        value = value.for_json() if isinstance(value, SourceArray) else str(value)
    try:
        if isinstance(value, JsonText):
            text = str(value)
        else:
            text = _JSON.encode(_with_base64(value) if _require_json(value) else value).decode()
    except DoesNotFit:
        raise
    except (TypeError, ValueError, msgspec.EncodeError) as error:
        raise DoesNotFit(f"cannot be written as JSON: {error}") from None
    except RecursionError:
        raise DoesNotFit("is nested too deep") from None
    if not to.holds_nul and "\\u0000" in text and _ESCAPED_NUL.search(text):
        raise DoesNotFit("has a NUL character, which the column cannot hold")
    return text


def _require_json(value: object) -> bool:
    """Refuse what the encoder would quietly change: NaN to null, and a key of 1 to "1".

    Returns whether it holds bytes, which the encoder would pass off as text.
    """
    has_bytes = False
    if isinstance(value, dict):
        for name, item in value.items():
            if not isinstance(name, str):
                raise DoesNotFit(f"has the key {show(name)}, and JSON keys are text")
            has_bytes |= _require_json(item)
    elif isinstance(value, list | tuple):
        for item in value:
            has_bytes |= _require_json(item)
    elif isinstance(value, float | Decimal):
        if not Decimal(value).is_finite():
            raise DoesNotFit(f"holds {value}, which JSON cannot")
    elif not isinstance(value, _JSON_SCALARS) and not (has_bytes := isinstance(value, bytes)):
        raise DoesNotFit(f"holds a {type(value).__name__}, which JSON cannot")
    return has_bytes


def _with_base64(value: object) -> object:
    if isinstance(value, dict):
        return {name: _with_base64(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_base64(item) for item in value]
    return {"base64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value


def _nested_fitter(to: Type) -> Fit:
    if to.kind is Kind.STRUCT:
        return partial(_struct, {name: fitter(its_type) for name, its_type in to.fields})
    assert to.item is not None
    return partial(_array if to.kind is Kind.ARRAY else _map, fitter(to.item))


def _part(fit: Fit, value: object, name: str | None = None) -> object:
    try:
        return None if value is None else fit(value)
    except DoesNotFit as reason:
        where = "" if name is None else f" in {show(name)}"
        raise DoesNotFit(f"holds {show(value)}{where}, which {reason}") from None


def _array(fit: Fit, value: object) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise DoesNotFit("is not an array")
    items = [_part(fit, item) for item in value]
    if isinstance(value, SourceArray) and Outlier in map(type, value):  # A list has items of one type.
        return [None if item is None else str(item) for item in items]
    return items


def _map(fit: Fit, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise DoesNotFit("is not an object")
    for key in value:
        if not (isinstance(key, str) and fits(_PLAIN_TEXT, key)):
            raise DoesNotFit(f"has the key {show(key)}, and a map's keys are text")
    return {key: _part(fit, item, key) for key, item in value.items()}


def _struct(fields: Mapping[str, Fit], value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise DoesNotFit("is not an object")
    for name in value.keys() - fields.keys():
        if value[name] is not None:
            raise DoesNotFit(f"has the field {show(name)}, which the column lacks")
    return {name: _part(fit, value.get(name), name) for name, fit in fields.items()}


def _any(to: Type, value: object) -> object:
    if isinstance(value, bool | bytes):
        return value
    if isinstance(value, int | float | Decimal):
        return _number(to, value)
    return _json(to, value) if isinstance(value, dict | list | tuple) else _text(to, value)


def _other(to: Type, value: object) -> str:
    return _within_scale(to, _text(to, value))


_FITS: Mapping[Kind, Callable[[Type, Any], Any]] = {
    Kind.UNKNOWN: _unknown,
    Kind.BOOLEAN: _boolean,
    Kind.INTEGER: _integer,
    Kind.FLOAT: _float,
    Kind.NUMBER: _number,
    Kind.DECIMAL: _decimal,
    Kind.TEXT: _text,
    Kind.BYTES: _bytes,
    Kind.JSON: _json,
    Kind.ANY: _any,
    Kind.OTHER: _other,
    **dict.fromkeys(SPELLED, _spelled),
}
