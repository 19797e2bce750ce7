"""The table sink: rows are built outside the publish transaction, and written inside it.

While batches hold no surprise, a table that can take a stream gets each slice as soon as it is decoded.
The server then works while we do, and no batch of rows is ever in memory.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from headrace.contracts import Chunk, Option
from headrace.contracts.options import text
from headrace.formats import Decoder
from headrace.formats.batch import Records, Rows
from headrace.formats.blueprint import SCHEMA_OPTIONS, Blueprint
from headrace.formats.layout import Layout
from headrace.formats.rows import RowBuilder, SchemaChange
from headrace.formats.schema import Row, Schema
from headrace.sinks.base import Preview, Sink, Surprised, Write, Written, refuse_placeholder
from headrace_checkpoint import Busy, Checkpoint, ConfigError, Database, Metastore, Position, Writer
from headrace_checkpoint.bindings import has_published
from headrace_checkpoint.dry_run import dry_run
from headrace_checkpoint.key_versions import claim_rows, forget_versions
from headrace_checkpoint.layout import RESERVED_NAMES, install

from .agreement import Agreement
from .binding import Binding
from .isolation import isolate
from .sqlite import SqliteTable
from .table import Changed, Refused, Table
from .writers import Appender, BatchWriter, Upserter, changes_of

TABLE_OPTIONS: Sequence[Option] = (
    Option("table", "The table's name. By default, that of the topic.", text),
    Option(
        "key", "The column for the record's key: keep its newest row, and delete on an empty payload.", text
    ),
    *SCHEMA_OPTIONS,
)
_LONGEST_REST_BATCHES = 64
_PREVIEW_TRIES = 3
REFUSED = "the database refused it"


def _open_table(database: Database, name: str) -> Table:
    if database.dialect == "sqlite":
        return SqliteTable(database, name)
    from .postgres import PostgresTable

    return PostgresTable(database, name)


class TableSink(Sink):
    def __init__(
        self, metastore: Metastore, ingest: str, settings: Mapping[str, Any], decoder: Decoder
    ) -> None:
        self._database = metastore.database
        self._ingest = ingest
        self._key: str | None = settings["key"]
        self._table = _open_table(self._database, settings["table"])
        self._blueprint = Blueprint(settings, self._table.traits, key=self._key)
        self._binding = Binding(self._table, ingest)
        self._agreement = Agreement(self._table, self._binding, self._key)
        self._builder = RowBuilder(decoder, self._agreement, self._blueprint)
        # The records of the last batch whose refusal took the whole transaction with it.
        self._doomed: dict[tuple[str, Position], str] = {}
        # A surprise wastes a batch's work, so each in a row stops the streaming for twice as many batches.
        self._rest_batches = self._batches_to_rest = 0

    def check(self) -> None:
        with self._database.transaction(read_only=True):
            schema = self._agreement.refresh()
            if self._table.place()[-1].lower() in RESERVED_NAMES:
                raise ConfigError(
                    f"the metastore uses the name {self._table.name!r}. Choose another with table="
                )
            if not schema.columns:
                refuse_placeholder(self._table.name, "table")
            self._blueprint.lacking(schema)
            self._table.check(exists=bool(schema.columns), keyed=self._key is not None)
        self._agreement.forget()

    def writers(self, known: Sequence[Writer]) -> Sequence[Writer]:
        with self._database.transaction(read_only=True):
            return self._binding.writers(known, partial(_open_table, self._database))

    def attach(self, writer: Writer) -> None:
        database = self._database
        with database.transaction():
            catalog = self._binding.describe()
            if catalog and self._key and not has_published(database, self._ingest):
                self._table.lock_out_pipelines()
                if claim_rows(database, self._table.full_name()) and self._table.is_empty():
                    forget_versions(database, self._table.full_name())  # They protect rows that are gone.
            self._binding.store(catalog)

    def preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        before = self._agreement.schema()
        for _ in range(_PREVIEW_TRIES - 1):
            with suppress(Busy):
                return self._preview(before, chunks, checkpoint)
        return self._preview(before, chunks, checkpoint)

    def _preview(self, before: Schema, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        self._agreement.forget()
        with dry_run(self._database, self._table.full_name()):
            install(self._database)
            letters = self.prepare(chunks, checkpoint)(lambda: None).dead_letters
            return Preview(before, self._agreement.schema(), letters)

    def stream(self, chunks: Sequence[Chunk]) -> Write | None:
        if self._batches_to_rest:
            self._batches_to_rest -= 1
        elif self._table.streams and not self._key and any(chunks) and not self._binding.is_stale:
            layout = self._builder.direct_layout()
            return partial(self._write_stream, Records(chunks), layout) if layout else None
        return None

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Write:
        records = Records(chunks)
        if not records:
            return lambda refuse_early: Written(rows=0)
        if self._binding.is_stale:
            with self._database.transaction():
                self._binding.store(self._binding.describe())
        rows = self._builder.build(records)
        if self._doomed:
            places = {number: _place(records, number) for number in range(len(records))}
            rows.reject({number: self._doomed[at] for number, at in places.items() if at in self._doomed})
        writer: Callable[[], BatchWriter] = partial(Appender, self._table, rows)
        if self._key:
            changes = changes_of(rows, records, self._key, self._ingest, checkpoint)
            writer = partial(Upserter, self._table, rows, changes, self._key)
        return partial(self._write, records, rows, writer)

    def _write_stream(self, records: Records, layout: Layout, refuse_early: Callable[[], None]) -> Written:
        causes: dict[int, str] = {}
        sent = skipped = tombstones = 0

        def slices() -> Iterator[Sequence[Row]]:
            nonlocal sent, skipped, tombstones
            for rows in self._builder.stream(layout, records):
                causes.update(rows.causes)
                sent, skipped = sent + len(rows.rows), skipped + len(rows.skipped)
                tombstones += len(rows.tombstones)
                yield rows.rows

        try:
            if self._lock_schema() != layout.schema or not self._table.streams:
                raise SchemaChange
            stored = self._table.stream(layout.columns, slices())
        except (SchemaChange, Refused):
            self._rest_batches = min(2 * self._rest_batches or 1, _LONGEST_REST_BATCHES)
            self._batches_to_rest = self._rest_batches - 1
            raise Surprised from None
        self._rest_batches //= 2
        letters = records.dead_letters(causes)
        return Written(
            rows=stored, skipped=skipped + sent - stored, tombstones=tombstones, dead_letters=letters
        )

    def _write(
        self,
        records: Records,
        rows: Rows,
        open_writer: Callable[[], BatchWriter],
        refuse_early: Callable[[], None],
    ) -> Written:
        self._require_unchanged(rows)
        intact = True
        while True:  # Each further turn has one record less.
            writer = open_writer()
            try:
                refused = isolate(writer.numbers, writer.attempt, refuse_early)
                break
            except Refused as fatal:
                # SQLite's ROLLBACK clause. Find all such records now, in transactions that will not commit.
                number, intact = writer.numbers[fatal.index or 0], False
                self._doomed[_place(records, number)] = _cause(fatal)
                rows.reject({number: _cause(fatal)})
                self._database.run("BEGIN IMMEDIATE")
        if not intact:
            raise Busy(
                f"a constraint of table {self._table.name!r} rolled back a batch over some of its rows"
            )
        writer.finish()
        self._doomed = {}
        causes = rows.causes | {number: _cause(why) for number, why in refused.items()}
        return Written(
            rows=writer.stored,
            skipped=writer.skipped,
            tombstones=len(rows.tombstones - causes.keys()),
            dead_letters=records.dead_letters(causes),
        )

    def _lock_schema(self, *, exists: bool = True) -> Schema:
        """The schema as it will be until the transaction ends."""
        self._agreement.forget()
        if exists:
            self._table.lock_definition()
        return self._agreement.refresh()

    def _require_unchanged(self, rows: Rows) -> None:
        judged = rows.layout.schema
        if (schema := self._lock_schema(exists=bool(judged.columns))) == judged:
            return
        # Columns that another pipeline added are no matter, unless a verdict or an upsert would miss them.
        kept, added = schema.columns[: len(judged.columns)], schema.columns[len(judged.columns) :]
        harmless = rows.layout.new_fields == "add" and not rows.causes and not self._key
        if not (harmless and kept == judged.columns and all(column.inferred for column in added)):
            raise Changed(self._table.name)


def _place(records: Records, number: int) -> tuple[str, Position]:
    chunk, index = records.locate(number)
    return chunk.partition, chunk.positions[index]


def _cause(refusal: object) -> str:
    return f"{REFUSED}: {refusal}"
