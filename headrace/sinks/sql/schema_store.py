"""One schema for all pipelines: the table's own definition, and the metastore's notes on it.

The table rules. The notes add what it cannot say: which field a column holds, and whether its type was
inferred and may still change. Both change in one transaction, under the lock on definitions.
"""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from headrace.contracts.columns import Column, Kind, Schema
from headrace.formats.events import UNKNOWN_KEY
from headrace.schema import SchemaOptions, SchemaStore
from headrace.schema.declarations import spell
from headrace_checkpoint import Busy, ConfigError
from headrace_checkpoint.metastore.key_versions import forget_versions
from headrace_checkpoint.metastore.schemas import read_definition, write_definition

from .binding import Binding
from .table import CannotRetype, Catalog, Table, table_changed
from .views import refuse_for_view


class _Note(msgspec.Struct):
    field: str
    sql_type: str  # If the column has another by now, someone chose it, and it stays.
    inferred: Kind | None
    spells: bool = False


class _Notes(msgspec.Struct):
    ours: bool
    serial: int | None
    columns: dict[str, _Note]


class TableSchemaStore(SchemaStore):
    def __init__(self, table: Table, binding: Binding, options: SchemaOptions) -> None:
        self.options = options
        self._binding = binding
        self._key = options.key
        self._table = table
        self._database = table.database
        self._seen: Schema | None = None
        self._has_notes = False  # `headrace check` installs no metastore.
        self._last: tuple[tuple[Catalog, str | None], Schema] | None = None

    def schema(self) -> Schema:
        if self._binding.is_stale and not self._database.read_only:
            with self._database.transaction():
                self._binding.store(self._binding.describe())
        if self._seen is None:
            with self._database.transaction(read_only=True):
                return self.refresh()
        return self._seen

    def refresh(self) -> Schema:
        """Read it anew, inside the caller's transaction. It has no columns if there is no table yet."""
        self._seen = self._read(self._binding.describe())
        return self._seen

    def forget(self) -> None:
        self._seen = None

    def alter(self, change: Callable[[Schema], Schema]) -> None:
        self._seen = None
        with self._database.transaction():
            self._database.lock_definitions()
            catalog = self._binding.describe()
            old = self._read(catalog)
            if (new := change(old)) == old:
                return
            if catalog is None:
                self._create(new)
            else:
                self._table.lock_out_pipelines()
                before = {column.name: column for column in old.columns}
                new = replace(new, columns=tuple(self._alter(before.get(c.name), c) for c in new.columns))
            self._note(new)

    def _create(self, schema: Schema) -> None:
        if self._binding.existed():
            forget_versions(self._database, self._table.full_name())  # They are those of a dropped table.
        columns = {column.field: column for column in schema.columns}
        self._table.create(schema.columns, [columns[field] for field in self._key])

    def _alter(self, old: Column | None, new: Column) -> Column:
        if old is None:
            self._table.add(new)
        elif old.type != new.type:
            try:
                return self._table.retype(old, new)
            except CannotRetype as reason:
                if not new.inferred:
                    raise ConfigError(
                        f"columns says that {new.field!r} is {spell(new.type)}, but its column in table "
                        f"{self._table.name!r} cannot change to that from {spell(old.type)}: {reason}. "
                        "Remove that cause, or declare another type, such as json."
                    ) from None
                return replace(old, inferred=False)  # Or every such record would lock the table to try again.
        return new

    def _read(self, catalog: Catalog | None) -> Schema:
        if catalog is None:
            return Schema()
        self._has_notes = self._has_notes or self._database.has_table("headrace_schemas")
        facts = catalog, read_definition(self._database, self._table.full_name()) if self._has_notes else None
        # Every publish asks, and nearly every answer is the last one.
        if self._last is None or self._last[0] != facts:
            self._last = facts, self._interpret(*facts)
        return self._last[1]

    def _interpret(self, catalog: Catalog, definition: str | None) -> Schema:
        if catalog.is_view:
            refuse_for_view(self._table.name, self.options)
        notes = msgspec.json.decode(definition, type=_Notes) if definition else _Notes(False, None, {})
        # The mark survives a dump and a restore, and the serial survives someone's own comment.
        same = notes.serial == catalog.serial if catalog.serial else notes.ours == catalog.marked
        same = same and not catalog.is_view
        columns = []
        for column in catalog.columns:
            if note := notes.columns.get(column.name):
                column = replace(column, field=note.field)
                untouched = (same or catalog.marked) and note.sql_type == catalog.sql_types[column.name]
                if note.inferred and untouched:
                    is_sized = column.type.length or column.type.bits < 64
                    own = None if is_sized else self._table.capabilities.types.get(note.inferred)
                    column = replace(column, type=own or column.type, inferred=True)
                elif note.spells and untouched:
                    column = replace(column, type=replace(column.type, spells=True))
            columns.append(column)
        if UNKNOWN_KEY in self._key:  # Most likely another pipeline has just learnt it, and made the table.
            raise Busy(f"the key of table {self._table.name!r} is not known yet, and a truncate needs it")
        names = frozenset(column.name for column in columns if column.field in self._key)
        if self._key and (len(names) < len(self._key) or names not in catalog.unique):
            what, it = (
                ("columns of those names", "them") if len(self._key) > 1 else ("a column of that name", "it")
            )
            raise ConfigError(
                f"key={','.join(self._key)} needs {what} in table {self._table.name!r}, with a primary key "
                f"or a unique index on {it} alone. Add one, or let Headrace create another table."
            )
        return Schema(columns=tuple(columns), ours=catalog.marked or (same and notes.ours))

    def _note(self, schema: Schema) -> None:
        if (catalog := self._table.describe()) is None:
            raise table_changed(self._table.name)
        notes = {
            column.name: _Note(
                column.field,
                catalog.sql_types[column.name],
                column.type.kind if column.inferred else None,
                column.type.spells,
            )
            for column in schema.columns
        }
        definition = msgspec.json.encode(_Notes(schema.ours, catalog.serial, notes)).decode()
        write_definition(self._database, self._table.full_name(), definition)
        self._binding.store(catalog)
