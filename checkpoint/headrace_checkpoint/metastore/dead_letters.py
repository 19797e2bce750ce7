"""Records that could not be stored, kept whole in the metastore with the reason."""

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from headrace_checkpoint.checkpoint import Checkpoint
from headrace_checkpoint.databases.base import Database
from headrace_checkpoint.positions import Position, format_position, parse_position

_LONGEST_CAUSE = 16_000  # It may end in a command that names every declared column.
_PAGE_LETTERS, _PAGE_BYTES = 900, 8 << 20
_MOST_PARAMETERS = 900  # Below the oldest limit, SQLite's 999.
_LARGEST_BIGINT = 2**63 - 1
# The first number of a position, which is stored as text.
_LEADING = {
    "sqlite": "CAST(position AS INTEGER)",
    "postgresql": "CAST(split_part(position, ':', 1) AS NUMERIC)",
}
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
class StoredLetter:
    """A dead letter in the metastore. `topic_id` is the `Checkpoint.log_id` that its record had then."""

    id: int
    at: float
    topic_id: str
    letter: DeadLetter

    def is_copy_of(self, other: DeadLetter, topic_id: str) -> bool:
        """Whether both are one record. A position proves little: a rewound log gives it to another."""
        if _content(self.letter) != _content(other):
            return False
        # A timestamp settles it, also where a deleted checkpoint has forgotten how its logs were numbered.
        return self.letter.timestamp_ms is not None or topic_id == self.topic_id or not self.topic_id

    def is_pending(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint has gone back before this record, so that the ingest will read it again."""
        letter = self.letter
        if letter.topic not in checkpoint.topics or checkpoint.covers(letter.partition, letter.position):
            return False
        then, rewinds_then = _split(self.topic_id)
        now, rewinds_now = _split(checkpoint.log_id(letter.topic, letter.partition, letter.position))
        return (then == now or not then or not now) and rewinds_now <= rewinds_then


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """Selects the letters that meet every condition given. `cause` is part of theirs, in any case."""

    since: datetime | None = None
    cause: str | None = None
    ids: Collection[int] | None = None
    highest_id: int | None = None


_ALL = Filter()


class DeadLetters:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, ingest: str, letters: Sequence[DeadLetter]) -> None:
        """Store them inside the caller's transaction."""
        if not letters:
            return
        query = "SELECT topics, truncations, has_transform FROM headrace_ingests WHERE ingest = ?"
        [(topics, cuts, has_transform)] = self._database.rows(query, (ingest,)) or [("{}", None, None)]
        truncations = {part: list(map(tuple, at)) for part, at in json.loads(cuts or "{}").items()}
        log_id = Checkpoint(epoch="", topics=json.loads(topics), truncations=truncations).log_id
        self._database.run_many(
            f"INSERT INTO headrace_dead_letters (ingest, at, had_transform, topic_id, {_FIELDS}) "
            "VALUES (?, {now}, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (ingest, has_transform, log_id(d.topic, d.partition, d.position), *_to_row(d, self._database))
                for d in letters
            ),
        )

    def claim(self, ids: Collection[int]) -> bool:
        """Lock them until the caller's transaction ends. False if someone has removed one."""
        query = "SELECT id FROM headrace_dead_letters WHERE id IN ({}) ORDER BY id {{lock}}"
        return len(self._among(query, (), sorted(ids))) == len(ids)

    def resolve(self, cleared: Iterable[int], causes: Mapping[int, str]) -> None:
        """In the caller's transaction: remove the letters that are `cleared`, and give others a new cause."""
        self._database.run_many("DELETE FROM headrace_dead_letters WHERE id = ?", zip(sorted(cleared)))
        self._database.run_many(
            "UPDATE headrace_dead_letters SET cause = ? WHERE id = ?",
            ((_storable(cause, self._database), number) for number, cause in causes.items()),
        )

    def purge(self, ingest: str, which: Filter) -> int:
        """Remove them inside the caller's transaction, and return how many that was."""
        where, parameters = self._where(ingest, which)
        return self._database.run(f"DELETE FROM headrace_dead_letters {where}", parameters)

    def ingests(self) -> list[str]:
        """The names that have some, with or without a checkpoint."""
        with self._database.transaction(read_only=True):
            rows = self._database.rows("SELECT DISTINCT ingest FROM headrace_dead_letters ORDER BY 1")
        return [name for (name,) in rows]

    def tally(self, ingest: str, which: Filter = _ALL) -> tuple[int, int]:
        """How many there are, and the highest id."""
        [(count, highest)] = self._select("count(*), coalesce(max(id), 0)", ingest, which)
        return count, highest

    def need_transform(self, ingest: str, which: Filter) -> bool:
        """Whether any was made under a transform, or the ingest had one when it last started."""
        with self._database.transaction(read_only=True):
            has_one = self._database.rows(
                "SELECT has_transform FROM headrace_ingests WHERE ingest = ?", (ingest,)
            )
        return bool(
            self._select(
                "1", ingest, which, "LIMIT 1" if has_one == [(1,)] else "AND had_transform = 1 LIMIT 1"
            )
        )

    def last_positions(self, ingest: str) -> dict[str, Position]:
        """Per partition, the highest position that has a letter."""
        leading = _LEADING[self._database.dialect]
        query = f"""SELECT part, position FROM headrace_dead_letters WHERE ingest = ? AND (part, {leading})
            IN (SELECT part, max({leading}) FROM headrace_dead_letters WHERE ingest = ? GROUP BY part)"""
        with self._database.transaction(read_only=True):
            rows = self._database.rows(query, (ingest, ingest))
        return dict(sorted((partition, parse_position(text)) for partition, text in rows))

    def find(
        self, ingest: str, positions: Mapping[str, Iterable[Position]], *, besides: Collection[int] = ()
    ) -> list[StoredLetter]:
        """The letters at these positions, which are given by partition."""
        query = "SELECT id FROM headrace_dead_letters WHERE ingest = ? AND part = ? AND position IN ({})"
        with self._database.transaction(read_only=True):
            ids = [
                number
                for partition, places in positions.items()
                for (number,) in self._among(query, (ingest, partition), list(map(format_position, places)))
                if number not in besides
            ]
            return self._load(ids)

    def page(self, ingest: str, which: Filter = _ALL, *, after: int = 0) -> list[StoredLetter]:
        """The next few by id, bounded in number and in bytes. Empty at the end."""
        with self._database.transaction(read_only=True):
            where, parameters = self._where(ingest, which)
            query = f"""SELECT id, coalesce(length(payload), 0) FROM headrace_dead_letters {where} AND id > ?
                ORDER BY id LIMIT {_PAGE_LETTERS}"""
            ids, room = [], _PAGE_BYTES
            for number, size in self._database.rows(query, (*parameters, after)):
                if room > 0:
                    ids.append(number)
                    room -= size
            return self._load(ids)

    def each(self, ingest: str, which: Filter = _ALL, *, after: int = 0) -> Iterator[StoredLetter]:
        while page := self.page(ingest, which, after=after):
            yield from page
            after = page[-1].id

    def _load(self, ids: Sequence[int]) -> list[StoredLetter]:
        query = f"SELECT id, at, topic_id, {_FIELDS} FROM headrace_dead_letters WHERE id IN ({{}}) ORDER BY 1"
        rows = self._among(query, (), ids)
        return [
            StoredLetter(id=row[0], at=row[1], topic_id=row[2], letter=_from_row(row[3:])) for row in rows
        ]

    def _among(self, query: str, parameters: Sequence[object], values: Sequence[object]) -> list[Any]:
        """Run a query whose `IN ({})` is to hold `values`, however many they are."""
        rows = []
        for start in range(0, len(values), _MOST_PARAMETERS):
            some = values[start : start + _MOST_PARAMETERS]
            rows += self._database.rows(query.format(", ".join("?" * len(some))), (*parameters, *some))
        return rows

    def _select(self, columns: str, ingest: str, which: Filter, ending: str = "") -> list[Any]:
        with self._database.transaction(read_only=True):
            where, parameters = self._where(ingest, which)
            query = f"SELECT {columns} FROM headrace_dead_letters {where} {ending}"
            return self._database.rows(query, parameters)

    def _where(self, ingest: str, which: Filter) -> tuple[str, list[object]]:
        pattern = which.cause and re.sub("[!%_]", r"!\g<0>", _storable(which.cause, self._database))
        conditions = {
            "ingest = ?": ingest,
            "at >= ?": which.since and which.since.timestamp(),
            "lower(cause) LIKE lower(?) ESCAPE '!'": None if pattern is None else f"%{pattern}%",
            "id <= ?": which.highest_id,
        }
        given = {sql: value for sql, value in conditions.items() if value is not None}
        where = f"WHERE {' AND '.join(given)}"
        if which.ids is not None:
            # Written out, since there may be more than a statement takes parameters. No letter has id 0.
            where += f" AND id IN ({', '.join(f'{number:d}' for number in (0, *which.ids))})"
        return where, list(given.values())


