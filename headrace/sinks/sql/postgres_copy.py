"""Feeding a binary COPY. The one place that reaches below psycopg's public API."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import itemgetter

import psycopg

from headrace.contracts.columns import Column, Kind, Row

try:
    from psycopg._copy_base import format_row_binary
except ImportError:
    format_row_binary = None

# Few enough for the server to be at work on these while the next are formatted.
_ROWS_PER_WRITE = 256


def can_be_binary(columns: Sequence[Column], runs: Iterable[Sequence[Row]]) -> bool:
    """Outliers are text. Runs that are made on demand come from a fast path, which gives none."""
    if any(column.type.kind in (Kind.ARRAY, Kind.OTHER) for column in columns):
        return False
    places = [at for at, column in enumerate(columns) if column.type.holds_outliers]
    ready = runs if isinstance(runs, Sequence) else ()
    return not any(str in map(type, map(itemgetter(at), rows)) for rows in ready for at in places)


def write_binary(copy: psycopg.Copy, runs: Iterable[Sequence[Row]]) -> None:
    """`write_row` for each, without its two Python calls around the compiled formatter."""
    for rows in runs:
        # psycopg puts the format's header before the first row, and will add the trailer after the last.
        deque(map(copy.write_row, rows[:1]), maxlen=0)
        waiting = getattr(copy.formatter, "_write_buffer", None)
        if format_row_binary is None or not isinstance(waiting, bytearray):
            deque(map(copy.write_row, rows[1:]), maxlen=0)
            continue
        transformer = copy.formatter.transformer
        for start in range(1, len(rows), _ROWS_PER_WRITE):
            buffer = waiting.copy()
            waiting.clear()
            some = rows[start : start + _ROWS_PER_WRITE]
            deque(map(format_row_binary, some, repeat(transformer), repeat(buffer)), maxlen=0)
            copy.write(buffer)
