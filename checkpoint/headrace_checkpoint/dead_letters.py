"""Records that could not be stored, kept whole in the metastore with the reason."""

import base64
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .database import Database
from .positions import Position, format_position, parse_position

_LONGEST_CAUSE = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class DeadLetter:
    topic: str
    partition: str
    position: Position
    cause: str
    payload: bytes | None
    key: bytes | None = None
    timestamp_ms: int | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()


class DeadLetters:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, ingest: str, letters: Iterable[DeadLetter]) -> None:
        """Store them inside the caller's transaction."""
        self._database.run_many(
            """INSERT INTO headrace_dead_letters
            (ingest, at, topic, part, position, cause, payload, key, timestamp_ms, headers)
            VALUES (?, {now}, ?, ?, ?, ?, ?, ?, ?, ?)""",
            ((ingest, *_to_row(letter)) for letter in letters),
        )

    def read(self, ingest: str, *, after: int = 0, limit: int = 1000) -> dict[int, DeadLetter]:
        """A page of them by id, oldest first."""
        with self._database.transaction(read_only=True):
            rows = self._database.rows(
                """SELECT id, topic, part, position, cause, payload, key, timestamp_ms, headers
                FROM headrace_dead_letters WHERE ingest = ? AND id > ? ORDER BY id LIMIT ?""",
                (ingest, after, limit),
            )
        return {
            number: DeadLetter(
                topic=topic,
                partition=partition,
                position=parse_position(position),
                cause=cause,
                payload=payload,
                key=key,
                timestamp_ms=timestamp_ms,
                headers=tuple((name, _from_base64(value)) for name, value in json.loads(headers)),
            )
            for number, topic, partition, position, cause, payload, key, timestamp_ms, headers in rows
        }


def _to_row(letter: DeadLetter) -> tuple[object, ...]:
    # A cause can quote the very text that the database refused: a NUL, or half a surrogate pair.
    cause = letter.cause[:_LONGEST_CAUSE].replace("\0", "\\0").encode(errors="backslashreplace").decode()
    headers = json.dumps([(name, _to_base64(value)) for name, value in letter.headers])
    place = (letter.topic, letter.partition, format_position(letter.position))
    return (*place, cause, letter.payload, letter.key, letter.timestamp_ms, headers)


def _to_base64(value: bytes | None) -> str | None:
    return None if value is None else base64.b64encode(value).decode()


def _from_base64(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)
