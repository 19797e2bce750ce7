"""The table sink of the rivals that have none: orjson and binary COPY, one transaction a batch."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

import orjson  # type: ignore[import-not-found]
import psycopg
from psycopg.types.json import set_json_dumps


class Table:
    def __init__(self, database: str, name: str, read: Callable[[bytes], Any] | None = None) -> None:
        self._read = read or orjson.loads
        set_json_dumps(orjson.dumps)
        self._cursor = psycopg.connect(database, autocommit=True).cursor()
        columns = self._cursor.execute(f"SELECT * FROM {name} LIMIT 0".encode()).description or []
        self._types = [column.type_code for column in columns]
        self._row = itemgetter(*(column.name for column in columns))
        self._copy = f"COPY {name} FROM STDIN (FORMAT BINARY)".encode()

    def store(self, payloads: Iterable[bytes]) -> None:
        with self._cursor.copy(self._copy) as copy:
            copy.set_types(self._types)
            write_row = copy.write_row
            for row in map(self._row, map(self._read, payloads)):
                write_row(row)

    def close(self) -> None:
        self._cursor.connection.close()
