"""The Parquet sink of a hand-written loop: pyarrow's JSON reader and one zstd file, with no checkpoint."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq


class Files:
    def __init__(self, folder: str, name: str) -> None:
        self._path = Path(folder, name, "all.parquet")
        self._writer: pq.ParquetWriter | None = None

    def store(self, payloads: Iterable[bytes]) -> None:
        # Threads would only cost processor time. The first batch says what the columns are.
        table = pyarrow.json.read_json(
            pa.BufferReader(b"\n".join(payloads)),
            pyarrow.json.ReadOptions(use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=self._writer and self._writer.schema),
        )
        self._writer = self._writer or pq.ParquetWriter(self._path, table.schema, compression="zstd")
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
