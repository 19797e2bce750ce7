"""One schema for all the files of a folder, kept in the metastore.

A schema only grows, in ways that the readers can reconcile: a column is added, a column of nulls gets its
type, or integers become floats. So a pipeline that is behind writes nothing wrong, and learns of a change
when a record needs one.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from headrace.contracts.columns import Kind, Schema, Type
from headrace.contracts.options import suggest
from headrace.schema import SchemaOptions, SchemaStore
from headrace.schema.inference import Capabilities
from headrace.sinks.files.hive import PartitionBy
from headrace_checkpoint import ConfigError, Database
from headrace_checkpoint.metastore.schemas import read_definition, write_definition

_MOST_DIGITS = 38  # What DuckDB and Polars read as a decimal.
_PLAIN = (Kind.UNKNOWN, Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.TEXT, Kind.BYTES, Kind.DATE, Kind.JSON)
_TYPES: Mapping[Kind, Type] = {
    **{kind: Type(kind=kind) for kind in _PLAIN},
    **{kind: Type(kind=kind, scale=6) for kind in (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP, Kind.TIME)},
    Kind.UUID: Type(kind=Kind.UUID, as_text=True),
    Kind.DECIMAL: Type(kind=Kind.DECIMAL, length=_MOST_DIGITS, scale=0, numbers_only=True),
}


def capabilities(partition_by: PartitionBy | None) -> Capabilities:
    return Capabilities(
        types=_TYPES,
        # Only until a column takes an integer that no float holds: see `FolderSchemaStore.pin`.
        widenings={Kind.INTEGER: Kind.FLOAT},
        max_columns=10_000,
        max_name_bytes=255,
        reserved_names=frozenset([partition_by.key.lower()] if partition_by else []),
        fold=str.lower,  # As DuckDB, Spark and Athena do.
    )


def storable(declared: Mapping[str, Type]) -> dict[str, Type]:
    """Declared types, with the bounds that Parquet puts on them."""
    for field, to in declared.items():
        if to.kind is Kind.DECIMAL and not 0 < (to.length or 0) <= _MOST_DIGITS:
            raise ConfigError(
                f"columns: in Parquet a decimal has a fixed precision of up to {_MOST_DIGITS} digits. "
                f"Declare it as {field}:decimal(12,2), for example."
            )
    return {field: to if to.kind is Kind.DECIMAL else _TYPES[to.kind] for field, to in declared.items()}


class _Definition(msgspec.Struct):
    partition_by: str | None
    schema: Schema


class FolderSchemaStore(SchemaStore):
    def __init__(self, database: Database, destination: str, settings: Mapping[str, Any]) -> None:
        partition_by: PartitionBy | None = settings["partition_by"]
        declared = storable(settings["columns"] or {})
        self.options = SchemaOptions({**settings, "columns": declared}, capabilities(partition_by))
        self._database = database
        self._destination = destination
        self._partition_by = partition_by and str(partition_by)
        self._partition_field = partition_by and partition_by.field
        self._seen: Schema | None = None

    def schema(self) -> Schema:
        if self._seen is None:
            with self._database.transaction(read_only=True):
                self._seen = self._read()
        return self._seen

    def alter(self, change: Callable[[Schema], Schema]) -> None:
        self._seen = None
        with self._database.transaction():
            self._database.lock_definitions()
            old = self._read()
            # A float cannot name a folder, so one stray fraction must not widen that column.
            if (new := _pinned(change(old), {self._partition_field})) != old:
                self.check_partitioning(old, new)
                definition = msgspec.json.encode(_Definition(self._partition_by, new)).decode()
                write_definition(self._database, self._destination, definition)
        self._seen = new

    def check_partitioning(self, old: Schema, new: Schema) -> None:
        """Before the first columns are fixed, since the layout of the files cannot be corrected later."""
        fields = [column.field for column in new.columns]
        if (field := self._partition_field) and fields and not old.columns and field not in fields:
            raise ConfigError(
                f"partition_by names the field {field!r}, which none of the first records has. "
                f"{suggest(field, fields)} If later records will have it, declare it in columns."
            )

    def pin(self, fields: set[str]) -> None:
        """Keep these columns of integers from ever widening, unless they have already."""
        self.alter(lambda stored: _pinned(stored, {*fields}))

    def _read(self) -> Schema:
        installed = self._database.has_table("headrace_schemas")
        if not (text := installed and read_definition(self._database, self._destination)):
            return Schema()
        definition = msgspec.json.decode(text, type=_Definition)
        if (stored := definition.partition_by) != self._partition_by:
            remedy = f"Set partition_by={stored}" if stored else "Leave partition_by out"
            raise ConfigError(
                f"the folder's files are {f'partitioned by {stored}' if stored else 'not partitioned'}, and "
                f"readers cannot mix layouts. {remedy}, or write to another folder."
            )
        return definition.schema


def _pinned(schema: Schema, fields: set[str | None]) -> Schema:
    columns = (
        replace(c, inferred=False) if c.field in fields and c.type.kind is Kind.INTEGER else c
        for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))
