"""The JMESPath expressions of `where` and `select`, with checks for the mistakes that would lose records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec

from headrace.contracts import Reject

from .values import show

Path = tuple[str, ...]

_JSON_SCALARS = frozenset([str, int, float, bool, type(None)])
_SYNTAX = "Text is written 'a', a number `5`, true `true`, and the operators are == != < > && || !"
_PLAIN_NAME = re.compile(r"[\w@$#:/-]+( [\w@$#:/-]+)*")


@lru_cache(maxsize=1024)
def _compiled(text: str) -> Any:
    import jmespath  # Here, since most runs have no expression.

    return jmespath.compile(text)


@dataclass(frozen=True, slots=True)
class Expression:
    """`path` is set if it only names fields, one inside the other."""

    text: str
    path: Path | None = None

    def __str__(self) -> str:
        return self.text

    def search(self, value: object, option: str) -> Any:
        originals: dict[int, tuple[object, object]] = {}
        try:
            found = _compiled(self.text).search(_as_json(value, originals))
            return _restored(found, originals) if originals else found
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise Reject(f"{option} {self.text!r} fails on it: {str(error)[:200]}") from None


def _as_json(value: Any, originals: dict[int, tuple[object, object]]) -> object:
    """To JMESPath a date equals no text, and a decimal no number. `originals` is by their stand-ins' ids."""
    if type(value) in _JSON_SCALARS:
        return value
    if isinstance(value, dict):
        return {name: _as_json(part, originals) for name, part in value.items()}
    if isinstance(value, list):
        return [_as_json(item, originals) for item in value]
    if not isinstance(value, Decimal | date | time | UUID):
        return value
    stand_in = float(value) if isinstance(value, Decimal) else msgspec.to_builtins(value)
    originals[id(stand_in)] = stand_in, value
    return stand_in


def _restored(value: Any, originals: dict[int, tuple[object, object]]) -> object:
    if isinstance(value, dict):
        return {name: _restored(part, originals) for name, part in value.items()}
    if isinstance(value, list):
        return [_restored(item, originals) for item in value]
    return originals[id(value)][1] if id(value) in originals else value


def expression(written: object) -> Expression:
    if not isinstance(written, str) or not (text := written.strip()):
        raise ValueError("a JMESPath expression, as text")
    # People write user-id, where JMESPath wants quotes.
    path = tuple(text.split("."))
    if "@" not in path and all(map(_PLAIN_NAME.fullmatch, path)):
        return Expression(text, path)
    return Expression(text, _path(_parsed(text)))


def _parsed(text: str) -> Any:
    from jmespath.functions import Functions

    try:
        tree = _compiled(text).parsed
    except (ValueError, RecursionError) as error:
        at = getattr(error, "lexer_position", getattr(error, "lex_position", 0))
        raise ValueError(f"JMESPath, but {text!r} has a mistake at character {at + 1}. {_SYNTAX}") from None
    for node in _nodes(tree):
        if node["type"] == "function_expression" and not hasattr(Functions, f"_func_{node['value']}"):
            raise ValueError(f"JMESPath, which has no function {node['value']}()")
    return tree


def _path(node: Any) -> Path | None:
    if node["type"] == "field":
        return (node["value"],)
    parts = [_path(child) for child in node["children"]] if node["type"] == "subexpression" else [None]
    return None if None in parts else tuple(name for part in parts if part for name in part)


def _nodes(node: Any) -> Iterator[Any]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


@dataclass(frozen=True, slots=True)
class Condition:
    """`compared` are fields that stand where a text without its quotes would."""

    expression: Expression
    compared: tuple[str, ...]

    def __str__(self) -> str:
        return self.expression.text

    def holds(self, fields: dict[str, Any]) -> bool:
        for name in self.compared:
            if name not in fields:
                raise Reject(
                    f"where compares with the field {show(name)}, which the record lacks. "
                    f"For the text write '{name}', and for a field that may be missing @.{name}"
                )
        found = self.expression.search(fields, "where")
        return not (found is None or found is False or found in ("", [], {}))


def condition(written: object) -> Condition:
    if not isinstance(written, str) or not (text := written.strip()):
        raise ValueError("a JMESPath expression, such as kind == 'a'")
    tree, compared = _parsed(text), []
    if tree["type"] == "literal" or (tree["type"] == "field" and re.search("[=<>]", tree["value"])):
        raise ValueError("a condition on the record, without quotes around the whole of it")
    for left, right in _comparisons(tree):
        if right["type"] == "field" and left["type"] != "literal":
            name = right["value"]
            if f'"{name}"' in text:
                raise ValueError(f"'{name}' in single quotes, since JMESPath takes \"{name}\" for a field")
            if name.lower() in ("true", "false", "null", "none"):
                word = name.lower().replace("none", "null")
                raise ValueError(f"`{word}` in backticks, since JMESPath takes {name} for a field")
            compared.append(name)
    return Condition(Expression(text), tuple(compared))


def _comparisons(node: Any) -> Iterator[list[Any]]:
    """Those that are made on the record itself."""
    if node["type"] == "comparator":
        yield node["children"]
    elif node["type"] == "function_expression" and node["value"] in ("contains", "starts_with", "ends_with"):
        if len(node["children"]) == 2:
            yield node["children"]
    elif node["type"] in ("and_expression", "or_expression", "not_expression"):
        for child in node["children"]:
            yield from _comparisons(child)
