"""The position of every held record, on disk, so that a conflict can tell which rows to leave out."""

import tempfile
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from headrace.contracts import Chunk
from headrace.contracts.records import Consecutive
from headrace_checkpoint import Checkpoint, Position

_MOST_BYTES_IN_MEMORY = 1 << 20
_ENCODE = msgspec.msgpack.Encoder().encode
# For each chunk its partition, and its positions or else the range of them.
_DECODE = msgspec.msgpack.Decoder(list[tuple[str, list[Position], tuple[int, int]]]).decode


class HeldPositions:
    """Records are numbered from 0 in the order that they were added."""

    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=str(folder) if folder else None)  # noqa: SIM115
        self._page_sizes = array("I")
        self._lowest: dict[str, Position] = {}
        self.records = 0

    def add(self, chunks: Sequence[Chunk]) -> None:
        page: list[tuple[str, Sequence[Position], tuple[int, int]]] = []
        for chunk in filter(None, chunks):
            if isinstance(positions := chunk.positions, Consecutive):
                page.append((chunk.partition, (), (positions.numbers.start, positions.numbers.stop)))
                lowest = positions[0]
            else:
                page.append((chunk.partition, positions, (0, 0)))
                lowest = min(positions)
            self._lowest[chunk.partition] = min(self._lowest.get(chunk.partition, lowest), lowest)
            self.records += len(chunk)
        self._page_sizes.append(self._file.write(_ENCODE(page)))

    def memory_bytes(self) -> int:
        return size_bytes if (size_bytes := self._file.tell()) <= _MOST_BYTES_IN_MEMORY else 0

    def close(self) -> None:
        with suppress(OSError):  # It flushes what nobody will read.
            self._file.close()

    def may_overlap(self, checkpoint: Checkpoint) -> bool:
        return any(
            checkpoint.position(partition) >= lowest or partition in checkpoint.sequences
            for partition, lowest in self._lowest.items()
        )

    def uncovered(self, checkpoint: Checkpoint) -> bytes:
        """A byte for each record: 1 if `checkpoint` does not cover it, or else 0."""
        return b"".join(
            bytes(not checkpoint.covers(partition, position) for position in positions)
            for partition, positions in self._read()
        )

    def _read(self) -> Iterator[tuple[str, Sequence[Position]]]:
        self._file.seek(0)
        for size in self._page_sizes:
            for partition, listed, bounds in _DECODE(self._file.read(size)):
                yield partition, listed or Consecutive(range(*bounds))
