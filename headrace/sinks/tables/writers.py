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

from .table import Ordering, Refused, Table

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class BatchWriter(ABC):
    """One go at a batch. Item i is a row or a deletion of record `numbers[i]`."""

    numbers: Sequence[int]
    stored = 0
    skipped = 0

    @abstractmethod
    def attempt(self, start: int, stop: int) -> None:
        """Store these items or, raising `Refused`, none of them."""

    def finish(self) -> None:
        return


class Appender(BatchWriter):
    def __init__(self, table: Table, rows: Rows) -> None:
        self.numbers = rows.numbers
        self.skipped = len(rows.skipped)
        self._table = table
        self._rows = rows

    def attempt(self, start: int, stop: int) -> None:
        with self._table.attempt():
            stored = self._table.insert(self._rows.layout.columns, self._rows.rows[start:stop])
        self.stored += stored
        self.skipped += stop - start - stored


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
        changes.append(
            Change(number, digest, version._replace(is_delete=True) if keyed is None else version, key, keyed)
        )
    rows.reject(causes)
    rows.skipped = [number for number in rows.skipped if number not in made]
    return changes


def _version(
    chunk: Chunk, index: int, timestamp_ms: int | None, ingest: str, checkpoint: Checkpoint
) -> Version:
    position = chunk.positions[index]
    log_id = checkpoint.log_id(chunk.topic, chunk.partition, position)
    return Version(chunk.partition, log_id, position, timestamp_ms, ingest, checkpoint.epoch)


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


class Upserter(BatchWriter):
    def __init__(self, table: Table, rows: Rows, changes: Sequence[Change], field: str) -> None:
        self._changes = [change for change in changes if change.number not in rows.causes]
        self.numbers = [change.number for change in self._changes]
        self.skipped = len(rows.skipped)
        self._table = table
        self._columns = rows.layout.columns
        self._key = next((column for column in self._columns if column.field == field), None)
        self._before = claim_versions(table.database, table.full_name(), (c.digest for c in self._changes))
        self._after: dict[str, Version] = {}
        self._ordering = table.ordering() if self._key else Ordering.NONE

    def attempt(self, start: int, stop: int) -> None:
        applied: dict[str, Version] = {}
        offsets = []
        for offset, (_, digest, version, _, _) in enumerate(self._changes[start:stop]):
            latest = applied.get(digest) or self._after.get(digest) or self._before.get(digest)
            if latest is None or version.supersedes(latest):
                applied[digest] = version
                offsets.append(offset)
        with self._table.attempt():
            stored = sum(self._apply(start, group) for group in self._groups(start, offsets))
        self._after |= applied
        self.stored += stored
        self.skipped += stop - start - stored

    def _groups(self, start: int, offsets: Sequence[int]) -> list[list[int]]:
        """As few statements as leave the table as if each change had come by itself."""
        if self._ordering is Ordering.STATEMENTS:
            return [[offset] for offset in offsets]
        groups: list[list[int]] = []
        seen: Counter[str] = Counter()
        was_delete = None
        for offset in offsets:
            change = self._changes[start + offset]
            # One statement cannot write a row twice, so a key's nth change goes into the nth group.
            if self._ordering is Ordering.NONE:
                if seen[change.digest] == len(groups):
                    groups.append([])
                groups[seen[change.digest]].append(offset)
            elif change.digest in seen or (change.row is None) != was_delete:
                seen, was_delete = Counter(), change.row is None
                groups.append([offset])
            else:
                groups[-1].append(offset)
            seen[change.digest] += 1
        return groups

    def _apply(self, start: int, offsets: Sequence[int]) -> int:
        if self._key is None:
            return len(offsets)  # Only deletions so far, and no table to delete from.
        changes, stored = {offset: self._changes[start + offset] for offset in offsets}, 0
        if keys := {offset: change.key for offset, change in changes.items() if change.row is None}:
            with _among(list(keys)):
                self._table.delete(self._key, list(keys.values()))
        if rows := {offset: change.row for offset, change in changes.items() if change.row is not None}:
            with _among(list(rows)):
                stored = self._table.upsert(self._columns, list(rows.values()), self._key)
        if self._ordering is Ordering.STATEMENTS:
            with _among(offsets):
                self._table.check_deferred()
        return len(keys) + stored

    def finish(self) -> None:
        store_versions(self._table.database, self._table.full_name(), self._after)


@contextmanager
def _among(offsets: Sequence[int]) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        if refused.index is not None or len(offsets) == 1:
            refused.index = offsets[refused.index or 0]
        raise
