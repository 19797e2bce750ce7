"""Upserts and deletes by key, in as few statements as leave the table as if each had come by itself."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from typing import Any

from headrace.contracts import Changes, Reject
from headrace.contracts.changes import CarriedOver
from headrace.contracts.columns import DEFAULT, KEEP, Column, Row

from .table import Ordering, Table, quote

_NO_VALUES = frozenset((type(KEEP), CarriedOver))


class Upserter:
    """For one transaction."""

    def __init__(self, table: Table, changes: Changes, fields: Sequence[str]) -> None:
        self._table = table
        columns = {column.field: column for column in changes.columns}
        self._key = [columns[field] for field in fields if field in columns]
        self._ordering = table.ordering() if self._key else Ordering.NONE
        self._has_partial = True  # Whether a row of the changes in hand may leave out a value.

    def write(self, changes: Changes) -> int:
        if not self._key:
            return len(changes)  # Only deletions so far, and no table to delete from.
        if changes.truncate is not None:
            self._table.truncate(self._key, changes.truncate)
        indexes: Sequence[int] = range(len(changes))
        # In a table of ours no constraint can refuse a row on its way to the key's last.
        may_skip = self._ordering is Ordering.NONE and changes.schema.ours and changes.replaces
        self._has_partial = not _NO_VALUES.isdisjoint(
            map(type, chain.from_iterable(filter(None, changes.rows)))
        )
        if may_skip and not self._has_partial:
            indexes = sorted({key.digest: index for index, key in enumerate(changes.keys)}.values())
            groups = [indexes]
        else:
            indexes = _lasting(changes) if may_skip else indexes
            groups = self._groups(changes, indexes)
        stored = sum(self._apply(changes, group) for group in groups)
        self._table.check_deferred()
        return stored + len(changes) - len(indexes)

    def _groups(self, changes: Changes, indexes: Sequence[int]) -> list[list[int]]:
        groups: list[list[int]] = []
        seen: Counter[int] = Counter()
        first, kind = 0, None  # `first` is the earliest group that a change may join.
        for index in indexes:
            key, row = changes.keys[index], changes.rows[index]
            is_partial = row is not None and _is_partial(row)
            # It reads another key's row, or the table can tell that it is not an upsert.
            if self._ordering is Ordering.STATEMENTS or (
                is_partial and (self._ordering is Ordering.ROWS or key.moved_from or _carried_from(row))
            ):
                groups.append([index])
                seen, first, kind = Counter(), len(groups), None
                continue
            # One statement cannot write a row twice, so a key's nth change goes into the nth group.
            if self._ordering is Ordering.NONE:
                if first + seen[key.digest] == len(groups):
                    groups.append([])
                groups[first + seen[key.digest]].append(index)
            elif key.digest in seen or (row is None) != kind:
                seen, kind = Counter(), row is None
                groups.append([index])
            else:
                groups[-1].append(index)
            seen[key.digest] += 1
        return groups

    def _apply(self, changes: Changes, indexes: Sequence[int]) -> int:
        rows, stored = changes.rows, 0
        if deleted := [index for index in indexes if rows[index] is None]:
            with _among(deleted):
                self._table.delete(self._key, [changes.keys[index].values for index in deleted])
        written = {index: rows[index] for index in indexes if rows[index] is not None}
        if partial := [index for index, row in written.items() if self._has_partial and _is_partial(row)]:
            absent = self._update(changes, partial) if changes.replaces else partial
            for index in partial:
                del written[index]
            stored += len(partial) - len(absent)
            for index in absent:
                with _among([index]):
                    if changes.keys[index].if_absent == "insert":
                        written[index] = _with_defaults(changes.columns, rows[index])
                    elif changes.keys[index].if_absent == "reject":
                        stored += self._insert_carried(changes.columns, rows[index])
                    else:
                        stored += 1
        if written:
            with _among(list(written)):
                stored += self._table.upsert(
                    changes.columns, list(written.values()), self._key, replaces=changes.replaces
                )
        if self._ordering is Ordering.STATEMENTS:
            with _among(indexes):
                self._table.check_deferred()
        return len(deleted) + stored

    def _update(self, changes: Changes, indexes: Sequence[int]) -> list[int]:
        """Set the cells that are not kept, and return the changes that found no row."""

        others = [at for at, column in enumerate(changes.columns) if column not in self._key]
        given = {index: [at for at in others if not _is_left(changes.rows[index][at])] for index in indexes}
        absent = []
        for places, run in groupby(sorted(indexes, key=given.__getitem__), given.__getitem__):
            alike, columns = list(run), [changes.columns[at] for at in places]
            rows = [tuple(changes.rows[index][at] for at in places) for index in alike]
            keys = [changes.keys[index].values for index in alike]
            with _among(alike):
                if moved_from := changes.keys[alike[0]].moved_from:
                    counts = self._set(self._key, keys, [moved_from])
                elif (source := _carried_from(rows[0])) and not self._exists(source):
                    counts = [0]
                elif columns:
                    counts = self._set(columns, rows, keys)
                else:
                    counts = [self._exists(key) for key in keys]
            absent += [index for index, count in zip(alike, counts, strict=True) if not count]
        return absent

    def _set(self, columns: Sequence[Column], rows: Sequence[Row], keys: Sequence[Row]) -> Sequence[int]:
        self._table.vet(columns, rows)
        marks = self._table.placeholders()
        cells = zip(columns, self._values(columns, rows[0], marks), strict=True)
        assignments = ", ".join(f"{quote(column.name)} = {value}" for column, value in cells)
        statement = f"UPDATE {self._table.sql_name()} SET {assignments} WHERE {self._is_key(marks)}"
        return self._table.run_each(
            statement, [(*_flat(row), *key) for row, key in zip(rows, keys, strict=True)]
        )

    def _insert_carried(self, columns: Sequence[Column], row: Row) -> int:
        if not ((source := _carried_from(row)) and self._exists(source)):
            name = next(c.name for c, cell in zip(columns, row, strict=True) if _is_partial((cell,)))
            raise Reject(
                f"the change leaves {name!r} as it was, but no row is stored that has its value. Replay the "
                "key's earlier dead letters first, or take a new snapshot of the row"
            )
        places = [at for at, cell in enumerate(row) if not _is_left(cell)]
        columns, row = [columns[at] for at in places], tuple(row[at] for at in places)
        self._table.vet(columns, [row])
        names = ", ".join(quote(column.name) for column in columns)
        values = ", ".join(self._values(columns, row, self._table.placeholders()))
        statement = f"INSERT INTO {self._table.sql_name()} ({names}) VALUES ({values})"
        return sum(self._table.run_each(statement, [_flat(row)]))

    def _values(self, columns: Sequence[Column], row: Row, marks: Iterator[str]) -> list[str]:
        return [
            f"(SELECT {quote(column.name)} FROM {self._table.sql_name()} WHERE {self._is_key(marks)})"
            if isinstance(cell, CarriedOver)
            else next(marks)
            for column, cell in zip(columns, row, strict=True)
        ]

    def _exists(self, key: Row) -> bool:
        condition = self._is_key(self._table.placeholders())
        return self._table.has_any(f"SELECT 1 FROM {self._table.sql_name()} WHERE {condition}", key)

    def _is_key(self, marks: Iterator[str]) -> str:
        return " AND ".join(f"{quote(column.name)} = {next(marks)}" for column in self._key)


def _lasting(changes: Changes) -> list[int]:
    """Leave out each change that a later one to its key wholly replaces."""
    replaced: set[int] = set()
    lasting = []
    for index in reversed(range(len(changes))):
        key, row = changes.keys[index], changes.rows[index]
        if row is not None and (key.moved_from or _carried_from(row)):
            replaced.clear()  # It reads another key's row as that is just then.
        if key.digest not in replaced:
            lasting.append(index)
            if row is None or _NO_VALUES.isdisjoint(map(type, row)):
                replaced.add(key.digest)
    return lasting[::-1]


def _is_partial(row: Row) -> bool:
    if _NO_VALUES.isdisjoint(map(type, row)):
        return False
    return any(cell is KEEP or isinstance(cell, CarriedOver) for cell in row)


def _is_left(cell: object) -> bool:
    return cell is KEEP or cell is DEFAULT


def _carried_from(row: Row) -> Row | None:
    if CarriedOver not in map(type, row):
        return None
    return next(cell.values for cell in row if isinstance(cell, CarriedOver))


def _flat(row: Row) -> list[Any]:
    return [value for cell in row for value in (cell.values if isinstance(cell, CarriedOver) else (cell,))]


def _with_defaults(columns: Sequence[Column], row: Row) -> Row:
    cells = zip(columns, row, strict=True)
    return tuple(
        (DEFAULT if column.has_default else None) if cell is KEEP else cell for column, cell in cells
    )


@contextmanager
def _among(indexes: Sequence[int]) -> Iterator[None]:
    try:
        yield
    except Reject as reject:
        if reject.index is not None or len(indexes) == 1:
            reject.index = indexes[reject.index or 0]
        raise
