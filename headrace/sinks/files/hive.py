"""The folder that a row belongs in."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from operator import itemgetter
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from headrace.contracts import Changes, Reject
from headrace.contracts.columns import Column, Kind, Schema, Type
from headrace.contracts.options import suggest, text
from headrace.formats.fitting import DoesNotFit, fitter
from headrace.formats.json.parser import parse_exactly
from headrace.formats.lists import split_list
from headrace.formats.values import show
from headrace_checkpoint import ConfigError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME_BYTES = 255
_LONGEST_KEY = 40
# How much of 2026-01-31-09 each keeps.
_UNITS = {"month": 7, "date": 10, "hour": 13}
_TIMES = [fitter(Type(kind=kind)) for kind in (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP, Kind.DATE)]


class PartitionBy(NamedTuple):
    """`field` is a field's name or, if no field has that name, a path into one."""

    field: str
    unit: str | None = None

    @property
    def key(self) -> str:
        """What stands before the = in a folder's name.

        Readers disagree on escapes there, and pyarrow passes over a folder that starts with an underscore.
        """
        word = re.sub(r"[^\w-]", "_", self.field).lstrip("_")[:_LONGEST_KEY] or "partition"
        return f"{word}_{self.unit}" if self.unit else word

    @property
    def root(self) -> str:
        return self.field.partition(".")[0]

    def takes(self, value: object) -> bool:
        """Whether the value names a folder."""
        try:
            (_time if self.unit else _spelled)(value, self)
        except Reject:
            return False
        return True

    def value_in(self, path: str) -> str | None:
        """As text, from the path of a file or a folder."""
        found = dict(part.partition("=")[::2] for part in path.split("/")).get(self.key, _NULL)
        return None if found == _NULL else unquote(found)

    def __str__(self) -> str:
        return f"{self.unit}({self.field})" if self.unit else self.field


def is_mistakable(text: str) -> bool:
    """Whether a reader could take this in a folder's name for a number, a time or a boolean."""
    return bool(re.fullmatch(r"\s*([+-]?\.?\d[\d.:eETZ +-]*|0x[\da-f]+|true|false)", text, re.IGNORECASE))


def partitioning(value: object) -> tuple[PartitionBy, ...]:
    levels = []
    for item in value if isinstance(value, list | tuple) else split_list(text(value), "("):
        call = re.fullmatch(r"(\w+)\s*\((.*)\)", written := text(str(item)).strip())
        unit = call and call[1].lower().replace("day", "date")
        if call and not (unit in _UNITS and call[2].strip()):
            raise ValueError(f"fields, or date(), hour() or month() of one, unlike {written!r}")
        levels.append(PartitionBy(call[2].strip(), unit) if call else PartitionBy(written))
    if len({level.key.lower() for level in levels}) < len(levels):
        raise ValueError("each field once")
    return tuple(levels)


def check_partitioning(levels: Sequence[PartitionBy], old: Schema, new: Schema) -> None:
    """Before the first columns are fixed, since the layout of the files cannot be corrected later."""
    fields = [column.field for column in new.columns]
    numbers = {c.field for c in new.columns if c.type.kind in (Kind.INTEGER, Kind.FLOAT)}
    for by in levels if fields and not old.columns else ():
        if by.unit and by.field in numbers:
            raise ConfigError(
                f"partition_by={by} needs times, and {by.field!r} holds numbers. Declare their unit in "
                f"columns, as in {by.field}:timestamp from epoch_ms."
            )
        if by.field not in fields and by.root not in fields:
            raise ConfigError(
                f"partition_by names the field {by.field!r}, which none of the first records has. "
                f"{suggest(by.field, fields)} If later records will have it, declare it in columns."
            )


