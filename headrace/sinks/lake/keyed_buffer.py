"""Holds the changes of one stage for a table with a key: a row for each key, and what to do with it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from headrace.contracts import Buffer, Changes, FastPathMiss
from headrace.contracts.columns import KEEP, Kind, Row
from headrace.sinks.files.arrow import Converter

from .buffer import to_arrow
from .casting import cast_table
from .layout import Layout
from .merging import Effects, nullable
from .schema_store import LakeSchemaStore
from .table import LakeTable


def as_plain_rows(changes: Changes, key: Sequence[str]) -> Changes:
    """A copy in which a kept cell is null, and a delete is a row that has only its key."""
    rows: list[Row] = []
    for row, its_key in zip(changes.rows, changes.keys, strict=True):
        if row is None:
            values = dict(zip(key, its_key.values, strict=False))  # A truncate has none.
            rows.append(tuple(values.get(column.field) for column in changes.columns))
        else:
            rows.append(tuple([None if cell is KEEP else cell for cell in row]) if KEEP in row else row)
    return replace(changes, rows=rows, causes={}, tombstones=set())


class KeyedBuffer(Buffer):
    """The core adds to it once. It stays empty while there is no table, since it has only deletes then."""

    def __init__(self, schemas: LakeSchemaStore, table: LakeTable) -> None:
        super().__init__()
        self._schemas, self._table = schemas, table
        self.layout: Layout | None = None
        self._content: tuple[pa.Table, Effects] | None = None

    def add(self, batch: Iterable[Changes], first: int) -> None:
        for changes in batch:
            if changes.schema != self._schemas.schema():
                raise FastPathMiss
            if changes.schema.columns:
                self._take(changes, self._schemas.layout)

    def contents(self) -> Iterator[bytes]:
        """Those of the stage's files: the rows, and then their effects."""
        if self._content:
            rows, effects = self._content
            pq.write_table(rows, stream := pa.BufferOutputStream(), compression="zstd")
            yield stream.getvalue().to_pybytes()
            yield msgspec.msgpack.encode(effects)

    def close(self) -> None:
        self._content = None

    def _take(self, changes: Changes, layout: Layout) -> None:
        options = self._schemas.options
        plain = as_plain_rows(changes, options.key)
        rows = to_arrow(plain, Converter(changes.columns), layout, self._table)
        if plain.causes:
            return changes.reject(plain.causes)
        typed = [column for column in changes.columns if column.type.kind is not Kind.UNKNOWN]
        names = {column.field: column.name for column in typed}
        effects = Effects(
            key=[names[field] for field in options.key],
            replaces=changes.replaces,
            keeps_missing=options.keeps_missing,
            survivors=None if changes.truncate is None else [b"%x" % each for each in changes.truncate],
        )
        for index, row in enumerate(changes.rows):
            if row is None:
                effects.deleted.append(index)
            elif KEEP in row:
                for column, cell in zip(changes.columns, row, strict=True):
                    if cell is KEEP:
                        effects.kept.setdefault(column.name, []).append(index)
        self._content = cast_table(rows, nullable(layout.schema)), effects
        self.layout, self.rows = layout, len(changes)
        return None
