"""Converts encoded numbers and bytes to decimals, dates, times and UUIDs. Nothing is rounded."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

from .errors import Malformed
from .values import SchemaDecimal, show

NANOSECONDS = 10**9
# PostgreSQL's bound on a declared precision. Converting a number takes the square of its length.
MOST_DIGITS = 1000
_TOO_MANY_DIGITS = 10**MOST_DIGITS
UTC_1970, _LOCAL_1970 = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_DAY_OF_1970 = _LOCAL_1970.toordinal()


def decimal(raw: bytes, *, scale: int) -> Decimal:
    unscaled = int.from_bytes(raw, signed=True)
    if abs(unscaled) >= _TOO_MANY_DIGITS:
        raise Malformed(f"the decimal has more than {MOST_DIGITS:,} digits")
    return SchemaDecimal(f"{unscaled}e{-scale}")  # Arithmetic would round to the context's precision.


def timestamp(ticks: int, *, per_s: int, local: bool = False) -> datetime | str:
    """RFC 3339 text if it is finer than the microseconds of a `datetime`."""
    microseconds, nanoseconds = divmod(ticks * (NANOSECONDS // per_s), 1000)
    try:
        moment = (_LOCAL_1970 if local else UTC_1970) + timedelta(microseconds=microseconds)
    except OverflowError:
        raise Malformed(f"the timestamp {ticks} is not in the years 1 to 9999") from None
    if not nanoseconds:
        return moment
    text = moment.replace(tzinfo=None).isoformat(timespec="microseconds")
    return f"{text}{nanoseconds:03}{'' if local else '+00:00'}"


def day(days: int) -> date:
    try:
        return date.fromordinal(_DAY_OF_1970 + days)
    except (ValueError, OverflowError):
        raise Malformed(f"day {days} is not in the years 1 to 9999") from None


def time_of_day(ticks: int, *, per_s: int) -> time:
    if not 0 <= ticks < 86_400 * per_s:
        raise Malformed(f"{ticks} is not a time of day")
    return (_LOCAL_1970 + timedelta(microseconds=ticks * (10**6 // per_s))).time()


def uuid(text: str) -> UUID:
    try:
        # `UUID` also takes braces, signs and underscores, and would drop them.
        if str(parsed := UUID(text)) == text.lower():
            return parsed
    except ValueError:
        pass
    raise Malformed(f"{show(text)} is not a UUID")
