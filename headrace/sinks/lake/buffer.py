"""Holds a table's new rows as Parquet files that grow on disk."""

import math
from array import array
from collections.abc import Iterable, Sequence
from itertools import compress

import pyarrow as pa

from headrace.contracts import Buffer, Changes
from headrace.contracts.columns import SchemaChanged
from headrace.sinks.files.arrow import Converter
from headrace.sinks.files.parquet_file import GrowingFile
from headrace.sinks.files.placing import packed
from headrace.sinks.files.writer import Files

from .casting import cast_table
from .data_files import scratch_of
from .layout import Layout
from .schema_store import LakeSchemaStore
from .statistics import with_nan
from .table import LakeTable

# A few numbers stay in memory for each.
_MOST_BATCHES = 100_000


def to_arrow(changes: Changes, converter: Converter, layout: Layout, table: LakeTable) -> pa.Table:
    """The rows with the table's fields, after rejecting those that the table cannot hold."""
    changes.reject(layout.nested_nulls(changes))
    rows = pa.Table.from_batches([converter.batch(changes.rows)])
    if not layout.partitions:
        return rows
    rows, causes = _with_partitions(rows, changes.numbers, layout, table)
    if not causes:
        return rows
    changes.reject(causes)
    return to_arrow(changes, converter, layout, table)


def _numbered(
    changes: Changes, converter: Converter, layout: Layout, table: LakeTable
) -> tuple[pa.Table, Sequence[int]]:
    """As `to_arrow`, with any rows that the kernel has encoded, and the number of each row's record."""
    if changes.encoded is None:
        return to_arrow(changes, converter, layout, table), changes.numbers
    batch, numbers = converter.merged(changes)
    rows = pa.Table.from_batches([batch])
    if layout.partitions:
        rows, causes = _with_partitions(rows, numbers, layout, table)
        if causes:
            changes.reject(causes)
            kept = [number not in causes for number in numbers]
            return rows.filter(kept), list(compress(numbers, kept))
    return rows, numbers


def _with_partitions(
    rows: pa.Table, numbers: Sequence[int], layout: Layout, table: LakeTable
) -> tuple[pa.Table, dict[int, str]]:
    """With a cause for each record that no partition can hold, by its number."""
    rows, causes = layout.with_derived(cast_table(rows, layout.schema))
    if not table.partitions_by_empty_text:
        causes |= layout.empty_partitions(rows)
    return rows, {numbers[index]: cause for index, cause in causes.items()}


def reject_unfit(changes: Changes, layout: Layout, table: LakeTable) -> None:
    """For a preview, whose rows may have columns that the table lacks so far, or has narrower."""
    changes.reject(layout.nested_nulls(changes))
    if changes.rows and layout.partitions:
        rows = pa.Table.from_batches([Converter(changes.columns).batch(changes.rows)])
        sources = rows.select([name for name in rows.column_names if name in layout.sources])
        changes.reject(_with_partitions(sources, changes.numbers, layout, table)[1])


def require_accepted(held: Layout | None, now: Layout) -> None:
    if held is not None and not now.accepts(held):
        raise SchemaChanged("the table's columns or partitions have changed since these rows were read")


class AppendBuffer(Buffer):
    most_payload_bytes = math.inf

    def __init__(self, schemas: LakeSchemaStore, table: LakeTable, file_size_bytes: int) -> None:
        super().__init__()
        self._schemas, self._table, self._file_size_bytes = schemas, table, file_size_bytes
        self.files: Files | None = None
        self.layout: Layout | None = None
        self.has_nan: set[str] = set()
        self._batches = 0

    def add(self, batch: Iterable[Changes], first: int) -> None:
        parts, numbers, converter = [], array("i"), None
        for changes in batch:
            if changes:
                layout, converter = self._schemas.layout, converter or Converter(changes.columns)
                rows, its_numbers = _numbered(changes, converter, layout, self._table)
                parts.append(rows)
                numbers.frombytes(packed(its_numbers))
        if numbers:
            require_accepted(self.layout, layout)
            rows = cast_table(pa.concat_tables(parts), layout.schema)
            self.layout = layout
            self.files = self.files or Files(scratch_of(self._table), self._file_size_bytes)
            self.has_nan |= with_nan(rows)
            self.files.add(rows, numbers, first, layout.partitions_of(rows))
            self.rows += len(rows)
        self._batches += 1

    def sealed(self) -> list[GrowingFile]:
        return self.files.seal() if self.files else []

    def keep(self, wanted: bytes) -> None:
        if self.files:
            self.files.keep(wanted)
            self.rows = sum(file.rows for file in self.files.seal())

    def is_full(self) -> bool:
        return (self.files is not None and self.files.is_full()) or self._batches >= _MOST_BATCHES

    def memory_bytes(self) -> int:
        return self.files.memory_bytes() if self.files else 0

    def close(self) -> None:
        if self.files:
            self.files.close()
