"""The statistics by which readers skip a file. A wrong bound hides rows, so a doubtful one is left out."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .fields import children

_LONGEST_TEXT = 32
_LAST_BEFORE_SURROGATES = "\ud7ff"


class ColumnStatistics(NamedTuple):
    """Of a column outside any list or map. Times are counted from 1970, in the unit of their type."""

    path: tuple[str, ...]
    field: pa.Field
    nulls: int | None
    least: Any
    most: Any


class Statistics(NamedTuple):
    rows: int
    columns: list[ColumnStatistics]


def with_nan(table: pa.Table) -> set[str]:
    """The columns that hold a NaN. Parquet's bounds pass over it, and engines sort it above all numbers."""
    return {field.name for field in table.schema if _has_nan(table[field.name], field.type)}


def _has_nan(values: Any, to: pa.DataType) -> bool:
    if pa.types.is_struct(to):
        return any(_has_nan(part, field.type) for part, field in zip(values.flatten(), to, strict=True))
    return pa.types.is_floating(to) and bool(pc.any(pc.is_nan(values)).as_py())


def statistics_of(footer: pq.FileMetaData, schema: pa.Schema, has_nan: Collection[str]) -> Statistics:
    groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
    columns = []
    for at, (path, field) in enumerate(_leaves(schema, ())):
        if path is None:
            continue
        found = [group.column(at).statistics for group in groups]
        if any(each is None or not each.has_null_count for each in found):
            columns.append(ColumnStatistics(path, field, None, None, None))
            continue
        is_doubtful = pa.types.is_floating(field.type) and path[0] in has_nan
        bounds = (None, None) if is_doubtful else _bounds(found, field.type)
        columns.append(ColumnStatistics(path, field, sum(each.null_count for each in found), *bounds))
    return Statistics(footer.num_rows, columns)


def _leaves(
    fields: Iterable[pa.Field], path: tuple[str, ...] | None
) -> Iterator[tuple[tuple[str, ...] | None, pa.Field]]:
    """In the order of a file's columns. Those in a list or a map have no path."""
    for field in fields:
        inner = None if path is None else (*path, field.name)
        if parts := children(field.type):
            yield from _leaves(parts, inner if pa.types.is_struct(field.type) else None)
        else:
            yield inner, field


def _bounds(found: list[Any], to: pa.DataType) -> tuple[Any, Any]:
    filled = [each for each in found if each.num_values]
    if not filled or not all(each.has_min_max for each in filled):
        return None, None
    if pa.types.is_temporal(to) or pa.types.is_integer(to) or pa.types.is_floating(to):
        return min(each.min_raw for each in filled), max(each.max_raw for each in filled)
    if not (pa.types.is_string(to) or pa.types.is_decimal(to)):
        return None, None
    least, most = min(each.min for each in filled), max(each.max for each in filled)
    return (least[:_LONGEST_TEXT], _short_upper_bound(most)) if pa.types.is_string(to) else (least, most)


def _short_upper_bound(text: str) -> str | None:
    if len(text) <= _LONGEST_TEXT:
        return text
    for at in reversed(range(_LONGEST_TEXT)):
        if text[at] < _LAST_BEFORE_SURROGATES:
            return text[:at] + chr(ord(text[at]) + 1)
    return None
