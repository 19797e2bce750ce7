"""The table sink: rows are built outside the publish transaction, and written inside it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from headrace.contracts import Chunk, Option
from headrace.contracts.options import choice, count, text
from headrace.formats import Decoder
from headrace.formats.rows import Records, RowBuilder, Rows
from headrace.sinks.base import Sink, Write, Written
from headrace_checkpoint import Checkpoint, Database, Metastore

from .agreement import Agreement
from .isolation import isolate
from .sqlite import SqliteTable
from .table import Changed, Refused, Table

TABLE_OPTIONS: Sequence[Option] = (
    Option("table", "The table's name. By default, that of the topic.", text),
    Option("new_fields", "What becomes of a field that has no column.", choice("add", "ignore", "reject")),
    Option("max_columns", "A record that would need more columns is a dead letter.", count, 1000),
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
        self._table = _open_table(self._database, settings["table"])
        self._agreement = Agreement(self._table)
        self._builder = RowBuilder(decoder, self._agreement, settings)

    def check(self) -> None:
        with self._database.transaction(read_only=True):
            self._table.check(exists=bool(self._agreement.refresh().columns))
        self._agreement.forget()

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Write:
        records = Records(chunks)
        return partial(self._write, records, self._builder.build(records))

    def _write(self, records: Records, rows: Rows, refuse_early: Callable[[], None]) -> Written:
        if rows.rows or rows.causes:
            self._require_unchanged(rows)
        refused = isolate(rows.numbers, partial(self._attempt, rows))
        if refused:
            refuse_early()
        causes = rows.causes | {number: f"the database refused it: {why}" for number, why in refused.items()}
        letters = [Chunk.dead_letter(*records.locate(number), causes[number]) for number in sorted(causes)]
        stored = len(rows.rows) - (sum(map(refused.__contains__, rows.numbers)) if refused else 0)
        return Written(rows=stored, skipped=rows.skipped, dead_letters=letters)

    def _require_unchanged(self, rows: Rows) -> None:
        self._agreement.forget()
        if rows.layout.schema.columns:
            self._table.hold()
        if self._agreement.refresh() != rows.layout.schema:
            raise Changed(self._table.name)

    def _attempt(self, rows: Rows, start: int, stop: int) -> None:
        self._database.run("SAVEPOINT headrace")
        try:
            self._table.insert(rows.layout.columns, rows.rows[start:stop])
            self._table.settle()
        except Refused:
            self._database.run("ROLLBACK TO headrace")
            self._database.run("RELEASE headrace")
            raise
        self._database.run("RELEASE headrace")
