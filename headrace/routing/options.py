"""The options of a routed ingest."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from headrace.contracts import Option
from headrace.contracts.options import count

_EXPECTED = "a table of options for each route, or text such as orders?key=id&new_fields=ignore"


def _routes(value: object) -> dict[str, dict[str, Any]]:
    routes: dict[str, dict[str, Any]] = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        for route, options in _pairs(item):
            if not (isinstance(route, str) and route and isinstance(options, Mapping)):
                raise ValueError(_EXPECTED)
            routes.setdefault(route, {}).update({n: v for n, v in options.items() if v is not None})
    return routes


def _pairs(item: object) -> list[tuple[object, object]]:
    if isinstance(item, str) and item.lstrip().startswith("{"):
        try:
            item = json.loads(item)
        except ValueError:
            raise ValueError(_EXPECTED) from None
    if isinstance(item, Mapping):
        return list(item.items())
    found: list[tuple[object, object]] = []
    for part in filter(str.strip, str(item).split(";")):
        route, mark, query = part.strip().partition("?")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        if not (mark and all(sign for _, sign, _ in pairs)):
            raise ValueError(_EXPECTED)
        found.append((unquote(route), {name.strip(): unquote(text) for name, _, text in pairs}))
    return found


MAX_TABLES = Option(
    "max_tables",
    "A record that a template would send to a further table or folder is a dead letter.",
    count,
    500,
)
ROUTES = Option(
    "routes",
    "Options for single tables or folders of a template: orders?key=id&drop=card.",
    _routes,
    secret=True,
)
