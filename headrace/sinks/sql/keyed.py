"""Upserts and deletes a batch by key.

The metastore keeps the version of the record that last wrote or deleted each key, in the same transaction as
the row. A record is applied only if it supersedes that version, so the order in which records arrive, from a
replay or from several pipelines on one stream, does not matter.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from headrace.contracts import Changes, Reject
from headrace_checkpoint.metastore.key_versions import Version, claim_versions, store_versions

from .table import Ordering, Table


class Upserter:
    """For one transaction. It locks all the keys of the batch at once, so that two cannot deadlock."""

    def __init__(self, table: Table, changes: Changes, field: str) -> None:
        self._table = table
        self._key = next((column for column in changes.columns if column.field == field), None)
        self._versions = claim_versions(table.database, table.full_name(), (k.digest for k in changes.keys))
        self._ordering = table.ordering() if self._key else Ordering.NONE

    def write(self, changes: Changes) -> int:
        applied: dict[str, Version] = {}
        indexes = []
        for index, (_, digest, version) in enumerate(changes.keys):
            latest = applied.get(digest) or self._versions.get(digest)
            if latest is None or version.supersedes(latest):
                applied[digest] = version
                indexes.append(index)
        stored = sum(self._apply(changes, group) for group in self._groups(changes, indexes))
        self._table.check_deferred()
        store_versions(self._table.database, self._table.full_name(), applied)
        self._versions |= applied
        return stored

    def _groups(self, changes: Changes, indexes: Sequence[int]) -> list[list[int]]:
        """As few statements as leave the table as if each change had come by itself."""
        if self._ordering is Ordering.STATEMENTS:
            return [[index] for index in indexes]
        groups: list[list[int]] = []
        seen: Counter[str] = Counter()
        was_delete = None
        for index in indexes:
            digest, is_delete = changes.keys[index].digest, changes.rows[index] is None
            # One statement cannot write a row twice, so a key's nth change goes into the nth group.
            if self._ordering is Ordering.NONE:
                if seen[digest] == len(groups):
                    groups.append([])
                groups[seen[digest]].append(index)
            elif digest in seen or is_delete != was_delete:
                seen, was_delete = Counter(), is_delete
                groups.append([index])
            else:
                groups[-1].append(index)
            seen[digest] += 1
        return groups

    def _apply(self, changes: Changes, indexes: Sequence[int]) -> int:
        if self._key is None:
            return len(indexes)  # Only deletions so far, and no table to delete from.
        rows, stored = changes.rows, 0
        if deleted := [index for index in indexes if rows[index] is None]:
            with _among(deleted):
                self._table.delete(self._key, [changes.keys[index].value for index in deleted])
        if written := [index for index in indexes if rows[index] is not None]:
            with _among(written):
                stored = self._table.upsert(changes.columns, [rows[index] for index in written], self._key)
        if self._ordering is Ordering.STATEMENTS:
            with _among(indexes):
                self._table.check_deferred()
        return len(deleted) + stored


@contextmanager
def _among(indexes: Sequence[int]) -> Iterator[None]:
    try:
        yield
    except Reject as reject:
        if reject.index is not None or len(indexes) == 1:
            reject.index = indexes[reject.index or 0]
        raise
