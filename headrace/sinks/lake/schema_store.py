"""One schema for all pipelines: the table's own, and the metastore's notes on how its columns may change.

New fields leave every file right, so they need no lock. A wider type replaces all files in one commit, while
the outbox is locked and empty. A stage from before that is not published, so none is left with the old type.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.contracts.columns import NESTED, Column, Kind, Schema
from headrace.formats.events import UNKNOWN_KEY
from headrace.formats.fitting import DoesNotFit
from headrace.schema import SchemaOptions, SchemaStore
from headrace.schema.declarations import spell
from headrace_checkpoint import Busy, ConfigError

from .attempts import attempts
from .binding import Binding
from .creation import first_layout, with_first_types
from .data_files import converted_to, read_rows, write_rows
from .fields import as_stored, field_of, only_gains, with_gains
from .layout import Layout
from .table import Commit, LakeTable, NewFile

SMALL_TABLE_BYTES, SMALL_TABLE_FILES = 32 << 20, 1000
# The files that replace an old one, by the new schema and its path. They outlast a refused commit.
_Rewritten: TypeAlias = dict[tuple[bytes, str], list[NewFile]]


class LakeSchemaStore(SchemaStore):
    def __init__(self, binding: Binding, options: SchemaOptions, settings: Mapping[str, Any]) -> None:
        self.options = options
        self._binding, self._settings = binding, settings
        self._levels = settings["partition_by"] or ()
        self._seen: Schema | None = None
        # The layout that `schema` was made from.
        self.layout = Layout(pa.schema([]))

    @property
    def _table(self) -> LakeTable:
        return self._binding.table

    def schema(self) -> Schema:
        if self._seen is None:
            self._binding.check()
            return self.reread()
        return self._seen

    def forget(self) -> None:
        self._seen = None

    def reread(self) -> Schema:
        """Go by the version of the table that is loaded."""
        if not self._binding.exists:
            self.layout, self._seen = Layout(pa.schema([])), Schema()
            return self._seen
        if UNKNOWN_KEY in self.options.key:  # Most likely another pipeline has just learnt it.
            raise Busy(f"the key of {self._binding.name} is not known yet, and a truncate needs it")
        self.layout, is_ours = self._table.layout, self._table.is_ours
        if self._levels and list(self._levels) != self.layout.partition_by:
            found = ",".join(map(str, self.layout.partition_by))
            raise ConfigError(
                f"{self._binding.name} is {f'partitioned by {found}' if found else 'not partitioned'}, and "
                "an existing table rules. Leave partition_by out, or write to another table."
            )
        notes = {column.name: column for column in self._binding.definition.columns}
        may_gain, columns = self._settings["new_fields"] == "add" and not is_ours, []
        for column in self.layout.columns:
            note = notes.pop(column.name, None)
            if note and note.type.kind is not Kind.UNKNOWN and as_stored(note.type) == column.type:
                column = replace(column, type=note.type, inferred=note.inferred, may_widen=note.may_widen)
            elif may_gain and column.type.kind in NESTED:
                column = replace(column, inferred=True, may_widen=False)
            if column.name in self.layout.sources and column.type.kind not in NESTED:
                column = replace(column, inferred=False)
                self.options.scalars[column.field] = lambda value: False
            columns.append(column if is_ours else replace(column, may_widen=False))
        taken = {name for column in columns for name in (column.name.lower(), column.field)}
        untyped = (note for note in notes.values() if note.type.kind is Kind.UNKNOWN)
        columns += [note for note in untyped if taken.isdisjoint((note.name.lower(), note.field))]
        self._seen = Schema(columns=tuple(columns), ours=is_ours)
        return self._seen

    def alter(self, change: Callable[[Schema], Schema]) -> None:
        rewritten: _Rewritten = {}
        try:
            for _ in attempts(self._binding.name):
                self._binding.bind()
                old = self.reread()
                if (new := change(old)) == old:
                    return None
                if not self._binding.exists:
                    new = with_first_types(new, self._levels)
                    fields, partitions = first_layout(self._table, new, self._levels)
                    self._table.check_creatable()
                    if self._table.create(fields, partitions, self._settings["retention"]):
                        return self._note(old, new)
                elif self._evolve(old, new, rewritten):
                    return None
        finally:
            self.forget()

    def _evolve(self, old: Schema, new: Schema, rewritten: _Rewritten) -> bool:
        """False if the table has moved on meanwhile."""
        table, before = self._table, {c.name: c for c in old.columns if c.type.kind is not Kind.UNKNOWN}
        retyped = [
            column
            for column in new.columns
            if column.name in before
            and not only_gains(as_stored(before[column.name].type), as_stored(column.type))
        ]
        fields = {field.name: field for field in self.layout.schema}
        for column in new.columns:
            if column in retyped:
                fields[column.name] = field_of(column).with_nullable(column.nullable)
            elif column.name in before:
                fields[column.name] = with_gains(fields[column.name], field_of(column))
            elif column.type.kind is not Kind.UNKNOWN:
                fields[column.name] = field_of(column)
        schema = pa.schema(fields.values())
        if retyped:
            for column in retyped:
                if why := self._objection(column):
                    return self._evolve(old, self._without(new, before[column.name], column, why), rewritten)
            try:
                is_done = self._widen(table.with_ids(schema), rewritten)
            except DoesNotFit as error:
                name, why = error.args
                [column] = [column for column in retyped if column.name == name]
                return self._evolve(
                    old, self._without(new, before[name], column, f"a value {why}"), rewritten
                )
        else:
            is_done = schema == self.layout.schema or table.commit(
                Commit(operation="append", schema=table.with_ids(schema))
            )
        if is_done:
            self._note(old, new)
        return is_done

    def _objection(self, column: Column) -> str | None:
        if column.name in self.layout.sources:
            return "the table is partitioned by it"
        if why := self._table.objection_to_rewriting(changes_rows=True):
            return f"the table {why}"
        files = self._table.files()
        is_small = len(files) <= SMALL_TABLE_FILES and sum(f.size_bytes for f in files) <= SMALL_TABLE_BYTES
        return None if is_small or column.field in self.options.declared else "the table is large"

    def _without(self, schema: Schema, old: Column, new: Column, why: str) -> Schema:
        """The schema with this column left as it is from now on. Raises if its change was asked for."""
        if new.field in self.options.declared:
            raise ConfigError(
                f"columns says that {new.field!r} is {spell(new.type)}, but its column cannot change to "
                f"that from {spell(old.type)}: {why}. Declare another type, such as json, or leave it out."
            )
        is_pinned = old.type.kind is Kind.INTEGER and why.startswith("a value")
        kept = replace(old, may_widen=False, inferred=not is_pinned)
        return replace(schema, columns=tuple(kept if each is new else each for each in schema.columns))

    def _widen(self, schema: pa.Schema, rewritten: _Rewritten) -> bool:
        table, layout, added = self._table, Layout(schema, self.layout.partitions), []
        waiting = Busy("a column is to widen, and waits for published files to reach the table")
        if self._binding.has_pending():
            raise waiting
        key = schema.serialize().to_pybytes()
        for file in (files := table.files()):
            if (key, file.path) not in rewritten:
                rows = (converted_to(rows, schema) for rows in read_rows(table, file, self.layout.schema))
                rewritten[key, file.path] = write_rows(table, layout, rows, self._settings["file_size"])
            added += rewritten[key, file.path]
        with self._binding.locked() as definition:
            if self._binding.outbox.published():
                raise waiting
            definition.widenings += 1
            return table.commit(Commit(operation="overwrite", added=added, removed=files, schema=schema))

    def _note(self, old: Schema, new: Schema) -> None:
        changed = {column.name: column for column in set(new.columns) - set(old.columns)}
        with self._binding.locked() as definition:
            kept = tuple(column for column in definition.columns if column.name not in changed)
            definition.columns = (*kept, *(column for column in new.columns if column.name in changed))
