"""What all pipelines have agreed about a destination's schema. All runs in the caller's transaction."""

import json

from headrace_checkpoint.databases.base import Database


def read_definition(database: Database, destination: str) -> str | None:
    rows = database.rows("SELECT definition FROM headrace_schemas WHERE destination = ?", (destination,))
    return rows[0][0] if rows else None


def write_definition(database: Database, destination: str, definition: str) -> None:
    """Hold `lock_definitions` from before the read that this definition is based on."""
    database.run(
        """INSERT INTO headrace_schemas (destination, definition) VALUES (?, ?)
        ON CONFLICT (destination) DO UPDATE SET definition = excluded.definition""",
        (destination, ascii_json(definition)),
    )


def lock_definition(database: Database, destination: str) -> None:
    """Keep others from changing it, and from publishing a stage for the destination."""
    database.lock_definitions()
    database.run("UPDATE headrace_schemas SET stages = stages WHERE destination = ?", (destination,))


def ascii_json(document: str) -> str:
    """The same JSON in characters that any database's encoding has."""
    return json.dumps(json.loads(document))
