"""The files of one publish, in bounded memory however many Hive partitions they are for.

Rows wait in one buffer, and are split by folder when it is full. An open writer keeps about a
megabyte, and small row groups read slowly, so a folder's rows are spilled to disk until there are enough.
"""

from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .arrow import with_dictionaries
from .parquet_file import GrowingFile, get_numbers, put_numbers
from .scratch import ByteRange, Scratch

_BUFFER_BYTES = 32 << 20
_SMALLEST_ROW_GROUP_BYTES = 8 << 20
# Roughly what Arrow keeps beside the values of each array of a table.
_ARRAY_OVERHEAD_BYTES = 1024
# A writer keeps a kilobyte or two for each column of each row group, until its footer is written.
_MOST_COLUMN_CHUNKS = 20_000
_MOST_WRITERS, _MOST_FILES = 32, 1000
# A drain has to encode the one, and to store the other, which is in multiples of `file_size`.
_MOST_SPILLED_BYTES, _MOST_SCRATCH_FILES = 512 << 20, 8


class _SpilledRows(NamedTuple):
    schema: pa.Schema
    rows: ByteRange
    numbers: ByteRange


class Files:
    """One for each folder, and a further one when the columns change."""

    def __init__(
        self, scratch_folder: Path | None, file_size_bytes: int, buffer_bytes: int | None = None
    ) -> None:
        # The columns that are written as dictionaries.
        self.dictionaries: Collection[str] = ()
        self.scratch = Scratch(scratch_folder)
        self._file_size_bytes = file_size_bytes
        self._most_buffered_bytes = min(buffer_bytes or _BUFFER_BYTES, file_size_bytes)
        self._files: list[GrowingFile] = []
        self._open: dict[str, GrowingFile] = {}
        self._column_chunks = 0
        self._schema = pa.schema([])
        self._folders: dict[str, int] = {}
        # The buffer: tables, and for their rows the records and the folders.
        self._tables: list[pa.Table] = []
        self._numbers: list[pa.Array] = []
        self._places: list[pa.Array] = []
        self._buffered_bytes = 0
        self._spilled: dict[str, list[_SpilledRows]] = {}
        self._spilled_bytes: dict[str, int] = {}

    def add(self, table: pa.Table, numbers: "array[int]", first: int, folders: Sequence[str] | None) -> None:
        """Row i comes from record `first + numbers[i]`, and belongs in `folders[i]` or at the top."""
        self._schema = table.schema
        self._tables.append(table)
        packed = pa.Array.from_buffers(pa.int32(), len(numbers), [None, pa.py_buffer(numbers)])
        self._numbers.append(pc.add(packed, pa.scalar(first, pa.int32())))
        if folders is not None:
            for folder in set(folders):
                self._folders.setdefault(folder, len(self._folders))
            self._places.append(pa.array(list(map(self._folders.__getitem__, folders)), pa.int32()))
        arrays = table.num_columns * table.column(0).num_chunks
        self._buffered_bytes += table.get_total_buffer_size() + arrays * _ARRAY_OVERHEAD_BYTES
        if self._buffered_bytes >= self._most_buffered_bytes:
            self.flush(is_early=False)

    def flush(self, *, is_early: bool) -> None:
        """Move the buffer to disk."""
        for folder, rows, numbers in self._split_by_folder():
            waiting_bytes = self._spilled_bytes.get(folder, 0) + rows.nbytes
            if not (folder or is_early) or waiting_bytes >= min(
                _SMALLEST_ROW_GROUP_BYTES, self._file_size_bytes
            ):
                self._write(folder, [rows], [numbers])
            else:
                self._spill(folder, rows, numbers)
                self._spilled_bytes[folder] = waiting_bytes

    def is_full(self) -> bool:
        return (
            any(file.blob.size_bytes >= self._file_size_bytes for file in self._files)
            or self.scratch.size_bytes >= _MOST_SCRATCH_FILES * self._file_size_bytes
            or sum(self._spilled_bytes.values()) >= _MOST_SPILLED_BYTES
            or max(len(self._files), len(self._folders)) >= _MOST_FILES
            or len(self._open) >= _MOST_WRITERS
            or self._column_chunks >= _MOST_COLUMN_CHUNKS
        )

    def memory_bytes(self) -> int:
        return (
            self._buffered_bytes + (len(self._open) << 20) + 2 * _ARRAY_OVERHEAD_BYTES * self._column_chunks
        )

    def seal(self) -> list[GrowingFile]:
        # Each at once, so that their writers are not all open together.
        for folder, rows, numbers in self._split_by_folder():
            self._write(folder, [rows], [numbers]).seal()
        for folder in list(self._spilled):
            self._write(folder, [], []).seal()
        for file in self._files:
            file.seal()
        self._open = {}
        return self._files

    def convert(self, convert: Callable[[pa.Table], pa.Table]) -> None:
        """Give all rows other columns. The files that have begun are sealed."""
        self._tables = list(map(convert, self._tables))
        self._schema = convert(pa.Table.from_batches([], self._schema)).schema
        for waiting in self._spilled.values():
            waiting[:] = [
                self._to_scratch(convert(self._from_scratch(each)), each.numbers) for each in waiting
            ]
        for file in self._files:
            file.seal()
        self._open = {}
        self._files = [file.converted(lambda table: self._as_stored(convert(table))) for file in self._files]

    def keep(self, wanted: bytes) -> None:
        """Rewrite the files without the rows of the records whose byte is 0."""
        mask = pa.Array.from_buffers(pa.uint8(), len(wanted), [None, pa.py_buffer(wanted)]).cast(pa.bool_())
        self._files = [rest for file in self.seal() if (rest := file.only(mask)).rows]

    def close(self) -> None:
        for file in self._files:
            file.drop()
        self.scratch.close()

    def _split_by_folder(self) -> Iterator[tuple[str, pa.Table, pa.Array]]:
        """Empty the buffer, a folder at a time."""
        if not self._tables:
            return
        table, numbers, places = self._joined(self._tables), pa.concat_arrays(self._numbers), self._places
        self._tables, self._numbers, self._places, self._buffered_bytes = [], [], [], 0
        if not places:
            yield "", table, numbers
            return
        table, place_of_row, folders = table.combine_chunks(), pa.concat_arrays(places), list(self._folders)
        order, start = pc.sort_indices(place_of_row), 0  # A stable sort, so rows keep their order.
        for run in pc.value_counts(place_of_row.take(order)).to_pylist():
            rows = order.slice(start, run["counts"])
            yield folders[run["values"]], table.take(rows), numbers.take(rows)
            start += run["counts"]

    def _spill(self, folder: str, table: pa.Table, numbers: pa.Array) -> None:
        self._spilled.setdefault(folder, []).append(
            self._to_scratch(table, put_numbers(self.scratch, numbers))
        )

    def _to_scratch(self, table: pa.Table, numbers: ByteRange) -> _SpilledRows:
        [batch] = table.combine_chunks().to_batches()
        return _SpilledRows(table.schema, self.scratch.append(batch.serialize().to_pybytes()), numbers)

    def _from_scratch(self, spilled: _SpilledRows) -> pa.Table:
        return pa.table(pa.ipc.read_record_batch(self.scratch.read(spilled.rows), spilled.schema))

    def _as_stored(self, table: pa.Table) -> pa.Table:
        # A column of nulls has no type yet, and readers disagree on a file that says so.
        table = table.select([f.name for f in table.schema if f.type != pa.null()] or table.column_names)
        return with_dictionaries(table, self.dictionaries)

    def _write(self, folder: str, tables: list[pa.Table], numbers: list[pa.Array]) -> GrowingFile:
        """One row group: what was spilled for the folder, and then these."""
        spilled = self._spilled.pop(folder, [])
        self._spilled_bytes.pop(folder, None)
        table = self._as_stored(self._joined([*map(self._from_scratch, spilled), *tables]))
        file = self._open.get(folder)
        if file is None or file.schema != table.schema:
            if file is not None:
                file.seal()
            file = self._open[folder] = GrowingFile(folder, table.schema, self.scratch)
            self._files.append(file)
        file.append(
            table, pa.concat_arrays([get_numbers(self.scratch, a.numbers) for a in spilled] + numbers)
        )
        self._column_chunks += table.num_columns
        return file

    def _joined(self, tables: Sequence[pa.Table]) -> pa.Table:
        """Concatenate under the newest schema, so that early schema changes make no tiny files."""
        return pa.concat_tables(t if t.schema == self._schema else _grown(t, self._schema) for t in tables)


def _grown(table: pa.Table, schema: pa.Schema) -> pa.Table:
    had = set(table.column_names)
    columns = [table[f.name].cast(f.type) if f.name in had else pa.nulls(len(table), f.type) for f in schema]
    return pa.table(columns, schema=schema)
