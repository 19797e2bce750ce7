"""Giving an ingest another name, or another metastore. Its runners must have stopped."""

import json
from collections.abc import Mapping

from headrace_checkpoint.databases.base import Database
from headrace_checkpoint.errors import ConfigError

from .homes import LEAVING
from .key_versions import copy_versions
from .metastore import Metastore
from .routes import ROUTED, copy_routes

# With the columns that a move copies. An `id` that only numbers the rows is given anew.
_OF_AN_INGEST = {
    "headrace_ingests": "id, epoch, identity, topics, binding, started_from, truncations, has_transform, "
    "first_name, has_text_keys",
    "headrace_positions": "part, position, moved_at, mark",
    "headrace_sequences": "part, block, bitmap",
    "headrace_history": "at, act, detail",
    "headrace_dead_letters": "at, topic, topic_id, part, position, cause, payload, key, timestamp_ms, "
    "headers, writer_schema, had_transform",
    "headrace_decisions": "runner, number, at, current_count, target_count, reasons, figures",
    "headrace_staged_files": "destination, name, target, state, owner, at, number",
    "headrace_outbox": "epoch, target, number, key, payload, headers",
    "headrace_relays": "epoch, target, stored, relayed, mark, owner, owned_at, created_at",
}
_NUMBERED = ("headrace_history", "headrace_dead_letters")
_PAGE_ROWS = 100


def rename(metastore: Metastore, old: str, new: str) -> None:
    database = metastore.database
    with database.transaction():
        database.rows("SELECT 1 FROM headrace_ingests WHERE ingest = ? {lock}", (old,))
        if database.rows("SELECT 1 FROM headrace_ingests WHERE ingest = ?", (new,)):
            raise ConfigError(f"there is an ingest named {new!r} already. Delete it, or choose another name.")
        database.run("DELETE FROM headrace_heartbeats WHERE ingest = ?", (old,))
        for table in _OF_AN_INGEST:
            database.run(f"UPDATE {table} SET ingest = ? WHERE ingest = ?", (new, old))
        database.run("UPDATE headrace_key_origins SET ingest = ? WHERE ingest = ?", (new, old))
        database.run(
            "UPDATE headrace_ingests SET first_name = coalesce(first_name, ?) WHERE ingest = ?", (old, new)
        )
        metastore.history.record(new, "rename", {"from": old})


def move(old: Metastore, new: Metastore, ingest: str, *, label: str, new_label: str) -> None:
    """The labels are those of its destination, before and after. If it is cut short, run it again."""
    ours = next(writer.id for writer in old.writers() if writer.ingest == ingest)
    theirs = next((writer.id for writer in new.writers() if writer.ingest == ingest), None)
    if theirs not in (None, ours):
        raise ConfigError(f"{new.database.label} has another ingest named {ingest!r}. Rename one of the two.")
    if theirs and _homes(old) == _homes(new):
        raise ConfigError(f"the checkpoint is in {new.database.label} already. Name another metastore.")
    # First, so that the two never both pass for the original.
    with old.database.transaction():
        query = "UPDATE headrace_ingests SET home = ? WHERE ingest = ?"
        old.database.run(query, (json.dumps({LEAVING: new.database.label}), ingest))
    with old.database.transaction():
        old.database.rows("SELECT 1 FROM headrace_ingests WHERE ingest = ? {lock}", (ingest,))
        if theirs is None:
            with new.database.transaction():
                _copy(old.database, new.database, ingest, label, new_label)
                new.history.record(ingest, "move", {"from": old.database.label})
        for table in (*_OF_AN_INGEST, "headrace_heartbeats"):
            old.database.run(f"DELETE FROM {table} WHERE ingest = ?", (ingest,))
        old.history.record(ingest, "move", {"to": new.database.label})


def _homes(metastore: Metastore) -> Mapping[str, str]:
    with metastore.database.transaction(read_only=True):
        return metastore.database.home()


def _copy(old: Database, new: Database, ingest: str, label: str, new_label: str) -> None:
    for table, columns in _OF_AN_INGEST.items():
        insert = f"INSERT INTO {table} (ingest, {columns}) VALUES (?{', ?' * (columns.count(',') + 1)})"
        if table not in _NUMBERED:
            new.run_many(
                insert, old.rows(f"SELECT ingest, {columns} FROM {table} WHERE ingest = ?", (ingest,))
            )
            continue
        query = f"SELECT id, ingest, {columns} FROM {table} WHERE ingest = ? AND id > ? ORDER BY id LIMIT ?"
        after = 0
        while page := old.rows(query, (ingest, after, _PAGE_ROWS)):
            new.run_many(insert, (row[1:] for row in page))
            after = page[-1][0]
    new.run_many(
        "INSERT INTO headrace_schemas (destination, definition, stages) VALUES (?, ?, ?) ON CONFLICT DO "
        "NOTHING",
        old.rows(
            "SELECT CAST(? AS TEXT), definition, stages FROM headrace_schemas WHERE destination = ?",
            (new_label, label),
        ),
    )
    if label.endswith(ROUTED):
        copy_routes(old, new, ingest)
        new_label = new_label.removesuffix(ROUTED) + ROUTED
    else:
        copy_versions(old, label, new, new_label)
        new.run("UPDATE headrace_staged_files SET destination = ? WHERE ingest = ?", (new_label, ingest))
    [(identity,)] = new.rows("SELECT identity FROM headrace_ingests WHERE ingest = ?", (ingest,))
    facts = map(json.dumps, ({**json.loads(identity), "destination": new_label}, new.home()))
    query = "UPDATE headrace_ingests SET identity = ?, home = ? WHERE ingest = ?"
    new.run(query, (*facts, ingest))
