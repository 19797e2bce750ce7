"""A name with placeholders, such as `ev_{type}`, and the values that tell its routes apart."""

import json
import re
from collections.abc import Sequence
from datetime import date
from typing import Literal, NamedTuple, TypeAlias
from uuid import UUID

from headrace.contracts import Reject
from headrace.formats.values import show
from headrace_checkpoint import ConfigError

# One for each of a template's `parts`. Bytes are the JSON of what is no text, so that 1 and "1" differ.
Values: TypeAlias = tuple[str | bytes, ...]

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_INSIDE = re.compile(r"(\.?)([^.\[\]]+(?:\.[^.\[\]]+)*)(?:\[(-?[0-9]{1,3})\])?")
_LONGEST_VALUE = 1000


class Placeholder(NamedTuple):
    """`token` picks one of the words between the dots of a topic or a key."""

    written: str
    source: Literal["topic", "key", "format", "field"]
    path: tuple[str, ...]
    token: int | None = None

    def value_of(self, found: object) -> str | bytes:
        """Raises `Reject` if it cannot name a table."""
        if self.token is not None and isinstance(found, str):
            tokens = _short(self, found).split(".")
            if not -len(tokens) <= self.token < len(tokens):
                raise Reject(f"it has no route: {show(found)} has too few tokens for {self.written}")
            found = tokens[self.token]
        if isinstance(found, str):
            if 0 < len(found) <= _LONGEST_VALUE:
                return found
            state = f"longer than {_LONGEST_VALUE:,} characters" if found else "empty"
        elif isinstance(found, int) and found.bit_length() <= _LONGEST_VALUE:
            return json.dumps(found).encode()
        elif isinstance(found, date | UUID):
            return found.isoformat() if isinstance(found, date) else str(found)
        elif found is None:
            state = "missing or null"
        else:
            state = f"{show(found)}, which is not text, a whole number, true or false"
        raise Reject(f"it has no route: {self.written} is {state}")


class Template:
    """`literals` stand around `placeholders`. `parts` are all that a route's values are of."""

    def __init__(self, text: str, *, key_word: str = "key", of_format: Sequence[str] = ()) -> None:
        self.text = text
        self.literals, self.placeholders = [""], list[Placeholder]()
        done = 0
        for match in _TOKEN.finditer(text):
            self.literals[-1] += text[done : match.start()]
            done = match.end()
            if match[1] is None:
                self.literals[-1] += match[0][0]
            else:
                self.placeholders.append(_placeholder(match[1], key_word, of_format))
                self.literals.append("")
        self.literals[-1] += text[done:]
        used = [of_format.index(each.path[0]) for each in self.placeholders if each.source == "format"]
        implied = [_placeholder(name, key_word, of_format) for name in of_format[: max(used, default=0)]]
        self.parts = list(dict.fromkeys([*implied, *self.placeholders]))
        self.reads_fields = any(each.source == "field" for each in self.parts)

    def fill(self, texts: Sequence[str]) -> str:
        """With a text for each placeholder."""
        return "".join(a + b for a, b in zip(self.literals, [*texts, ""], strict=True))

    def texts(self, values: Values) -> list[str]:
        """What each placeholder stands for."""
        return [_short(each, _text(values[self.parts.index(each)])) for each in self.placeholders]

    def source_names(self, values: Values) -> list[str]:
        """What the format calls the route, with ever fewer qualifiers: shop.public.orders, public.orders."""
        own = [_text(v) for each, v in zip(self.parts, values, strict=True) if each.source == "format"]
        return [".".join(own[first:]) for first in range(len(own))]

    def qualifier(self, values: Values) -> str:
        """What best tells these values from others with the same `texts`, such as a table's schema."""
        unused = [
            v for each, v in zip(self.parts, values, strict=True) if v and each not in self.placeholders
        ]
        return _text(unused[-1]) if unused else ""


def has_placeholder(text: object) -> bool:
    return isinstance(text, str) and any(match[1] is not None for match in _TOKEN.finditer(text))


def dump_values(values: Values) -> str:
    return f"[{','.join(json.dumps(each) if isinstance(each, str) else each.decode() for each in values)}]"


def load_values(text: str) -> Values:
    return tuple(each if isinstance(each, str) else json.dumps(each).encode() for each in json.loads(text))


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


def _short(placeholder: Placeholder, text: str) -> str:
    """A topic without its namespace."""
    return text.rpartition("/")[2] if placeholder.source == "topic" else text


def _placeholder(inside: str, key_word: str, of_format: Sequence[str]) -> Placeholder:
    written = f"{{{inside.strip()}}}"
    if not (match := _INSIDE.fullmatch(inside.strip())):
        raise ConfigError(
            f"{written} is no placeholder. Write {{topic}}, or a field such as {{type}} or {{user.country}}. "
            "For a brace itself, write two."
        )
    path, token = tuple(match[2].split(".")), None if match[3] is None else int(match[3])
    if not match[1] and path[0] in {"topic", key_word} - {"key"}:
        if len(path) > 1:
            raise ConfigError(
                f"{written} is no placeholder. A token is {{{path[0]}[1]}}, counted from 0, and a field of "
                f"that name is {{.{match[2]}}}."
            )
        return Placeholder(written, "topic" if path[0] == "topic" else "key", path, token)
    if token is not None:
        raise ConfigError(
            f"{written} is no placeholder: only a topic or a subject has tokens. Remove [{token}]."
        )
    if not of_format:
        return Placeholder(written, "field", path)
    if match[1] or match[2] not in of_format:
        known = ", ".join(f"{{{name}}}" for name in ("topic", *of_format))
        raise ConfigError(f"this format does not fill in {written}. Choose from: {known}.")
    return Placeholder(written, "format", path)
