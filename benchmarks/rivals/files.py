"""The Parquet sink of a hand-written loop: pyarrow's JSON reader and one zstd file, with no checkpoint."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq


class Files:
    def __init__(self, folder: str, name: str, read: Callable[[bytes], Any] | None = None) -> None:
        self._read = read
        self._path = Path(folder, name, "all.parquet")
        self._writer: pq.ParquetWriter | None = None

    def store(self, payloads: Iterable[bytes]) -> None:
        schema = self._writer and self._writer.schema  # The first batch says what the columns are.
        if self._read:
            table = pa.Table.from_pylist(list(map(self._read, payloads)), schema)
        else:
            table = pyarrow.json.read_json(
                pa.BufferReader(b"\n".join(payloads)),
                pyarrow.json.ReadOptions(use_threads=False),  # Threads would only cost processor time.
                pyarrow.json.ParseOptions(explicit_schema=schema),
            )
        self._writer = self._writer or pq.ParquetWriter(self._path, table.schema, compression="zstd")
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
