"""What the metastore and the table sinks need from a database, whichever one it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

from headrace_checkpoint.errors import DatabaseError, HeadraceError, Unavailable

# How long a transaction waits for a lock before it gives up with `Busy`.
LOCK_TIMEOUT_S = 5
# The name of a client that has none of its own.
ANY_CLIENT = "headrace"


class Database(ABC):
    """One connection, opened on first use and again after a loss. For one thread at a time."""

    dialect: ClassVar[str]
    # SQL that differs: {now} in seconds since 1970, {bytes}, {serial}, {rowid}, {share}, {lock}.
    fragments: ClassVar[Mapping[str, str]]
    driver_error: ClassVar[type[Exception]]

    def __init__(self, label: str) -> None:
        self.label = label  # Safe to print.
        # Set before first use, for a command that only looks: connecting then changes and creates nothing.
        self.read_only = False
        self._connection: Any = None
        # Queries that stand in for the tables of an older format, by the tables' names.
        self.views: Mapping[str, str] = {}
        # During a dry run: what stands in for a transaction.
        self.nested: Callable[[], AbstractContextManager[None]] | None = None

    @property
    def connection(self) -> Any:
        """The driver's own connection. Use it inside `transaction`."""
        if self._connection is None:
            self._connection = self._connect()
        return self._connection

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        """Commit durably on leaving, or roll back on an exception. A read-only one sees one snapshot.

        Driver errors leave as `Unavailable` if a retry can help, otherwise as `DatabaseError`. After
        `Unavailable` it is unknown whether the commit happened.
        """
        try:
            with self.nested() if self.nested else self._transaction(read_only):
                yield
        except self.driver_error as error:
            raise self.outage(error) or self._refusal(error) from error

    def _refusal(self, error: Exception) -> HeadraceError:
        cause = str(error).partition("\n")[0]  # Later lines can quote a row.
        return DatabaseError(
            f"{self.label} refused a statement: {cause}. Fix that in the database and start again; "
            "nothing is lost."
        )

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Run one of the metastore's statements, with `?` placeholders. Returns the rows changed."""
        return int(self.connection.execute(self._render(sql), parameters).rowcount)

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        if not (rows := list(rows)):
            return 0
        cursor = self.connection.cursor()
        cursor.executemany(self._render(sql), rows)
        return int(cursor.rowcount)

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        if sql.startswith("SELECT"):
            for table, view in self.views.items():
                sql = sql.replace(f"FROM {table}", f"FROM ({view}) AS {table}")
        return self.rows_as_stored(sql, parameters)

    def rows_as_stored(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """The same without `views`."""
        return list(self.connection.execute(self._render(sql), parameters).fetchall())

    def has_rolled_back(self) -> bool:
        """Whether a statement that failed has taken the whole transaction with it."""
        return False

    def can_store(self, text: str) -> bool:
        """Whether the database's encoding has all of its characters."""
        return True

    def copy_grants(self, table: str, to: str) -> None:
        """Let everyone do to a new table what they may do to an older one."""
        return

    def exists(self) -> bool:
        """False where connecting would create it."""
        return True

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _render(self, sql: str) -> str:
        return sql.format_map(self.fragments)

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _transaction(self, read_only: bool) -> AbstractContextManager[None]: ...

    @abstractmethod
    def outage(self, error: BaseException) -> Unavailable | None:
        """`error` as an `Unavailable`, if it is the driver's and a retry can help."""

    @abstractmethod
    def check_creatable(self) -> None:
        """Inside a transaction: raise `ConfigError` if it is plain that we could not create a table."""

    @abstractmethod
    def may_alter(self, table: str) -> bool: ...

    @abstractmethod
    def home(self) -> Mapping[str, str]:
        """Inside a transaction: facts that differ in a copy of the metastore, and survive a restart.

        One that cannot be learned just now is left out.
        """

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def lock_definitions(self) -> None:
        """Keep every other Headrace process from running DDL until this transaction ends."""

    @abstractmethod
    def lend(self) -> AbstractContextManager[Any]:
        """Hand the connection to a user's code, which cannot end the open transaction.

        Raises `TransactionEnded` on leaving if the transaction can no longer commit all that they wrote.
        """

    @abstractmethod
    def misuse(self, error: BaseException) -> "TransactionEnded | None":
        """`error` as a `TransactionEnded`, if it came of trying to end or go on with a lent transaction."""

    @abstractmethod
    def terminate_others(self, prefix: str, spare: Collection[str]) -> list[str]:
        """End the open transactions of clients named `prefix...` that are not in `spare`; name them."""

    @abstractmethod
    def interrupt(self) -> None:
        """From any thread: make the statement in progress fail. Does not block."""


class TransactionEnded(HeadraceError):
    """A user's code ended or broke the transaction that it was lent."""
