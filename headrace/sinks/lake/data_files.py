"""Reads a table's files and writes new ones, in bounded memory."""

import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.formats.fitting import DoesNotFit
from headrace.sinks.files.arrow import arrow_type_of, converted
from headrace.sinks.files.stores import HIDDEN, make_folders
from headrace.sinks.files.writer import Files
from headrace_checkpoint import HeadraceError

from .casting import cast_column, cast_table, matches
from .fields import id_of, only_gains, type_of
from .folder import Folder
from .layout import Layout
from .statistics import statistics_of, with_nan
from .table import DataFile, LakeTable, NewFile

_BATCH_BYTES, _MOST_BATCH_ROWS = 4 << 20, 1 << 15
# Each column has a buffer, and from an object store each read is a request.
_LOCAL_READ_BYTES, _REMOTE_READ_BYTES = 64 << 10, 1 << 20
_BUFFER_BYTES = 16 << 20


def read_parquet(folder: Folder, path: str, wanted: pa.Schema | None = None) -> Iterator[pa.Table]:
    """A file's rows as they are stored, a few at a time. Only the columns that match `wanted`, if given."""
    read_bytes = _LOCAL_READ_BYTES if folder.local else _REMOTE_READ_BYTES
    with folder.open(path) as file:
        try:
            reader = pq.ParquetFile(
                file, buffer_size=read_bytes, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            found, footer = reader.schema_arrow, reader.metadata
            names = wanted and [found[at].name for at in matches(found, wanted) if at is not None]
            size_bytes = sum(footer.row_group(at).total_byte_size for at in range(footer.num_row_groups))
            rows = min(_MOST_BATCH_ROWS, 1 + _BATCH_BYTES * footer.num_rows // max(size_bytes, 1))
            for batch in reader.iter_batches(rows, columns=names or None, use_threads=False):
                yield pa.Table.from_batches([batch])
        except pa.ArrowInvalid as error:
            raise HeadraceError(f"{folder.uri}/{path} cannot be read: {error}. Restore it.") from None


def read_rows(table: LakeTable, file: DataFile, schema: pa.Schema) -> Iterator[pa.Table]:
    """The rows of one of the table's files, as a reader of these fields would see them."""
    for rows in read_parquet(table.folder, file.path, schema):
        yield cast_table(rows, schema, file.constants)


def converted_to(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Rows that have a table's earlier fields, in its present ones. Raises `DoesNotFit` with the name."""
    columns = []
    for field, at in zip(schema, matches(rows.schema, schema), strict=True):
        if at is None and id_of(field) is not None and field.name in rows.column_names:
            at = rows.schema.get_field_index(field.name)  # A column that widens gets a new id.
        if at is None:
            values = pa.chunked_array([pa.nulls(len(rows), field.type)])
        elif id_of(rows.schema[at]) == id_of(field) and only_gains(type_of(rows.schema[at]), type_of(field)):
            values = rows[at]
        else:
            old = type_of(rows.schema[at])
            try:
                values = converted(cast_column(rows[at], arrow_type_of(old)), old, type_of(field))
            except DoesNotFit as reason:
                raise DoesNotFit(field.name, str(reason)) from None
        if values.null_count and not field.nullable:
            raise DoesNotFit(field.name, "is null")
        columns.append(cast_column(values, field.type))
    return pa.Table.from_arrays(columns, schema=schema)


def write_rows(table: LakeTable, layout: Layout, tables: Iterable[pa.Table], file_size: int) -> list[NewFile]:
    """Write them as data files that the table does not list yet."""
    written: list[NewFile] = []
    rest, is_done = iter(tables), False
    while not is_done:
        has_nan: set[str] = set()
        with table.folder.errors(), closing(Files(scratch_of(table), file_size, _BUFFER_BYTES)) as files:
            for rows in rest:
                if len(rows):
                    has_nan |= with_nan(rows)
                    files.add(rows, array("i", bytes(4 * len(rows))), 0, layout.partitions_of(rows))
                    if files.is_full():
                        break
            else:
                is_done = True
            for file in files.seal():
                partition = json.loads(file.folder or "[]")
                table.folder.write(path := new_path(table, layout, partition), file.blob.blocks())
                statistics = statistics_of(file.footer, file.schema, has_nan)
                written.append(NewFile(path, file.blob.size_bytes, partition, statistics))
    return written


def new_path(table: LakeTable, layout: Layout, partition: Sequence[str | None]) -> str:
    return f"{table.data_prefix}{layout.folder_of(partition)}{table.new_name('parquet')}"


def scratch_of(table: LakeTable) -> Path | None:
    """Where files grow: beside a local table, whose disk has room for them."""
    if table.folder.local is None:
        return None
    make_folders(folder := table.folder.local / HIDDEN)
    return folder
