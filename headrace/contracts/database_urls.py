"""Checks the URL of a database."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from headrace_checkpoint import ConfigError, UnknownOption, open_database

from .options import suggest


def absolute_database_url(url: str, *, beside: Sequence[str] = ()) -> str:
    """Check a database URL, and make it independent of the working directory."""
    try:
        database = open_database(url)
    except UnknownOption as error:
        known = [*beside, *error.known]
        raise ConfigError(f"{error}. {suggest(error.name, known) if known else ''}".strip()) from None
    path: Path | None = getattr(database, "path", None)
    return url if path is None else f"sqlite:///{quote(str(path))}"
