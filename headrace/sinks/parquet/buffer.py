"""Holds a Parquet sink's changes as files that grow on disk."""

import math
import struct
from array import array
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from headrace.contracts import Buffer, Changes, FastPathMiss
from headrace.sinks.files.arrow import Converter, beyond_floats
from headrace.sinks.files.hive import PartitionBy, folders_of
from headrace.sinks.files.writer import Files

from .schema_store import FolderSchemaStore

# A few numbers stay in memory for each.
_MOST_BATCHES = 100_000


class ParquetBuffer(Buffer):
    most_payload_bytes = math.inf

    def __init__(
        self,
        schemas: FolderSchemaStore,
        partition_by: PartitionBy | None,
        folder: Path | None,
        file_size_bytes: int,
    ) -> None:
        super().__init__()
        self.scratch_folder = folder
        self.files = Files(folder, file_size_bytes)
        self._schemas = schemas
        self._partition_by = partition_by
        self._batches = 0

    def add(self, batch: Iterable[Changes], first: int) -> None:
        by, converter = self._partition_by, None
        batches, numbers, folders = [], array("i"), []
        for part in batch:
            folders += folders_of(part, by) if by else []
            if part.rows:
                converter = converter or Converter(columns := part.columns)
                batches.append(converter.batch(part.rows))
                numbers.frombytes(struct.pack(f"{len(part)}i", *part.numbers))  # `extend` is slower.
        if batches:
            table = pa.Table.from_batches(batches)
            if fields := beyond_floats(table, columns):
                self._schemas.pin(fields)
                raise FastPathMiss
            if by and not by.by_date and len(columns) > 1:  # The folder's name holds that value.
                table = table.select([column.name for column in columns if column.field != by.field])
            self.files.add(table, numbers, first, folders if by else None)
            self.rows += len(table)
        self._batches += 1

    def keep(self, wanted: bytes) -> None:
        self.files.keep(wanted)
        self.rows = sum(file.rows for file in self.files.seal())

    def is_full(self) -> bool:
        return self.files.is_full() or self._batches >= _MOST_BATCHES

    def close(self) -> None:
        self.files.close()
