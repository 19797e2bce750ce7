"""Where files grow: one temporary file with no name, so that a kill leaves nothing behind.

Any number of files share it, and so cost one descriptor however many Hive partitions there are.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_BLOCK_BYTES = 1 << 20


class Stretch(NamedTuple):
    start: int
    end: int


class Scratch:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.size_bytes = 0

    def append(self, data: bytes) -> Stretch:
        start, rest = self.size_bytes, memoryview(data)
        while rest:
            written = os.pwrite(self._file.fileno(), rest, self.size_bytes)
            self.size_bytes += written
            rest = rest[written:]
        return Stretch(start, self.size_bytes)

    def read(self, stretch: Stretch) -> bytes:
        return os.pread(self._file.fileno(), stretch.end - stretch.start, stretch.start)

    def close(self) -> None:
        self._file.close()


class Blob:
    """One file's bytes within the scratch file, with as much of a file's interface as pyarrow writes to."""

    closed = False

    def __init__(self, scratch: Scratch) -> None:
        self._scratch: Scratch | None = scratch
        self._stretches: list[Stretch] = []
        self.size_bytes = 0

    def write(self, data: bytes) -> int:
        if self._scratch is not None:
            new = self._scratch.append(data)
            if self._stretches and self._stretches[-1].end == new.start:
                new = Stretch(self._stretches.pop().start, new.end)
            self._stretches.append(new)
            self.size_bytes += len(data)
        return len(data)

    def drop(self) -> None:
        """Forget it, and swallow the footer that its writer will insist on."""
        self._scratch = None

    def blocks(self) -> Iterator[bytes]:
        if self._scratch is None:
            raise RuntimeError("the file was dropped")
        for start, end in self._stretches:
            for at in range(start, end, _BLOCK_BYTES):
                yield self._scratch.read(Stretch(at, min(at + _BLOCK_BYTES, end)))
