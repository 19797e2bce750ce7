"""A sink's own note of which table or folder an ingest stores into. All runs in the caller's transaction."""

from typing import Any

from headrace_checkpoint.databases.base import Database

from .key_versions import rename_versions
from .routes import OF_ROUTE
from .schemas import ascii_json


class IngestRoute(str):
    """An ingest's name, as the sink of one of its routes gets it.

    Given this, the functions below go by that route. So a sink need not know whether it is routed.
    """

    route: str

    @classmethod
    def of(cls, ingest: str, route: str) -> "IngestRoute":
        name = cls(ingest)
        name.route = route
        return name


def _of_route(database: Database, column: str, ingest: IngestRoute) -> Any:
    if database.views:  # Format 1 had no routes.
        return None
    rows = database.rows(f"SELECT {column} FROM headrace_routes {OF_ROUTE}", (str(ingest), ingest.route))
    return rows[0][0] if rows else None


def read_binding(database: Database, ingest: str) -> str | None:
    """None if the ingest has no checkpoint, or has not been attached since format 1."""
    if isinstance(ingest, IngestRoute):
        binding: str | None = _of_route(database, "binding", ingest)
        return binding
    rows = database.rows("SELECT binding FROM headrace_ingests WHERE ingest = ?", (ingest,))
    return rows[0][0] if rows else None


def write_binding(database: Database, ingest: str, binding: str) -> None:
    """It is JSON. Waits for the ingest's other publishes in flight, so call it only on a change."""
    if isinstance(ingest, IngestRoute):
        query = f"UPDATE headrace_routes SET binding = ? {OF_ROUTE}"
        database.run(query, (ascii_json(binding), str(ingest), ingest.route))
        return
    database.run("UPDATE headrace_ingests SET binding = ? WHERE ingest = ?", (ascii_json(binding), ingest))


def has_published(database: Database, ingest: str) -> bool:
    """Whether the checkpoint relies on its destination.

    It does from its first publish on, until all its partitions are reset or the destination is adopted.
    """
    if isinstance(ingest, IngestRoute) and not _of_route(database, "has_published", ingest):
        return False
    query = "SELECT 1 FROM headrace_positions WHERE ingest = ? AND moved_at IS NOT NULL LIMIT 1"
    return bool(database.rows(query, (ingest,)))


def rename_destination(database: Database, old: str, new: str) -> None:
    """Follow a table or folder to its new name, with its schema, key versions and staged files."""
    if database.rows("SELECT 1 FROM headrace_schemas WHERE destination = ?", (old,)):
        database.run("DELETE FROM headrace_schemas WHERE destination = ?", (new,))
    rename_versions(database, old, new)
    for table in ("headrace_schemas", "headrace_staged_files"):
        database.run(f"UPDATE {table} SET destination = ? WHERE destination = ?", (new, old))
