"""Decides which of a batch's changes are newer than what a keyed sink holds.

The metastore keeps the version of the change that last wrote or deleted each key, in the transaction that
publishes it. A change is applied only if it supersedes that version and the last truncate, so the order in
which records arrive, from a replay, a repeating producer or several pipelines, does not matter.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, repeat
from operator import is_
from typing import cast

from headrace.contracts import Changes, Reject
from headrace.contracts.changes import CarriedOver, Key
from headrace.contracts.columns import KEEP, Row
from headrace.schema.keys import KeyedChange
from headrace_checkpoint.metastore.key_versions import KeyVersions
from headrace_checkpoint.versions import Version

from .source_log import SourceLog

# A connector that starts again takes longer than this to send a change a second time.
_QUICKEST_REPEAT_US = 1_000_000
_MOVES_AGAIN = (
    "it gives a row another key before the change that gave it this one has arrived from another partition, "
    "so its unchanged values may be out of date. Replay it once the ingest has caught up"
)


@dataclass(slots=True)
class Verdict:
    """What some changes come to. `steps` are for the sink, in order, and the rest is for `Judge.accept`."""

    steps: list[Changes]
    latest: dict[int, Version]
    truncated: Version | None
    applied: dict[int, Version] = field(default_factory=dict)
    causes: dict[int, str] = field(default_factory=dict)
    count: int = 0  # Of the changes that reach the sink.


class Judge:
    """For one transaction. `stored` has the versions of all the batch's keys."""

    def __init__(
        self,
        versions: KeyVersions,
        stored: dict[int, Version],
        like: Changes,
        log: SourceLog,
        *,
        moves_rows: bool,
    ) -> None:
        self._versions = versions
        self._like = like
        self._log = log
        self._moves_rows = moves_rows
        self._fields = [zlib.crc32(column.field.encode()) for column in like.columns]
        self._standing = Verdict([], stored, versions.truncated)

    def judge(self, items: Sequence[KeyedChange]) -> Verdict:
        """It changes nothing. Raises `SourceChanged` if the source's log has started again."""
        before = self._standing
        verdict = Verdict([self._step()], dict(before.latest), before.truncated, dict(before.applied))
        if any(item.other for item in items):  # The two halves of a move can be in two partitions.
            items = sorted(items, key=lambda item: (item.version.order, item.row is not None))
        for item in items:
            if item.number in self._log.echoes:
                continue
            if (truncated := verdict.truncated) is not None:
                self._log.compare(item.version, truncated)
                if not item.version.outlives(truncated):
                    continue
            try:
                if item.key is None:
                    self._truncate(verdict, self._watermark(item.version, truncated))
                else:
                    self._change(verdict, item, item.key)
            except Reject as reject:
                verdict.causes[item.number] = str(reject)
        return verdict

    def live_keys(self) -> set[int]:
        """Those of the batch's keys that have a row by now."""
        return {digest for digest, version in self._standing.latest.items() if not version.is_delete}

    def accept(self, verdict: Verdict) -> None:
        """The sink has taken its steps."""
        self._standing = verdict

    def store(self, keep_deleted_s: float) -> None:
        applied, truncated = self._standing.applied, self._standing.truncated
        if truncated is not None and truncated is not self._versions.truncated:
            self._versions.truncate(truncated, partial(Version.outlives, truncate=truncated))
        self._versions.store(applied)
        self._log.store()
        if deletes := sum(version.is_delete for version in applied.values()):
            self._versions.expire(keep_deleted_s, most=2 * deletes + 100)

    def _change(self, verdict: Verdict, item: KeyedChange, key: Key) -> None:
        row, version, stored = item.row, item.version, verdict.latest.get(key.digest)
        if row is not None and (kept := frozenset(compress(self._fields, map(is_, row, repeat(KEEP))))):
            version = version._replace(kept=kept)
            key = key._replace(if_absent="reject") if item.event else key
        if stored is not None:
            if item.event:
                if item.event.time_ms is None and () < version.order < stored.order:
                    # It has only the broker's time, by which a repeat would pass for a later commit.
                    version = version._replace(timestamp_ms=stored.timestamp_ms)
                self._log.compare(version, stored)
                if version.sent_us and stored.sent_us and _is_repeat(version, stored):
                    return
            if not version.supersedes(stored):
                if row is None and item.other:
                    _require_settled(verdict.latest.get(item.other.digest), version)
                verdict.count += self._late(verdict, item.number, key, row, version)
                return
            version = version.after(stored)
        if item.other and self._moves_rows:
            if row is None:
                if stored is not None and stored.awaited_move():
                    raise Reject(_MOVES_AGAIN)
                if stored is None or not stored.is_delete:
                    self._move(verdict, item.number, key, item.other, item.version)
            elif stored is None or stored.order < version.order:
                carried = self._carried(verdict, row, item.other, version) if version.kept else None
                row, version = (carried, version.ahead_of_move()) if carried else (row, version)
        verdict.count += 1
        self._emit(verdict, item.number, key, row, version)

    def _late(self, verdict: Verdict, number: int, key: Key, row: Row | None, version: Version) -> bool:
        """Write only those fields that every newer change has left as they were."""
        if not ((stored := verdict.latest[key.digest]).kept and self._like.replaces):
            return False
        fields, merged = version.under(stored)
        if fields:
            cells = zip(self._fields, row or repeat(None), strict=False)
            part = tuple(cell if field in fields else KEEP for field, cell in cells)
            self._emit(verdict, number, key._replace(if_absent="skip"), part, merged)
        return bool(fields)

    def _move(self, verdict: Verdict, number: int, old: Key, new: Key, delete: Version) -> None:
        """Before its delete, hand a row's values to the key that it gets. The upsert may leave some out."""
        moved, stored = delete._replace(is_delete=False, is_moved=True), verdict.latest.get(new.digest)
        if stored is not None and not moved.supersedes(stored):
            self._late(verdict, number, new, (CarriedOver(old.values),) * len(self._fields), moved)
            return
        self._emit(verdict, number, new, None, moved)  # Its own delete may be waiting in another partition.
        key = new._replace(if_absent="skip", moved_from=old.values)
        self._emit(verdict, number, key, (KEEP,) * len(self._fields), moved)

    def _carried(self, verdict: Verdict, row: Row, old: Key, version: Version) -> Row | None:
        """For an upsert that has overtaken its delete. If the old row is behind, that corrects it."""
        theirs = verdict.latest.get(old.digest)
        if theirs is not None and (theirs.is_delete or theirs.order > version.order):
            return None
        return tuple(CarriedOver(old.values) if cell is KEEP else cell for cell in row)

    def _watermark(self, version: Version, earlier: Version | None) -> Version:
        """A snapshot that replaces its table replaces streamed rows too, unless it came before them all."""
        if not version.snapshot:
            return version
        if self._log.has_streamed_before(version.snapshot):
            return version._replace(order=version.snapshot)
        return version._replace(order=earlier.order if earlier else ())

    def _truncate(self, verdict: Verdict, version: Version) -> None:
        for known in (verdict.latest, verdict.applied):
            for digest in [digest for digest, each in known.items() if not each.outlives(version)]:
                del known[digest]
        survivors = _live(verdict.applied, version)
        for page in self._versions.scan():
            survivors |= _live(page, version) - verdict.applied.keys()
        verdict.steps.append(step := self._step())
        step.truncate, verdict.truncated = frozenset(survivors), version
        verdict.count += not version.snapshot

    def _emit(self, verdict: Verdict, number: int, key: Key, row: Row | None, version: Version) -> None:
        step = verdict.steps[-1]
        step.rows.append(row)
        step.keys.append(key)
        cast(list[int], step.numbers).append(number)
        verdict.latest[key.digest] = verdict.applied[key.digest] = version

    def _step(self) -> Changes:
        return Changes(self._like.schema, self._like.columns, numbers=[], replaces=self._like.replaces)


