"""Debezium's dates, times and intervals. Those beyond Python's range become outliers."""

import re
from datetime import UTC, date, datetime, time, timedelta

from headrace.formats import logical
from headrace.formats.source_values import Outlier

_1970 = datetime(1970, 1, 1)
_DAY_OF_1970 = _1970.toordinal()
_LAST_DAY = date.max.toordinal() - _DAY_OF_1970
_DAYS_IN_400_YEARS = 146_097
_DAY_US = 86_400 * 10**6
_FIRST_DAY = -2_440_588  # PostgreSQL's, in 4714 BC.
_INFINITY, _MINUS_INFINITY = Outlier("infinity"), Outlier("-infinity")
# They overflow an int32, in one way in a snapshot and in another in the stream.
_INFINITE_DAYS = {
    -622_191_234: _INFINITY,
    -2_147_472_692: _INFINITY,
    -625_821_272: _MINUS_INFINITY,
    -2_147_472_691: _MINUS_INFINITY,
}
_INFINITE_US = 9_223_372_036_825_200_000
_ISO_YEAR = re.compile(r"([+-]?[0-9]{4,9})(-[0-9]{2}-[0-9]{2}.*)")
_LONGEST_IN_US = len("2026-01-31T09:00:00.000001Z")
_FINER_THAN_US = re.compile(r"\.[0-9]{6}0*[1-9]")


def day(days: int) -> date | Outlier:
    if -_DAY_OF_1970 < days <= _LAST_DAY:
        return date.fromordinal(_DAY_OF_1970 + days)
    return _INFINITE_DAYS.get(days) or _far(days, "")


def timestamp(ticks: int, per_s: int) -> datetime | str:
    if per_s > 10**6:
        return logical.timestamp(ticks, per_s=per_s, local=True)
    microseconds = ticks * (10**6 // per_s)
    try:
        return _1970 + timedelta(0, 0, microseconds)
    except OverflowError:
        if abs(microseconds) >= _INFINITE_US:
            return _INFINITY if ticks > 0 else _MINUS_INFINITY
        days, rest = divmod(microseconds, _DAY_US)
        return _far(days, f"T{_clock(rest, 10**6)}")


def time_of_day(ticks: int, per_s: int) -> time | str:
    if ticks == 86_400 * per_s:
        return Outlier("24:00:00")
    if per_s <= 10**6:
        return logical.time_of_day(ticks, per_s=per_s)
    return _clock(ticks, per_s)


def duration(ticks: int, per_s: int) -> str:
    return "-" * (ticks < 0) + _clock(abs(ticks), per_s)


def zoned_timestamp(text: str) -> datetime | str:
    if len(text) <= _LONGEST_IN_US and text[-1:] == "Z" and text[4:5] == "-" and text >= "0001":
        return datetime.fromisoformat(text)
    if (outlier := _iso_outlier(text)) is not None:
        return outlier
    if len(text) > _LONGEST_IN_US and _FINER_THAN_US.search(text):
        return text
    if (moment := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError("it has no zone")
    return moment.astimezone(UTC)


def iso_timestamp(text: str) -> datetime | str:
    """One without a zone, which Debezium nevertheless ends with Z. So it does dates and times."""
    text = text.removesuffix("Z")
    return _iso_outlier(text) or (text if _FINER_THAN_US.search(text) else datetime.fromisoformat(text))


def iso_date(text: str) -> date | str:
    return _iso_outlier(text := text.removesuffix("Z")) or date.fromisoformat(text)


def iso_time(text: str) -> time | str:
    text = text.removesuffix("Z")
    return text if _FINER_THAN_US.search(text) else time.fromisoformat(text)


def _iso_outlier(text: str) -> Outlier | None:
    if text[4:5] == "-" and not text.startswith("0000"):
        return None
    if text.lower() in (_INFINITY, _MINUS_INFINITY):
        return Outlier(text.lower())
    if (parts := _ISO_YEAR.fullmatch(text)) is None:
        raise ValueError("it is not in ISO 8601")
    year = int(parts[1])
    if abs(year) > 292_000_000:  # Java's last and first, which stand for the infinities.
        return _INFINITY if year > 0 else _MINUS_INFINITY
    return _in_year(year, parts[2].replace("Z", "+00:00"))


def _far(days: int, rest: str) -> Outlier:
    """The calendar repeats every 400 years."""
    if days < _FIRST_DAY:
        raise ValueError("it is before 4714 BC")
    cycles, within = divmod(days, _DAYS_IN_400_YEARS)
    alike = date.fromordinal(_DAY_OF_1970 + within)
    return _in_year(alike.year + 400 * cycles, alike.isoformat()[4:] + rest)


def _in_year(year: int, rest: str) -> Outlier:
    return Outlier(f"{year:04}{rest}" if year > 0 else f"{1 - year:04}{rest} BC")


def _clock(ticks: int, per_s: int) -> str:
    seconds, fraction = divmod(ticks, per_s)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{str(per_s + fraction)[1:]}" if fraction else text
