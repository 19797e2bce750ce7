"""What the metastore needs from a connection that belongs to the user's own database layer."""

import os
import socket
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

from headrace_checkpoint import TransactionEnded


class Result(NamedTuple):
    rowcount: int
    rows: list[tuple[Any, ...]]


class Link(ABC):
    """For one thread. Statements have `?` placeholders, and run inside `transaction`."""

    error: type[Exception]

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit on leaving, or roll back on an exception."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Result: ...

    @abstractmethod
    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def driver(self) -> Any:
        """The driver's own connection, inside a transaction. Otherwise it may be None."""

    @abstractmethod
    def is_lost(self, error: BaseException) -> bool:
        """Whether this error of the layer says that there is no connection."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def session(self) -> AbstractContextManager[Any]:
        """A plain handler's second argument. Leaving writes what is pending, or raises `TransactionEnded`."""

    def async_session(self) -> AbstractAsyncContextManager[Any]:
        """The same for an `async def` handler, on the event loop."""
        raise NotImplementedError

    def attempt(self) -> AbstractContextManager[object]:
        """Around calls of the handler that an exception undoes together."""
        return nullcontext()

    def is_busy(self, error: BaseException) -> bool:
        """Whether it says that the pool has no connection to spare."""
        return False

    def is_misuse(self, error: BaseException) -> bool:
        """Whether it says that a handler tried to end its transaction, or went on after it had failed."""
        return False

    def authorize(self, callback: Callable[..., int] | None) -> None:
        self.driver().set_authorizer(callback)

    def interrupt(self) -> None:
        """From any thread: make the statement in progress fail."""
        with suppress(Exception):  # It may be closed at any moment.
            if isinstance(driver := self.driver(), sqlite3.Connection):
                driver.interrupt()
            elif driver is not None:
                # A cancel request needs a server that answers; shutting the socket does not.
                with socket.socket(fileno=os.dup(driver.fileno())) as line:
                    line.shutdown(socket.SHUT_RDWR)


def ended() -> TransactionEnded:
    return TransactionEnded(
        "the handler tried to end its transaction, or went on after a database error. Remove its begin, "
        "commit, rollback or close: returning commits, and raising rolls back. To go on after an error, use "
        "a savepoint."
    )


def driver_error(error: BaseException) -> BaseException:
    """SQLAlchemy and Django wrap it."""
    return getattr(error, "orig", None) or error.__cause__ or error
