"""What the metastore keeps about a folder: its schema, and the columns that its files have so far."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from headrace.contracts.columns import Column, Kind, Schema, Type
from headrace.sinks.files.hive import PartitionBy
from headrace_checkpoint import ConfigError, Database
from headrace_checkpoint.metastore.outbox import Outbox
from headrace_checkpoint.metastore.schemas import lock_definition, read_definition, write_definition


class Definition(msgspec.Struct):
    partition_by: str | None
    schema: Schema
    # The columns of the files that readers see. Format 1 kept none.
    stored: tuple[Column, ...] | None = None
    # The partitions' fields that the files hold too.
    kept: list[str] = []
    files: int = 0  # How many were published, to tell when some are missing.


class Definitions:
    """Reads and writes a folder's definition. `reserved` are the fields that come last in a file."""

    def __init__(
        self, database: Database, destination: str, levels: Sequence[PartitionBy], reserved: Collection[str]
    ) -> None:
        self.database = database
        self.outbox = Outbox(database, destination)
        self.plain = {by.field: by for by in levels if not by.unit}
        self._destination = destination
        self._partition_by = ",".join(map(str, levels)) or None
        self._reserved = reserved
        self._seen: Definition | None = None

    def current(self) -> Definition:
        """As last seen."""
        if self._seen is None:
            with self.database.transaction(read_only=True):
                return self.refresh()
        return self._seen

    def forget(self) -> None:
        self._seen = None

    def refresh(self) -> Definition:
        """Read it anew, inside the caller's transaction."""
        self._seen = self._read()
        return self._seen

    @contextmanager
    def locked(self) -> Iterator[Definition]:
        """The definition, while no one else can change it or publish."""
        try:
            with self.database.transaction():
                lock_definition(self.database, self._destination)
                yield self.refresh()
        except BaseException:
            self.forget()
            raise

    def write(self, definition: Definition) -> None:
        write_definition(self.database, self._destination, msgspec.json.encode(definition).decode())

    def file_columns(self, schema: Schema) -> list[Column]:
        """As in Hive, a folder's name stands for its column. But readers would take the text 007 for 7."""
        kept, columns = self.current().kept, []
        for column in sorted(schema.columns, key=lambda column: column.field in self._reserved):
            by = self.plain.get(column.field)
            if by is None or len(schema.columns) == 1:
                columns.append(column)
            elif column.field in kept:
                columns.append(replace(column, name=by.key) if by.key == by.field else column)
        return columns

    def _read(self) -> Definition:
        installed = self.database.has_table("headrace_schemas")
        if not (text := installed and read_definition(self.database, self._destination)):
            return Definition(self._partition_by, Schema(), stored=())
        definition = msgspec.json.decode(text, type=Definition)
        if (stored := definition.partition_by) != self._partition_by:
            if definition.stored == () and not definition.files:  # Nothing was published, so it starts anew.
                return Definition(self._partition_by, Schema(), stored=())
            remedy = f"Set partition_by={stored}" if stored else "Leave partition_by out"
            raise ConfigError(
                f"the folder's files are {f'partitioned by {stored}' if stored else 'not partitioned'}, and "
                f"readers cannot mix layouts. {remedy}, or write to another folder."
            )
        if definition.stored is None:  # Format 1 wrote JSON as plain strings.
            as_text = Type(kind=Kind.JSON, as_text=True)
            columns = (
                replace(c, type=as_text) if c.type.kind is Kind.JSON else c for c in definition.schema.columns
            )
            definition.schema, self._seen = Schema(columns=tuple(columns)), definition
            definition.stored = names_and_types(self.file_columns(definition.schema))
        return definition


def names_and_types(columns: Sequence[Column]) -> tuple[Column, ...]:
    """The columns without what makes no difference to a file."""
    typed = (column for column in columns if column.type.kind is not Kind.UNKNOWN)
    return tuple(Column(name=c.name, field=c.field, type=c.type) for c in sorted(typed, key=lambda c: c.name))
