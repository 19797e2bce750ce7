"""The first columns and the partitions of a new table."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.contracts.columns import Column, Kind, Schema, Type
from headrace.schema.declarations import spell
from headrace.sinks.files.hive import PartitionBy, check_partitioning
from headrace_checkpoint import ConfigError

from .fields import field_of
from .layout import can_partition_by, derived_field
from .table import LakeTable

_ANY_SCALAR = Type(kind=Kind.TEXT, spells=True)


def with_first_types(schema: Schema, levels: Sequence[PartitionBy]) -> Schema:
    """A column of nulls waits for its type, unless a partition needs it or the table would have no other."""
    has_none = all(column.type.kind is Kind.UNKNOWN for column in schema.columns)
    needed = {by.field for by in levels}
    columns = (
        replace(column, type=_ANY_SCALAR)
        if column.type.kind is Kind.UNKNOWN and (has_none or column.field in needed)
        else column
        for column in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def first_layout(
    table: LakeTable, schema: Schema, levels: Sequence[PartitionBy]
) -> tuple[pa.Schema, list[PartitionBy]]:
    """The fields, and the partitions by the names of their columns."""
    check_partitioning(levels, Schema(), schema)
    columns = {column.field: column for column in schema.columns if column.type.kind is not Kind.UNKNOWN}
    fields = {column.name: field_of(column) for column in columns.values()}
    partitions = []
    for by in levels:
        source = columns.get(by.field)
        if source and not by.unit:
            _check_source(source, fields[source.name])
        if source and (not by.unit or table.has_transform(by, fields[source.name].type)):
            partitions.append(PartitionBy(source.name, by.unit))
        else:
            name = by.key
            while name.lower() in map(str.lower, fields):
                name += "_"
            fields[name] = derived_field(by, name)
            partitions.append(PartitionBy(name))
    return pa.schema(fields.values()), partitions


def _check_source(column: Column, field: pa.Field) -> None:
    if column.type.kind is Kind.TIMESTAMP or column.type.kind is Kind.LOCAL_TIMESTAMP:
        remedy = f"Partition by date({column.field}) or hour({column.field})."
    elif column.type.kind is Kind.JSON or not can_partition_by(field.type):
        remedy = "Declare it as text, integer, boolean or date in columns."
    else:
        return
    raise ConfigError(f"partition_by names {column.field!r}, which holds {spell(column.type)}. {remedy}")
