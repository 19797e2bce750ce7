"""The conversions that `columns` can declare. Without one, no value is ever converted."""

import base64
import binascii
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_DOWN, Context, Decimal
from itertools import repeat
from operator import add, mul
from typing import Any
from zoneinfo import ZoneInfo

from headrace.contracts import Reject
from headrace.contracts.columns import Kind, Type

from . import logical
from .errors import Malformed
from .fitting import SPELLED, DoesNotFit, Fit, fitter, spell_scalar
from .json.parser import parse_exactly

# Microseconds in each unit.
EPOCHS = {
    "epoch_s": Decimal(10**6),
    "epoch_ms": Decimal(1000),
    "epoch_us": Decimal(1),
    "epoch_ns": Decimal("0.001"),
}
# What each kind can be converted from.
SOURCES = {
    Kind.TIMESTAMP: (*EPOCHS, "text"),
    Kind.LOCAL_TIMESTAMP: tuple(EPOCHS),
    Kind.DATE: ("epoch_days", "text"),
    Kind.BYTES: ("base64",),
    Kind.TEXT: ("number",),
    **dict.fromkeys((Kind.INTEGER, Kind.FLOAT, Kind.BOOLEAN, Kind.JSON), ("text",)),
    Kind.DECIMAL: ("text", "base64"),
}
TRUNCATABLE = (Kind.TIMESTAMP, Kind.TIME, Kind.LOCAL_TIMESTAMP, Kind.DECIMAL, Kind.INTEGER)

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_INTEGERS = re.compile(r"(?:-?[0-9]{1,18},)*")
_EXACT = Context(prec=10_000)
_OUT_OF_RANGE = "is not in the years 1 to 9999"


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversion:
    """A value that has the column's kind already is left as it is."""

    source: str | None = None
    zone: str | None = None
    truncated: bool = False

    def __str__(self) -> str:
        words = (self.source and f"from {self.source}", self.zone and f"in {self.zone}")
        return " ".join(filter(None, (*words, "truncated" * self.truncated)))

    def fitter(self, declared: Type, stored: Type) -> Fit:
        """Like `fitting.fitter` for the stored type, with the conversion first."""
        fit, to = fitter(stored), stored if stored.kind is declared.kind else declared
        if self.source == "base64":
            to = declared  # Its scale is the writer's, whatever the column's is.
        return lambda value: None if (value := self.convert(to, value)) is None else fit(value)

    def convert(self, to: Type, value: Any) -> Any:
        if self.source in EPOCHS or self.source == "epoch_days":
            given, value = value, self._from_epoch(value)
            if to.kind is Kind.LOCAL_TIMESTAMP and isinstance(value, datetime) and value is not given:
                value = value.replace(tzinfo=None)
        elif self.source == "text" and isinstance(value, str):
            value = _from_text(to.kind, value)
        elif self.source == "base64" and isinstance(value, str):
            value = _from_base64(value)
            if to.kind is Kind.DECIMAL:
                value = _unscaled(value, to.scale or 0)
        elif self.source == "number" and isinstance(value, int | float | Decimal):
            value = spell_scalar(value)
        if self.truncated:
            value = _truncated(to, value)
        return _in_zone(ZoneInfo(self.zone), value) if self.zone else value

    def in_bulk(self, to: Type) -> tuple[Type, Callable[[list[Any]], list[Any]]] | None:
        """For the commonest ones: the usual type of the field, and what converts many such values at once.

        That takes no null, and raises `ValueError` or `OverflowError` unless it can vouch for them all.
        """
        if self.source in ("epoch_s", "epoch_ms", "epoch_us") and to.kind is Kind.TIMESTAMP:
            unit = timedelta(microseconds=int(EPOCHS[self.source]))
            if not to.as_text and to.scale == 6:
                return Type(kind=Kind.INTEGER), lambda ticks: list(
                    map(add, repeat(logical.UTC_1970), map(mul, repeat(unit), ticks))
                )
        if self.source == "text" and to.kind in (Kind.INTEGER, Kind.NUMBER) and to.bits == 64:
            return Type(kind=Kind.TEXT), _integers
        return None

    def _from_epoch(self, value: object) -> object:
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            value = Decimal(value)
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            return value
        number = Decimal(str(value) if isinstance(value, float) else value)
        if not number.is_finite() or number.adjusted() > 25:
            raise DoesNotFit(f"{_OUT_OF_RANGE} as {self.source}")
        ticks = _EXACT.multiply(number, EPOCHS.get(self.source or "", 1))
        if ticks != (whole := ticks.to_integral_value("ROUND_FLOOR")) and not self.truncated:
            raise DoesNotFit("has a finer fraction than the column holds")
        try:
            if self.source == "epoch_days":
                return logical.UTC_1970.date() + timedelta(days=int(whole))
            return logical.UTC_1970 + timedelta(microseconds=int(whole))
        except OverflowError:
            raise DoesNotFit(f"{_OUT_OF_RANGE} as {self.source}") from None


