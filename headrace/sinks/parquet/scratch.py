"""Where files grow: one temporary file with no name, so that a kill leaves nothing behind.

Any number of files share it, and so cost one descriptor however many Hive partitions there are.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_BLOCK_BYTES = 1 << 20


class Extent(NamedTuple):
    start: int
    end: int


class Scratch:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.size_bytes = 0

    def append(self, data: bytes) -> Extent:
        start, rest = self.size_bytes, memoryview(data)
        while rest:
            written = os.pwrite(self._file.fileno(), rest, self.size_bytes)
            self.size_bytes += written
            rest = rest[written:]
        return Extent(start, self.size_bytes)

    def read(self, extent: Extent) -> bytes:
        return os.pread(self._file.fileno(), extent.end - extent.start, extent.start)

    def close(self) -> None:
        self._file.close()


class Blob:
    """One file's bytes within the scratch file, with as much of a file's interface as pyarrow writes to."""

    closed = False

    def __init__(self, scratch: Scratch) -> None:
        self._scratch: Scratch | None = scratch
        self._extents: list[Extent] = []
        self.size_bytes = 0

    def write(self, data: bytes) -> int:
        if self._scratch is not None:
            new = self._scratch.append(data)
            if self._extents and self._extents[-1].end == new.start:
                new = Extent(self._extents.pop().start, new.end)
            self._extents.append(new)
            self.size_bytes += len(data)
        return len(data)

    def drop(self) -> None:
        """Forget it, and swallow the footer that its writer will insist on."""
        self._scratch = None

    def blocks(self) -> Iterator[bytes]:
        if self._scratch is None:
            raise RuntimeError("the file was dropped")
        for start, end in self._extents:
            for at in range(start, end, _BLOCK_BYTES):
                yield self._scratch.read(Extent(at, min(at + _BLOCK_BYTES, end)))
