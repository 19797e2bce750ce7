"""Compares a replica with its source, value for value.

The source's server parses each value of the replica as the source column's type, and prints both alike.
"""

import json
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import msgspec
import psycopg

_COLUMNS = """SELECT attname, format_type(atttypid, -1) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
# Debezium sends an hstore as JSON. Without a length, these two would mean a length of 1.
_COMPARED_AS = {"hstore": "jsonb", "character": "bpchar", "bit": "varbit", '"bit"': "varbit", "json": "jsonb"}


def differences(
    source_url: str, replica_url: str, *, is_avro: bool = False
) -> Iterator[tuple[str, int, list[str]]]:
    """For each table: its name, its number of rows, and the rows that only one side has."""
    with psycopg.connect(source_url) as source:
        # The last notes were written only to wait for Debezium, and may not have arrived.
        query = (
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'notes' ORDER BY 1"
        )
        for (table,) in source.execute(query).fetchall():
            types = dict(source.execute(_COLUMNS, [table]).fetchall())
            casts = ", ".join(f'"{name}"::{_COMPARED_AS.get(to, to)}' for name, to in types.items())
            source.execute(f"CREATE TEMP TABLE wanted AS SELECT {casts} FROM {table}".encode())
            source.execute("CREATE TEMP TABLE found (LIKE wanted)")
            if is_avro:  # Its names have only letters, digits and underscores.
                types = {re.sub(r"\W", "_", name): to for name, to in types.items()}
            with source.cursor().copy("COPY found FROM STDIN") as copy:
                for row in _rows(replica_url, table, types):
                    copy.write_row(row)
            wanted, found = (
                Counter(text for (text,) in source.execute(f"SELECT {side}::text FROM {side}".encode()))
                for side in ("wanted", "found")
            )
            source.rollback()
            wrong = [f"missing {row}" for row in wanted - found] + [f"extra {row}" for row in found - wanted]
            yield table, wanted.total(), wrong


def _rows(url: str, table: str, types: dict[str, str]) -> Sequence[Sequence[Any]]:
    if not url.startswith("sqlite:"):
        with psycopg.connect(url) as replica:
            names = ", ".join(f'"{name}"::text' for name in types)
            return replica.execute(f"SELECT {names} FROM {table}".encode()).fetchall()
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as file:
        names = ", ".join(f'{table}."{name}"' for name in types)
        return [
            [
                _array(value, to) if value and to.endswith("[]") else value
                for value, to in zip(row, types.values(), strict=True)
            ]
            for row in file.execute(f"SELECT {names} FROM {table}")
        ]


def _array(text: str, to: str) -> list[Any]:
    """SQLite has an array as JSON."""
    if to == "jsonb[]":
        return [bytes(item).decode() for item in msgspec.json.decode(text, type=list[msgspec.Raw])]
    items = json.loads(text, parse_float=str, parse_int=str)
    return [msgspec.convert(item["base64"], bytes) if isinstance(item, dict) else item for item in items]
