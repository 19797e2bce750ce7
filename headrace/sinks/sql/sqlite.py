"""SQLite tables. A column's affinity converts values without a word, so its type here is what survives it."""

import json
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from operator import length_hint
from typing import Any

from headrace.contracts import Reject
from headrace.contracts.changes import key_digest
from headrace.contracts.columns import Column, Kind, Row, Type
from headrace.schema.inference import Capabilities
from headrace.schema.widening import refitter
from headrace_checkpoint import ConfigError

from .table import MARK, CannotRetype, Catalog, Ordering, Table, listed, on_conflict, quote, without_defaults

SMALL_TABLE_ROWS = 100_000
_ROW_FAULTS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)
# The word TEXT gives the affinity under which nothing is converted.
_SQL_TYPES: Mapping[Kind, str] = {
    Kind.UNKNOWN: "",
    Kind.BOOLEAN: "BOOLEAN",
    Kind.INTEGER: "INTEGER",
    Kind.FLOAT: "REAL",
    Kind.NUMBER: "NUMERIC",
    Kind.DECIMAL: "DECIMAL_TEXT",
    Kind.TEXT: "TEXT",
    Kind.BYTES: "BLOB",
    Kind.TIMESTAMP: "TIMESTAMP_TEXT",
    Kind.LOCAL_TIMESTAMP: "LOCAL_TIMESTAMP_TEXT",
    Kind.DATE: "DATE_TEXT",
    Kind.TIME: "TIME_TEXT",
    Kind.UUID: "UUID_TEXT",
    Kind.JSON: "JSON_TEXT",
}
_TEXT_KINDS = {name: kind for kind, name in _SQL_TYPES.items() if name.endswith("_TEXT")}
_INFERRED = (
    Kind.UNKNOWN,
    Kind.BOOLEAN,
    Kind.INTEGER,
    Kind.FLOAT,
    Kind.NUMBER,
    Kind.TEXT,
    Kind.BYTES,
    Kind.JSON,
)
_UNIQUE = """
    SELECT json_group_array(part.name)
    FROM pragma_index_list(?) AS whole, pragma_index_info(whole.name) AS part
    WHERE whole."unique" AND NOT whole.partial GROUP BY whole.name"""


def _fold(name: str) -> str:
    return name.encode().lower().decode()  # SQLite knows the case of ASCII letters only.


def _of(kind: Kind) -> Type:
    return Type(kind=kind, holds_nan=False)


def _type(declared: str) -> Type:
    """By the rules of https://sqlite.org/datatype3.html#determination_of_column_affinity, in their order."""
    name = declared.upper()
    if "INT" in name:
        return _of(Kind.INTEGER)
    if re.search("CHAR|CLOB|TEXT", name):
        kind = _TEXT_KINDS.get(name.partition("(")[0], Kind.TEXT)
        to = replace(_of(kind), as_text=kind is not Kind.TEXT)
        if kind is Kind.DECIMAL and (digits := re.search(r"\((\d+), *(\d+)\)", name)):
            return replace(to, length=int(digits[1]), scale=int(digits[2]))
        return to
    if "BLOB" in name or not name:
        return _of(Kind.ANY)
    if re.search("REAL|FLOA|DOUB", name):
        return _of(Kind.FLOAT)
    if re.match("BOOL|NUMERIC|DECIMAL", name):
        return _of(Kind.BOOLEAN if name.startswith("BOOL") else Kind.NUMBER)
    return replace(_of(Kind.JSON if name.startswith("JSON") else Kind.ANY), holds_numerals=False)


def _sql_type(to: Type) -> str:
    return _SQL_TYPES[to.kind] + (f"({to.length},{to.scale})" if to.length else "")


def _replica_type(to: Type) -> Type:
    if to.item or to.kind is Kind.BYTES:  # A BLOB that is found in a table may hold anything.
        return _of(Kind.JSON if to.item else Kind.BYTES)
    return replace(_type(_sql_type(to)), source_type=to.source_type)


def _definition(column: Column) -> str:
    return f"{quote(column.name)} {_sql_type(column.type)}".rstrip()