def folders_of(rows: Changes, levels: Sequence[PartitionBy]) -> list[str]:
    """A folder's path for each row. The records that no name can hold unchanged are rejected first."""
    causes: dict[int, str] = {}
    names = [_names(rows, by, causes) for by in levels]
    folders = names[0] if len(names) == 1 else list(map("/".join, zip(*names, strict=True)))
    if causes:
        folders = [
            folder for number, folder in zip(rows.numbers, folders, strict=True) if number not in causes
        ]
        rows.reject(causes)
    return folders


def _names(rows: Changes, by: PartitionBy, causes: dict[int, str]) -> list[str]:
    values = list(map(_getter(rows.columns, by), rows.rows))
    names, refusals = {None: f"{by.key}={_NULL}"}, {}
    for value in set(values) - {None}:
        try:
            names[value] = _within_bounds(f"{by.key}={_time(value, by) if by.unit else _spelled(value, by)}")
        except Reject as reject:
            names[value], refusals[value] = "", f"field {show(by.field)}: {show(_unwrapped(value))} {reject}"
    if refusals:
        causes |= {
            n: refusals[value] for n, value in zip(rows.numbers, values, strict=True) if value in refusals
        }
    return list(map(names.__getitem__, values))


class _Loose(NamedTuple):
    """A value of a column that holds several kinds. In a set, 1 and true would be one."""

    kind: type
    value: object


def _unwrapped(value: object) -> object:
    if not isinstance(value, _Loose):
        return value
    return value.kind() if value.kind in (dict, list) else value.value


def _getter(columns: Sequence[Column], by: PartitionBy) -> Callable[[Any], Any]:
    places = {column.field: at for at, column in enumerate(columns)}
    path = [] if by.field in places else by.field.split(".")[1:]
    if (at := places.get(by.root if path else by.field)) is None:
        return lambda row: None
    to = columns[at].type
    if not (path or to.kind is Kind.JSON or to.item or to.fields):
        return itemgetter(at)

    def get(row: Any) -> _Loose | None:
        value, its_type = row[at], to
        for name in (*path, None):
            if its_type.kind is Kind.JSON and value is not None:
                value, its_type = parse_exactly(value.encode()), Type(kind=Kind.ANY)
            if name is not None:
                value = value.get(name) if isinstance(value, dict) else None
                its_type = its_type.item or dict(its_type.fields).get(name) or Type(kind=Kind.ANY)
        return (
            None if value is None else _Loose(type(value), None if isinstance(value, dict | list) else value)
        )

    return get


def _spelled(value: object, by: PartitionBy) -> str:
    if isinstance(value := _unwrapped(value), str):
        if value == _NULL:
            raise Reject("is the name of the folder for nulls")
        # DuckDB reads a bare NULL as a null.
        return f"%{ord(value[0]):02X}{value[1:]}" if value.lower() == "null" else quote(value, safe="")
    if not isinstance(value, int | date) or isinstance(value, datetime):
        raise Reject(
            f"names no folder: partition_by={by} needs a column of text, integers, booleans or dates"
        )
    return str(value).lower()


def _time(value: object, by: PartitionBy) -> str:
    if isinstance(value := _unwrapped(value), str):
        # A fraction is cut first, since rounding it could reach the next day.
        whole = re.sub(r"\.\d+", "", value)
        for read in _TIMES:
            with suppress(DoesNotFit):
                value = read(whole)
                break
    if isinstance(value, datetime):
        try:
            value = value.astimezone(UTC) if value.tzinfo else value
        except OverflowError:
            raise Reject("is not in the years 1 to 9999") from None
        return value.isoformat("-")[: _UNITS[by.unit or ""]]
    if isinstance(value, date) and by.unit != "hour":
        return value.isoformat()[: _UNITS[by.unit or ""]]
    wanted = "timestamps" if by.unit == "hour" else "timestamps or dates"
    hint = "; declare its unit in columns, as in timestamp from epoch_ms" * isinstance(value, int | float)
    raise Reject(f"names no folder: partition_by={by} needs a column of {wanted}{hint}")


def _within_bounds(name: str) -> str:
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        raise Reject("is too long for the name of a folder")
    return name
