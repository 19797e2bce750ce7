"""Debezium's numbers, bytes and documents, from JSON or Avro. Each raises for a value of another type."""

import binascii
import math
import struct
from collections.abc import Mapping
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

import msgspec

from headrace.contracts import Reject
from headrace.formats.source_values import JsonText, Outlier, SourceNaN
from headrace.formats.values import SchemaDecimal

NOT_FINITE = {"NaN": SourceNaN("nan"), "Infinity": math.inf, "-Infinity": -math.inf}
# As decimal.handling.mode=string has them.
NOT_FINITE_DECIMALS = {
    "NAN": Outlier("NaN"),
    "POSITIVE_INFINITY": Outlier("Infinity"),
    "NEGATIVE_INFINITY": Outlier("-Infinity"),
}
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
# Just more than PostgreSQL's longest. Converting a number takes the square of its length.
_MOST_DECIMAL_BYTES = 1 << 16
_MOST_SCALE = 1 << 18
_SHORT_DECIMAL_CHARACTERS = 64
_SINGLE = struct.Struct("<f")
_CHECK_JSON = msgspec.json.Decoder(msgspec.Raw).decode


def binary(value: str | bytes) -> bytes:
    return value if isinstance(value, bytes) else binascii.a2b_base64(value, strict_mode=True)


def decimal(value: Any, scale: int) -> Decimal:
    if (
        type(value) is str
        and len(value) <= _SHORT_DECIMAL_CHARACTERS
        and -_MOST_SCALE <= scale <= _MOST_SCALE
    ):
        unscaled = int.from_bytes(binascii.a2b_base64(value, strict_mode=True), signed=True)
        return SchemaDecimal(f"{unscaled}e{-scale}")
    if not isinstance(value, str | bytes):  # With decimal.format=NUMERIC, and in headers.
        number = Decimal(str(value))
        padded = number.quantize(Decimal(1).scaleb(-scale), context=_EXACT) if number.adjusted() < 1000 else 0
        return SchemaDecimal(padded if padded == number else number)
    if len(raw := binary(value)) > _MOST_DECIMAL_BYTES or abs(scale) > _MOST_SCALE:
        raise ValueError("it has more digits than any database holds")
    return SchemaDecimal(Decimal(int.from_bytes(raw, signed=True)).scaleb(-scale, _EXACT))


def variable_decimal(value: Mapping[str, Any]) -> Decimal:
    number = decimal(value["value"], value["scale"])
    # Debezium strips zeros, so 100 comes as 1E+2.
    return number if value["scale"] >= 0 else SchemaDecimal(number.quantize(1, context=_EXACT))


def spelled_decimal(text: str) -> Decimal | Outlier:
    return NOT_FINITE_DECIMALS.get(text) or SchemaDecimal(text)


def double(value: Any) -> float:
    if isinstance(value, str):
        return NOT_FINITE[value]
    return float(value) if value == value else NOT_FINITE["NaN"]


def single(value: Any) -> float:
    """In its shortest digits, which Avro does not give and Java does not always."""
    if not math.isfinite(number := double(value)):
        return number
    packed = _SINGLE.pack(number)
    for digits in range(6 if abs(number) > 1e-37 else 1, 10):
        near = float(f"{number:.{digits}g}")
        if abs(near) <= 3.4028235e38 and _SINGLE.pack(near) == packed:
            return near
    return number


def bits(value: str | bytes, length: int) -> str:
    """A `length` of 0 is for a varying one, whose leading zeros Debezium has dropped."""
    raw = binary(value)
    return format(int.from_bytes(raw, "little"), f"0{length}b") if raw or length else ""


def document(text: str) -> JsonText:
    _CHECK_JSON(text)
    return JsonText(text)


def point(value: Mapping[str, Any]) -> str:
    if value.get("srid"):
        raise Reject("a point would lose its SRID. Send the envelope, from which it is stored as JSON")
    return f"({double(value['x'])!r},{double(value['y'])!r})"
