"""What the table sink needs from a database. Every method runs inside the caller's transaction."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import groupby, repeat
from operator import is_, itemgetter
from typing import Any

from headrace.contracts.changes import Changes, Encoding
from headrace.contracts.columns import DEFAULT, Column, Row
from headrace.schema.inference import Capabilities
from headrace_checkpoint import Busy, Database

# Left on a table that Headrace creates, so that another one of the same name is not taken for it.
MARK = "Created by Headrace"


@dataclass(frozen=True, slots=True, kw_only=True)
class Catalog:
    """A table as the database describes it.

    `sql_types` is by column name, and `unique` has the sets of columns that an upsert can go by. `serial`
    differs from that of any earlier table of this name, or is None if the database keeps no such thing.
    """

    columns: tuple[Column, ...]
    sql_types: dict[str, str]
    unique: frozenset[frozenset[str]]
    marked: bool
    serial: int | None = None
    is_view: bool = False


class Ordering(Enum):
    """How much a table can tell about the way in which changes to different keys reach it."""

    NONE = auto()
    ROWS = auto()  # Their order, as through a second unique index.
    STATEMENTS = auto()  # Also which of them share a statement, as through a trigger that runs after it.


class CannotRetype(Exception):
    """The text says why. The table is as it was."""


def table_changed(table: str) -> Busy:
    return Busy(f"table {table!r} changed while a batch was being prepared for it")


class Table(ABC):
    capabilities: Capabilities
    # Whether `stream` is worth using: not where a write in progress keeps the other pipelines waiting.
    streams = False

    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name
        self.capabilities = replace(self.capabilities, can_store=database.can_store)

    def place(self) -> tuple[str, ...]:
        """Where `describe` found the name, or would create it."""
        return (self.name,)

    def pin(self, place: tuple[str, ...]) -> None:
        """Look only there, whatever else the name may have come to mean."""
        return

    def scope(self) -> int | None:
        """What changes when all serials do, as in a restored dump."""
        return None

    def stored_in(self) -> str:
        """The full name of the table that gets the rows, which for a view may be another."""
        return self.full_name()

    def sql_name(self) -> str:
        return self.full_name()

    def lock_out_pipelines(self) -> None:
        """Wait for the publishes in flight, and keep new ones out until the transaction ends."""
        return

    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def ordering(self) -> Ordering: ...

    @abstractmethod
    def full_name(self) -> str:
        """The one name by which the metastore knows the table, however the user spelled it."""

    @abstractmethod
    def describe(self) -> Catalog | None:
        """None if there is no such table."""

    @abstractmethod
    def check(self, *, exists: bool, keyed: bool) -> None:
        """Raise `ConfigError` if we could not write the table, or create it."""

    @abstractmethod
    def create(self, columns: Sequence[Column], key: Sequence[Column]) -> None: ...

    @abstractmethod
    def add(self, column: Column) -> None: ...

    @abstractmethod
    def retype(self, old: Column, new: Column) -> Column:
        """Let the column hold the new type, with its values unchanged, and return it. Raises `CannotRetype`.

        Only a small table is rewritten for a type that is inferred.
        """

    @abstractmethod
    def lock_definition(self) -> None:
        """Keep the table's definition from changing until the transaction ends."""

    @abstractmethod
    def insert(self, columns: Sequence[Column], rows: Sequence[Row]) -> int:
        """Insert in order. Returns how many were stored, since a trigger may drop some."""

    def encoding(self, columns: Sequence[Column]) -> Encoding | None:
        return None

    def stream(self, columns: Sequence[Column], slices: Iterable[Changes]) -> int:
        """Insert in order, taking each slice only when it is needed. `Reject` voids the transaction."""
        raise NotImplementedError

    @abstractmethod
    def upsert(
        self, columns: Sequence[Column], rows: Sequence[Row], key: Sequence[Column], *, replaces: bool
    ) -> int:
        """No two of the rows have the same key. A column that is to take its default keeps its value."""

    def check_deferred(self) -> None:
        """Raise `Reject` now for what a commit would refuse."""
        return

    @abstractmethod
    def delete(self, key: Sequence[Column], keys: Sequence[Row]) -> None: ...

    @abstractmethod
    def truncate(self, key: Sequence[Column], survivors: frozenset[int]) -> None:
        """Delete every row but those whose keys have these digests."""

    def vet(self, columns: Sequence[Column], rows: Sequence[Row]) -> None:
        """Raise `Reject` for a value that the database would alter as it stores it."""
        return

    @abstractmethod
    def placeholders(self) -> Iterator[str]:
        """For the parameters of one statement."""

    @abstractmethod
    def run_each(self, statement: str, rows: Sequence[Sequence[Any]]) -> list[int]:
        """Run it once for each set of parameters, and return how many rows it changed each time."""

    @abstractmethod
    def has_any(self, query: str, parameters: Row) -> bool: ...


def on_conflict(columns: Sequence[Column], key: Sequence[Column], *, replaces: bool) -> str:
    names = [quote(column.name) for column in columns if replaces and column not in key]
    changes = ", ".join(f"{name} = excluded.{name}" for name in names)
    return f"ON CONFLICT ({listed(key)}) DO {f'UPDATE SET {changes}' if changes else 'NOTHING'}"


def listed(columns: Sequence[Column]) -> str:
    return ", ".join(quote(column.name) for column in columns)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def without_defaults(
    columns: Sequence[Column], rows: Sequence[Row]
) -> Iterator[tuple[Sequence[Column], Sequence[Row]]]:
    """The rows in order, in runs that each leave out the columns that are to take their default."""
    optional = [index for index, column in enumerate(columns) if column.has_default]
    absences = {index: sum(map(is_, map(itemgetter(index), rows), repeat(DEFAULT))) for index in optional}
    runs: Iterable[tuple[list[int], Iterable[Row]]]
    if not any(absences.values()):
        yield columns, rows
        return
    if set(absences.values()) <= {0, len(rows)}:  # As with a serial id, or the time of insertion.
        runs = [([index for index in optional if absences[index]], rows)]
    else:
        runs = groupby(rows, lambda row: [index for index in optional if row[index] is DEFAULT])
    for absent, run in runs:
        kept = [index for index in range(len(columns)) if index not in absent]
        if len(kept) > 1:
            yield [columns[index] for index in kept], list(map(itemgetter(*kept), run))
        else:
            yield [columns[index] for index in kept], [tuple(row[index] for index in kept) for row in run]
