"""Changing the type of a PostgreSQL column, with every stored value kept."""

from collections.abc import Callable
from typing import Any

import psycopg

from headrace.contracts.columns import Column, Kind

from .postgres_types import sql_type_of
from .table import CannotRetype, quote

# With its indexes. Rewriting a table locks out its readers too.
SMALL_TABLE_BYTES = 32 << 20
_IS_USED = """
    SELECT 1 FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2 AND (
        attacl IS NOT NULL OR col_description(attrelid, attnum) IS NOT NULL OR EXISTS (
            SELECT FROM pg_depend
            WHERE refclassid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum))"""


class Retyping:
    """Runs inside a savepoint, while no pipeline writes. `lock` takes the table's exclusive lock."""

    def __init__(self, execute: Callable[..., Any], lock: Callable[[], None], table: str, oid: int) -> None:
        self._execute = execute
        self._lock = lock
        self._table = table
        self._oid = oid

    def apply(self, old: Column, new: Column) -> None:
        try:
            self._apply(old, new)
        except psycopg.errors.InsufficientPrivilege:
            raise  # Or a lost permission would turn good records into dead letters.
        except (psycopg.NotSupportedError, psycopg.ProgrammingError, psycopg.DataError) as error:
            # A view, an index or a constraint depends on the type, or a value is too large for it.
            said = (error.diag.message_primary, error.diag.message_detail)
            raise CannotRetype(". ".join(filter(None, said))) from error

    def _apply(self, old: Column, new: Column) -> None:
        table, name, to = self._table, quote(old.name), sql_type_of(new.type)
        if old.type.kind is new.type.kind is Kind.DECIMAL and new.type.scale in (None, old.type.scale):
            self._lock()
            self._execute(f"ALTER TABLE {table} ALTER {name} TYPE {to}")  # This rewrites nothing.
            return
        [(size_bytes,)] = self._execute("SELECT pg_total_relation_size($1::oid)", [self._oid]).fetchall()
        is_large = size_bytes > SMALL_TABLE_BYTES
        if old.type.kind is Kind.UNKNOWN:
            self._execute(f"LOCK TABLE {table} IN SHARE MODE")  # Readers go on during the scan.
            self._refuse_any(f"{name} IS NOT NULL", "someone else has filled it")
            if is_large and self._execute(_IS_USED, [self._oid, old.name]).fetchone() is None:
                self._lock()
                self._execute(f"ALTER TABLE {table} DROP {name}, ADD {name} {to}")
                return
        if is_large and new.inferred:
            raise CannotRetype("the table is large")
        self._lock()
        # By way of its shortest text: a direct cast cuts a double to 15 digits.
        self._execute("SET LOCAL extra_float_digits = 1; SET LOCAL TimeZone = 'UTC'")
        value = f"{name}::text::{to}"
        if old.type.kind is Kind.FLOAT and new.type.kind is not Kind.TEXT:
            self._refuse_any(f"{name} IN ('NaN', 'Infinity', '-Infinity')", "it holds a NaN or an infinity")
        if old.type.kind is Kind.BYTES:
            text = f"translate(encode({name}, 'base64'), chr(10), '')"
            value = f"CASE WHEN {name} IS NOT NULL THEN jsonb_build_object('base64', {text}) END"
        elif new.type.kind in (Kind.JSON, Kind.TEXT):
            if old.type.kind is Kind.TIMESTAMP:  # In RFC 3339, 1 BC is the year 0.
                name_or_text = f"regexp_replace(to_jsonb({name}) #>> '{{}}', '^0001(.*) BC$', E'0000\\\\1')"
            else:
                name_or_text = name
            value = f"to_jsonb({name_or_text})" + " #>> '{}'" * (new.type.kind is Kind.TEXT)
        elif old.type.kind is not Kind.UNKNOWN:
            is_rounded = f"{value}::text::numeric <> {name}::text::numeric"
            self._refuse_any(is_rounded, "a stored value would be rounded")
        self._execute(f"ALTER TABLE {table} ALTER {name} TYPE {to} USING {value}")

    def _refuse_any(self, condition: str, why: str) -> None:
        if self._execute(f"SELECT 1 FROM {self._table} WHERE {condition} LIMIT 1").fetchone():
            raise CannotRetype(why)
