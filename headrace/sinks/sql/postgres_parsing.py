"""Text that PostgreSQL would cut or round in silence as it parses it."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from .postgres_types import base_name

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:[eE][+-]?\d{1,4}\b)?|\.\d+")
_TIME_OF_DAY = re.compile(r"\d:\d")
_ZONE = re.compile(r":\d\d(\.\d+)?\s*([+-]\d|[a-z])", re.IGNORECASE)
# The parts that these have no room for.
_DROPPED = {
    "daterange": _TIME_OF_DAY,
    "datemultirange": _TIME_OF_DAY,
    "tsrange": _ZONE,
    "tsmultirange": _ZONE,
}
_VERBATIM = ('"char"', "oid", "xid", "cid")


def may_alter(sql_type: str, *, has_parts: bool) -> bool:
    """`has_parts` is for a type that is made of others: a range, a row or a shape."""
    name = base_name(sql_type.removesuffix("[]"))
    return has_parts or name in _VERBATIM or name.startswith("interval ")


def find_altered(
    sql_type: str, texts: Sequence[str], fetch: Callable[[str, Sequence[Any]], list[Any]]
) -> tuple[str, str] | None:
    """The first text that would not arrive whole, with what it would become."""
    sql_type = sql_type.removesuffix("[]")
    name = base_name(sql_type)
    is_cut = f"given::interval <> given::interval::{sql_type}" if name.startswith("interval ") else "false"
    query = f"SELECT given, given::{sql_type}::text, {is_cut} FROM unnest($1::text[]) AS given"
    for given, stored, is_altered in fetch(query, [list(texts)]):
        if name in _VERBATIM:
            is_altered = given != stored
        elif not name.startswith("interval "):
            fractions = {Decimal(number) for number in _NUMBER.findall(given) if "." in number}
            is_altered = not fractions <= set(map(Decimal, _NUMBER.findall(stored)))
        if is_altered or (name in _DROPPED and _DROPPED[name].search(given)):
            return given, stored
    return None
