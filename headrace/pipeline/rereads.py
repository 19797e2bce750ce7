"""Removing the dead letter of a record that is read again, in the transaction that publishes it.

After a reset or a deleted checkpoint, letters can lie ahead of the checkpoint. A replay leaves those alone,
and here each gives way to its record, so that the record is stored once. A letter whose record never comes,
since retention, compaction or a rewind took it, stays as the only copy.
"""

from collections.abc import Sequence

from headrace.contracts import Chunk
from headrace_checkpoint import Checkpoint, Metastore, Position


class Rereads:
    def __init__(self, metastore: Metastore, ingest: str) -> None:
        self._letters = metastore.dead_letters
        self._ingest = ingest
        # Per partition, the last letter ahead of the checkpoint. Without one, a batch costs no query.
        self._ahead: dict[str, Position] = {}
        self._noted: dict[int, tuple[str, Position]] = {}

    def restart(self, checkpoint: Checkpoint) -> None:
        """Call it whenever the checkpoint may have gone backwards."""
        last = self._letters.last_positions(self._ingest)
        self._ahead = {part: at for part, at in last.items() if at > checkpoint.position(part)}

    def note(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        """Find the letters of records that the next publish will cover. Call it outside a transaction."""
        self._ahead = {part: at for part, at in self._ahead.items() if at > checkpoint.position(part)}
        suspects: dict[str, dict[Position, tuple[Chunk, int]]] = {}
        for chunk in chunks:
            if last := self._ahead.get(chunk.partition):
                places = {at: (chunk, index) for index, at in enumerate(chunk.positions) if at <= last}
                suspects.setdefault(chunk.partition, {}).update(places)
        if not any(suspects.values()):
            return
        for filed in self._letters.find(self._ingest, suspects):
            partition, position = place = filed.letter.partition, filed.letter.position
            chunk, index = suspects[partition][position]
            if filed.is_copy_of(chunk.dead_letter(index, ""), checkpoint.log_id(chunk.topic, *place)):
                self._noted[filed.id] = place

    def remove_letters(self, checkpoint: Checkpoint) -> None:
        """Inside the publish that starts from `checkpoint`."""
        # What that covers was published by another pipeline, and the letter may be its new one.
        self._letters.resolve((n for n, place in self._noted.items() if not checkpoint.covers(*place)), {})

    def clear(self) -> None:
        self._noted = {}