def likely_versions(items: Sequence[KeyedChange]) -> dict[int, Version]:
    """Every key that the changes name, with the version of its last."""
    likely = {item.other.digest: item.version for item in items if item.other}
    return likely | {item.key.digest: item.version for item in items if item.key}


def _live(versions: Mapping[int, Version], truncate: Version) -> set[int]:
    return {digest for digest, each in versions.items() if not each.is_delete and each.outlives(truncate)}


def _is_repeat(version: Version, stored: Version) -> bool:
    """For a table without a key, whose rows are known by their values and their place in the source's log."""
    if (version.origin.partition, version.position) == (stored.origin.partition, stored.position):
        return False
    if 0 < abs((version.sent_us or 0) - (stored.sent_us or 0)) < _QUICKEST_REPEAT_US:
        raise Reject(
            "the source table has no primary key, and one statement has inserted this row twice, which "
            "cannot be told from a repeat. Give the table a primary key, and take a new snapshot"
        )
    return True


def _require_settled(new: Version | None, delete: Version) -> None:
    """For the delete of a move that comes after its old key has another row."""
    if new is not None and new.awaited_move() == delete.order != ():
        raise Reject(
            "it gave a row another key, and the old key has been used again since, so the row's unchanged "
            "values may be out of date. Take a new snapshot of the row"
        )
