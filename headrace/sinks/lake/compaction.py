"""Merges a table's small files. A merge is one commit that changes no row, so a kill does no harm."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from headrace.contracts import Compaction

from .attempts import attempts
from .binding import Binding
from .data_files import read_rows, write_rows
from .folder import FileGone
from .layout import Layout
from .table import Commit, DataFile, LakeTable, NewFile

# A partition is merged once it has so many small files, or has had no new one for so long.
MANY_FILES, _QUIET_S = 16, 600.0
# A file below this is quick to rewrite, whatever it is merged with.
_TINY_BYTES = 4 << 20
_MOST_FILES_A_COMMIT = 1000


class _Stopped(Exception):
    """The time is up, or another runner has taken over."""


def choose(files: Sequence[DataFile], file_size: int, *, is_due: bool, is_thorough: bool) -> list[DataFile]:
    """The files of one partition to merge next, if any.

    A file is left out while it outweighs all smaller ones, so a row is rewritten only a few times.
    """
    small = sorted((f for f in files if f.size_bytes < file_size / 2), key=lambda file: file.size_bytes)
    if len(small) < MANY_FILES and not is_thorough:
        small = [file for file in small if is_due and file.size_bytes < _TINY_BYTES]
    chosen: list[DataFile] = []
    total_bytes = 0
    for file in small[:_MOST_FILES_A_COMMIT]:
        is_heavy = file.size_bytes > max(_TINY_BYTES, total_bytes) and len(chosen) > 1 and not is_thorough
        if is_heavy or total_bytes + file.size_bytes > file_size:
            break
        chosen.append(file)
        total_bytes += file.size_bytes
    return sorted(chosen, key=lambda file: file.path) if len(chosen) > 1 else []


class Compactor:
    def __init__(self, binding: Binding, file_size_bytes: int, retention_s: float) -> None:
        self._binding = binding
        self._file_size_bytes, self._retention_s = file_size_bytes, retention_s
        # For each partition with several files: how many, and since when.
        self._counts: dict[Hashable, tuple[int, float]] = {}

    @property
    def _table(self) -> LakeTable:
        return self._binding.table

    def run(self, run: Compaction) -> None:
        """Merge what is due. It ends once a round gains nothing, so a trickle cannot keep it going."""
        with suppress(_Stopped):
            self._run(run)

    def _run(self, run: Compaction) -> None:
        table = self._table
        known = None
        while not table.objection_to_rewriting(changes_rows=False):
            files = [file for file in table.files() if known is None or file.path in known]
            known = {file.path for file in files}
            if not (groups := self._groups(files, run)):
                return
            began_at, layout, merges = time.time(), table.layout, []
            for group in groups:
                # Someone else has replaced and deleted it, which the commit would find out too.
                with suppress(FileGone):
                    rows = self._rows(group, layout.schema, run)
                    merges.append((group, write_rows(table, layout, rows, self._file_size_bytes)))
            for _ in attempts(self._binding.name):
                self._binding.check()
                if not self._is_committable(layout, began_at):
                    return
                live = {file.path for file in table.files()}
                merges = [(old, new) for old, new in merges if live.issuperset(file.path for file in old)]
                removed = [file for old, _ in merges for file in old]
                added: list[NewFile] = [file for _, new in merges for file in new]
                if not merges or table.commit(Commit(operation="replace", added=added, removed=removed)):
                    break
            run.merged += len(removed)
            run.written += len(added)
            known -= {file.path for group in groups for file in group}
            known |= {file.path for old, new in merges if len(new) < len(old) for file in new}
            self._binding.check()

    def _is_committable(self, layout: Layout, began_at: float) -> bool:
        """Files that have waited long for their commit may soon be deleted as strays."""
        return (
            self._binding.exists
            and self._table.layout.accepts(layout)
            and not self._table.objection_to_rewriting(changes_rows=False)
            and time.time() < began_at + self._retention_s / 2
        )

    def _groups(self, files: Sequence[DataFile], run: Compaction) -> list[list[DataFile]]:
        """As many merges as make one commit."""
        partitions: dict[Hashable, list[DataFile]] = defaultdict(list)
        for file in files:
            partitions[file.partition].append(file)
        now, before, self._counts = time.monotonic(), self._counts, {}
        groups: list[list[DataFile]] = []
        total_files = total_bytes = 0
        for partition, its_files in sorted(partitions.items(), key=lambda item: -len(item[1])):
            if (count := len(its_files)) < 2:
                break
            earlier, since = before.get(partition, (count, now))
            self._counts[partition] = count, (since := since if earlier == count else now)
            is_due = run.occasion == "shutdown" or now > since + _QUIET_S
            if total_files < _MOST_FILES_A_COMMIT and total_bytes < self._file_size_bytes:
                is_thorough = run.occasion == "request"
                if group := choose(its_files, self._file_size_bytes, is_due=is_due, is_thorough=is_thorough):
                    groups.append(group)
                    total_files += len(group)
                    total_bytes += sum(file.size_bytes for file in group)
        return groups

    def _rows(self, files: Sequence[DataFile], schema: pa.Schema, run: Compaction) -> Iterator[pa.Table]:
        for file in files:
            for rows in read_rows(self._table, file, schema):
                if not run.may_go_on():
                    raise _Stopped
                yield rows
