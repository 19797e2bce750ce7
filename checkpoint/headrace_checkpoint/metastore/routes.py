"""Which values own which table or folder in a routed ingest. All runs in the caller's transaction.

Rows go by the ingest's id, and outlive a deleted checkpoint as the tables do. So an ingest that is made
anew gives each value the name that it had.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from headrace_checkpoint.databases.base import Database

from .key_versions import copy_versions

_OF_INGEST = "WHERE ingest_id = (SELECT id FROM headrace_ingests WHERE ingest = ?)"
OF_ROUTE = f"{_OF_INGEST} AND name = ?"
# Ends the label of a routed ingest's destination.
ROUTED = " (routed)"


class StoredRoute(NamedTuple):
    """`values` is a JSON array, and `options` are the format's defaults for its sink.

    `destination` is the label of that sink, from when it was first attached.
    """

    name: str
    values: str
    options: Mapping[str, Any]
    destination: str | None = None


class StoredRoutes:
    def __init__(self, database: Database, ingest: str) -> None:
        self._database = database
        self._ingest = ingest

    def read(self) -> list[StoredRoute]:
        """By name."""
        query = f"SELECT name, route_values, options, destination FROM headrace_routes {_OF_INGEST}"
        rows = sorted(self._database.rows(query, (self._ingest,)))
        return [
            StoredRoute(name, values, json.loads(options), label) for name, values, options, label in rows
        ]

    def bindings(self) -> list[str]:
        query = f"SELECT binding FROM headrace_routes {_OF_INGEST} AND binding IS NOT NULL"
        return [binding for (binding,) in self._database.rows(query, (self._ingest,))]

    def owners(self, template: str) -> list[tuple[str, str]]:
        """The names and values of every ingest that has had this template, also of deleted ones."""
        query = "SELECT DISTINCT name, route_values FROM headrace_routes WHERE template = ?"
        return sorted(self._database.rows(query, (json.dumps(template),)))

    def add(self, template: str, route: StoredRoute) -> None:
        """Hold `lock_definitions` from before the reads that its name is based on."""
        self._database.run(
            """INSERT INTO headrace_routes (ingest_id, name, template, route_values, options, has_published)
            SELECT id, ?, ?, ?, ?, 0 FROM headrace_ingests WHERE ingest = ?""",
            (route.name, json.dumps(template), route.values, json.dumps(route.options), self._ingest),
        )

    def set_options(self, name: str, options: Mapping[str, Any]) -> None:
        query = f"UPDATE headrace_routes SET options = ? {OF_ROUTE}"
        self._database.run(query, (json.dumps(options), self._ingest, name))

    def relabel(self, name: str, template: str, destination: str) -> None:
        query = f"UPDATE headrace_routes SET template = ?, destination = ? {OF_ROUTE}"
        self._database.run(query, (json.dumps(template), destination, self._ingest, name))

    def note_published(self, names: Collection[str]) -> None:
        """In the transaction that publishes rows of these routes. Only a route's first takes a lock."""
        query = f"SELECT name FROM headrace_routes {_OF_INGEST} AND has_published = 0"
        first = sorted(name for (name,) in self._database.rows(query, (self._ingest,)) if name in names)
        query = f"UPDATE headrace_routes SET has_published = 1 {OF_ROUTE}"
        self._database.run_many(query, ((self._ingest, name) for name in first))

    def forget_published(self) -> None:
        """Once the checkpoint relies on no destination: after a reset, or when they were adopted."""
        query = f"""UPDATE headrace_routes SET has_published = 0 {_OF_INGEST} AND has_published = 1
            AND NOT EXISTS (SELECT 1 FROM headrace_positions WHERE ingest = ? AND moved_at IS NOT NULL)"""
        self._database.run(query, (self._ingest, self._ingest))

    def with_stages(self) -> list[str]:
        """The names of those that have a stage to commit or to discard."""
        query = f"""SELECT name FROM headrace_routes {_OF_INGEST}
            AND destination IN (SELECT destination FROM headrace_staged_files)"""
        return [name for (name,) in self._database.rows(query, (self._ingest,))]


def copy_routes(old: Database, new: Database, ingest: str) -> None:
    """Into another metastore, with the schemas of their destinations."""
    columns = "ingest_id, name, template, route_values, options, destination, binding, has_published"
    new.run(f"DELETE FROM headrace_routes {_OF_INGEST}", (ingest,))  # From a time when it was here before.
    new.run_many(
        f"INSERT INTO headrace_routes ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        old.rows(f"SELECT {columns} FROM headrace_routes {_OF_INGEST}", (ingest,)),
    )
    query = f"""SELECT destination, definition, stages FROM headrace_schemas
        WHERE destination IN (SELECT destination FROM headrace_routes {_OF_INGEST})"""
    new.run_many(
        """INSERT INTO headrace_schemas (destination, definition, stages) VALUES (?, ?, ?)
        ON CONFLICT DO NOTHING""",
        old.rows(query, (ingest,)),
    )
    for (destination,) in old.rows(f"SELECT destination FROM headrace_routes {_OF_INGEST}", (ingest,)):
        copy_versions(old, destination, new, destination)
