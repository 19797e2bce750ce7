"""Chooses the database for a URL."""

from headrace_checkpoint.errors import ConfigError

from .base import ANY_CLIENT, Database


def open_database(url: str, *, client: str = ANY_CLIENT) -> Database:
    """The database at `url`, not yet connected. `client` is the name by which its server knows us."""
    scheme = url.partition("://")[0].lower()
    if scheme == "sqlite":
        from .sqlite import Sqlite

        return Sqlite(url)
    if scheme in ("postgresql", "postgres"):
        try:
            from .postgres import Postgres
        except ImportError as error:
            raise ConfigError("PostgreSQL needs psycopg: pip install 'headrace[postgres]'") from error
        return Postgres(url, client)
    raise ConfigError("a database URL starts with sqlite:///file.db or postgresql://user@host/database")
