"""PostgreSQL tables, written with COPY. Statements go through a raw cursor, to which `%` is a character."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, count, groupby, islice, starmap
from operator import itemgetter
from typing import Any

import psycopg
from psycopg.adapt import Dumper
from psycopg.postgres import types as builtin_types
from psycopg.pq import Format

from headrace.formats.inference import Traits
from headrace.formats.schema import DEFAULT, Column, Kind, Row
from headrace_checkpoint import ConfigError, Database

from .postgres_copy import write_binary
from .postgres_types import INFERRED, base_name, sql_type_of, type_of
from .table import MARK, Catalog, Changed, Refused, Table, on_conflict, quote, without_defaults

# Bad data, a constraint, a view's check option, a value too large for an index, a trigger's RAISE.
_ROW_FAULTS = ("22", "23", "44", "54", "P0")
_MOST_PARAMETERS = 30_000
# Below this many rows for each COPY, one INSERT for all of them is faster.
_SHORTEST_RUN = 50
_FEWEST_STAGED = 200
_STAGE = "pg_temp.headrace_upserts"
_CHECK_DEFERRED = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"
_FIND = """
    SELECT c.oid, nspname, relkind IN ('r', 'p'), row_security_active(c.oid),
        has_database_privilege(current_database(), 'TEMP'), obj_description(c.oid, 'pg_class'),
        ARRAY(
            SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
            WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid AND indnkeyatts = 1
                AND indpred IS NULL)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = $1 AND nspname = ANY(coalesce($2::name[], current_schemas(false)))
    ORDER BY array_position(current_schemas(false), nspname) LIMIT 1"""
# A domain, or an array of one, is followed down to its base type. Without the OFFSET, each publish would
# scan pg_type, which has two rows for every table in the database.
_COLUMNS = """
    WITH RECURSIVE layers AS (
        SELECT attnum, attname, atttypid AS type, atttypmod AS modifier, attnotnull AS required,
            atthasdef OR attidentity <> '' AS has_default,
            attgenerated <> '' OR attidentity = 'a' AS generated, false AS listed, 0 AS depth
        FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attnum, attname, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            greatest(modifier, typtypmod), required OR typnotnull AND NOT listed,
            has_default OR typdefault IS NOT NULL AND NOT listed,
            generated, listed OR typtype <> 'd', depth + 1
        FROM layers, LATERAL (SELECT * FROM pg_type WHERE oid = type OFFSET 0) its
        WHERE typtype = 'd' OR typcategory = 'A' AND NOT listed)
    SELECT DISTINCT ON (attnum)
        attname, format_type(type, modifier) || CASE WHEN listed THEN '[]' ELSE '' END,
        required, has_default, generated
    FROM layers ORDER BY attnum, depth DESC"""


class _JsonbText(Dumper):
    """The rows hold JSON as text already. On the wire, jsonb is a version byte and that text."""

    format = Format.BINARY
    oid = builtin_types["jsonb"].oid

    def dump(self, obj: str) -> bytes:
        return b"\x01" + obj.encode()


@lru_cache(maxsize=4096)  # Every publish describes the table anew.
def _column(name: str, sql_type: str, required: bool, has_default: bool, generated: bool) -> Column:
    return Column(
        name=name,
        field=name,
        type=type_of(sql_type),
        nullable=not required,
        has_default=has_default,
        generated=generated,
    )


class PostgresTable(Table):
    traits = Traits(
        types=INFERRED,
        widenings={Kind.INTEGER: Kind.DECIMAL, Kind.FLOAT: Kind.DECIMAL},
        max_columns=1600,
        max_name_bytes=63,
        reserved_names=frozenset(("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")),
    )
    streams = True

    def __init__(self, database: Database, name: str) -> None:
        super().__init__(database, name)
        namespace, dot, relation = name.partition(".")
        self._wanted: tuple[str | None, str] = (namespace, relation) if dot else (None, name)
        self._namespace: str | None = None
        self._relation = name
        self._sql_types: dict[str, str] = {}
        self._may_copy = self._may_stage = True

    def full_name(self) -> str:
        return ".".join(quote(part) for part in (self._namespace, self._relation) if part)

    def describe(self) -> Catalog | None:
        self._namespace, self._relation = self._wanted
        found = self._find()
        if not found and self._namespace and not self._has_namespace():
            # Topics are often named like orders.v1, and a table is named after its topic.
            self._namespace, self._relation = None, self.name
            found = self._find()
        if not found:
            self._namespace = self._namespace or self._execute("SELECT current_schema()").fetchall()[0][0]
            return None
        oid, self._namespace, is_table, has_row_security, self._may_stage, comment, unique = found
        if not is_table:
            raise ConfigError(f"{self.name!r} in {self.database.label} is not a table. Name one with table=")
        rows = self._execute(_COLUMNS, [oid]).fetchall()
        self._sql_types = {row[0]: row[1] for row in rows}
        self._may_copy = not has_row_security
        return Catalog(
            columns=tuple(starmap(_column, rows)),
            sql_types=self._sql_types,
            unique=frozenset(unique),
            marked=MARK in (comment or ""),
            serial=oid,
        )

    def _find(self) -> Any:
        return self._execute(
            _FIND, [self._relation, [self._namespace] if self._namespace else None]
        ).fetchone()

    def _has_namespace(self) -> bool:
        return bool(
            self._execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", [self._namespace]).fetchone()
        )

    def check(self, *, exists: bool, keyed: bool) -> None:
        if not 0 < len(self._relation.encode()) <= self.traits.max_name_bytes:
            raise ConfigError(
                f"a table's name has 1 to 63 bytes, unlike {self.name!r}. Choose one with table="
            )
        if exists:
            needed = ["SELECT", "INSERT", "UPDATE", "DELETE"] if keyed else ["INSERT"]
            query = " AND ".join(f"has_table_privilege($1, '{privilege}')" for privilege in needed)
            subject: str | None = self.full_name()
            remedy = f"Grant it {', '.join(needed)} on the table."
        else:
            query, subject = "has_schema_privilege($1::text, 'CREATE')", self._namespace
            remedy = "Create the table, or grant the user CREATE on its schema."
        [(allowed, user)] = self._execute(f"SELECT {query}, current_user", [subject]).fetchall()
        if not allowed:
            raise ConfigError(f"user {user} may not write {self.name!r} in {self.database.label}. {remedy}")

    def create(self, columns: Sequence[Column], key: Column | None) -> None:
        definitions = ", ".join(f"{quote(column.name)} {sql_type_of(column.type)}" for column in columns)
        if key:
            definitions += f", PRIMARY KEY ({quote(key.name)})"
        self._execute(f"CREATE TABLE {self.full_name()} ({definitions})")
        self._execute(f"COMMENT ON TABLE {self.full_name()} IS '{MARK}'")

    def add(self, column: Column) -> None:
        self._execute(f"ALTER TABLE {self.full_name()} ADD {quote(column.name)} {sql_type_of(column.type)}")

    def retype(self, old: Column, new: Column) -> bool:
        table, name, to = self.full_name(), quote(old.name), sql_type_of(new.type)
        if to == self._sql_types[old.name]:
            return True
        self._execute(f"LOCK TABLE {table}")
        filled = f"SELECT 1 FROM {table} WHERE {name} IS NOT NULL LIMIT 1"
        if old.type.kind is Kind.UNKNOWN and self._execute(filled).fetchone():
            return False
        try:
            with self.database.connection.transaction():
                # By way of its shortest text: a direct cast cuts a double to 15 digits.
                self._execute("SET LOCAL extra_float_digits = 1")
                self._execute(f"ALTER TABLE {table} ALTER {name} TYPE {to} USING {name}::text::{to}")
        except psycopg.errors.InsufficientPrivilege:
            raise  # Or a lost permission would turn good records into dead letters.
        except (psycopg.NotSupportedError, psycopg.ProgrammingError, psycopg.DataError):
            return False  # A view, an index or a constraint depends on the type.
        return True

    def lock_definition(self) -> None:
        try:
            self._execute(f"LOCK TABLE {self.full_name()} IN ROW EXCLUSIVE MODE")
        except psycopg.errors.UndefinedTable:
            raise Changed(self.name) from None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self._execute("SAVEPOINT headrace")
        try:
            yield
            with self._blaming():
                self._execute(f"{_CHECK_DEFERRED}; RELEASE headrace")
        except Refused:
            self._execute("ROLLBACK TO headrace; RELEASE headrace")
            raise

    def upsert(self, columns: Sequence[Column], rows: Sequence[Row], key: Column) -> None:
        for given, run in without_defaults(columns, rows):
            if len(run) < _FEWEST_STAGED or not self._may_stage:
                self._insert_values(given, run, on_conflict(given, key))
                continue
            # COPY cannot upsert, so it fills a table that lasts for this statement.
            table, names = self.full_name(), ", ".join(quote(column.name) for column in given)
            self._execute(f"CREATE TEMP TABLE {_STAGE} AS SELECT {names} FROM {table} WITH NO DATA")
            with self._blaming():
                self._copy(_STAGE, given, [run])
                self._execute(f"INSERT INTO {table} ({names}) TABLE {_STAGE} {on_conflict(given, key)}")
            self._execute(f"DROP TABLE {_STAGE}")

    def delete(self, key: Column, values: Sequence[Any]) -> None:
        with self._blaming():
            self._execute(f"DELETE FROM {self.full_name()} WHERE {quote(key.name)} = ANY($1)", [list(values)])

    def insert(self, columns: Sequence[Column], rows: Sequence[Row]) -> None:
        done = 0
        for given, run in self._runs(columns, rows):
            if given is None:
                self._insert_values(columns, run)
            else:
                with self._blaming(done):
                    self._copy(self.full_name(), given, [run])
            done += len(run)

    def stream(self, columns: Sequence[Column], slices: Iterable[Sequence[Row]]) -> None:
        runs = chain.from_iterable(self._runs(columns, rows) for rows in slices if rows)
        with self._blaming():
            for given, alike in groupby(runs, itemgetter(0)):
                if given is None:
                    for _, run in alike:
                        self._insert_values(columns, run)
                else:
                    self._copy(self.full_name(), given, map(itemgetter(1), alike))
            self._execute(_CHECK_DEFERRED)

    def _runs(
        self, columns: Sequence[Column], rows: Sequence[Row]
    ) -> Sequence[tuple[Sequence[Column] | None, Sequence[Row]]]:
        """The rows in runs, each with the columns to COPY it into, or with None if it needs INSERT."""
        most = len(rows) // _SHORTEST_RUN + 1
        runs = list(islice(without_defaults(columns, rows), most + 1))
        is_copied = self._may_copy and len(runs) <= most and all(given for given, _ in runs)
        return runs if is_copied else [(None, rows)]

    def _copy(self, table: str, columns: Sequence[Column], runs: Iterable[Sequence[Row]]) -> None:
        names = ", ".join(quote(column.name) for column in columns)
        binary = not any(column.type.kind in (Kind.ARRAY, Kind.OTHER) for column in columns)
        cursor = psycopg.RawCursor(self.database.connection)
        cursor.adapters.register_dumper(None, _JsonbText)
        statement = f"COPY {table} ({names}) FROM STDIN (FORMAT {'binary' if binary else 'text'})"
        with cursor.copy(statement.encode()) as copy:
            if binary:
                copy.set_types([self._wire_type(column) for column in columns])
                write_binary(copy, runs)
            else:
                deque(map(copy.write_row, chain.from_iterable(runs)), maxlen=0)

    def _wire_type(self, column: Column) -> str:
        name = base_name(self._sql_types[column.name])
        return "text" if column.type.kind is Kind.TEXT or name == "json" else name

    def _insert_values(self, columns: Sequence[Column], rows: Sequence[Row], suffix: str = "") -> None:
        names = ", ".join(quote(column.name) for column in columns)
        step = _MOST_PARAMETERS // len(columns)
        for start in range(0, len(rows), step):
            some, numbers = rows[start : start + step], count(1)
            values = "), (".join(
                ", ".join(["DEFAULT" if value is DEFAULT else f"${next(numbers)}" for value in row])
                for row in some
            )
            parameters = [value for row in some for value in row if value is not DEFAULT]
            with self._blaming():
                self._execute(
                    f"INSERT INTO {self.full_name()} ({names}) VALUES ({values}) {suffix}", parameters
                )

    def _execute(self, statement: str, parameters: Sequence[Any] | None = None) -> psycopg.RawCursor[Any]:
        return psycopg.RawCursor(self.database.connection).execute(statement.encode(), parameters)

    @contextmanager
    def _blaming(self, done: int = 0) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if not (error.sqlstate or "").startswith(_ROW_FAULTS):
                raise
            facts = error.diag
            place = re.search(
                r"^COPY .*?, line (\d+)(?:, column ([^:\n]+))?", facts.context or "", re.MULTILINE
            )
            cause = facts.message_primary or str(error)
            if place and place[2]:
                cause = f"column {place[2]!r}: {cause}"
            if facts.message_detail:
                cause = f"{cause}. {facts.message_detail}"
            raise Refused(cause, done + int(place[1]) - 1 if place else None) from error
