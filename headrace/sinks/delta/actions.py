"""The log's actions for files that are added and removed. deltalake checks nothing in them."""

import math
import time
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Any

import msgspec
import pyarrow as pa
from deltalake.transaction import AddAction, RemoveAction

from headrace.sinks.lake.layout import Partition
from headrace.sinks.lake.statistics import Statistics
from headrace.sinks.lake.table import DataFile, NewFile

_JSON = msgspec.json.Encoder(decimal_format="number")
# Some readers take a decimal's bounds for doubles.
_MOST_DIGITS = 15
# As Spark does by default, since every reader loads the statistics of all files.
_MOST_COLUMNS = 32


def add_action(file: NewFile, partitions: Sequence[Partition], *, changes_rows: bool) -> AddAction:
    values = _partition_values(partitions, file.partition)
    return AddAction(
        file.path, file.size_bytes, values, _now_ms(), changes_rows, _json(file.statistics, values)
    )


def remove_action(file: DataFile, partitions: Sequence[Partition], *, changes_rows: bool) -> RemoveAction:
    texts = [pa.scalar(file.constants[each.name], each.type).cast(pa.string()).as_py() for each in partitions]
    return RemoveAction(
        file.path, changes_rows, _now_ms(), file.size_bytes, _partition_values(partitions, texts)
    )


def _partition_values(partitions: Sequence[Partition], texts: Sequence[str | None]) -> dict[str, str | None]:
    values = {}
    for each, text in zip(partitions, texts, strict=True):
        has_zone = pa.types.is_timestamp(each.type) and each.type.tz
        values[each.name] = text.replace(" ", "T") if text and has_zone else text
    return values


def _json(statistics: Statistics, partitions: dict[str, str | None]) -> str:
    found: dict[str, Any] = {"numRecords": statistics.rows, "minValues": {}, "maxValues": {}, "nullCount": {}}
    for column in [each for each in statistics.columns if each.path[0] not in partitions][:_MOST_COLUMNS]:
        least, most = _bound(column.least, column.field.type, 0), _bound(column.most, column.field.type, 999)
        if least is None or most is None:
            least = most = None
        for kind, value in (("minValues", least), ("maxValues", most), ("nullCount", column.nulls)):
            if value is not None:
                place = found[kind]
                for name in column.path[:-1]:
                    place = place.setdefault(name, {})
                place[column.path[-1]] = value
    return _JSON.encode(found).decode()


def _bound(value: Any, to: pa.DataType, rounding_us: int) -> object:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    try:
        if pa.types.is_timestamp(to):  # The log has milliseconds.
            at = datetime(1970, 1, 1) + timedelta(milliseconds=(value + rounding_us) // 1000)
            return at.isoformat(timespec="milliseconds") + "Z" * bool(to.tz)
        if pa.types.is_date(to):
            return date(1970, 1, 1) + timedelta(value)
    except OverflowError:
        return None
    if pa.types.is_decimal(to) and len(value.as_tuple().digits) > _MOST_DIGITS:
        return None
    return value


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
