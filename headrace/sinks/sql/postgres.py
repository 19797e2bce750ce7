"""PostgreSQL tables, written with COPY. Statements go through a raw cursor, to which `%` is a character."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, count, groupby, islice
from operator import itemgetter
from typing import Any

import psycopg
from psycopg.adapt import Dumper
from psycopg.postgres import types as builtin_types
from psycopg.pq import Format

from headrace.contracts import FastPathMiss, Reject
from headrace.contracts.changes import Changes, Encoding
from headrace.contracts.columns import DEFAULT, Column, Kind, Row
from headrace.formats.values import show
from headrace.schema.inference import Capabilities
from headrace_checkpoint import Busy, ConfigError, Database

from .postgres_access import Access, Target, without_denied
from .postgres_catalog import COLUMNS, FIND, MAY_CHOOSE_LZ4, ORDERING
from .postgres_copy import Run, can_be_binary, runs_of, write_binary
from .postgres_deletes import delete_keys, delete_others
from .postgres_parsing import find_altered, may_alter
from .postgres_refusals import blaming
from .postgres_retyping import Retyping
from .postgres_types import INFERRED, base_name, replica_type, sql_type_of, type_of
from .table import MARK, Catalog, Ordering, Table, listed, on_conflict, quote, table_changed, without_defaults

_MOST_PARAMETERS = 30_000
# Below this many rows for each COPY, one INSERT for all of them is faster.
_SHORTEST_RUN = 50
_FEWEST_STAGED = 200
_STAGE = "pg_temp.headrace_upserts"
_CHECK_DEFERRED = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"
# With a number for the table, the key of an advisory lock that publishes share and a change takes alone.
_PUBLISHES = int.from_bytes(b"head")
# Everyone else's queries wait behind a request for the table's lock, so it is soon withdrawn.
_ALTER_TIMEOUT = "100ms"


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
    capabilities = Capabilities(
        types=INFERRED,
        widenings={Kind.INTEGER: [Kind.DECIMAL], Kind.FLOAT: [Kind.DECIMAL]},
        max_columns=1600,
        max_name_bytes=63,
        reserved_names=frozenset(("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")),
        replica_type=replica_type,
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
        self._oid = 0
        self._is_pinned = False
        self._parsed_with_loss: set[str] = set()
        self._access = Access(database, name)
        self._is_view = False
        self._may_lock = True
        self._prefers_lz4: bool | None = None
        self._target: Target | None = None  # The table under a view.
        self._denied: set[str] = set()  # The columns that the user may not insert into.
        self._computed: tuple[object, set[str]] = (None, set())  # Those of a view, with what it was like.

    def place(self) -> tuple[str, ...]:
        return self._namespace or "", self._relation

    def pin(self, place: tuple[str, ...]) -> None:
        self._wanted, self._is_pinned = (place[0] or None, place[1]), True

    def scope(self) -> int | None:
        [(oid,)] = self._execute("SELECT to_regclass('headrace_ingests')::oid").fetchall()
        return int(oid) if oid else None

    def is_empty(self) -> bool:
        query = "SELECT has_any_column_privilege($1::oid, 'SELECT')"
        [(may_read,)] = self._execute(query, [self._oid]).fetchall()
        return may_read and not self._execute(f"SELECT 1 FROM {self.full_name()} LIMIT 1").fetchone()

    def ordering(self) -> Ordering:
        [(sees_statements, sees_rows)] = self._execute(ORDERING, [self._oid]).fetchall()
        return Ordering.STATEMENTS if sees_statements else Ordering.ROWS if sees_rows else Ordering.NONE

    def full_name(self) -> str:
        return ".".join(quote(part) for part in (self._namespace, self._relation) if part)

    def stored_in(self) -> str:
        return self._target.full_name if self._target else self.full_name()

    def describe(self) -> Catalog | None:
        self._namespace, self._relation = self._wanted
        found = self._find()
        if not found and self._namespace and not self._is_pinned:
            # Topics are often named like orders.v1, and a table is named after its topic.
            has_namespace = self._has_namespace()
            self._namespace, self._relation = None, self.name
            if not (found := self._find()) and has_namespace:
                self._namespace, self._relation = self._wanted
        if not found:
            self._namespace = self._namespace or self._execute("SELECT current_schema()").fetchall()[0][0]
            return None
        oid, self._namespace, kind, has_row_security, self._may_stage, comment, *rest = found
        is_plain, may_insert, unique = rest
        self._oid, self._is_view, self._target = oid, kind == "v", None
        self._may_lock = may_insert and not self._is_view
        rows, computed = self._execute(COLUMNS, [oid]).fetchall(), set[str]()
        self._denied = {row[0] for row in rows if not row[6]}
        if self._is_view:
            self._target = self._access.follow_view(oid, self.full_name())
            computed = self._examine_view(rows)
        else:
            self._access.require_table(oid, kind, is_plain=is_plain)
        if len(self._denied) == len(rows):
            self._denied = set()  # That is no record's fault, and PostgreSQL will say so.
        self._parsed_with_loss = {row[0] for row in rows if may_alter(row[1], has_parts=row[5])}
        self.streams = not (self._parsed_with_loss or self._denied or self._is_view)
        self._sql_types = {row[0]: row[1] for row in rows}
        self._may_copy = not (has_row_security or self._is_view)
        # A view does not show the defaults below it, so a missing field is left to the server there too.
        left = self._sql_types if self._is_view else self._denied
        return Catalog(
            columns=tuple(
                _column(name, sql_type, required, has_default or name in left, generated or name in computed)
                for name, sql_type, required, has_default, generated, *_ in rows
            ),
            sql_types=self._sql_types,
            unique=frozenset(map(frozenset, unique)),
            marked=MARK in (comment or ""),
            serial=self._target.oid if self._target else oid,
            is_view=self._is_view,
        )

    def _examine_view(self, rows: Sequence[Any]) -> set[str]:
        """Its computed columns. That takes a statement for each, so it is not repeated for every publish."""
        if self._computed[0] != (facts := (self._oid, self._target, rows)):
            names = [row[0] for row in rows if row[0] not in self._denied]
            computed, denied_below = self._access.closed_columns(self.full_name(), names)
            self._denied |= denied_below
            self._computed = None if denied_below else facts, computed  # A grant there would not show.
        return self._computed[1]

    def _find(self) -> Any:
        return self._execute(
            FIND, [self._relation, [self._namespace] if self._namespace else None]
        ).fetchone()

    def _has_namespace(self) -> bool:
        return bool(
            self._execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", [self._namespace]).fetchone()
        )

    def check(self, *, exists: bool, keyed: bool) -> None:
        if not 0 < len(self._relation.encode()) <= self.capabilities.max_name_bytes:
            raise ConfigError(
                f"a table's name has 1 to 63 bytes, unlike {self.name!r}. Choose one with table="
            )
        if exists:
            self._access.require_privileges(self._oid, keyed=keyed)
        else:
            self._access.require_creatable(self._namespace)

    def create(self, columns: Sequence[Column], key: Sequence[Column]) -> None:
        definitions = ", ".join(f"{quote(column.name)} {sql_type_of(column.type)}" for column in columns)
        if key:
            definitions += f", PRIMARY KEY ({listed(key)})"
        self._execute(f"CREATE TABLE {self.full_name()} ({definitions})")
        self._execute(f"COMMENT ON TABLE {self.full_name()} IS '{MARK}'")

    def lock_out_pipelines(self) -> None:
        self._execute(f"SELECT pg_advisory_xact_lock({self._lock_key()})")

    def _lock_key(self) -> str:
        return f"{_PUBLISHES}, {zlib.crc32(self.full_name().encode()) >> 1}"

    def _lock_to_alter(self) -> None:
        [(usual,)] = self._execute("SHOW lock_timeout").fetchall()
        self._execute(f"SET LOCAL lock_timeout = '{_ALTER_TIMEOUT}'")
        try:
            self._execute(f"LOCK TABLE {self.full_name()}")
        except psycopg.errors.LockNotAvailable:
            raise Busy(
                f"table {self.name!r} must be altered, and waits for another transaction to end"
            ) from None
        self._execute("SELECT set_config('lock_timeout', $1, true)", [usual])

    def add(self, column: Column) -> None:
        self._lock_to_alter()
        self._execute(f"ALTER TABLE {self.full_name()} ADD {quote(column.name)} {sql_type_of(column.type)}")

    def retype(self, old: Column, new: Column) -> Column:
        if sql_type_of(new.type) != self._sql_types[old.name]:
            with self.database.connection.transaction():
                Retyping(self._execute, self._lock_to_alter, self.full_name(), self._oid).apply(old, new)
        return new

    def lock_definition(self) -> None:
        try:
            sharing = f"{self._compression()}SELECT pg_advisory_xact_lock_shared({self._lock_key()})"
            if self._may_lock:
                self._execute(f"{sharing}; LOCK TABLE {self.full_name()} IN ROW EXCLUSIVE MODE")
            else:  # Planning takes the same lock, and needs only the privileges that the INSERT does.
                self._execute(f"{sharing}; EXPLAIN INSERT INTO {self.full_name()} DEFAULT VALUES")
        except psycopg.errors.UndefinedTable:
            raise table_changed(self.name) from None

    def _compression(self) -> str:
        """With pglz, the server takes several times as long over large values as over all the rest."""
        if self._prefers_lz4 is None:
            self._prefers_lz4 = bool(self._execute(MAY_CHOOSE_LZ4).fetchall())
        return "SET LOCAL default_toast_compression = lz4; " if self._prefers_lz4 else ""

    def check_deferred(self) -> None:
        with blaming():
            self._execute(_CHECK_DEFERRED)

    def upsert(
        self, columns: Sequence[Column], rows: Sequence[Row], key: Sequence[Column], *, replaces: bool
    ) -> int:
        columns, rows = without_denied(columns, rows, self._denied)
        self.vet(columns, rows)
        stored = 0
        for given, run in without_defaults(columns, rows):
            ending = on_conflict(given, key, replaces=replaces)
            if len(run) < _FEWEST_STAGED or not self._may_stage:
                stored += self._insert_values(given, run, ending)
                continue
            # COPY cannot upsert, so it fills a table that lasts for this statement.
            table, names = self.full_name(), listed(given)
            self._execute(f"CREATE TEMP TABLE {_STAGE} AS SELECT {names} FROM {table} WITH NO DATA")
            with blaming():
                self._copy(_STAGE, given, [run])
                stored += self._execute(f"INSERT INTO {table} ({names}) TABLE {_STAGE} {ending}").rowcount
            self._execute(f"DROP TABLE {_STAGE}")
        return stored

    def delete(self, key: Sequence[Column], keys: Sequence[Row]) -> None:
        delete_keys(self._execute, self.full_name(), {c.name: self._sql_types[c.name] for c in key}, keys)

    def truncate(self, key: Sequence[Column], survivors: frozenset[int]) -> None:
        delete_others(self._execute, self.full_name(), key, survivors)

    def placeholders(self) -> Iterator[str]:
        return (f"${number}" for number in count(1))

    def run_each(self, statement: str, rows: Sequence[Sequence[Any]]) -> list[int]:
        cursor = psycopg.RawCursor(self.database.connection)
        with blaming():
            cursor.executemany(statement.encode(), rows, returning=True)
        counts = [cursor.rowcount]
        while cursor.nextset():
            counts.append(cursor.rowcount)
        return counts

    def has_any(self, query: str, parameters: Row) -> bool:
        with blaming():
            return bool(self._execute(query, parameters).fetchall())

    def insert(self, columns: Sequence[Column], rows: Sequence[Row]) -> int:
        columns, rows = without_denied(columns, rows, self._denied)
        self.vet(columns, rows)
        done = stored = 0
        for given, run in self._runs(columns, rows):
            if given is None:
                stored += self._insert_values(columns, run)
            else:
                with blaming(done):
                    stored += self._copy(self.full_name(), given, [run])
            done += len(run)
        return stored

    def encoding(self, columns: Sequence[Column]) -> Encoding | None:
        is_utf8 = self.database.connection.info.encoding == "utf-8"
        return Encoding.COPY if self._may_copy and is_utf8 and can_be_binary(columns, ()) else None

    def stream(self, columns: Sequence[Column], slices: Iterable[Changes]) -> int:
        runs, stored = chain.from_iterable(self._streamed_runs(columns, part) for part in slices), 0
        with blaming():
            for given, alike in groupby(runs, itemgetter(0)):
                if given is None:
                    stored += sum(self._insert_values(columns, run) for _, run in alike)
                else:
                    stored += self._copy(self.full_name(), given, map(itemgetter(1), alike))
            self._execute(_CHECK_DEFERRED)
        return stored

    def _streamed_runs(
        self, columns: Sequence[Column], part: Changes
    ) -> Iterator[tuple[Sequence[Column] | None, Any]]:
        if part.encoded and not self._may_copy:
            raise FastPathMiss
        for run in filter(None, runs_of(part)):
            if not isinstance(run, memoryview):
                yield from self._runs(columns, run)
            elif part.encoded:
                yield part.encoded.columns, run

    def vet(self, columns: Sequence[Column], rows: Sequence[Row]) -> None:
        for at, column in enumerate(columns):
            if column.name not in self._parsed_with_loss:
                continue
            cells = [row[at] if isinstance(row[at], list) else [row[at]] for row in rows]
            texts = [text for cell in cells for text in cell if isinstance(text, str)]
            with blaming():
                found = find_altered(
                    self._sql_types[column.name], texts, lambda *query: self._execute(*query).fetchall()
                )
            if found:
                index = next(index for index, cell in enumerate(cells) if found[0] in cell)
                raise Reject(
                    f"column {column.name!r} would cut or round {show(found[0])} to {show(found[1])}", index
                )

    def _runs(
        self, columns: Sequence[Column], rows: Sequence[Row]
    ) -> Sequence[tuple[Sequence[Column] | None, Sequence[Row]]]:
        """The rows in runs, each with the columns to COPY it into, or with None if it needs INSERT."""
        most = len(rows) // _SHORTEST_RUN + 1
        runs = list(islice(without_defaults(columns, rows), most + 1))
        is_copied = self._may_copy and len(runs) <= most and all(given for given, _ in runs)
        return runs if is_copied else [(None, rows)]

    def _copy(self, table: str, columns: Sequence[Column], runs: Iterable[Run]) -> int:
        names = listed(columns)
        binary = can_be_binary(columns, runs)
        cursor = psycopg.RawCursor(self.database.connection)
        cursor.adapters.register_dumper(None, _JsonbText)
        statement = f"COPY {table} ({names}) FROM STDIN (FORMAT {'binary' if binary else 'text'})"
        with cursor.copy(statement.encode()) as copy:
            if binary:
                copy.set_types([self._wire_type(column) for column in columns])
                write_binary(copy, runs)
            else:
                rows: Iterable[Any] = chain.from_iterable(runs)  # The kernel encodes only for a binary COPY.
                deque(map(copy.write_row, rows), maxlen=0)
        return cursor.rowcount

    def _wire_type(self, column: Column) -> str:
        name = base_name(self._sql_types[column.name])
        return "text" if column.type.kind is Kind.TEXT or name == "json" else name

    def _insert_values(self, columns: Sequence[Column], rows: Sequence[Row], suffix: str = "") -> int:
        names = listed(columns)
        step, stored = _MOST_PARAMETERS // len(columns), 0
        for start in range(0, len(rows), step):
            some, numbers = rows[start : start + step], count(1)
            values = "), (".join(
                ", ".join(["DEFAULT" if value is DEFAULT else f"${next(numbers)}" for value in row])
                for row in some
            )
            parameters = [value for row in some for value in row if value is not DEFAULT]
            with blaming():
                statement = f"INSERT INTO {self.full_name()} ({names}) VALUES ({values}) {suffix}"
                stored += self._execute(statement, parameters).rowcount
        return stored

    def _execute(self, statement: str, parameters: Sequence[Any] | None = None) -> psycopg.RawCursor[Any]:
        return psycopg.RawCursor(self.database.connection).execute(statement.encode(), parameters)
