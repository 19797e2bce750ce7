"""Tells a metastore that is a SQLAlchemy engine or a Django database from a plain URL, and opens it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any
from urllib.parse import quote

from headrace_checkpoint import ConfigError, Database

from .borrowed import Borrowed, BorrowedSqlite

# Whether each is async. psycopg has one name for both.
_DRIVERS = {
    "postgresql+psycopg": None,
    "postgresql+psycopg_async": True,
    "postgresql+asyncpg": True,
    "sqlite+pysqlite": False,
    "sqlite+aiosqlite": True,
}
_LIBPQ_KEYS = (
    "host",
    "port",
    "options",
    "service",
    "passfile",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
)


@dataclass(frozen=True, slots=True)
class Layer:
    """`given` is an engine or a URL. `url` is the plain one of that database, for commands and labels."""

    given: Any = field(repr=False)
    url: str = field(repr=False)
    is_async: bool

    def open(self, client: str) -> Database:
        """Call it on the event loop. It connects on first use."""
        database: Borrowed
        if self.url.startswith("sqlite:"):
            database = BorrowedSqlite(self.url)
        else:
            from .borrowed_postgres import BorrowedPostgres

            database = BorrowedPostgres(self.url, client)
        if alias := _django_alias(self.given):
            from .django import DjangoLink

            database.borrow(DjangoLink(alias))
        else:
            from .sqlalchemy import open_link

            database.borrow(open_link(self.given, is_async=self.is_async))
        return database


def plain_url(metastore: object) -> Any:
    """The URL by which Headrace's own connections reach it. What is no layer is returned as it is."""
    if alias := _django_alias(metastore):
        with _importing("django"):
            from .django import url_of
        return url_of(alias)
    if (url := _sqlalchemy_url(metastore)) is None:
        return metastore
    if url.get_backend_name() == "sqlite":
        is_file = url.database not in (None, "", ":memory:") and url.query.get("mode") != "memory"
        path = url.database.removeprefix("file:") if is_file and "uri" in url.query else url.database
        return f"sqlite:///{quote(path) if is_file else ':memory:'}"
    query = {"sslmode" if key == "ssl" else key: value for key, value in url.query.items()}
    pairs = [f"{key}={quote(query[key])}" for key in _LIBPQ_KEYS if isinstance(query.get(key), str)]
    bare = url.set(drivername="postgresql", query={}).render_as_string(hide_password=False)
    return f"{bare}?{'&'.join(pairs)}" if pairs else bare


def find_layer(metastore: object, *, is_async: bool) -> Layer | None:
    """The layer for a handler that `is_async` or not, or None for a plain URL."""
    if _django_alias(metastore):
        if is_async:
            raise ConfigError(
                "Django's async ORM runs on another connection, outside the checkpoint's transaction. Make "
                "the handler a plain `def`."
            )
    elif (url := _sqlalchemy_url(metastore)) is None:
        return None
    else:
        is_url = isinstance(metastore, str)
        engine_is_async = _DRIVERS[url.drivername] if is_url else hasattr(metastore, "sync_engine")
        if engine_is_async not in (None, is_async):
            kind, handler = ("an async", "an `async def`") if engine_is_async else ("a sync", "a plain `def`")
            raise ConfigError(f"the metastore is {kind} engine, so the handler must be {handler}")
        with _importing("sqlalchemy"):
            import_module(
                url.drivername.partition("+")[2].removesuffix("_async").replace("pysqlite", "sqlite3")
            )
    return Layer(metastore, plain_url(metastore), is_async)


def _django_alias(metastore: object) -> str | None:
    if isinstance(metastore, str) and metastore.startswith("django://"):
        return metastore.removeprefix("django://").strip("/") or "default"
    return None


def _sqlalchemy_url(metastore: object) -> Any:
    engine = getattr(metastore, "sync_engine", metastore)
    if "sqlalchemy" in sys.modules and isinstance(engine, sys.modules["sqlalchemy"].Engine):
        url = engine.url.set(drivername=f"{engine.dialect.name}+{engine.dialect.driver}")
    elif isinstance(metastore, str) and metastore.startswith(("postgresql+", "sqlite+")):
        with _importing("sqlalchemy"):
            from sqlalchemy import exc, make_url
        try:
            url = make_url(metastore)
        except (exc.ArgumentError, ValueError):
            raise ConfigError("SQLAlchemy cannot read the metastore's URL. Check its spelling.") from None
    elif metastore is None or isinstance(metastore, str):
        return None
    else:
        raise ConfigError(f"metastore takes a URL or a SQLAlchemy engine, not a {type(metastore).__name__}")
    if url.drivername not in _DRIVERS:
        raise ConfigError(f"the metastore cannot use {url.drivername}. Choose from: {', '.join(_DRIVERS)}.")
    return url


@contextmanager
def _importing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or extra).partition(".")[0]
        package = f"'headrace[{extra}]'" if missing == extra else missing
        raise ConfigError(f"this metastore needs {missing}: pip install {package}") from error