def _integers(texts: list[str]) -> list[int]:
    if not _INTEGERS.fullmatch(",".join(texts) + ","):
        raise ValueError("not all plain digits")
    return list(map(int, texts))


def _from_text(kind: Kind, text: str) -> object:
    if kind is Kind.JSON:
        try:
            return parse_exactly(text.encode(errors="surrogatepass"))
        except Reject as reject:
            raise DoesNotFit(f"is {reject}") from None
    if kind is Kind.BOOLEAN:
        return {"true": True, "false": False}.get(text.strip().lower(), text)
    if kind in (Kind.INTEGER, Kind.FLOAT, Kind.NUMBER, Kind.DECIMAL) and _NUMBER.fullmatch(text.strip()):
        return Decimal(text.strip())
    return text


def _from_base64(text: str) -> bytes:
    """In either alphabet, and with or without padding and line breaks."""
    packed = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(packed + "=" * (-len(packed) % 4), altchars=b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise DoesNotFit("is not base64") from None


def _unscaled(raw: bytes, scale: int) -> Decimal:
    try:
        return logical.decimal(raw, scale=scale)
    except Malformed:
        raise DoesNotFit("is out of range for a decimal") from None


def _truncated(to: Type, value: Any) -> object:
    if to.kind in SPELLED:
        text = value.isoformat() if isinstance(value, date | time) else value
        digits = 6 if to.scale is None else to.scale
        if isinstance(text, str):
            return re.sub(r"\.(\d+)", lambda found: f".{found[1][:digits]}".rstrip("."), text)
    elif to.kind is Kind.INTEGER or to.scale is not None:
        if isinstance(value, str) and to.kind is Kind.DECIMAL and _NUMBER.fullmatch(value):
            value = Decimal(value)
        if isinstance(value, float | Decimal):
            with suppress(ArithmeticError):
                return Decimal(str(value)).quantize(Decimal(1).scaleb(-(to.scale or 0)), ROUND_DOWN, _EXACT)
    return value


def _in_zone(zone: ZoneInfo, value: object) -> object:
    try:
        local = fitter(Type(kind=Kind.LOCAL_TIMESTAMP))(value)
    except DoesNotFit:
        return value
    if isinstance(value, str) and re.search(r"\.\d{6}0*[1-9]", value):
        raise DoesNotFit("has a finer fraction than the column holds")
    earlier, later = local.replace(tzinfo=zone), local.replace(tzinfo=zone, fold=1)
    if earlier.utcoffset() != later.utcoffset():
        times = "twice" if earlier.utcoffset() > later.utcoffset() else "never"
        raise DoesNotFit(f"is a time that the clocks of {zone.key} show {times}")
    try:
        return earlier.astimezone(UTC)
    except OverflowError:
        raise DoesNotFit(_OUT_OF_RANGE) from None
