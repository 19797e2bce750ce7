"""Flags and environment variables, made from the options' declarations."""

import argparse
import os
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from headrace.contracts import Option
from headrace.contracts.options import suggest
from headrace.routing.options import ROUTES
from headrace_checkpoint import ConfigError, HeadraceError

FAILED, BAD_USAGE = 1, 2


def exit_status(error: HeadraceError) -> int:
    return BAD_USAGE if isinstance(error, ConfigError) else FAILED


class Parser(argparse.ArgumentParser):
    """Raises `ConfigError`, and never repeats an argument that could be a URL with a password."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break with tomorrow's flag.
        super().__init__(allow_abbrev=False, **settings)

    def parse_known_args(  # type: ignore[override]
        self, args: Sequence[str] | None = None, namespace: Any = None
    ) -> tuple[Any, list[str]]:
        parsed, left = super().parse_known_args(args, namespace)
        for word in left:
            if word.startswith("--"):
                flag = word.partition("=")[0]
                known = [name for name in self._option_string_actions if name.startswith("--")]
                raise ConfigError(f"there is no flag {flag}. {suggest(flag, known)}")
        if left:
            self.error("too many arguments")
        return parsed, left

    def error(self, message: str) -> NoReturn:
        shown = " ".join("a URL" if "://" in word else word for word in message.split(" "))
        raise ConfigError(f"{shown}. See `{self.prog} --help`.")


def add_flags(parser: argparse.ArgumentParser, title: str, options: Iterable[Option]) -> None:
    group = parser.add_argument_group(title)
    for option in options:
        flag, text = "--" + option.name.replace("_", "-"), option.help.replace("%", "%%")
        if option.parse is Option.flag:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        elif option is ROUTES:
            group.add_argument(
                flag, action="append", metavar="ROUTE?OPTIONS", help=f"{text} May be repeated."
            )
        else:
            default = "" if option.default is None else f" Default: {option.default}."
            group.add_argument(flag, metavar=option.name.rpartition("_")[2].upper(), help=text + default)
        if option.secret:
            group.add_argument(f"{flag}-file", metavar="FILE", help=f"A file that holds {flag}.")


def given(options: Iterable[Option], arguments: argparse.Namespace) -> dict[str, Any]:
    """What the user set: a flag, or else HEADRACE_<NAME>."""
    found = {}
    for option in options:
        value = getattr(arguments, option.name, None)
        if value is None:
            value = os.environ.get(f"HEADRACE_{option.name.upper()}") or None
        if value is not None:
            found[option.name] = value
    return found
