"""The sink for a table in PostgreSQL or SQLite, which is also where its metastore is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from headrace.contracts import Changes, FastPathMiss, Option, SinkContext, TransactionalSink, Url
from headrace.contracts.changes import Encoding
from headrace.contracts.columns import Column, Schema
from headrace.contracts.database_urls import absolute_database_url
from headrace.contracts.options import read_options, text
from headrace.schema import SCHEMA_OPTIONS, SchemaOptions
from headrace.schema.keys import KEY_OPTIONS
from headrace.sinks.names import refuse_placeholder
from headrace_checkpoint import ConfigError, Database, StoredIngest
from headrace_checkpoint.databases.dry_run import dry_run
from headrace_checkpoint.metastore.bindings import has_published
from headrace_checkpoint.metastore.key_versions import forget_versions, has_rows
from headrace_checkpoint.metastore.layout import RESERVED_NAMES, install

from .binding import Binding, parse_table_label, table_label
from .keyed import Upserter
from .schema_store import TableSchemaStore
from .sqlite import SqliteTable
from .table import Table, table_changed


class TableSink(TransactionalSink):
    options = (
        Option("table", "The table's name. By default, that of the topic.", text),
        *KEY_OPTIONS,
        *SCHEMA_OPTIONS,
    )
    is_guarded = False
    moves_rows = True
    schema_store: TableSchemaStore

    def __init__(self, url: Url, options: Mapping[str, object] | None = None) -> None:
        ours = sorted(option.name for option in self.options)
        given = {**(options or {}), **{key: url.query[key] for key in url.query.keys() & ours}}
        self.url, self.settings = url, read_options(self.options, given, of="a table")
        self.default_name, self.key = self.settings["table"], self.settings["key"] or ()
        # What is left of the query is the driver's.
        base, _, pairs = url.text.partition("?")
        rest = "&".join(pair for pair in pairs.split("&") if pair and pair.partition("=")[0] not in ours)
        self._database_url = absolute_database_url(f"{base}?{rest}" if rest else base, beside=ours)

    @property
    def label(self) -> str:
        # With the key, since a run or a replay without it would write past the versions of newer rows.
        return table_label(self.default_name or "", ",".join(self.key))

    def keyed_as(self) -> str:
        return self._table.full_name()

    def configure(self, topics: Sequence[str], metastore: str | None) -> str:
        if self.default_name is None and (len(topics) > 1 or "*" in topics[0]):
            raise ConfigError("with several topics the sink must name its table: add ?table=NAME")
        self.default_name = self.default_name or topics[0]
        if metastore is not None and absolute_database_url(metastore) != self._database_url:
            raise ConfigError(
                "a table's metastore is the table's own database, since rows and checkpoint commit "
                "together. Leave the metastore option out."
            )
        return self._database_url

    def open(self, context: SinkContext) -> None:
        self._database, self._ingest = context.metastore.database, context.ingest
        self._table = _open_table(self._database, self.default_name or "")
        self._binding = Binding(self._table, context.ingest)
        options = SchemaOptions(self.settings, self._table.capabilities, key=self.key)
        self.schema_store = TableSchemaStore(self._table, self._binding, options)
        self._upserter: Upserter | None = None

    def check(self) -> None:
        with self._database.transaction(read_only=True):
            schema = self.schema_store.refresh()
            if self._table.place()[-1].lower() in RESERVED_NAMES:
                raise ConfigError(
                    f"the metastore uses the name {self._table.name!r}. Choose another with table="
                )
            if not schema.columns:
                refuse_placeholder(self._table.name, "table")
            self.schema_store.options.lacking(schema)
            self._table.check(exists=bool(schema.columns), keyed=bool(self.key))
        self.schema_store.forget()

    def attach(self, ingest: StoredIngest) -> None:
        database = self._database
        with database.transaction():
            catalog = self._binding.describe()
            if catalog and self.key and not has_published(database, self._ingest):
                self._table.lock_out_pipelines()
                if has_rows(database, self._table.full_name()) and self._table.is_empty():
                    forget_versions(database, self._table.full_name())  # They protect rows that are gone.
            self._binding.store(catalog)
        self.schema_store.widen_as_declared()

    def writers(self, known: Sequence[StoredIngest]) -> Sequence[StoredIngest]:
        with self._database.transaction(read_only=True):
            return self._binding.writers(known, partial(_open_table, self._database))

    def follows(self, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        then = parse_table_label(own.identity.get("destination", ""))
        return then is not None and (then[1] or "") == ",".join(self.key) and own in self.writers(known)

    def begin(self, changes: Changes) -> None:
        self._require_unchanged(changes)
        self._upserter = Upserter(self._table, changes, self.key) if self.key else None

    def write(self, changes: Changes, connection: Any) -> int:
        if self._upserter:
            return self._upserter.write(changes)
        stored = self._table.insert(changes.columns, changes.rows)
        self._table.check_deferred()
        return stored

    def can_stream(self) -> bool:
        return self._table.streams

    def encoding(self, columns: Sequence[Column]) -> Encoding | None:
        return self._table.encoding(columns)

    def write_stream(self, empty: Changes, slices: Iterable[Changes]) -> int:
        if self._lock_schema() != empty.schema or not self._table.streams:
            raise FastPathMiss
        return self._table.stream(empty.columns, slices)

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        self.schema_store.schema()  # Finds the table.
        self.schema_store.forget()
        with dry_run(self._database, self._table.stored_in()):
            install(self._database)
            yield

    def _lock_schema(self, *, exists: bool = True) -> Schema:
        """The schema as it will be until the transaction ends."""
        self.schema_store.forget()
        if exists:
            self._table.lock_definition()
        return self.schema_store.refresh()

    def _require_unchanged(self, changes: Changes) -> None:
        before = changes.schema
        if (schema := self._lock_schema(exists=bool(before.columns))) == before:
            return
        # Columns that another pipeline added are no matter, unless a rejection or an upsert would miss them.
        kept, added = schema.columns[: len(before.columns)], schema.columns[len(before.columns) :]
        is_harmless = self.schema_store.options.new_fields(before) == "add" and not (
            changes.causes or self.key
        )
        if not (is_harmless and kept == before.columns and all(column.inferred for column in added)):
            raise table_changed(self._table.name)


def _open_table(database: Database, name: str) -> Table:
    if database.dialect == "sqlite":
        return SqliteTable(database, name)
    from .postgres import PostgresTable

    return PostgresTable(database, name)
