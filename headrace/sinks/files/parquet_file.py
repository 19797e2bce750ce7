"""A Parquet file that grows a row group at a time, and remembers which record each row came from."""

import tempfile
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .scratch import Blob, ByteRange, Scratch


def open_writer(file: object, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(file, schema, compression="zstd", write_batch_size=8192)


def put_numbers(scratch: Scratch, numbers: pa.Array) -> ByteRange:
    return scratch.append(numbers.buffers()[1].slice(numbers.offset * 4, len(numbers) * 4).to_pybytes())


def get_numbers(scratch: Scratch, part: ByteRange) -> pa.Array:
    packed = scratch.read(part)
    return pa.Array.from_buffers(pa.int32(), len(packed) // 4, [None, pa.py_buffer(packed)])


class GrowingFile:
    def __init__(self, folder: str, schema: pa.Schema, scratch: Scratch) -> None:
        self.folder = folder
        self.schema = schema
        self.blob = Blob(scratch)
        self.rows = 0
        self._scratch = scratch
        self._numbers: list[ByteRange] = []
        self._writer = open_writer(self.blob, schema)

    def append(self, table: pa.Table, numbers: pa.Array) -> None:
        """Write one row group. `numbers` are those of its rows' records."""
        self._writer.write_table(table, row_group_size=len(table))
        self._numbers.append(put_numbers(self._scratch, numbers))
        self.rows += len(table)

    def seal(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    @property
    def footer(self) -> pq.FileMetaData:
        """Of a sealed file."""
        length = int.from_bytes(self.blob.tail(8)[:4], "little")
        return pq.read_metadata(pa.BufferReader(b"PAR1" + self.blob.tail(length + 8)))

    def drop(self) -> None:
        self.blob.drop()
        self.seal()

    def only(self, wanted: pa.Array) -> "GrowingFile":
        """This sealed file with only the rows whose records are `wanted`: itself, if that is all of them."""
        if all(pc.all(wanted.take(numbers)).as_py() for numbers in self._read_numbers()):
            return self
        rest = GrowingFile(self.folder, self.schema, self._scratch)
        for table, numbers in self._row_groups():
            if pc.any(kept := wanted.take(numbers)).as_py():
                rest.append(table.filter(kept), numbers.filter(kept))
        rest.seal()
        return rest

    def converted(self, convert: Callable[[pa.Table], pa.Table]) -> "GrowingFile":
        """This sealed file with `convert` applied: itself, if that leaves its columns as they are."""
        if (schema := convert(pa.Table.from_batches([], self.schema)).schema) == self.schema:
            return self
        new = GrowingFile(self.folder, schema, self._scratch)
        try:
            for table, numbers in self._row_groups():
                new.append(convert(table), numbers)
        finally:
            new.seal()
        return new

    def _row_groups(self) -> Iterator[tuple[pa.Table, pa.Array]]:
        with tempfile.TemporaryFile(dir=self._scratch.folder) as copy:
            copy.writelines(self.blob.blocks())
            reader = pq.ParquetFile(copy, pre_buffer=False)
            for group, numbers in enumerate(self._read_numbers()):
                yield reader.read_row_group(group, use_threads=False).cast(self.schema), numbers

    def _read_numbers(self) -> Iterator[pa.Array]:
        return (get_numbers(self._scratch, part) for part in self._numbers)
