"""The two ways in which a batch goes into a table: appended, or upserted and deleted by key.

With a key, the metastore keeps the version of the record that last wrote or deleted each one, in the same
transaction as the row. A record is applied only if it supersedes that version, so the order in which records
arrive, from a replay or from several pipelines on one stream, does not matter.
"""

import hashlib
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from headrace.contracts import Chunk, Reject
from headrace.formats.batch import Records, Rows
from headrace.formats.fitting import Misfit, fitter
from headrace.formats.schema import DEFAULT, Kind, Row, Type
from headrace.formats.values import show
from headrace_checkpoint import Checkpoint
from headrace_checkpoint.key_versions import Version, claim_versions, store_versions

from .table import Refused, Table

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Writer(ABC):
    """One go at a batch. Item i is a row or a deletion of record `numbers[i]`."""

    numbers: Sequence[int]
    stored = 0
    skipped = 0

    @abstractmethod
    def attempt(self, start: int, stop: int) -> None:
        """Store these items or, raising `Refused`, none of them."""

    def finish(self) -> None:
        return


class Appender(Writer):
    def __init__(self, table: Table, rows: Rows) -> None:
        self.numbers = rows.numbers
        self.skipped = len(rows.skipped)
        self._table = table
        self._rows = rows

    def attempt(self, start: int, stop: int) -> None:
        with self._table.attempt():
            self._table.insert(self._rows.layout.columns, self._rows.rows[start:stop])
        self.stored += stop - start


class Change(NamedTuple):
    number: int
    digest: str
    version: Version
    key: Any
    row: Row | None  # None deletes.


def changes_of(rows: Rows, records: Records, field: str, ingest: str, checkpoint: Checkpoint) -> list[Change]:
    """The batch by key, in order. A record without a usable key is rejected in `rows`."""
    place = next((at for at, column in enumerate(rows.layout.columns) if column.field == field), None)
    to = Type(kind=Kind.BYTES) if place is None else rows.layout.columns[place].type
    made: dict[int, list[Row]] = {number: [] for number in rows.skipped if number in rows.tombstones}
    for number, row in zip(rows.numbers, rows.rows, strict=True):
        made.setdefault(number, []).append(row)
    changes, causes = [], {}
    for number in sorted(made):
        chunk, index = records.locate(number)
        envelope = chunk.envelope(index)
        try:
            key = _key(envelope.key, to, field)
            keyed = _with_key(made[number], place or 0, key, field) if made[number] else None
        except Reject as reject:
            causes[number] = str(reject)
            continue
        digest = hashlib.blake2b(
            key if isinstance(key, bytes) else str(key).encode(), digest_size=16
        ).hexdigest()
        version = _version(chunk, index, envelope.timestamp_ms, ingest, checkpoint)
        changes.append(Change(number, digest, version, key, keyed))
    rows.reject(causes)
    rows.skipped = [number for number in rows.skipped if number not in made]
    return changes


def _version(
    chunk: Chunk, index: int, timestamp_ms: int | None, ingest: str, checkpoint: Checkpoint
) -> Version:
    topic_id = checkpoint.topics.get(chunk.topic, "")
    return Version(chunk.partition, topic_id, chunk.positions[index], timestamp_ms, ingest, checkpoint.epoch)


def _key(raw: bytes | None, to: Type, field: str) -> Any:
    if raw is None:
        raise Reject(f"the record has no key to store in {field!r}")
    try:
        value: object = raw if to.kind is Kind.BYTES else raw.decode()
        if isinstance(value, str) and to.kind in (Kind.INTEGER, Kind.NUMBER) and _INTEGER.fullmatch(value):
            value = int(value)
        return fitter(to)(value)
    except UnicodeDecodeError:
        raise Reject(f"the record's key {show(raw)} is not UTF-8 text, as {field!r} needs") from None
    except Misfit as misfit:
        raise Reject(f"the record's key, for {field!r}: {show(value)} {misfit}") from None


def _with_key(rows: Sequence[Row], place: int, key: object, field: str) -> Row:
    if len(rows) > 1:
        raise Reject(f"the record gives {len(rows)} rows, and a key has room for one")
    [row] = rows
    if row[place] is None or row[place] is DEFAULT:
        return (*row[:place], key, *row[place + 1 :])
    if row[place] != key:
        raise Reject(f"field {field!r} is {show(row[place])}, but the record's key is {show(key)}")
    return row


class Upserter(Writer):
    def __init__(self, table: Table, rows: Rows, changes: Sequence[Change], field: str) -> None:
        self._changes = [change for change in changes if change.number not in rows.causes]
        self.numbers = [change.number for change in self._changes]
        self.skipped = len(rows.skipped)
        self._table = table
        self._columns = rows.layout.columns
        self._key = next((column for column in self._columns if column.field == field), None)
        self._before = claim_versions(table.database, table.full_name(), (c.digest for c in self._changes))
        self._after: dict[str, Version] = {}

    def attempt(self, start: int, stop: int) -> None:
        applied: dict[str, Version] = {}
        # One statement cannot write a row twice, so a key's nth change goes into the nth round.
        rounds: list[list[int]] = []
        seen: Counter[str] = Counter()
        for offset, (_, digest, version, _, _) in enumerate(self._changes[start:stop]):
            latest = applied.get(digest) or self._after.get(digest) or self._before.get(digest)
            if latest is None or version.supersedes(latest):
                applied[digest] = version
                if seen[digest] == len(rounds):
                    rounds.append([])
                rounds[seen[digest]].append(offset)
                seen[digest] += 1
        with self._table.attempt():
            for offsets in rounds:
                self._apply(start, offsets)
        self._after |= applied
        self.stored += seen.total()
        self.skipped += stop - start - seen.total()

    def _apply(self, start: int, offsets: Sequence[int]) -> None:
        if self._key is None:
            return  # Only deletions so far, and no table to delete from.
        changes = {offset: self._changes[start + offset] for offset in offsets}
        if keys := {offset: change.key for offset, change in changes.items() if change.row is None}:
            with _among(list(keys)):
                self._table.delete(self._key, list(keys.values()))
        if rows := {offset: change.row for offset, change in changes.items() if change.row is not None}:
            with _among(list(rows)):
                self._table.upsert(self._columns, list(rows.values()), self._key)

    def finish(self) -> None:
        store_versions(self._table.database, self._table.full_name(), self._after)


@contextmanager
def _among(offsets: Sequence[int]) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        refused.index = None if refused.index is None else offsets[refused.index]
        raise
