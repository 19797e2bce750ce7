"""Giving the files of a folder the columns of a newer schema, so that a plain read of them is right.

Readers take the columns and their types from the first file. So a change of type reaches every file, and a
new column at least the first.
"""

import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.contracts.columns import Column, Kind
from headrace.formats.fitting import DoesNotFit
from headrace.sinks.files.arrow import arrow_type_of, conformed, is_retyped, with_dictionaries
from headrace.sinks.files.hive import PartitionBy
from headrace.sinks.files.parquet_file import open_writer
from headrace.sinks.files.stores import Store, is_ours
from headrace_checkpoint import HeadraceError

SMALL_FOLDER_BYTES, SMALL_FOLDER_FILES = 32 << 20, 1000
_DRAFT = ".rewritten"
_BLOCK_BYTES, _BATCH_ROWS = 1 << 20, 1 << 17


def is_small(files: Mapping[str, int], published: int) -> bool:
    """Whether rewriting is quick, and no one else is known to work on the folder, as a compaction does."""
    is_whole = all(map(is_ours, files)) and (len(files) >= published or not files)
    return is_whole and len(files) <= SMALL_FOLDER_FILES and sum(files.values()) <= SMALL_FOLDER_BYTES


class Rewrite:
    """From the columns that the files have to newer ones. Every step can be repeated."""

    def __init__(
        self,
        store: Store,
        old: Sequence[Column],
        new: Sequence[Column],
        partitions: Mapping[str, PartitionBy] | None = None,
    ) -> None:
        # The columns that a file's folder can fill in.
        self._partitions = {c.name: partitions[c.field] for c in new if partitions and c.field in partitions}
        self._store = store
        self._columns = [column for column in new if column.type.kind is not Kind.UNKNOWN]
        before = {column.name: arrow_type_of(column.type) for column in old}
        now = {column.name: arrow_type_of(column.type) for column in self._columns}
        self._changed = {c.name: c.type for c in old if now.get(c.name, before[c.name]) != before[c.name]}
        self.retyped = {name for name in self._changed if is_retyped(before[name], now[name])}
        self.is_needed = bool(old and (self._changed or now.keys() - before.keys()))

    def objection(self, path: str, name: str) -> str | None:
        """Why this file's values of a column cannot have the new type, if they cannot."""
        column = [column for column in self._columns if column.name == name]
        try:
            for table in self._read(path, [name]):
                conformed(table, column, self._changed)
        except DoesNotFit as reason:
            return f"a value in {path} {reason}"
        except pa.ArrowInvalid as error:
            return f"{path} cannot be read: {error}"
        return None

    def run(self, tag: str, published: int, is_wanted: Callable[[], bool]) -> bool:
        """`tag` names the new columns, and `is_wanted` says whether the folder is still to get them.

        A file is replaced by a draft. A pipeline that froze with one finds it deleted when it wakes up.
        Returns whether it got to the end.
        """
        self._delete_drafts(lambda name: not name.startswith(tag), is_wanted)
        files = dict(self._store.files())
        paths = sorted(files)
        if not (self.retyped or is_small(files, published)):
            paths = [path for path in paths[:1] if is_ours(path)]
        for path in paths:
            draft = f"{tag}-{secrets.token_hex(6)}{_DRAFT}"
            if self._write_draft(path, draft):
                if not is_wanted():
                    self._store.delete(draft)
                    return False
                self._store.replace(draft, path)
        self._delete_drafts(lambda name: name.startswith(tag), lambda: True)
        return True

    def _delete_drafts(self, which: Callable[[str], bool], is_wanted: Callable[[], bool]) -> None:
        drafts = [name for name in self._store.staged() if name.endswith(_DRAFT) and which(name)]
        if drafts and is_wanted():  # After the listing, so that none of them is a later rewrite's.
            for name in drafts:
                self._store.delete(name)

    def _write_draft(self, path: str, draft: str) -> bool:
        def convert(table: pa.Table) -> pa.Table:
            for name in self._partitions.keys() - table.column_names:
                value = pa.scalar(self._partitions[name].value_in(path), pa.string())
                table = table.append_column(name, pa.repeat(value, len(table)))
            keys = [by.key for by in self._partitions.values()]
            return with_dictionaries(conformed(table, self._columns, self._changed), keys)

        try:
            with self._store.read(path) as file:
                found = pq.read_schema(file)
            if set(schema := convert(pa.Table.from_batches([], found)).schema) == set(found):
                return False
            with tempfile.TemporaryFile(dir=self._store.scratch_folder) as copy:
                with open_writer(copy, schema) as writer:
                    for table in self._read(path):
                        writer.write_table(convert(table))
                copy.seek(0)
                self._store.write(draft, iter(partial(copy.read, _BLOCK_BYTES), b""))
        except (DoesNotFit, pa.ArrowInvalid) as error:
            raise HeadraceError(
                f"the folder's columns have changed, and {path} cannot be given them: a value {error}. "
                "Move that file out of the folder, and start again; nothing is lost."
            ) from error
        return True

    def _read(self, path: str, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        with self._store.read(path) as file:
            reader = pq.ParquetFile(file, pre_buffer=False)
            for batch in reader.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                yield pa.table(batch)
