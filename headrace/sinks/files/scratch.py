"""Where files grow: one temporary file with no name, so that a kill leaves nothing behind.

Any number of files share it, and so cost one descriptor however many Hive partitions there are.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_BLOCK_BYTES = 1 << 20


class ByteRange(NamedTuple):
    start: int
    end: int


class Scratch:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.size_bytes = 0

    def append(self, data: bytes) -> ByteRange:
        start, rest = self.size_bytes, memoryview(data)
        while rest:
            written = os.pwrite(self._file.fileno(), rest, self.size_bytes)
            self.size_bytes += written
            rest = rest[written:]
        return ByteRange(start, self.size_bytes)

    def read(self, part: ByteRange) -> bytes:
        return os.pread(self._file.fileno(), part.end - part.start, part.start)

    def close(self) -> None:
        self._file.close()


class Blob:
    """One file's bytes within the scratch file, with as much of a file's interface as pyarrow writes to."""

    closed = False

    def __init__(self, scratch: Scratch) -> None:
        self._scratch: Scratch | None = scratch
        self._ranges: list[ByteRange] = []
        self.size_bytes = 0

    def write(self, data: bytes) -> int:
        if self._scratch is not None:
            new = self._scratch.append(data)
            if self._ranges and self._ranges[-1].end == new.start:
                new = ByteRange(self._ranges.pop().start, new.end)
            self._ranges.append(new)
            self.size_bytes += len(data)
        return len(data)

    def drop(self) -> None:
        """Forget it, and swallow the footer that its writer will insist on."""
        self._scratch = None

    def blocks(self) -> Iterator[bytes]:
        if self._scratch is None:
            raise RuntimeError("the file was dropped")
        for start, end in self._ranges:
            for at in range(start, end, _BLOCK_BYTES):
                yield self._scratch.read(ByteRange(at, min(at + _BLOCK_BYTES, end)))

    def tail(self, size_bytes: int) -> bytes:
        if self._scratch is None:
            raise RuntimeError("the file was dropped")
        found = b""
        for start, end in reversed(self._ranges):
            if len(found) < size_bytes:
                found = self._scratch.read(ByteRange(max(start, end - size_bytes + len(found)), end)) + found
        return found
