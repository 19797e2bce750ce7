"""Whether a PostgreSQL relation takes our rows, and keeps them for as long as it keeps the checkpoint.

For a view the server is asked to plan an INSERT. That runs nothing, yet follows views and rules to the tables
that would be written, and checks the privileges on the way.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import psycopg

from headrace.contracts import Reject
from headrace.contracts.columns import DEFAULT, Column, Row
from headrace_checkpoint import ConfigError, Database

from .postgres_catalog import LACKING, NOT_DURABLE, READ_BY_VIEW, UNFILLED
from .table import quote

_KINDS = {
    "m": "a materialized view",
    "S": "a sequence",
    "i": "an index",
    "I": "an index",
    "c": "a composite type",
}
_FLAWS = {
    "u": "is unlogged, so a crash would lose rows that count as stored. Run ALTER TABLE {} SET LOGGED.",
    "t": "is temporary, so rows that count as stored would end with its session. Name a permanent table.",
    "f": "is a foreign table, whose rows do not commit together with the checkpoint. Give the URL of the "
    "database that holds them.",
}
# A privilege, a view that is not updatable, a computed column, a generated one.
_REFUSALS = ("42501", "55000", "0A000", "428C9")
_DENIED = "42501"


class Target(NamedTuple):
    oid: int
    full_name: str


class Access:
    """Every method runs inside the caller's transaction, and raises `ConfigError` with the cause."""

    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    @property
    def _subject(self) -> str:
        return f"{self._name!r} in {self._database.label}"

    def require_table(self, oid: int, kind: str, *, is_plain: bool) -> None:
        """It `is_plain` if it is logged and has no partitions."""
        if kind not in ("r", "p", "f"):
            raise ConfigError(
                f"{self._subject} is not a table but {_KINDS.get(kind, 'another kind of object')}, which "
                "takes no rows. Name a table or a view with table="
            )
        if not is_plain:
            self._require_durable([oid], oid, "has the partition")

    def follow_view(self, oid: int, full_name: str) -> Target | None:
        """The one table that a view writes to, if that can be known."""
        plans = self._plan(f"INSERT INTO {full_name} DEFAULT VALUES")
        if isinstance(plans, psycopg.Error):
            facts, user = plans.diag, self._rows("SELECT current_user")[0][0]
            if plans.sqlstate == _DENIED:
                raise ConfigError(
                    f"user {user} may not write {self._subject}: {facts.message_primary}. Grant it INSERT "
                    "there; below a view that is not security_invoker, grant that to the view's owner."
                )
            self._require_durable(self._read_by(oid), oid, "is a view of")
            raise ConfigError(
                f"{self._subject} is not a table but a view that takes no rows: "
                f"{(facts.message_detail or facts.message_primary or '').rstrip('.')}. Give it an INSTEAD OF "
                "INSERT trigger, or name a table with table="
            )
        query = """SELECT c.oid, relkind = 'v' FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE nspname = $1 AND relname = $2"""
        targets = []
        for place in dict.fromkeys(_written(plans)):
            [(target, has_trigger)] = self._rows(query, place)
            if has_trigger:  # What a function writes cannot be seen, so the view's own tables stand for it.
                self._require_durable(self._read_by(target), oid, "has a trigger that may write to")
            else:
                self._require_durable([target], oid, "writes to")
            targets.append(None if has_trigger else Target(target, ".".join(map(quote, place))))
        if not targets:
            raise ConfigError(f"{self._subject} has a rule that discards every row. Name a table with table=")
        return targets[0] if len(targets) == 1 else None

    def closed_columns(self, full_name: str, names: Iterable[str]) -> tuple[set[str], set[str]]:
        """Those of a view that are computed or generated, and those that this user may not insert into."""
        computed, denied = set[str](), set[str]()
        for name in names:
            plans = self._plan(f"INSERT INTO {full_name} ({quote(name)}) VALUES (NULL)")
            if isinstance(plans, psycopg.Error):
                (denied if plans.sqlstate == _DENIED else computed).add(name)
        return computed, denied

    def require_privileges(self, oid: int, *, keyed: bool) -> None:
        """Those on single columns are enough, if every row can do without the other columns."""
        [(user, may_use_schema, *lacks)] = self._rows(LACKING, [oid])
        said = f"user {user} may not write {self._subject}."
        if not may_use_schema:
            raise ConfigError(f"{said} Grant it USAGE on the table's schema.")
        privileges = zip(("INSERT", "SELECT", "UPDATE", "DELETE"), lacks, strict=True)
        if lacking := [name for name, is_lacking in privileges if is_lacking and (keyed or name == "INSERT")]:
            raise ConfigError(f"{said} Grant it {', '.join(lacking)} on the table.")
        for (column,) in self._rows(UNFILLED, [oid]):
            raise ConfigError(
                f"{said} Grant it INSERT on the column {column!r}, which is NOT NULL and has no default."
            )

    def require_creatable(self, namespace: str | None) -> None:
        query = "SELECT has_schema_privilege($1::text, 'CREATE'), current_user"
        [(allowed, user)] = self._rows(query, [namespace])
        if not allowed:
            raise ConfigError(
                f"{self._subject} does not exist, and user {user} may not create it. Check its name and "
                "case, create it, or grant the user CREATE on its schema."
            )

    def _require_durable(self, tables: Sequence[int], own: int, relation: str) -> None:
        for oid, name, flaw in self._rows(NOT_DURABLE, [list(tables)]):
            through = "" if oid == own else f"{relation} {name}, which "
            raise ConfigError(f"{self._subject} {through}{_FLAWS[flaw].format(name)}")

    def _read_by(self, view: int) -> list[int]:
        return [oid for (oid,) in self._rows(READ_BY_VIEW, [view])]

    def _plan(self, statement: str) -> list[Any] | psycopg.Error:
        try:
            with self._database.connection.transaction():
                plans: list[Any] = self._rows(f"EXPLAIN (VERBOSE, FORMAT JSON) {statement}")[0][0]
        except psycopg.Error as error:
            if error.sqlstate not in _REFUSALS:
                raise
            return error
        return plans

    def _rows(self, query: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        return psycopg.RawCursor(self._database.connection).execute(query.encode(), parameters).fetchall()


def without_denied(
    columns: Sequence[Column], rows: Sequence[Row], denied: Collection[str]
) -> tuple[Sequence[Column], Sequence[Row]]:
    """Even DEFAULT needs the privilege on its column. Raises `Reject` for a row with a value for one."""
    kept = [at for at, column in enumerate(columns) if column.name not in denied]
    if len(kept) in (0, len(columns)):
        return columns, rows
    closed = [(at, column.name) for at, column in enumerate(columns) if column.name in denied]
    for index, row in enumerate(rows):
        for at, name in closed:
            if row[at] is not DEFAULT:
                raise Reject(f"the user may not write column {name!r}; grant it INSERT on that column", index)
    return [columns[at] for at in kept], [tuple([row[at] for at in kept]) for row in rows]


def _written(plans: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """The schema and the name of each relation that these plans change."""
    for plan in plans:
        node = plan.get("Plan", plan) if isinstance(plan, dict) else {}
        if node.get("Node Type") == "ModifyTable":
            yield node["Schema"], node["Relation Name"]
        yield from _written(node.get("Plans", ()))
