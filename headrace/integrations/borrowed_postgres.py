"""The metastore on a borrowed PostgreSQL connection. Every setting ends with its transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace_checkpoint import TransactionEnded, Unavailable
from headrace_checkpoint.databases.postgres import BEGIN_WRITING, GUARD_SIGNS, OPEN_GUARD, Postgres, by_state
from headrace_checkpoint.databases.postgres_login import login_failure

from .borrowed import Borrowed
from .link import driver_error, ended

# No such user, password or database.
_LOGIN_STATES = ("28", "3D")
# A failed transaction, none at all, and a savepoint that has gone with an earlier one.
_ENDED_STATES = ("25P02", "25P01", "3B001")


class BorrowedPostgres(Borrowed, Postgres):
    _encoding: str | None = None

    @contextmanager
    def _transaction(self, read_only: bool) -> Iterator[None]:
        has_connected = False
        try:
            with self.link.transaction():
                has_connected = True
                self._set_up(read_only)
                yield
        except Exception as error:
            # asyncpg's errors at connecting are neither wrapped nor of one class.
            if has_connected or self.link.is_busy(error):
                raise
            cause = driver_error(error) if isinstance(error, self.link.error) else error
            is_mistake = _state(cause).startswith(_LOGIN_STATES) or isinstance(cause, TypeError)
            raise login_failure(str(cause) or repr(cause), self.label, is_mistake=is_mistake) from None

    def _set_up(self, read_only: bool) -> None:
        if read_only or not self.keeps_isolation:
            self.run(
                f"SET TRANSACTION ISOLATION LEVEL {'REPEATABLE READ' if read_only else 'READ COMMITTED'}"
            )
        if not read_only:
            # By this name the others end the transaction of a pipeline that is frozen.
            naming = f"{BEGIN_WRITING}, set_config('application_name', ?, true)"
            self.run(naming, (self._parameters["application_name"],))

    def _server_encoding(self) -> str:
        self._encoding = self._encoding or str(self.rows("SELECT current_setting('server_encoding')")[0][0])
        return self._encoding

    @contextmanager
    def _unless_withheld(self) -> Iterator[None]:
        self.run("SAVEPOINT headrace_home")
        try:
            yield
        except self.link.error as error:
            if not _state(driver_error(error)).startswith(("42", "0A")):
                raise
            self.run("ROLLBACK TO headrace_home")
        self.run("RELEASE headrace_home")

    def outage(self, error: BaseException) -> Unavailable | None:
        if not isinstance(error, self.link.error):
            return None
        cause = driver_error(error)
        return by_state(_state(cause), cause, self.label) or self._layer_outage(error)

    @contextmanager
    def lend(self) -> Iterator[Any]:
        self.run(OPEN_GUARD)
        try:
            yield self.link
            self.run("CLOSE headrace_guard")
        except self.link.error as error:
            if misuse := self.misuse(error):
                raise misuse from error
            raise

    def misuse(self, error: BaseException) -> TransactionEnded | None:
        cause = driver_error(error)
        is_ours = _state(cause) in _ENDED_STATES or any(sign in str(cause) for sign in GUARD_SIGNS)
        return (
            ended()
            if self.link.is_misuse(error) or (isinstance(error, self.link.error) and is_ours)
            else None
        )


def _state(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""
