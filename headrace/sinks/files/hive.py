"""The folder that a row belongs in."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from headrace.contracts import Changes, Reject
from headrace.contracts.columns import Kind
from headrace.formats.values import show

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME_BYTES = 255
_LONGEST_KEY = 40


class PartitionBy(NamedTuple):
    field: str
    by_date: bool

    @property
    def key(self) -> str:
        """What stands before the = in a folder's name.

        Readers disagree on escapes there, and pyarrow passes over a folder that starts with an underscore.
        """
        word = re.sub(r"[^\w-]", "_", self.field).lstrip("_")[:_LONGEST_KEY] or "partition"
        return f"{word}_date" if self.by_date else word

    def __str__(self) -> str:
        return f"date({self.field})" if self.by_date else self.field


def folders_of(rows: Changes, by: PartitionBy) -> list[str]:
    """A folder's name for each row. The records that no name can hold unchanged are rejected first."""
    columns = rows.columns
    at = next((index for index, column in enumerate(columns) if column.field == by.field), None)
    if at is None:
        return [f"{by.key}={_NULL}"] * len(rows.rows)
    spell = (_DATES if by.by_date else _VALUES).get(columns[at].type.kind, _unfit(by))
    names, refusals = {None: f"{by.key}={_NULL}"}, {}
    for value in {row[at] for row in rows.rows} - {None}:
        try:
            names[value] = _within_bounds(f"{by.key}={spell(value)}")
        except Reject as reject:
            refusals[value] = f"field {show(by.field)}: {show(value)} {reject}"
    if refusals:
        pairs = zip(rows.numbers, rows.rows, strict=True)
        rows.reject({number: refusals[row[at]] for number, row in pairs if row[at] in refusals})
    return [names[row[at]] for row in rows.rows]


def _text(value: str) -> str:
    if value == _NULL:
        raise Reject("is the name of the folder for nulls")
    # DuckDB reads a bare NULL as a null.
    return f"%{ord(value[0]):02X}{value[1:]}" if value.lower() == "null" else quote(value, safe="")


def _utc_date(value: datetime) -> str:
    try:
        return value.astimezone(UTC).date().isoformat()
    except OverflowError:
        raise Reject("is not in the years 1 to 9999") from None


def _within_bounds(name: str) -> str:
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        raise Reject("is too long for the name of a folder")
    return name


def _unfit(by: PartitionBy) -> Callable[[Any], str]:
    wanted = "timestamps or dates" if by.by_date else "text, integers, booleans or dates"

    def refuse(value: object) -> str:
        raise Reject(f"names no folder: partition_by={by} needs a column of {wanted}")

    return refuse


_VALUES: dict[Kind, Callable[[Any], str]] = {
    Kind.TEXT: _text,
    Kind.UUID: _text,
    Kind.INTEGER: str,
    Kind.DATE: str,
    Kind.BOOLEAN: lambda value: str(value).lower(),
}
_DATES: dict[Kind, Callable[[Any], str]] = {
    Kind.TIMESTAMP: _utc_date,
    Kind.LOCAL_TIMESTAMP: lambda value: str(value.date()),
    Kind.DATE: str,
}