class SqliteTable(Table):
    capabilities = Capabilities(
        types={kind: _of(kind) for kind in _INFERRED},
        widenings={Kind.INTEGER: [Kind.NUMBER]},
        max_columns=2000,
        max_name_bytes=1000,
        fold=_fold,
        retypes_keys=False,  # A primary key cannot be dropped.
        replica_type=_replica_type,
    )

    _is_view = False

    def full_name(self) -> str:
        return _fold(self.name)

    def sql_name(self) -> str:
        return quote(self.name)

    def describe(self) -> Catalog | None:
        query = "SELECT type, sql FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type <> 'trigger'"
        if not (found := self.database.rows(query, (self.name,))):
            return None
        [(what, sql)] = found
        if what == "index":
            raise ConfigError(
                f"{self.name!r} in {self.database.label} is not a table but an index. Name one with table="
            )
        self._is_view = what == "view"
        query = 'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?)'
        rows = self.database.rows(query, (self.name,))
        # A primary key without an index of its own is the rowid, which numbers a row that gives it null.
        indexed = self.database.rows("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", (self.name,))
        columns = tuple(
            Column(
                name=name,
                field=name,
                type=_type(declared),
                nullable=not (required or primary),
                has_default=default is not None or bool(primary and not indexed),
                generated=bool(hidden),
            )
            for name, declared, required, default, primary, hidden in rows
        )
        unique = {frozenset(json.loads(names)) for (names,) in self.database.rows(_UNIQUE, (self.name,))}
        return Catalog(
            columns=columns,
            sql_types={row[0]: row[1] for row in rows},
            unique=frozenset(unique | {frozenset(row[:1]) for row in rows if row[4] and not indexed}),
            marked=MARK in sql,
            is_view=self._is_view,
        )

    def is_empty(self) -> bool:
        return not self.database.connection.execute(f"SELECT 1 FROM {quote(self.name)} LIMIT 1").fetchall()

    def ordering(self) -> Ordering:
        return Ordering.ROWS  # Each row is a statement of its own anyway.

    def check(self, *, exists: bool, keyed: bool) -> None:
        if _fold(self.name).startswith("sqlite_"):
            raise ConfigError(f"SQLite keeps the name {self.name!r} for itself. Choose another with table=")
        if self._is_view:
            try:
                self.database.connection.execute(f"EXPLAIN INSERT INTO {quote(self.name)} DEFAULT VALUES")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                    raise
                raise ConfigError(
                    f"{self.name!r} in {self.database.label} is not a table but a view that takes no rows: "
                    f"{error}. Give it an INSTEAD OF INSERT trigger that works, or name a table with table="
                ) from None

    def create(self, columns: Sequence[Column], key: Sequence[Column]) -> None:
        definitions = ", ".join(map(_definition, columns))
        if key:
            definitions += f", PRIMARY KEY ({listed(key)})"
        self.database.connection.execute(f"CREATE TABLE {quote(self.name)} (/* {MARK} */ {definitions})")

    def add(self, column: Column) -> None:
        self.database.connection.execute(f"ALTER TABLE {quote(self.name)} ADD COLUMN {_definition(column)}")

    def retype(self, old: Column, new: Column) -> Column:
        # An INTEGER column keeps 2.7 as it is, and one without a type converts nothing.
        if old.type.kind is Kind.INTEGER and new.type.kind in (Kind.NUMBER, Kind.FLOAT):
            return replace(new, type=_of(Kind.NUMBER), inferred=True)
        if old.type.kind is Kind.UNKNOWN and new.inferred and new.type.kind in _INFERRED:
            return new
        execute, table, name = self.database.connection.execute, quote(self.name), quote(old.name)
        if new.inferred and execute(f"SELECT 1 FROM {table} LIMIT 1 OFFSET {SMALL_TABLE_ROWS}").fetchall():
            raise CannotRetype("the table is large")
        # SQLite cannot change a type, so the values move to a new column, which comes last.
        to = replace(_type(_sql_type(new.type)), spells=new.type.spells)
        self.database.connection.create_function("headrace_refit", 1, refitter(old.type, to))
        execute("SAVEPOINT headrace_retype")
        try:
            self.add(replace(new, name="headrace_retyped"))
            execute(f"UPDATE {table} SET headrace_retyped = headrace_refit({name}) WHERE {name} IS NOT NULL")
            execute(f"ALTER TABLE {table} DROP COLUMN {name}")
            execute(f"ALTER TABLE {table} RENAME COLUMN headrace_retyped TO {name}")
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_ERROR, *_ROW_FAULTS):
                raise
            execute("ROLLBACK TO headrace_retype")
            why = "a stored value does not fit it" if "user-defined" in str(error) else str(error)
            raise CannotRetype(why) from error
        execute("RELEASE headrace_retype")
        return new

    def lock_definition(self) -> None:
        """A writing transaction is alone already."""

    def insert(self, columns: Sequence[Column], rows: Sequence[Row]) -> int:
        return self._write(columns, rows, lambda given: "")

    def upsert(
        self, columns: Sequence[Column], rows: Sequence[Row], key: Sequence[Column], *, replaces: bool
    ) -> int:
        return self._write(columns, rows, partial(on_conflict, key=key, replaces=replaces))

    def delete(self, key: Sequence[Column], keys: Sequence[Row]) -> None:
        condition = " AND ".join(f"{quote(column.name)} = ?" for column in key)
        self._execute(f"DELETE FROM {quote(self.name)} WHERE {condition}", keys, 0)

    def truncate(self, key: Sequence[Column], survivors: frozenset[int]) -> None:
        connection, statement = self.database.connection, f"DELETE FROM {quote(self.name)}"
        if survivors:
            connection.create_function("headrace_survives", -1, lambda *its: key_digest(its) in survivors)
            statement += f" WHERE NOT headrace_survives({listed(key)})"
        self._execute(statement, [()], 0)

    def placeholders(self) -> Iterator[str]:
        return repeat("?")

    def run_each(self, statement: str, rows: Sequence[Sequence[Any]]) -> list[int]:
        return [self._execute(statement, [tuple(row)], done) for done, row in enumerate(rows)]

    def has_any(self, query: str, parameters: Row) -> bool:
        return bool(self.database.connection.execute(query, parameters).fetchall())

    def _write(
        self, columns: Sequence[Column], rows: Sequence[Row], ending: Callable[[Sequence[Column]], str]
    ) -> int:
        done = stored = 0
        for given, run in without_defaults(columns, rows):
            values = (
                f"({listed(given)}) VALUES ({', '.join('?' * len(given))})" if given else "DEFAULT VALUES"
            )
            stored += self._execute(f"INSERT INTO {quote(self.name)} {values} {ending(given)}", run, done)
            done += len(run)
        return stored

    def _execute(self, statement: str, rows: Sequence[Row], done: int) -> int:
        connection, remaining = self.database.connection, iter(rows)
        try:
            if not self._is_view:
                return int(connection.executemany(statement, remaining).rowcount)
            stored = 0
            for row in remaining:  # SQLite counts no row of a view, only what its trigger has changed.
                before = connection.total_changes
                connection.execute(statement, row)
                stored += connection.total_changes > before
            return stored
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _ROW_FAULTS:
                raise
            index = done + len(rows) - length_hint(remaining) - 1
            raise Reject(str(error), index, rolled_back=not connection.in_transaction) from error
