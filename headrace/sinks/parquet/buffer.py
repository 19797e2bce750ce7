"""Holds a Parquet sink's changes as files that grow on disk."""

import math
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from headrace.contracts import Buffer, Changes, FastPathMiss
from headrace.contracts.columns import Column, SchemaChanged
from headrace.formats.fitting import DoesNotFit
from headrace.sinks.files.arrow import Converter, beyond_floats, conformed
from headrace.sinks.files.hive import PartitionBy
from headrace.sinks.files.placing import placed
from headrace.sinks.files.writer import Files

from .schema_store import FolderSchemaStore

# A few numbers stay in memory for each.
_MOST_BATCHES = 100_000


class ParquetBuffer(Buffer):
    most_payload_bytes = math.inf

    def __init__(
        self,
        schemas: FolderSchemaStore,
        partition_by: Sequence[PartitionBy],
        folder: Path | None,
        file_size_bytes: int,
    ) -> None:
        super().__init__()
        self.scratch_folder = folder
        self.files = Files(folder, file_size_bytes)
        self._schemas = schemas
        self._partition_by = partition_by
        self._batches = 0
        # Those of its files.
        self.columns: Sequence[Column] = ()
        self.files.dictionaries = schemas.dictionaries()

    def add(self, batch: Iterable[Changes], first: int) -> None:
        by, converter = self._partition_by, None
        batches, numbers, folders = [], array("i"), []
        for part in batch:
            if part:
                converter = converter or Converter(columns := part.columns)
                schema = part.schema
                rows, its_numbers, its_folders = placed(part, converter, by)
                batches += [rows] if len(rows) else []
                numbers.frombytes(its_numbers)
                folders += its_folders
        if batches:
            table = pa.Table.from_batches(batches)
            if fields := beyond_floats(table, columns):
                self._schemas.pin(fields)
                raise FastPathMiss
            self._schemas.note_folders(set(folders))
            names, stored = {c.field: c.name for c in columns}, self._schemas.file_columns(schema)
            table = pa.table({column.name: table[names[column.field]] for column in stored})
            types = {column.field: (column.name, column.type) for column in stored}
            if self._gains_a_partition(stored) or any(
                types.get(column.field) != (column.name, column.type) for column in self.columns
            ):
                self.conform(stored)
            self.columns = stored
            self.files.add(table, numbers, first, folders if by else None)
            self.rows += len(table)
        self._batches += 1

    def conform(self, columns: Sequence[Column]) -> None:
        """Give all that it holds these columns."""
        if self._gains_a_partition(columns):
            raise SchemaChanged(
                "the files are to hold a partition's field, which the rows that were held lack"
            )
        before = {column.name: column.type for column in self.columns}
        changed = {c.name: before[c.name] for c in columns if before.get(c.name, c.type) != c.type}
        names = [column.name for column in columns]
        try:
            self.files.convert(lambda table: conformed(table, columns, changed).select(names))
        except DoesNotFit as reason:
            raise SchemaChanged(f"a column has changed, and a value that was held {reason}") from None
        self.columns = columns

    def _gains_a_partition(self, columns: Sequence[Column]) -> bool:
        gained = {column.field for column in columns} - {column.field for column in self.columns}
        return bool(self.columns and gained & self._schemas.partitions.keys())

    def keep(self, wanted: bytes) -> None:
        self.files.keep(wanted)
        self.rows = sum(file.rows for file in self.files.seal())

    def is_full(self) -> bool:
        return self.files.is_full() or self._batches >= _MOST_BATCHES

    def memory_bytes(self) -> int:
        return self.files.memory_bytes()

    def spill(self) -> None:
        self.files.flush(is_early=True)

    def close(self) -> None:
        self.files.close()
