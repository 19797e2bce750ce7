"""All that a Parquet sink holds for its next publish: files, dead letters, and whose they are."""

import struct
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from headrace.contracts import RECORD_OVERHEAD_BYTES, Chunk
from headrace.formats.batch import Records, Rows
from headrace.sinks.base import Written
from headrace_checkpoint import Checkpoint, DeadLetter

from .agreement import Agreement
from .arrow import Converter, beyond_floats
from .files import Files
from .held_positions import HeldPositions
from .hive import folders_of
from .scratch import Blob
from .settings import PartitionBy

# Dead letters wait in memory.
_MOST_LETTER_BYTES = 16 << 20
# A trim takes a byte and some time for each record, and a few numbers stay in memory for each batch.
_MOST_RECORDS, _MOST_BATCHES = 20_000_000, 100_000


class Spool:
    def __init__(
        self,
        agreement: Agreement,
        partition_by: PartitionBy | None,
        folder: Path | None,
        file_size_bytes: int,
    ) -> None:
        self._agreement = agreement
        self._partition_by = partition_by
        self._files = Files(folder, file_size_bytes)
        self._positions = HeldPositions(self._files.scratch)
        self._letters: list[DeadLetter] = []
        self._letter_bytes = 0
        self._batches = 0
        self._skipped = bytearray()  # A byte for each record: 1 if it gave no row, and 3 for a tombstone.
        self._trimmed = 0

    def add(
        self, chunks: Sequence[Chunk], records: Records, slices: Iterable[Rows]
    ) -> list[DeadLetter] | None:
        """Returns the dead letters, or None if the rows have to be built again for a newer schema.

        The slices have one layout. Nothing is added before the last of them has come.
        """
        by, first, converter = self._partition_by, self._positions.records, None
        batches, numbers, folders, skipped = [], array("i"), [], []
        causes: dict[int, str] = {}
        for rows in slices:
            folders += folders_of(rows, by) if by else []
            if rows.rows:
                converter = converter or Converter(columns := rows.layout.columns)
                batches.append(converter.batch(rows.rows))
                numbers.frombytes(struct.pack(f"{len(rows.numbers)}i", *rows.numbers))  # `extend` is slower.
            skipped += [(number, 3 if number in rows.tombstones else 1) for number in rows.skipped]
            causes |= rows.causes
        if batches:
            table = pa.Table.from_batches(batches)
            if fields := beyond_floats(table, columns):
                self._agreement.pin(fields)
                return None
            if by and not by.by_date and len(columns) > 1:  # The folder's name holds that value.
                table = table.select([column.name for column in columns if column.field != by.field])
            self._files.add(table, numbers, first, folders if by else None)
        self._positions.add(chunks)
        self._batches += 1
        self._skipped += bytes(len(records))
        for number, kind in skipped:
            self._skipped[first + number] = kind
        letters = records.dead_letters(causes)
        self._letters += letters
        self._letter_bytes += sum(map(_weight, letters))
        return letters

    def is_full(self) -> bool:
        return (
            self._files.is_full()
            or self._letter_bytes >= _MOST_LETTER_BYTES
            or self._positions.records >= _MOST_RECORDS
            or self._batches >= _MOST_BATCHES
        )

    def trim(self, checkpoint: Checkpoint) -> bool:
        """Drop what `checkpoint` covers, and say whether there was any."""
        if not self._positions.may_overlap(checkpoint):
            return False
        wanted = self._positions.uncovered(checkpoint)
        if (covered := wanted.count(0)) == self._trimmed:
            return False
        self._files.keep(wanted)
        self._letters = [
            dead for dead in self._letters if not checkpoint.covers(dead.partition, dead.position)
        ]
        both = int.from_bytes(self._skipped) & 3 * int.from_bytes(wanted)
        self._skipped, self._trimmed = bytearray(both.to_bytes(len(wanted))), covered
        return True

    def seal(self) -> tuple[list[tuple[str, Blob]], Written]:
        """The finished files with their folders, and what publishing them amounts to."""
        files = self._files.seal()
        written = Written(
            rows=sum(file.rows for file in files),
            skipped=len(self._skipped) - self._skipped.count(0),
            tombstones=self._skipped.count(3),
            dead_letters=self._letters,
            trimmed=self._trimmed,
        )
        return [(file.folder, file.blob) for file in files], written

    def close(self) -> None:
        self._files.close()


def _weight(letter: DeadLetter) -> int:
    parts = (letter.payload, letter.key, letter.cause, *(value for _, value in letter.headers))
    return RECORD_OVERHEAD_BYTES + sum(len(part) for part in parts if part)
