"""One schema for all pipelines: the table's own definition, and the metastore's notes on it.

The table rules. The notes add what it cannot say: which field a column holds, and whether its type was
inferred and may still change. Both change in one transaction, under the lock on definitions.
"""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from headrace.formats.rows import Destination
from headrace.formats.schema import Column, Kind, Schema
from headrace_checkpoint.schemas import read_definition, write_definition

from .table import Catalog, Table


class _Note(msgspec.Struct):
    field: str
    sql_type: str  # If the column has another by now, someone chose it, and it stays.
    inferred: Kind | None


class _Notes(msgspec.Struct):
    ours: bool
    columns: dict[str, _Note]


class Agreement(Destination):
    def __init__(self, table: Table) -> None:
        self.traits = table.traits
        self._table = table
        self._database = table.database
        self._seen: Schema | None = None

    def schema(self) -> Schema:
        if self._seen is None:
            with self._database.transaction(read_only=True):
                return self.refresh()
        return self._seen

    def refresh(self) -> Schema:
        """Read it anew, inside the caller's transaction. It has no columns if there is no table yet."""
        self._seen = self._read(self._table.describe())
        return self._seen

    def forget(self) -> None:
        self._seen = None

    def agree(self, change: Callable[[Schema], Schema]) -> None:
        self._seen = None
        with self._database.transaction():
            self._database.lock_definitions()
            catalog = self._table.describe()
            old = self._read(catalog)
            if (new := change(old)) == old:
                return
            if catalog is None:
                self._table.create(new.columns)
            else:
                before = {column.name: column for column in old.columns}
                new = replace(new, columns=tuple(self._alter(before.get(c.name), c) for c in new.columns))
            self._note(new)

    def _alter(self, old: Column | None, new: Column) -> Column:
        if old is None:
            self._table.add(new)
        elif old.type != new.type and not self._table.retype(old, new):
            return replace(old, inferred=False)  # Or every such record would lock the table to try again.
        return new

    def _read(self, catalog: Catalog | None) -> Schema:
        if catalog is None:
            return Schema()
        installed = self._database.has_table("headrace_schemas")
        definition = read_definition(self._database, self._table.identity()) if installed else None
        notes = msgspec.json.decode(definition, type=_Notes) if definition else None
        if notes is None or notes.ours != catalog.marked:
            return Schema(columns=catalog.columns, ours=catalog.marked)
        columns = []
        for column in catalog.columns:
            if note := notes.columns.get(column.name):
                column = replace(column, field=note.field)
                if note.inferred and note.sql_type == catalog.sql_types[column.name]:
                    column = replace(column, type=self.traits.types[note.inferred], inferred=True)
            columns.append(column)
        return Schema(columns=tuple(columns), ours=notes.ours)

    def _note(self, schema: Schema) -> None:
        catalog = self._table.describe()
        sql_types = catalog.sql_types if catalog else {}
        notes = {
            column.name: _Note(
                column.field, sql_types[column.name], column.type.kind if column.inferred else None
            )
            for column in schema.columns
        }
        definition = msgspec.json.encode(_Notes(schema.ours, notes)).decode()
        write_definition(self._database, self._table.identity(), definition)
