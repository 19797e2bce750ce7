"""Parquet files that grow a row group at a time, and remember which record each row came from."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .scratch import Blob, Extent, Scratch

# Rows wait in memory up to this size. It is also the most that one row group holds.
_BUFFER_BYTES = 32 << 20
# Roughly what Arrow keeps beside the values of each column of a table.
_COLUMN_OVERHEAD_BYTES = 1024
# A writer keeps a kilobyte or two for each column of each row group, until its footer is written.
_MOST_COLUMN_CHUNKS = 40_000
_MOST_FILES = 1000
# Of all files together, in multiples of `file_size`. A drain has to store this much.
_MOST_FULL_FILES = 8


class GrowingFile:
    def __init__(self, folder: str, schema: pa.Schema, scratch: Scratch) -> None:
        self.folder = folder
        self.schema = schema
        self.blob = Blob(scratch)
        self.rows = 0
        self._scratch = scratch
        self._numbers: list[Extent] = []
        self._writer = pq.ParquetWriter(self.blob, schema, compression="zstd", write_batch_size=8192)

    def append(self, table: pa.Table, numbers: pa.Array) -> None:
        """Write one row group. `numbers` are those of its rows' records."""
        self._writer.write_table(table, row_group_size=len(table))
        packed = numbers.buffers()[1].slice(numbers.offset * 4, len(numbers) * 4)
        self._numbers.append(self._scratch.append(packed.to_pybytes()))
        self.rows += len(table)

    def seal(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def drop(self) -> None:
        self.blob.drop()
        self.seal()

    def only(self, wanted: pa.Array) -> "GrowingFile":
        """This sealed file with only the rows whose records are `wanted`: itself, if that is all of them."""
        if all(pc.all(wanted.take(numbers)).as_py() for numbers in self._read_numbers()):
            return self
        rest = GrowingFile(self.folder, self.schema, self._scratch)
        with tempfile.TemporaryFile(dir=self._scratch.folder) as copy:
            copy.writelines(self.blob.blocks())
            reader = pq.ParquetFile(copy, pre_buffer=False)
            for group, numbers in enumerate(self._read_numbers()):
                if pc.any(kept := wanted.take(numbers)).as_py():
                    table = reader.read_row_group(group, use_threads=False)
                    rest.append(table.filter(kept), numbers.filter(kept))
        rest.seal()
        return rest

    def _read_numbers(self) -> Iterator[pa.Array]:
        for packed in map(self._scratch.read, self._numbers):
            yield pa.Array.from_buffers(pa.int32(), len(packed) // 4, [None, pa.py_buffer(packed)])


class Files:
    """The files of one publish: one for each folder, and a further one when the columns change."""

    def __init__(self, scratch_folder: Path | None, file_size_bytes: int) -> None:
        self.scratch = Scratch(scratch_folder)
        self._file_size_bytes = file_size_bytes
        self._files: list[GrowingFile] = []
        self._open: dict[str, GrowingFile] = {}
        self._column_chunks = 0
        self._folders: dict[str, int] = {}
        # What waits for the next row groups: tables, and for their rows the records and the folders.
        self._tables: list[pa.Table] = []
        self._numbers: list[pa.Array] = []
        self._places: list[pa.Array] = []
        self._waiting_bytes = 0

    def add(self, table: pa.Table, numbers: Sequence[int], first: int, folders: Sequence[str] | None) -> None:
        """Row i comes from record `first + numbers[i]`, and belongs in `folders[i]` or at the top."""
        if self._tables and self._tables[-1].schema != table.schema:
            self._adapt(table.schema)
        self._tables.append(table)
        self._numbers.append(pc.add(pa.array(numbers, pa.int32()), pa.scalar(first, pa.int32())))
        if folders is not None:
            for folder in set(folders):
                self._folders.setdefault(folder, len(self._folders))
            self._places.append(pa.array(list(map(self._folders.__getitem__, folders)), pa.int32()))
        self._waiting_bytes += table.get_total_buffer_size() + table.num_columns * _COLUMN_OVERHEAD_BYTES
        if self._waiting_bytes >= min(_BUFFER_BYTES, self._file_size_bytes):
            self._flush()

    def is_full(self) -> bool:
        sizes = [file.blob.size_bytes for file in self._files]
        return (
            max(sizes, default=0) >= self._file_size_bytes
            or sum(sizes) >= _MOST_FULL_FILES * self._file_size_bytes
            or max(len(sizes), len(self._folders)) >= _MOST_FILES
            or self._column_chunks >= _MOST_COLUMN_CHUNKS
        )

    def seal(self) -> list[GrowingFile]:
        self._flush()
        for file in self._files:
            file.seal()
        self._open = {}
        return self._files

    def keep(self, wanted: bytes) -> None:
        """Rewrite the files without the rows of the records whose byte is 0."""
        mask = pa.Array.from_buffers(pa.uint8(), len(wanted), [None, pa.py_buffer(wanted)]).cast(pa.bool_())
        self._files = [rest for file in self.seal() if (rest := file.only(mask)).rows]

    def close(self) -> None:
        for file in self._files:
            file.drop()
        self.scratch.close()

    def _adapt(self, schema: pa.Schema) -> None:
        """Give the waiting rows the grown schema, so that a young one leaves no trail of tiny files."""
        self._tables = [
            pa.table(
                [
                    t[f.name].cast(f.type) if f.name in t.schema.names else pa.nulls(len(t), f.type)
                    for f in schema
                ],
                schema=schema,
            )
            for t in self._tables
        ]

    def _flush(self) -> None:
        if not self._tables:
            return
        table, numbers, places = pa.concat_tables(self._tables), pa.concat_arrays(self._numbers), self._places
        self._tables, self._numbers, self._places, self._waiting_bytes = [], [], [], 0
        # A column of nulls has no type yet, and readers disagree on a file that says so.
        table = table.select([f.name for f in table.schema if f.type != pa.null()] or table.column_names)
        if not places:
            self._write("", table, numbers)
            return
        table, place_of_row, folders = table.combine_chunks(), pa.concat_arrays(places), list(self._folders)
        order, start = pc.sort_indices(place_of_row), 0  # A stable sort, so rows keep their order.
        for run in pc.value_counts(place_of_row.take(order)).to_pylist():
            rows = order.slice(start, run["counts"])
            self._write(folders[run["values"]], table.take(rows), numbers.take(rows))
            start += run["counts"]

    def _write(self, folder: str, table: pa.Table, numbers: pa.Array) -> None:
        file = self._open.get(folder)
        if file is None or file.schema != table.schema:
            if file is not None:
                file.seal()
            file = self._open[folder] = GrowingFile(folder, table.schema, self.scratch)
            self._files.append(file)
        file.append(table, numbers)
        self._column_chunks += table.num_columns
