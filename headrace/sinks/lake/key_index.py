"""Finds the stored rows that some keys name, and reads as little of a table as it can for that."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .casting import matches
from .fields import id_of
from .table import DataFile, LakeTable

# The least and the greatest value of a file's column, unless it does not say.
_Range: TypeAlias = tuple[Any, Any] | None


class KeyIndex:
    def __init__(self, keys: pa.Table) -> None:
        self.schema = keys.schema
        # In reverse, since a search finds the first. A UUID's two spellings are one key only here.
        self._columns = [_plain(column)[::-1] for column in keys.columns]
        # For each further column: its values, and the pairs that they make with the columns before it.
        self._levels: list[tuple[pa.Array, pa.Array]] = []
        codes = pc.index_in(self._columns[0], self._columns[0])
        for values in self._columns[1:]:
            pairs = _paired(codes, pc.index_in(values, values))
            self._levels.append((values, pairs))
            codes = pc.index_in(pairs, pairs)

    def find(self, rows: pa.Table) -> pa.Array:
        """For each row, the place of the last key that equals its own, or null."""
        first, *rest = (_plain(rows[name]) for name in self.schema.names)
        codes = pc.index_in(first, self._columns[0])
        for column, (values, pairs) in zip(rest, self._levels, strict=True):
            codes = pc.index_in(_paired(codes, pc.index_in(column, values)), pairs)
        return pc.subtract(len(self._columns[0]) - 1, codes)

    def has_between(self, least: Any, most: Any) -> bool:
        """Whether any key's first value is in the range."""
        at = bisect_left(self._sorted, least)
        return at < len(self._sorted) and bool(self._sorted[at] <= most)

    @cached_property
    def _sorted(self) -> list[Any]:
        return list(self._columns[0].sort().to_pylist())


class KeyRanges:
    """The range of the key's first column in each of a table's files. It outlasts a commit, as they do."""

    def __init__(self, table: LakeTable) -> None:
        self._table = table
        self._field: object = None
        self._ranges: dict[str, _Range] = {}

    def candidates(self, files: Sequence[DataFile], keys: KeyIndex) -> list[DataFile]:
        """Those files that may hold one of the keys."""
        field = keys.schema[0]
        if not (pa.types.is_integer(field.type) or pa.types.is_string(field.type)):
            return list(files)
        if self._field != (identity := (field.name, field.type, id_of(field))):
            self._field, self._ranges = identity, {}
        for file in files:
            if file.path not in self._ranges:
                self._ranges[file.path] = self._read(file, field)
        live = {file.path for file in self._table.files()}
        self._ranges = {path: found for path, found in self._ranges.items() if path in live}
        return [f for f in files if (found := self._ranges[f.path]) is None or keys.has_between(*found)]

    def _read(self, file: DataFile, field: pa.Field) -> _Range:
        if (value := file.constants.get(field.name)) is not None:
            return value, value
        with self._table.folder.open(file.path) as opened:
            reader = pq.ParquetFile(opened)
        [at], footer = matches(reader.schema_arrow, [field]), reader.metadata
        if at is None or reader.schema_arrow[at].type != field.type:
            return None
        name = reader.schema_arrow[at].name
        leaves = [n for n, leaf in enumerate(reader.schema) if leaf.path == leaf.name == name]
        found = [footer.row_group(n).column(leaves[0]).statistics for n in range(footer.num_row_groups)]
        if not (found and all(each is not None and each.has_min_max for each in found)):
            return None
        return min(each.min for each in found), max(each.max for each in found)


def _plain(column: pa.ChunkedArray) -> pa.Array:
    values = column.combine_chunks()
    return values.storage if isinstance(values.type, pa.BaseExtensionType) else values


def _paired(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.add(pc.multiply(first.cast(pa.int64()), 1 << 31), second)
