"""Records that an operator has named with `headrace dead-letters add`, which become letters when read."""

from collections.abc import Sequence

from headrace.contracts import Chunk
from headrace_checkpoint import Checkpoint, DeadLetter, Metastore, Position

ACT = "set aside"


class SetAside:
    def __init__(self, metastore: Metastore, ingest: str) -> None:
        self._history = metastore.history
        self._ingest = ingest
        self._causes: dict[str, dict[Position, str]] = {}
        self._letters: dict[tuple[str, Position], DeadLetter] = {}

    def restart(self, checkpoint: Checkpoint) -> None:
        self._causes = {}
        for detail in self._history.details(ACT, self._ingest):
            [(partition, position)] = ((name, tuple(at)) for name, at in detail["positions"].items())
            # After a reset, the position may be another record's, or the record may be wanted again.
            if detail["epoch"] == checkpoint.epoch and not checkpoint.covers(partition, position):
                self._causes.setdefault(partition, {})[position] = detail["cause"]

    def without(self, chunks: Sequence[Chunk]) -> Sequence[Chunk]:
        """The other records. Those that it takes out are `letters` until `clear`."""
        return [rest for chunk in chunks if (rest := self._without(chunk))] if self._causes else chunks

    def letters(self, checkpoint: Checkpoint) -> list[DeadLetter]:
        """For the publish that starts from `checkpoint`."""
        return [letter for place, letter in self._letters.items() if not checkpoint.covers(*place)]

    def clear(self) -> None:
        self._letters = {}

    def _without(self, chunk: Chunk) -> Chunk:
        causes, kept = self._causes.get(chunk.partition, {}), []
        for index, position in enumerate(chunk.positions):
            if position in causes:
                self._letters[chunk.partition, position] = chunk.dead_letter(index, causes[position])
            else:
                kept.append(index)
        return chunk if len(kept) == len(chunk) else chunk.select(kept)
