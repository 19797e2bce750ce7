"""Compares what was sent with what was stored, record by record and value by value."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

Row = Mapping[str, Any]

_FAULTS = ("lost", "duplicated", "altered", "unexpected", "reordered", "aborted")
_EXAMPLES = 5


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Two counts, and the ids of the records with each fault. An id appears once per fault."""

    sent: int
    stored: int
    lost: tuple[Any, ...] = ()
    duplicated: tuple[Any, ...] = ()
    altered: tuple[Any, ...] = ()
    unexpected: tuple[Any, ...] = ()
    reordered: tuple[Any, ...] = ()
    """Stored after a record that was sent later to the same partition."""
    aborted: tuple[Any, ...] = ()
    """Stored although its send failed or its transaction was aborted."""
    _changes: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return not any(getattr(self, fault) for fault in _FAULTS)

    def __str__(self) -> str:
        # Most histories have no failed send, and "0 aborted" would pass for a finding.
        shown = (fault for fault in _FAULTS if fault != "aborted" or self.aborted)
        faults = ", ".join(f"{len(getattr(self, fault)):,} {fault}" for fault in shown)
        return f"{self.sent:,} sent, {self.stored:,} stored: {faults}"

    def check(self) -> None:
        """Raise `AssertionError`, with a few examples of each fault, unless all is well."""
        if self.ok:
            return
        lines = [str(self)]
        for fault in _FAULTS:
            if ids := getattr(self, fault):
                more = ", ..." if len(ids) > _EXAMPLES else ""
                lines.append(f"{fault}: {', '.join(map(repr, ids[:_EXAMPLES]))}{more}")
        raise AssertionError("\n  ".join([*lines, *self._changes]))


def audit(
    sent: Iterable[Row],
    stored: Iterable[Row],
    *,
    id: str = "id",
    partition: Callable[[Row], Hashable] | None = None,
    unknown: Iterable[Row] = (),
    failed: Iterable[Row] = (),
) -> Audit:
    """Audit `stored`, in storage order, against `sent`, in send order.

    `sent` are the records that the broker confirmed, which must be there once. Those whose outcome is
    `unknown` may be there once, in any place. Those that `failed`, or were aborted, must not be there.

    The field `id` must be unique among them all. Types count, so 1 is neither 1.0 nor True, and a missing
    field equals None. Order is checked only if `partition` gives each sent record's partition.
    """
    originals: dict[Any, tuple[int, Row]] = {}

    def note(records: Iterable[Row]) -> int:
        for index, record in enumerate(records, len(originals)):
            if originals.setdefault(record[id], (index, record))[0] != index:
                raise ValueError(f"{id} {record[id]!r} was sent twice, so its copies cannot be told apart")
        return len(originals)

    confirmed, allowed, _ = note(sent), note(unknown), note(failed)

    copies: dict[Any, int] = {}
    changes: dict[Any, str] = {}
    latest: dict[Hashable, int] = {}
    reordered = []
    for row in stored:
        key = row.get(id)
        copies[key] = copies.get(key, 0) + 1
        if key not in originals:
            continue
        index, record = originals[key]
        if change := _change(record, row):
            changes.setdefault(key, f"{id} {key!r}: {change}")
        # A second copy is late by nature, and is reported as a duplicate alone.
        if partition is not None and copies[key] == 1 and index < confirmed:
            lane = partition(record)
            if index < latest.get(lane, -1):
                reordered.append(key)
            else:
                latest[lane] = index

    return Audit(
        sent=confirmed,
        stored=sum(copies.values()),
        lost=tuple(key for key in islice(originals, confirmed) if key not in copies),
        duplicated=tuple(key for key, count in copies.items() if count > 1),
        altered=tuple(changes),
        unexpected=tuple(key for key in copies if key not in originals),
        reordered=tuple(reordered),
        aborted=tuple(key for key in islice(originals, allowed, None) if key in copies),
        _changes=tuple(changes.values())[:_EXAMPLES],
    )


def _change(record: Row, row: Row) -> str | None:
    for name in {**record, **row}:
        before, after = record.get(name), row.get(name)
        if not _same(before, after):
            return f"{name} was sent as {before!r:.80} and stored as {after!r:.80}"
    return None


def _same(before: Any, after: Any) -> bool:
    if type(before) is not type(after):
        return False
    if isinstance(before, dict):
        # No column is implied down here, so a missing key is not None.
        return before.keys() == after.keys() and all(_same(before[key], after[key]) for key in before)
    if isinstance(before, list | tuple):
        return len(before) == len(after) and all(map(_same, before, after))
    return bool(before == after or (before != before and after != after))  # NaN is itself.
