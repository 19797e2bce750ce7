"""Options, declared once, and the ways in which people write their values."""

import difflib
import importlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from headrace_checkpoint import ConfigError

from .errors import UserCodeError

_QUANTITY = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]*)\s*")
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmg", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {
    unit: seconds
    for seconds, units in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hour hours"),
        (86400, "d day days"),
    )
    for unit in units.split()
} | {"": 1}
_LONGEST_AGO_S = 36_525 * 86_400


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        total = float(value)
    else:
        text = str(value).strip().lower()
        parts = _QUANTITY.findall(text)
        bare_among_others = len(parts) > 1 and any(not unit for _, unit in parts)
        if _QUANTITY.sub("", text) or bare_among_others or any(unit not in units for _, unit in parts):
            raise ValueError(expected)
        total = sum(float(number) * units[unit] for number, unit in parts)
    if not 0 < total < math.inf:
        raise ValueError(expected)
    return total


def size(value: object) -> int:
    """Bytes."""
    return math.ceil(_quantity(value, _BYTES, "a size above zero, such as 5MiB or 500 kB"))


def duration(value: object) -> float:
    """Seconds."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return _quantity(seconds, _SECONDS, "a duration above zero, such as 250ms, 30s or 5m")


def count(value: object) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise ValueError("a whole number above zero")
    return int(text)


def flag(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return text in ("true", "yes", "on", "1")


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("text that is not blank, with no control characters")
    return value


def choice(*allowed: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (word := str(value).strip().lower()) not in allowed:
            raise ValueError(f"one of {', '.join(allowed)}")
        return word

    return parse


def file(value: object) -> str:
    """An absolute path, which need not exist yet."""
    if "-----BEGIN" in str(value):
        # Not a ValueError, which would be reported with the value.
        raise ConfigError("a certificate, a key or a credentials file is given by its path, not its content")
    return str(Path(text(str(value) if isinstance(value, Path) else value)).expanduser().absolute())


def function(value: object) -> Callable[..., Any]:
    if callable(value):
        return value
    module, _, name = str(value).partition(":")
    if not all(word.isidentifier() for word in (*module.split("."), name)):
        raise ValueError("a function, or its name as module:function")
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise ValueError(f"a module on Python's path, but there is no {error.name!r}") from None
    except Exception as error:
        raise UserCodeError(f"importing {module} raised {type(error).__name__}: {error}") from error
    if not callable(found):
        raise ValueError(f"a function, but {module} has none named {name!r}")
    named: Callable[..., Any] = found
    return named


def moment(value: object) -> datetime:
    """A time with a zone. One without could mean any of two dozen."""
    expected = "a time with its zone, such as 2026-01-31T09:00:00Z"
    # A URL's query, pasted through a form, may have had the + of its offset turned into a space.
    written = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", str(value).strip())
    try:
        parsed = datetime.fromisoformat(written)
    except ValueError:
        raise ValueError(expected) from None
    if parsed.tzinfo is None:
        raise ValueError(expected)
    return parsed


def when(value: object) -> datetime | timedelta:
    """A moment, a date as its midnight in UTC, or an offset from now, which is never positive.

    An offset stays one until it is used, so that settings which are read twice are equal.
    """
    word = str(value).strip().lower().replace("\N{MINUS SIGN}", "-")
    if isinstance(value, timedelta):
        if value > timedelta(0):
            raise ValueError("a timedelta that is negative, such as timedelta(hours=-1) for an hour ago")
        offset_s = value.total_seconds()
    elif word == "now":
        offset_s = 0
    else:
        # With a unit, since -100 could as well mean the last hundred records.
        ago = re.fullmatch(r"-(.*[a-z])|(.*[a-z])\s+ago", word)
        try:
            if ago is None:
                return moment(f"{word}T00:00Z" if re.fullmatch(r"\d{4}-\d\d-\d\d", word) else value)
            offset_s = -duration(ago[1] or ago[2])
        except ValueError:
            raise ValueError(
                "a time ago such as -1h or -7d, a date such as 2026-01-31, or a time with its zone, such as "
                "2026-01-31T09:00:00Z"
            ) from None
    if offset_s < -_LONGEST_AGO_S:
        raise ValueError("a time at most 100 years ago")
    return timedelta(seconds=offset_s)


def resolve(point: datetime | timedelta, now: datetime | None = None) -> datetime:
    """The moment that a result of `when` stands for."""
    return point if isinstance(point, datetime) else (now or datetime.now(UTC)) + point


def spell(point: str | datetime | timedelta) -> str:
    """A `start` or an `end` as a person could type it. Equal offsets are spelled alike."""
    if not isinstance(point, timedelta):
        return point if isinstance(point, str) else point.isoformat()
    if not (ago_s := -point.total_seconds()):
        return "now"
    unit = next((unit for unit in "dhm" if ago_s % _SECONDS[unit] == 0), "s")
    return f"-{ago_s / _SECONDS[unit]:.15g}{unit}"


@dataclass(frozen=True, slots=True)
class Option:
    """One setting. `parse` takes text or a Python value, and raises ValueError saying what it expects."""

    name: str
    help: str
    parse: Callable[[Any], Any] = str
    default: Any = None
    secret: bool = False

    # Parsers, here so that connectors reach them through the public API.
    choice = staticmethod(choice)
    count = staticmethod(count)
    duration = staticmethod(duration)
    file = staticmethod(file)
    flag = staticmethod(flag)
    function = staticmethod(function)
    size = staticmethod(size)
    text = staticmethod(text)

    @classmethod
    def client_options(
        cls, client: str, passed_on: Mapping[str, Callable[[Any], Any]], refused: Mapping[str, str]
    ) -> "Option":
        """The option for a client's own settings. `refused` has a reason for each group of spaced names."""
        reasons = {name: reason for names, reason in refused.items() for name in names.split()}

        def parse(value: object) -> dict[str, Any]:
            # No error shows a value, since a password may have been put here.
            if isinstance(value, str) and all("=" in pair for pair in value.split(",")):
                pairs = (pair.partition("=") for pair in value.split(","))
                value = {name.strip(): setting.strip() for name, _, setting in pairs}
            if not isinstance(value, Mapping):
                raise ConfigError("option client_options: expected a table, or name=value,name=value")
            for name in value:
                if reason := reasons.get(str(name).replace(".", "_")):
                    raise ConfigError(f"option client_options: {name} is refused: {reason}")
            declared = [cls(name, "", parser, secret=True) for name, parser in passed_on.items()]
            found = read_options(declared, value, of="client_options")
            return {name: setting for name, setting in found.items() if setting is not None}

        help = f"Settings of {client}, as a table or name=value,name=value: {', '.join(sorted(passed_on))}."
        return cls("client_options", help, parse)

    def read(self, value: object) -> Any:
        if value is None and (value := self.default) is None:
            return None
        try:
            return self.parse(value)
        except ValueError as error:
            shown = "its value" if self.secret else repr(value)
            raise ConfigError(f"option {self.name}: {shown} is not valid; expected {error}") from None


def read_options(declared: Iterable[Option], given: Mapping[str, object], *, of: str) -> dict[str, Any]:
    """Every declared option with its value or default. `of` names their owner in an error."""
    options = {option.name: option for option in declared}
    for name in given:
        if name not in options:
            raise ConfigError(f"{of} has no option {name!r}. {suggest(name, options)}")
    return {name: option.read(given.get(name)) for name, option in options.items()}


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of the known names, or all of them."""
    names = sorted(known)
    if close := difflib.get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}."