def _split(log_id: str) -> tuple[str, int]:
    """The topic's id, and the number of the log's rewind."""
    rewound = re.fullmatch(r"(.*)~([0-9]+)", log_id)
    return (rewound[1], int(rewound[2])) if rewound else (log_id, 0)


def _content(letter: DeadLetter) -> tuple[object, ...]:
    return letter.partition, letter.position, letter.key, _timestamp_ms(letter), letter.payload


def _timestamp_ms(letter: DeadLetter) -> int | None:
    """Producers set it, and Pulsar's is unsigned."""
    return letter.timestamp_ms if abs(letter.timestamp_ms or 0) <= _LARGEST_BIGINT else None


def _storable(cause: str, database: Database) -> str:
    """A cause can quote the very text that the database refused: a NUL, half a surrogate pair, a `€`."""
    text = cause[:_LONGEST_CAUSE].replace("\0", "\\0").encode(errors="backslashreplace").decode()
    return text if database.can_store(text) else text.encode("ascii", "backslashreplace").decode()


def _to_row(letter: DeadLetter, database: Database) -> tuple[object, ...]:
    # As JSON, these two are plain ASCII whatever they hold.
    headers = json.dumps([(name, _to_base64(value)) for name, value in letter.headers])
    schema = letter.schema and json.dumps(letter.schema)
    place = (letter.topic, letter.partition, format_position(letter.position))
    cause = _storable(letter.cause, database)
    return (*place, cause, letter.payload, letter.key, _timestamp_ms(letter), headers, schema)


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
