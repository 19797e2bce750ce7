"""Facts about single values that formats and columns share."""

import math
import struct
from decimal import Decimal

_LONGEST_SHOWN = 60


class SchemaDecimal(Decimal):
    """A number that its writer's schema calls a decimal, so that every digit of it counts."""

    __slots__ = ()


def show(value: object) -> str:
    """A value in a few words, for the cause of a dead letter."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, dict | list | tuple):
        return "an object" if isinstance(value, dict) else "an array"
    if isinstance(value, str | bytes):
        return repr(value[:_LONGEST_SHOWN]) + "..." * (len(value) > _LONGEST_SHOWN)
    text = str(Decimal(value) if isinstance(value, int) else value)  # An int may be too long for `str`.
    return text[:_LONGEST_SHOWN] + "..." * (len(text) > _LONGEST_SHOWN)


def exact_number(literal: str) -> float | Decimal:
    """A float if it prints as the same number, so that a decimal column still gets every digit."""
    if len(literal) <= 15 and "e" not in literal and "E" not in literal:
        return float(literal)
    number, double = Decimal(literal), float(literal)
    return double if Decimal(repr(double)) == number else number


def as_double(number: Decimal) -> float | None:
    """The double that `number` spells, or None if every double would print as some other number.

    Writers print a double with the fewest digits that tell it apart, or with a fixed count of them, so both
    0.1 and 0.10000000000000001 spell the same one. 0.10000000000000002 spells its neighbour, and
    0.100000000000000001 none.
    """
    if number.is_nan():
        return math.nan
    double = float(number)
    if Decimal(repr(double)) == number:
        return double
    digits = len(number.as_tuple().digits)
    return double if Decimal(f"{double:.{digits - 1}e}") == number else None


def is_single(double: float) -> bool:
    """Whether a 32-bit float holds `double`, or prints as it."""
    try:
        single = _to_single(double)
        if single == double or math.isnan(single):
            return True
        spellings = (float(f"{single:.{digits}e}") for digits in range(9))
        return double == next(near for near in spellings if _to_single(near) == single)
    except OverflowError:
        return False


def _to_single(double: float) -> float:
    return float(struct.unpack("<f", struct.pack("<f", double))[0])


def is_deeper(value: object, limit: int) -> bool:
    """Whether more than `limit` objects and arrays lie one inside the other."""
    level = [value]
    for _ in range(limit + 1):
        if not (nests := [item for item in level if isinstance(item, dict | list | tuple)]):
            return False
        level = [item for nest in nests for item in (nest.values() if isinstance(nest, dict) else nest)]
    return True
