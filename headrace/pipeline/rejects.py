"""Stopping an ingest that turns everything into dead letters, which is seldom the records' fault."""

from collections.abc import Sequence

from headrace.contracts import Chunk
from headrace_checkpoint import DeadLetter, HeadraceError

# How other formats begin.
_SIGNATURES = {
    b"\0": "Avro or Protobuf with a schema registry's header",
    b"Obj\1": "Avro container files",
    b"\x1f\x8b": "compressed with gzip",
    b"{": "JSON",
}


class RejectStreak:
    def __init__(self, limit: int, format: str) -> None:
        self._limit = limit
        self._format = format
        self._length = 0
        self._last: DeadLetter | None = None

    @property
    def is_too_long(self) -> bool:
        return self._length >= self._limit

    def note(self, chunks: Sequence[Chunk], letters: Sequence[DeadLetter]) -> None:
        """Count the dead letters at the end of a batch."""
        dead = {(letter.partition, letter.position) for letter in letters}
        trailing = 0
        for place in (
            (c.partition, position) for c in reversed(chunks) for position in reversed(c.positions)
        ):
            if place not in dead:
                self._length = 0
                break
            trailing += 1
        self._length += trailing
        if trailing:
            self._last = letters[-1]

    def check(self) -> None:
        """Raise if too many are in a row. For when they have been published."""
        if self._last and self.is_too_long:
            raise HeadraceError(
                f"{self._length:,} records in a row became dead letters, the last because: "
                f"{self._last.cause}. {self._guess(self._last)} Fix that and start again, or raise "
                "max_rejects. The dead letters are kept."
            )

    def _guess(self, letter: DeadLetter) -> str:
        # Their payloads can start with any byte, and their own causes say what a payload looks like.
        if self._format in ("avro", "protobuf"):
            return (
                "The likely cause is a schema that is not the writer's, or else the table or the transform."
            )
        for signature, looks_like in _SIGNATURES.items():
            if (letter.payload or b"").startswith(signature):
                if looks_like.lower() == self._format:
                    return (
                        "They look like JSON, so the table, the schema or the transform is the likely cause."
                    )
                return f"They look like {looks_like}, so format={self._format} is the likely cause."
        return f"The likely cause is that they are not in the format {self._format}."
