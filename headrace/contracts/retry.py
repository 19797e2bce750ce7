"""Which errors of a handler or a transform are passing, and how they are retried."""

import builtins
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from headrace_checkpoint import ConfigError, ThirdPartyUnavailable, Unavailable

from .options import Option, choice, count, duration, function, read_options

_LONGEST_DELAY_S = 30.0


class TryAgain(ThirdPartyUnavailable):
    """The transaction was rolled back, and is to be repeated after `delay_s`. Its cause bounds how often."""

    delay_s = 0.0

    @classmethod
    def after(cls, delay_s: float, cause: str) -> "TryAgain":
        error = cls("what the handler needs", cause)
        error.delay_s = delay_s
        return error


def _exceptions(value: object) -> tuple[type[Exception], ...]:
    given = value.split() if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    found = []
    for each in given:
        if isinstance(each, str):
            each = function(each) if ":" in each else getattr(builtins, each, None)
        if not (isinstance(each, type) and issubclass(each, Exception)):
            raise ValueError("exception classes, or their names such as TimeoutError or httpx:TransportError")
        found.append(each)
    return tuple(found)


_FIELDS = (
    Option("on", "", _exceptions, ()),
    Option("attempts", "", lambda value: None if value == "unlimited" else count(value), 5),
    Option("delay", "", duration, "1s"),
    Option("then", "", choice("stop", "dead_letter"), "stop"),
)


@dataclass(init=False)
class Retry:
    """The exceptions `on` are passing. A call that raises one is made `attempts` times in all.

    The wait starts at `delay`, and doubles up to 30 s. `then` says what becomes of a record that still fails.
    `headrace.Unavailable` is retried without end, unless `on` names it.
    """

    on: tuple[type[Exception], ...]
    attempts: int | None
    delay_s: float
    then: str

    def __init__(
        self,
        on: type[Exception] | str | Iterable[type[Exception] | str] = (),
        *,
        attempts: int | Literal["unlimited"] = 5,
        delay: float | str | timedelta = "1s",
        then: Literal["stop", "dead_letter"] = "stop",
    ) -> None:
        given = {"on": on, "attempts": attempts, "delay": delay, "then": then}
        self.on, self.attempts, self.delay_s, self.then = read_options(_FIELDS, given, of="retry").values()

    @classmethod
    def parse(cls, value: object) -> "Retry":
        if isinstance(value, Retry):
            return value
        if isinstance(value, str) and all("=" in pair for pair in value.split(",")):
            pairs = (pair.partition("=") for pair in value.split(","))
            value = {name.strip(): setting.strip() for name, _, setting in pairs}
        if not isinstance(value, Mapping):
            raise ValueError("a headrace.Retry, a table, or text such as on=TimeoutError,attempts=5")
        if not read_options(_FIELDS, value, of="retry")["on"]:
            raise ConfigError("option retry: name the exceptions that are passing, as in on=TimeoutError")
        return cls(**value)

    def attempts_for(self, error: BaseException) -> int | None:
        """How many calls it is worth: 0 if it is not passing, and None for any number.

        A group is passing if all of its exceptions are.
        """
        found = list(leaves(error))
        if not all(isinstance(leaf, (Unavailable, *self.on)) for leaf in found):
            return 0
        is_outage = any(not isinstance(leaf, self.on) for leaf in found)
        return None if is_outage else self.attempts

    def wait_s(self, failures: int) -> float:
        return float(min(self.delay_s * 2 ** min(failures - 1, 32), max(_LONGEST_DELAY_S, self.delay_s)))


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The error itself, or all that its groups hold."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error


def describe(error: BaseException) -> str:
    """Its type and its first line. Later lines can quote a whole batch, as SQLAlchemy's do."""
    first = next(leaves(error))
    text = str(first).strip().partition("\n")[0]
    return f"{type(first).__name__}: {text}" if text else type(first).__name__
