"""The fields and partitions of a table, and which partition a row belongs in."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contracts import Changes
from headrace.contracts.columns import Column
from headrace.formats.values import show
from headrace.sinks.files.hive import PartitionBy, folders_of, partitioning

from .fields import children, column_of, note_of, still_holds, with_note

_TIME_FORMATS = {"hour": "%Y-%m-%d-%H", "month": "%Y-%m"}
_LONGEST_PART = 60


@dataclass(frozen=True)
class Partition:
    """`transform` turns the column `source` into values of `type`. `unit` names it, if there is one."""

    name: str
    source: str
    type: pa.DataType
    unit: str | None = None
    transform: Callable[[Any], Any] = field(default=lambda values: values, compare=False)

    def values(self, texts: Sequence[str | None]) -> pa.Array:
        """The reverse of the spelling in `Layout.partitions_of`."""
        return pa.array(texts, pa.string()).cast(self.type)


def can_partition_by(to: pa.DataType) -> bool:
    kinds = (pa.types.is_string, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(is_kind(to) for is_kind in (*kinds, pa.types.is_date, pa.types.is_timestamp))


def derived_field(by: PartitionBy, name: str) -> pa.Field:
    """A column that Headrace fills, for a partition that the format cannot work out itself."""
    return with_note(pa.field(name, pa.date32() if by.unit == "date" else pa.string()), partition=str(by))


@dataclass(frozen=True)
class Layout:
    schema: pa.Schema
    partitions: tuple[Partition, ...] = ()

    @cached_property
    def columns(self) -> list[Column]:
        return list(map(column_of, self.schema))

    @cached_property
    def derived(self) -> dict[str, PartitionBy]:
        """By the names of the columns that Headrace fills."""
        noted = {each.name: note_of(each).get("partition") for each in self.schema}
        return {name: partitioning([text])[0] for name, text in noted.items() if text}

    @cached_property
    def partition_by(self) -> list[PartitionBy]:
        """As the option would say it."""
        fields = {column.name: column.field for column in self.columns}
        return [self.derived.get(p.source) or PartitionBy(fields[p.source], p.unit) for p in self.partitions]

    @cached_property
    def sources(self) -> set[str]:
        """The names of the columns that decide a row's partition."""
        return {column.name for by in self.partition_by if (column := self.source_of(by))}

    @cached_property
    def spec(self) -> list[list[str | None]]:
        """JSON that differs if the partitions do."""
        return [[each.name, each.source, each.unit, str(each.type)] for each in self.partitions]

    def accepts(self, older: "Layout") -> bool:
        """Whether files that were written for the older layout can be added as they are."""
        return older is self or (older.spec == self.spec and still_holds(older.schema, self.schema))

    def source_of(self, by: PartitionBy) -> Column | None:
        fields = {column.field: column for column in self.columns}
        return fields.get(by.field) or fields.get(by.root)

    def with_derived(self, table: pa.Table) -> tuple[pa.Table, dict[int, str]]:
        """Fill in the derived columns. Returns a cause for each row that cannot have them, by its index."""
        causes: dict[int, str] = {}
        for name, by in self.derived.items():
            if source := self.source_of(by):
                at = self.schema.get_field_index(name)
                values = _derive(table[source.name], source, by, causes).cast(self.schema[at].type)
                table = table.set_column(at, self.schema[at], values)
        return table, causes

    def empty_partitions(self, table: pa.Table) -> dict[int, str]:
        """A cause for each row that has empty text for a partition, by its index."""
        causes = {}
        for each in self.partitions:
            if each.type == pa.string():
                for index in pc.indices_nonzero(pc.equal(table[each.source], "")).to_pylist():
                    causes[index] = f"field {show(each.source)}: readers take an empty partition for a null"
        return causes

    @cached_property
    def strict_inside(self) -> list[pa.Field]:
        return [each for each in self.schema if _has_required(each.type)]

    def nested_nulls(self, changes: Changes) -> dict[int, str]:
        """A cause for each record with a null where a struct, list or map allows none, by its number."""
        places, causes = {column.name: at for at, column in enumerate(changes.columns)}, {}
        for each in self.strict_inside:
            for number, row in zip(changes.numbers, changes.rows, strict=True):
                if row is not None and (name := _null_in(row[places[each.name]], each.type)):
                    causes[number] = f"field {show(each.name)}: its {show(name)} is null, but is NOT NULL"
        return causes

    def partitions_of(self, table: pa.Table) -> list[str] | None:
        """For each row, its partition's values as a JSON array of texts. None if there are no partitions."""
        levels = []
        for each in self.partitions:
            encoded = each.transform(table[each.source].combine_chunks()).dictionary_encode("encode")
            texts = list(map(json.dumps, encoded.dictionary.cast(pa.string()).to_pylist()))
            if len(self.partitions) == 1:
                texts = [f"[{text}]" for text in texts]
            levels.append(list(map(texts.__getitem__, encoded.indices.to_pylist())))
        if len(levels) > 1:
            return list(map("[{}]".format, map(",".join, zip(*levels, strict=True))))
        return levels[0] if levels else None

    def folder_of(self, values: Sequence[str | None]) -> str:
        """Ends in a slash, or is empty. Readers go by the table's metadata, so it need not be exact."""
        parts = (
            f"{_plain(each.name).lstrip('_.')}={'null' if value is None else _plain(value)}/"
            for each, value in zip(self.partitions, values, strict=True)
        )
        return "".join(parts)


def _plain(text: str) -> str:
    """Engines disagree on escapes in paths, so there are none."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text[:_LONGEST_PART])


def _derive(values: pa.ChunkedArray, source: Column, by: PartitionBy, causes: dict[int, str]) -> Any:
    if by.unit and by.field == source.field and pa.types.is_timestamp(values.type):
        in_utc = values.cast(pa.timestamp("us"))
        if by.unit == "date":
            return in_utc.cast(pa.date32())
        floors = pc.floor_temporal(in_utc.combine_chunks(), unit=by.unit).dictionary_encode()
        return pc.strftime(floors.dictionary, _TIME_FORMATS[by.unit]).take(floors.indices)
    rows = [(value,) for value in values.to_pylist(maps_as_pydicts="strict")]
    changes = Changes(columns=[source], rows=rows, numbers=range(len(rows)))
    names = folders_of(changes, [by])
    texts, by_index = (
        {name: by.value_in(name) for name in set(names)},
        dict(zip(changes.numbers, names, strict=True)),
    )
    causes |= changes.causes
    return pa.array([texts.get(by_index.get(index, "")) for index in range(len(values))], pa.string())


def _has_required(to: pa.DataType) -> bool:
    parts = children(to)[pa.types.is_map(to) :]
    return any(not part.nullable or _has_required(part.type) for part in parts)


def _null_in(value: Any, to: pa.DataType) -> str | None:
    if not (pa.types.is_nested(to) and isinstance(value, dict | list)):
        return None
    if pa.types.is_struct(to):
        parts = [(each, value.get(each.name)) for each in to if isinstance(value, dict)]
    else:
        parts = [(children(to)[-1], item) for item in (value.values() if isinstance(value, dict) else value)]
    for each, part in parts:
        if name := each.name if part is None and not each.nullable else _null_in(part, each.type):
            return str(name)
    return None
