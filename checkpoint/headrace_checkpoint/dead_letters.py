"""Records that could not be stored, kept whole in the metastore with the reason."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .database import Database
from .positions import Position, format_position, parse_position

_LONGEST_CAUSE = 2000
_PAGE_LETTERS, _PAGE_BYTES = 900, 8 << 20
_FIELDS = "topic, part, position, cause, payload, key, timestamp_ms, headers, writer_schema"


class WriterSchema(NamedTuple):
    """The schema that a record was written with, as its broker keeps it. `format` is such as "avro"."""

    format: str
    definition: str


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
    schema: WriterSchema | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Filed:
    """A dead letter in the metastore. `topic_id` is the one that its topic had then."""

    id: int
    at: float
    topic_id: str
    letter: DeadLetter


class DeadLetters:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, ingest: str, letters: Sequence[DeadLetter]) -> None:
        """Store them inside the caller's transaction."""
        if not letters:
            return
        found = self._database.rows("SELECT topics FROM headrace_ingests WHERE ingest = ?", (ingest,))
        topics = json.loads(found[0][0]) if found else {}
        self._database.run_many(
            f"INSERT INTO headrace_dead_letters (ingest, at, topic_id, {_FIELDS}) "
            "VALUES (?, {now}, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((ingest, topics.get(letter.topic, ""), *_to_row(letter)) for letter in letters),
        )

    def claim(self, ids: Sequence[int]) -> bool:
        """Lock them until the caller's transaction ends. False if another replay has removed one."""
        query = f"SELECT id FROM headrace_dead_letters WHERE id IN ({', '.join('?' * len(ids))}) ORDER BY id"
        return len(self._database.rows(query + " {lock}", ids)) == len(ids)

    def resolve(self, cleared: Sequence[int], causes: Mapping[int, str]) -> None:
        """Of those claimed, remove the ones that a replay stored, and give the others their new cause."""
        self._database.run_many("DELETE FROM headrace_dead_letters WHERE id = ?", zip(cleared))
        self._database.run_many(
            "UPDATE headrace_dead_letters SET cause = ? WHERE id = ?",
            ((_storable(cause), number) for number, cause in causes.items()),
        )

    def ingests(self) -> list[str]:
        """The names that have some, with or without a checkpoint."""
        with self._database.transaction(read_only=True):
            rows = self._database.rows("SELECT DISTINCT ingest FROM headrace_dead_letters ORDER BY 1")
        return [name for (name,) in rows]

    def tally(self, ingest: str) -> tuple[int, int]:
        """How many there are, and the highest id."""
        query = "SELECT count(*), coalesce(max(id), 0) FROM headrace_dead_letters WHERE ingest = ?"
        with self._database.transaction(read_only=True):
            [(count, highest)] = self._database.rows(query, (ingest,))
        return count, highest

    def page(self, ingest: str, *, after: int = 0) -> list[Filed]:
        """The next few by id, bounded in number and in bytes. Empty at the end."""
        among = "FROM headrace_dead_letters WHERE ingest = ? AND id > ?"
        with self._database.transaction(read_only=True):
            last, room = after, _PAGE_BYTES
            query = f"SELECT id, coalesce(length(payload), 0) {among} ORDER BY id LIMIT {_PAGE_LETTERS}"
            for number, size in self._database.rows(query, (ingest, after)):
                if room > 0:
                    last, room = number, room - size
            query = f"SELECT id, at, topic_id, {_FIELDS} {among} AND id <= ? ORDER BY id"
            rows = self._database.rows(query, (ingest, after, last))
        return [Filed(id=row[0], at=row[1], topic_id=row[2], letter=_from_row(row[3:])) for row in rows]

    def each(self, ingest: str) -> Iterator[Filed]:
        after = 0
        while page := self.page(ingest, after=after):
            yield from page
            after = page[-1].id


def _storable(cause: str) -> str:
    """A cause can quote the very text that the database refused: a NUL, or half a surrogate pair."""
    return cause[:_LONGEST_CAUSE].replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _to_row(letter: DeadLetter) -> tuple[object, ...]:
    headers = json.dumps([(name, _to_base64(value)) for name, value in letter.headers])
    place = (letter.topic, letter.partition, format_position(letter.position))
    schema = letter.schema and json.dumps(letter.schema)
    return (*place, _storable(letter.cause), letter.payload, letter.key, letter.timestamp_ms, headers, schema)


def _from_row(row: Sequence[Any]) -> DeadLetter:
    topic, partition, position, cause, payload, key, timestamp_ms, headers, schema = row
    return DeadLetter(
        topic=topic,
        partition=partition,
        position=parse_position(position),
        cause=cause,
        payload=payload,
        key=key,
        timestamp_ms=timestamp_ms,
        headers=tuple((name, _from_base64(value)) for name, value in json.loads(headers)),
        schema=WriterSchema(*json.loads(schema)) if schema else None,
    )


def _to_base64(value: bytes | None) -> str | None:
    return None if value is None else base64.b64encode(value).decode()


def _from_base64(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)
