"""The table sink: rows are built outside the publish transaction, and written inside it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from headrace.contracts import Chunk, Option
from headrace.contracts.options import text
from headrace.formats import Decoder
from headrace.formats.blueprint import SCHEMA_OPTIONS, Blueprint
from headrace.formats.rows import Records, RowBuilder, Rows
from headrace.formats.schema import Schema
from headrace.sinks.base import Sink, Write, Written
from headrace_checkpoint import Busy, Checkpoint, Database, Metastore, Position

from .agreement import Agreement
from .isolation import isolate
from .sqlite import SqliteTable
from .table import Changed, Refused, Table
from .writers import Appender, Upserter, Writer, changes_of

TABLE_OPTIONS: Sequence[Option] = (
    Option("table", "The table's name. By default, that of the topic.", text),
    Option(
        "key", "The column for the record's key: keep its newest row, and delete on an empty payload.", text
    ),
    *SCHEMA_OPTIONS,
)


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
        self._agreement = Agreement(self._table, self._key)
        self._builder = RowBuilder(decoder, self._agreement, self._blueprint)
        # The records of the last batch whose refusal took the whole transaction with it.
        self._doomed: dict[tuple[str, Position], str] = {}

    def check(self) -> None:
        with self._database.transaction(read_only=True):
            schema = self._agreement.refresh()
            self._blueprint.lacking(schema)
            self._table.check(exists=bool(schema.columns), keyed=self._key is not None)
        self._agreement.forget()

    def rehearse(self, records: Records) -> tuple[Schema, Rows]:
        return self._builder.rehearse(records)

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Write:
        records = Records(chunks)
        if not records.payloads:
            return lambda refuse_early: Written(rows=0)
        rows = self._builder.build(records)
        if self._doomed:
            places = {number: _place(records, number) for number in range(len(records.payloads))}
            rows.reject({number: self._doomed[at] for number, at in places.items() if at in self._doomed})
        writer: Callable[[], Writer] = partial(Appender, self._table, rows)
        if self._key:
            changes = changes_of(rows, records, self._key, self._ingest, checkpoint)
            writer = partial(Upserter, self._table, rows, changes, self._key)
        return partial(self._write, records, rows, writer)

    def _write(
        self,
        records: Records,
        rows: Rows,
        open_writer: Callable[[], Writer],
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
        return Written(rows=writer.stored, skipped=writer.skipped, dead_letters=records.dead_letters(causes))

    def _require_unchanged(self, rows: Rows) -> None:
        self._agreement.forget()
        judged = rows.layout.schema
        if judged.columns:
            self._table.hold()
        if (schema := self._agreement.refresh()) == judged:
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
    return f"the database refused it: {refusal}"
