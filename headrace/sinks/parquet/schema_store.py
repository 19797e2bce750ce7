"""One schema for all the files of a folder: which changes to it the files allow."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from headrace.contracts.columns import Column, Kind, Schema
from headrace.schema import SchemaOptions, SchemaStore
from headrace.schema.declarations import spell
from headrace.sinks.files.hive import PartitionBy, check_partitioning, is_mistakable
from headrace.sinks.files.stores import Store
from headrace.sinks.files.types import capabilities, check_declared
from headrace_checkpoint import Busy, ConfigError, Database

from .definition import Definition, Definitions


class FolderSchemaStore(SchemaStore):
    def __init__(
        self, database: Database, destination: str, store: Store, settings: Mapping[str, Any]
    ) -> None:
        self._levels: Sequence[PartitionBy] = settings["partition_by"] or ()
        self._plain = {by.field: by for by in self._levels if not by.unit}
        check_declared(settings["columns"] or {})
        self.options = SchemaOptions(
            settings, capabilities(settings), scalars={by.field: by.takes for by in self._levels}
        )
        self.definitions = Definitions(database, destination, self._levels, self.options.reserved)
        self._store = store
        self._settled: set[str] = set()  # The fields for which `note_folders` has nothing left to do.

    def schema(self) -> Schema:
        return self.definitions.current().schema

    def forget(self) -> None:
        self.definitions.forget()

    def file_columns(self, schema: Schema) -> list[Column]:
        return self.definitions.file_columns(schema)

    @property
    def partitions(self) -> Mapping[str, PartitionBy]:
        """Those that are named by a field's own value, by that field."""
        return self._plain

    def dictionaries(self) -> list[str]:
        """pyarrow reads a folder's name as a dictionary, and refuses a column of that name that is none."""
        return [by.key for by in self._plain.values()]

    def note_folders(self, folders: Collection[str]) -> None:
        """Have the files hold a partition's text, if readers would misread the names of its folders."""
        types = {column.field: column.type for column in self.schema().columns}
        for by in self._levels if not self.definitions.current().stored and folders else ():
            is_undeclared_path = by.field not in types and by.root not in self.options.declared
            if is_undeclared_path and all(by.value_in(folder) is None for folder in folders):
                raise ConfigError(
                    f"partition_by names the path {by.field!r}, which none of the first records has. "
                    f"Correct it or, if later records will have it, declare {by.root!r} in columns."
                )
        for field in self._plain.keys() & types.keys() - self._settled:
            by = self._plain[field]
            if types[field].kind is Kind.TEXT and any(is_mistakable(by.value_in(f) or "") for f in folders):
                # One name that is plainly text makes readers take them all for text.
                earlier = (by.value_in(path) for path, _ in self._store.files())
                if all(name is None or is_mistakable(name) for name in earlier):
                    with self.definitions.locked() as definition:
                        definition.kept = sorted({*definition.kept, field})
                        self.definitions.write(definition)
                self._settled.add(field)

    def alter(self, change: Callable[[Schema], Schema]) -> None:
        objections: dict[tuple[str, Column], str | None] = {}
        self.forget()
        # Once before the lock, since this reads the files that a change of type would rewrite.
        definition = self.definitions.current()
        self._permitted(definition, _pinned(change(definition.schema), {*self._plain}), objections)
        with self.definitions.locked() as definition:
            old = definition.schema
            # A float cannot name a folder, so one stray fraction must not widen that column.
            new = _pinned(change(old), {*self._plain})
            if (new := self._permitted(definition, new, objections, is_final=True)) != old:
                check_partitioning(self._levels, old, new)
                definition.schema = new
                self.definitions.write(definition)

    def _permitted(
        self,
        definition: Definition,
        new: Schema,
        objections: dict[tuple[str, Column], str | None],
        *,
        is_final: bool = False,
    ) -> Schema:
        """The new schema, without the inferred changes of type that the files do not allow."""
        from .rewriting import Rewrite, is_small

        before = {column.field: column for column in definition.schema.columns}
        columns = {column.field: column for column in new.columns}
        for field in self._plain.keys() & before.keys():
            columns[field] = _as_partition(before[field], columns[field])
        new = replace(new, columns=tuple(columns.values()))
        retyped = Rewrite(self._store, self.file_columns(definition.schema), self.file_columns(new)).retyped
        if retyped and is_final and self.definitions.outbox.published():
            raise Busy("a column is to widen, and waits for published files to reach the folder")
        files = dict(self._store.files()) if retyped else {}
        rewrite = Rewrite(self._store, definition.stored or (), self.file_columns(new))
        for column in (column for column in self.file_columns(new) if column.name in retyped):
            old = before[column.field]
            is_asked = column.field in self.options.declared
            if not is_asked and not is_small(files, definition.files):
                columns[old.field] = replace(old, may_widen=False)
                continue
            for path in files:
                if (path, column) not in objections:
                    objections[path, column] = rewrite.objection(path, column.name)
                if (why := objections[path, column]) and is_asked:
                    raise ConfigError(
                        f"columns says that {old.field!r} is {spell(column.type)}, but its column cannot "
                        f"change to that from {spell(old.type)}: {why}. Declare another type, such as json."
                    )
                if why:
                    columns[old.field] = replace(
                        old, may_widen=False, inferred=old.type.kind is not Kind.INTEGER
                    )
                    break
        return replace(new, columns=tuple(columns.values()))

    def pin(self, fields: set[str]) -> None:
        """Keep these columns of integers from ever widening by themselves, unless they have already."""
        self.alter(lambda stored: _pinned(stored, fields))


def _as_partition(old: Column, new: Column) -> Column:
    if old.type.kind in (Kind.UNKNOWN, new.type.kind) or new.type.kind is Kind.TEXT:
        return new
    if new.inferred:
        return replace(old, inferred=False)
    raise ConfigError(
        f"columns says that {new.field!r} is {spell(new.type)}, but the folders are named by it, so it can "
        "only change to text."
    )


def _pinned(schema: Schema, fields: set[str]) -> Schema:
    columns = (
        replace(c, inferred=False) if c.field in fields and c.type.kind is Kind.INTEGER else c
        for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))
