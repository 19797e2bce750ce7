"""Feeding a binary COPY. The one place that reaches below psycopg's public API."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any, TypeAlias

import psycopg
from psycopg.adapt import PyFormat

from headrace.contracts import Changes
from headrace.contracts.columns import Column, Kind, Row

try:
    from psycopg._copy_base import format_row_binary
except ImportError:
    format_row_binary = None

# Rows, or such as the kernel has encoded.
Run: TypeAlias = Sequence[Row] | memoryview

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
# Few enough for the server to be at work on these while the next are formatted.
_ROWS_PER_WRITE = 256


def can_be_binary(columns: Sequence[Column], runs: Iterable[Run]) -> bool:
    """Outliers are text. Runs that are made on demand come from a fast path, which gives none."""
    if any(column.type.kind in (Kind.ARRAY, Kind.OTHER) for column in columns):
        return False
    places = [at for at, column in enumerate(columns) if column.type.holds_outliers]
    ready = [run for run in runs if not isinstance(run, memoryview)] if isinstance(runs, Sequence) else ()
    return not any(str in map(type, map(itemgetter(at), rows)) for rows in ready for at in places)


def runs_of(changes: Changes) -> Iterator[Run]:
    """Its encoded rows and the others, in their order."""
    if changes.encoded is None:
        yield changes.rows
        return
    data, done = memoryview(changes.encoded.data), 0
    for place, rows in groupby(zip(changes.encoded.places, changes.rows, strict=True), itemgetter(0)):
        yield data[done:place]
        yield [row for _, row in rows]
        done = place
    yield data[done:]


def write_binary(copy: psycopg.Copy, runs: Iterable[Run]) -> None:
    """As `write_row` for each row, without its two Python calls around the compiled formatter."""
    format_row, transformer = format_row_binary or _format_row, copy.formatter.transformer
    copy.write(_HEADER)
    for run in runs:
        if isinstance(run, memoryview):
            copy.write(run)
            continue
        for start in range(0, len(run), _ROWS_PER_WRITE):
            buffer, some = bytearray(), run[start : start + _ROWS_PER_WRITE]
            deque(map(format_row, some, repeat(transformer), repeat(buffer)), maxlen=0)
            copy.write(buffer)
    copy.write(_TRAILER)


def _format_row(row: Row, transformer: Any, buffer: bytearray) -> None:
    buffer += struct.pack("!h", len(row))
    for field in transformer.dump_sequence(row, [PyFormat.BINARY] * len(row)):
        buffer += struct.pack("!i", -1) if field is None else struct.pack("!i", len(field)) + field
