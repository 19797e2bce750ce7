"""Deletes rows of a PostgreSQL table by their keys."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from typing import Any

from headrace.contracts.changes import key_digest
from headrace.contracts.columns import Column, Kind, Row

from .postgres_refusals import blaming
from .table import quote

_KEYS_AT_ONCE = 900  # Of up to 32 columns, so that a statement has under 30,000 parameters.
_ROWS_AT_ONCE = 10_000
Execute = Callable[..., Any]


def delete_keys(execute: Execute, table: str, sql_types: Mapping[str, str], keys: Sequence[Row]) -> None:
    """`sql_types` has the key's columns, in order."""
    names = ", ".join(map(quote, sql_types))
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some, numbers = keys[start : start + _KEYS_AT_ONCE], count(1)
        values = "), (".join(
            ", ".join([f"${next(numbers)}::{to}" for to in sql_types.values()]) for _ in some
        )
        with blaming():
            execute(
                f"DELETE FROM {table} WHERE ({names}) IN (VALUES ({values}))", [*chain.from_iterable(some)]
            )


def delete_others(execute: Execute, table: str, key: Sequence[Column], survivors: frozenset[int]) -> None:
    """Not by TRUNCATE, which would wait for every reader and show some of them an empty table."""
    with blaming():
        if not survivors:
            execute(f"DELETE FROM {table}")
            return
        values = [quote(column.name) + "::text" * (column.type.kind is Kind.OTHER) for column in key]
        query = f"SELECT tableoid::bigint, ctid::text, {', '.join(values)} FROM {table} FOR UPDATE"
        execute(f"DECLARE headrace_keys NO SCROLL CURSOR FOR {query}")
        while rows := execute(f"FETCH {_ROWS_AT_ONCE} FROM headrace_keys").fetchall():
            doomed: dict[int, list[str]] = {}
            for partition, place, *its in rows:
                if key_digest(its) not in survivors:
                    doomed.setdefault(partition, []).append(place)
            for partition, places in doomed.items():
                statement = f"DELETE FROM {table} WHERE tableoid = $1::oid AND ctid = ANY($2::tid[])"
                execute(statement, [partition, places])
        execute("CLOSE headrace_keys")
