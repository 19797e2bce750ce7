"""Applies a stage of upserts and deletes, by replacing the files that hold its keys.

It writes no delete files or deletion vectors, so every reader can read the table. The commit applies only to
the version that it was planned for, and a later try keeps the work on those files that are still there.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace.contracts.changes import key_digest
from headrace.formats.fitting import DoesNotFit
from headrace_checkpoint import ConfigError

from .casting import matches
from .data_files import converted_to, read_rows, write_rows
from .key_index import KeyIndex, KeyRanges
from .table import Commit, DataFile, LakeTable, NewFile

# Each search builds a hash table of the stage's keys, so it is given many rows at a time.
_SEARCH_BYTES = 2 << 20


class Effects(msgspec.Struct):
    """What a stage's rows do. They are known by their indexes, and its columns by their names.

    `survivors` is set by a truncate, and has the digests of the keys that outlive it, in hexadecimal.
    """

    key: list[str]
    replaces: bool
    keeps_missing: bool
    survivors: list[bytes] | None
    deleted: list[int] = []
    kept: dict[str, list[int]] = {}


@dataclass
class _Rewrite:
    """`found` has the changes that have met their row in the files that were `read`."""

    read: Sequence[DataFile]
    removed: Sequence[DataFile] = ()
    added: Sequence[NewFile] = ()
    found: set[int] = field(default_factory=set)


def nullable(schema: pa.Schema) -> pa.Schema:
    return pa.schema(each.with_nullable(True) for each in schema)


def require_rewritable(table: LakeTable, name: str) -> None:
    if why := table.objection_to_rewriting(changes_rows=True):
        raise ConfigError(
            f"upserts and deletes replace files of {name}, and cannot, since it {why}. Change that, or write "
            "to another table; nothing is lost."
        )


class Merge:
    """For one layout of the table. It raises `DoesNotFit` if that cannot hold the stage."""

    def __init__(
        self, table: LakeTable, ranges: KeyRanges, rows_path: str, effects_path: str, file_size_bytes: int
    ) -> None:
        self._table, self._ranges, self._layout = table, ranges, table.layout
        self._file_size_bytes = file_size_bytes
        with table.folder.open(effects_path) as file:
            effects = msgspec.msgpack.decode(file.read(), type=Effects)
        with table.folder.open(rows_path) as file:
            staged = pq.ParquetFile(file).read(use_threads=False)
        self._rows = converted_to(staged, nullable(self._layout.schema)).combine_chunks()
        names = _present_names(staged.schema, self._layout.schema)
        if lost := [name for name in effects.key if name not in names]:
            raise DoesNotFit(lost[0], "is part of the key, and has no column")
        self._keys = KeyIndex(self._rows.select([names[name] for name in effects.key]))
        self._replaces, self._deleted = effects.replaces, set(effects.deleted)
        self._survivors = None if effects.survivors is None else {int(e, 16) for e in effects.survivors}
        self._kept = {names[name]: set(at) for name, at in effects.kept.items() if name in names}
        # A partial change also leaves the columns that were added since.
        partial = set(range(len(staged))) if effects.keeps_missing else set().union(*effects.kept.values())
        self._kept |= {name: partial for name in {*self._rows.column_names} - {*names.values()} if partial}
        self._rewrites: list[_Rewrite] = []
        self._inserts: tuple[list[int], Sequence[NewFile]] = ([], ())

    def plan(self) -> Commit:
        files = self._table.files()
        live = {file.path for file in files}
        self._rewrites = [each for each in self._rewrites if live.issuperset(f.path for f in each.read)]
        read = {file.path for each in self._rewrites for file in each.read}
        self._rewrite([file for file in files if file.path not in read])
        done = self._deleted.union(*(each.found for each in self._rewrites))
        new = sorted(set(self._keys.find(self._rows).to_pylist()) - done)
        if new != self._inserts[0]:
            self._inserts = new, self._write([self._completed(self._rows.take(_indexes(new)))])
        removed = [file for each in self._rewrites for file in each.removed]
        added = [*(file for each in self._rewrites for file in each.added), *self._inserts[1]]
        return Commit(operation="overwrite" if removed else "append", added=added, removed=removed)

    def _rewrite(self, files: list[DataFile]) -> None:
        if self._survivors is not None and not self._survivors:
            self._rewrites += [_Rewrite([file], removed=[file]) for file in files]
            return
        if self._survivors is None:
            files = [file for file in self._ranges.candidates(files, self._keys) if self._changes(file)]
        found = set[int]().union(*(each.found for each in self._rewrites))
        for group in _groups(files, self._file_size_bytes):
            before = set(found)
            rows = (rows for file in group for rows in read_rows(self._table, file, self._layout.schema))
            added = self._write(part for some in _joined(rows) for part in self._applied(some, found))
            self._rewrites.append(_Rewrite(group, group, added, found - before))

    def _changes(self, file: DataFile) -> bool:
        """Whether the file is to be replaced. If not, that is noted."""
        found: set[int] = set()
        for keys in _joined(read_rows(self._table, file, self._keys.schema)):
            found.update(self._keys.find(keys).drop_null().to_pylist())
            if found and (self._replaces or not found.isdisjoint(self._deleted)):
                return True
        self._rewrites.append(_Rewrite([file], found=found))
        return False

    def _applied(self, rows: pa.Table, found: set[int]) -> Iterator[pa.Table]:
        """What becomes of some stored rows. Of several that have one key, an upsert leaves one."""
        if (survivors := self._survivors) is not None:
            keys = zip(*(rows[name].to_pylist() for name in self._keys.schema.names), strict=True)
            rows = rows.filter(pa.array([key_digest(key) in survivors for key in keys], pa.bool_()))
        changes = self._keys.find(rows)
        yield rows.filter(changes.is_null())
        places, indexes = [], []
        named = pc.indices_nonzero(changes.is_valid()).to_pylist()
        for place, index in zip(named, changes.drop_null().to_pylist(), strict=True):
            if index not in self._deleted and not (self._replaces and index in found):
                found.add(index)
                places.append(place)
                indexes.append(index)
        if places:
            old = rows.take(_indexes(places))
            yield self._updated(old, indexes) if self._replaces else old

    def _updated(self, old: pa.Table, indexes: list[int]) -> pa.Table:
        new = self._rows.take(_indexes(indexes))
        for name, kept in self._kept.items():
            both = pa.chunked_array([*old[name].chunks, *new[name].chunks], new[name].type)
            choice = [at + len(old) * (index not in kept) for at, index in enumerate(indexes)]
            at = new.schema.get_field_index(name)
            new = new.set_column(at, new.schema[at], both.take(_indexes(choice)))
        return self._completed(new)

    def _completed(self, rows: pa.Table) -> pa.Table:
        """A derived column follows its source, which may have been kept."""
        return converted_to(self._layout.with_derived(rows)[0], self._layout.schema)

    def _write(self, tables: Iterable[pa.Table]) -> list[NewFile]:
        return write_rows(self._table, self._layout, tables, self._file_size_bytes)


def _indexes(numbers: list[int]) -> pa.Array:
    return pa.array(numbers, pa.int32())


def _present_names(staged: pa.Schema, present: pa.Schema) -> dict[str, str]:
    """By their names in the stage. A column keeps its id if it is renamed, and its name if it widens."""
    names = {name: name for name in staged.names if name in present.names}
    found = zip(present.names, matches(staged, present), strict=True)
    return names | {staged[at].name: name for name, at in found if at is not None}


def _groups(files: Sequence[DataFile], file_size_bytes: int) -> Iterator[list[DataFile]]:
    """Files to be rewritten together, so that changes all over a table do not leave it in small files."""
    group: list[DataFile] = []
    size_bytes = 0
    for file in sorted(files, key=lambda file: (str(file.partition), file.path)):
        if group and size_bytes + file.size_bytes > file_size_bytes:
            yield group
            group, size_bytes = [], 0
        group.append(file)
        size_bytes += file.size_bytes
    if group:
        yield group


def _joined(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    some: list[pa.Table] = []
    size_bytes = 0
    for table in tables:
        some.append(table)
        if (size_bytes := size_bytes + table.nbytes) >= _SEARCH_BYTES:
            yield pa.concat_tables(some)
            some, size_bytes = [], 0
    if some:
        yield pa.concat_tables(some)
