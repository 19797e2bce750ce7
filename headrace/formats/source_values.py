"""Values of another database's columns that Python's own types cannot carry unchanged."""

import math
from typing import Any

import msgspec


class Outlier(str):
    """A date, a time or a decimal beyond Python's range, as PostgreSQL spells it: infinity, 0044-03-15 BC."""

    __slots__ = ()


class JsonText(str):
    """A valid JSON document, which a JSON column takes as it is written."""

    __slots__ = ()


class SourceNaN(float):
    """A NaN that a column without one stores as the text NaN, since a replica cannot do without the row."""

    __slots__ = ()


class SourceArray(list[Any]):
    """An array that may hold the values above."""

    __slots__ = ()

    def for_json(self) -> list[Any]:
        return [_for_json(item) for item in self]


def _for_json(item: Any) -> object:
    if isinstance(item, JsonText):
        return msgspec.Raw(str(item))
    if isinstance(item, float) and not math.isfinite(item):
        return "NaN" if math.isnan(item) else "Infinity" if item > 0 else "-Infinity"
    return str(item) if isinstance(item, Outlier) else item
