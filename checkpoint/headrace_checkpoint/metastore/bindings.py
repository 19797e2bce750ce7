"""A sink's own note of which table or folder an ingest stores into. All runs in the caller's transaction."""

from headrace_checkpoint.databases.base import Database

from .key_versions import rename_versions
from .schemas import ascii_json


def read_binding(database: Database, ingest: str) -> str | None:
    """None if the ingest has no checkpoint, or has not been attached since format 1."""
    rows = database.rows("SELECT binding FROM headrace_ingests WHERE ingest = ?", (ingest,))
    return rows[0][0] if rows else None


def write_binding(database: Database, ingest: str, binding: str) -> None:
    """It is JSON. Waits for the ingest's other publishes in flight, so call it only on a change."""
    database.run("UPDATE headrace_ingests SET binding = ? WHERE ingest = ?", (ascii_json(binding), ingest))


def has_published(database: Database, ingest: str) -> bool:
    """Whether the checkpoint relies on its destination.

    It does from its first publish on, until all its partitions are reset or the destination is adopted.
    """
    query = "SELECT 1 FROM headrace_positions WHERE ingest = ? AND moved_at IS NOT NULL LIMIT 1"
    return bool(database.rows(query, (ingest,)))


def rename_destination(database: Database, old: str, new: str) -> None:
    """Follow a table or folder to its new name, with its schema, key versions and staged files."""
    if database.rows("SELECT 1 FROM headrace_schemas WHERE destination = ?", (old,)):
        database.run("DELETE FROM headrace_schemas WHERE destination = ?", (new,))
    rename_versions(database, old, new)
    for table in ("headrace_schemas", "headrace_staged_files"):
        database.run(f"UPDATE {table} SET destination = ? WHERE destination = ?", (new, old))
