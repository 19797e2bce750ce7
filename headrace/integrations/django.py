"""One of Django's databases. Django gives each thread a connection, so the ORM in a handler finds ours."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from urllib.parse import quote

import django
from django import db
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from headrace.contracts.options import suggest
from headrace_checkpoint import ConfigError

from .link import Link, Result, driver_error, ended

_SSL_OPTIONS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "service", "passfile", "options")


def url_of(alias: str) -> str:
    """That database's plain URL."""
    _set_up()
    if alias not in settings.DATABASES:
        raise ConfigError(f"Django's DATABASES has no {alias!r}. {suggest(alias, settings.DATABASES)}")
    connection = db.connections[alias]
    given = connection.settings_dict
    if not given["AUTOCOMMIT"]:
        raise ConfigError(f"Django would never commit on {alias!r}. Remove AUTOCOMMIT from its settings.")
    if connection.vendor == "sqlite":
        name = ":memory:" if connection.is_in_memory_db() else quote(str(given["NAME"]), safe="/")
        return f"sqlite:///{name}"
    if connection.vendor != "postgresql":
        raise ConfigError(f"Django's database {alias!r} is {connection.vendor}. Use PostgreSQL or SQLite.")
    user, password, host, name = (
        quote(given[key] or "", safe="") for key in ("USER", "PASSWORD", "HOST", "NAME")
    )
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    port = f":{given['PORT']}" if given["PORT"] else ""
    query = "&".join(f"{key}={quote(str(v))}" for key, v in given["OPTIONS"].items() if key in _SSL_OPTIONS)
    return f"postgresql://{login}{host}{port}/{name}?{query}"


def _set_up() -> None:
    try:
        if not apps.ready:
            django.setup()
    except ImproperlyConfigured as error:
        raise ConfigError(f"Django is not configured. Set DJANGO_SETTINGS_MODULE. It says: {error}") from None


class DjangoLink(Link):
    error = db.Error

    def __init__(self, alias: str) -> None:
        _set_up()
        self._alias = alias
        self._driver: Any = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        connection = db.connections[self._alias]
        try:
            with transaction.atomic(self._alias, durable=True):
                self._driver = connection.connection
                yield
                self._require_intact()
        except BaseException:
            connection.close()  # No request ends here, so Django would keep a broken connection for good.
            raise
        finally:
            self._driver = None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Result:
        with db.connections[self._alias].cursor() as cursor:
            cursor.execute(sql.replace("?", "%s"), tuple(parameters) or None)
            rows = list(map(tuple, cursor.fetchall())) if cursor.description else []
            return Result(cursor.rowcount, rows)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with db.connections[self._alias].cursor() as cursor:
            cursor.executemany(sql.replace("?", "%s"), rows)

    def driver(self) -> Any:
        return self._driver

    def is_lost(self, error: BaseException) -> bool:
        if not isinstance(error, db.Error):
            return False
        cause = driver_error(error)
        has_no_code = not (getattr(cause, "sqlstate", None) or hasattr(cause, "sqlite_errorcode"))
        is_closed = getattr(self._driver, "closed", False)
        return bool(is_closed) or (has_no_code and isinstance(error, db.OperationalError | db.InterfaceError))

    def is_misuse(self, error: BaseException) -> bool:
        return isinstance(error, transaction.TransactionManagementError)

    def authorize(self, callback: Any) -> None:
        with suppress(self._driver.ProgrammingError):  # The handler has closed it.
            super().authorize(callback)

    def close(self) -> None:
        db.connections.close_all()  # This thread's, with any that the handler opened to other databases.

    def attempt(self) -> AbstractContextManager[object]:
        # Django's own savepoint, so that it also forgets the `on_commit` hooks of an attempt that fails.
        scope: AbstractContextManager[object] = transaction.atomic(self._alias)
        return scope

    @contextmanager
    def session(self) -> Iterator[Any]:
        yield db.connections[self._alias]
        self._require_intact()

    def _require_intact(self) -> None:
        """After an error that was swallowed, `atomic` would roll back and say nothing."""
        if transaction.get_rollback(self._alias):
            raise ended()
