"""The metastore's own tables, the version of their format, and the migrations between versions."""

import json
import secrets
from collections import Counter
from typing import NamedTuple

from headrace_checkpoint.databases.base import Database
from headrace_checkpoint.errors import ConfigError

from .heartbeats import STALE_AFTER_S, Heartbeats
from .key_versions import migrate_versions

VERSION = 2

# Format 1, which a new metastore also starts from. Times are seconds since 1970, by the database's clock.
_TABLES = (
    "headrace_version (version INTEGER NOT NULL)",
    """headrace_ingests (
        ingest TEXT PRIMARY KEY, epoch TEXT NOT NULL, identity TEXT NOT NULL, topics TEXT NOT NULL)""",
    """headrace_positions (
        ingest TEXT NOT NULL, part TEXT NOT NULL, position TEXT NOT NULL, published_at DOUBLE PRECISION,
        PRIMARY KEY (ingest, part))""",
    """headrace_sequences (
        ingest TEXT NOT NULL, part TEXT NOT NULL, block BIGINT NOT NULL, bits {bytes} NOT NULL,
        PRIMARY KEY (ingest, part, block))""",
    """headrace_history (
        id {serial}, ingest TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, act TEXT NOT NULL,
        detail TEXT NOT NULL)""",
    """headrace_dead_letters (
        id {serial}, ingest TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, topic TEXT NOT NULL,
        topic_id TEXT NOT NULL, part TEXT NOT NULL, position TEXT NOT NULL, cause TEXT NOT NULL,
        payload {bytes}, key {bytes}, timestamp_ms BIGINT, headers TEXT NOT NULL, writer_schema TEXT)""",
    """headrace_heartbeats (
        ingest TEXT NOT NULL, runner TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, protocol INTEGER NOT NULL,
        pipelines TEXT NOT NULL, figures TEXT NOT NULL, PRIMARY KEY (ingest, runner))""",
    """headrace_decisions (
        ingest TEXT NOT NULL, runner TEXT NOT NULL, number BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL,
        current_count INTEGER NOT NULL, target_count INTEGER NOT NULL, reasons TEXT NOT NULL,
        figures TEXT NOT NULL, PRIMARY KEY (ingest, runner, number))""",
    """headrace_staged_files (
        destination TEXT NOT NULL, name TEXT NOT NULL, target TEXT NOT NULL, state TEXT NOT NULL,
        ingest TEXT NOT NULL, owner TEXT NOT NULL, at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (destination, name))""",
    "headrace_schemas (destination TEXT PRIMARY KEY, definition TEXT NOT NULL)",
    """headrace_key_versions (
        destination TEXT NOT NULL, digest TEXT NOT NULL, version TEXT NOT NULL,
        PRIMARY KEY (destination, digest))""",
)


class _Column(NamedTuple):
    table: str
    name: str
    type: str


class _Renamed(NamedTuple):
    table: str
    old: str
    new: str


_ADDED_TABLES = (
    """headrace_outbox (
        ingest TEXT NOT NULL, epoch TEXT NOT NULL, target TEXT NOT NULL, number BIGINT NOT NULL, key {bytes},
        payload {bytes}, headers TEXT NOT NULL, PRIMARY KEY (ingest, epoch, target, number))""",
    """headrace_relays (
        ingest TEXT NOT NULL, epoch TEXT NOT NULL, target TEXT NOT NULL, stored BIGINT NOT NULL,
        relayed BIGINT NOT NULL, mark TEXT NOT NULL, owner TEXT NOT NULL, owned_at DOUBLE PRECISION NOT NULL,
        created_at DOUBLE PRECISION NOT NULL, PRIMARY KEY (ingest, epoch, target))""",
    """headrace_key_origins (
        id {serial}, destination TEXT NOT NULL, part TEXT NOT NULL, log_id TEXT NOT NULL,
        ingest TEXT NOT NULL, epoch TEXT NOT NULL, note TEXT,
        UNIQUE (destination, part, log_id, ingest, epoch))""",
    # `deleted_at` is in minutes. In SQLite only the word INTEGER makes the slot the row's own id.
    """headrace_key_versions (
        slot {rowid} PRIMARY KEY, origin INTEGER NOT NULL, deleted_at INTEGER, version {bytes} NOT NULL)""",
    """headrace_routes (
        ingest_id TEXT NOT NULL, name TEXT NOT NULL, template TEXT NOT NULL, route_values TEXT NOT NULL,
        options TEXT NOT NULL, destination TEXT, binding TEXT, has_published INTEGER NOT NULL,
        PRIMARY KEY (ingest_id, name))""",
)
_ADDED = (
    _Column("headrace_ingests", "id", "TEXT"),
    _Column("headrace_ingests", "home", "TEXT"),
    _Column("headrace_ingests", "binding", "TEXT"),
    _Column("headrace_ingests", "started_from", "TEXT"),
    _Column("headrace_ingests", "truncations", "TEXT"),
    _Column("headrace_ingests", "has_transform", "INTEGER"),
    _Column("headrace_ingests", "first_name", "TEXT"),
    _Column("headrace_ingests", "has_text_keys", "INTEGER"),
    _Column("headrace_positions", "mark", "TEXT"),
    _Column("headrace_schemas", "stages", "BIGINT"),
    _Column("headrace_schemas", "compactor", "TEXT"),
    _Column("headrace_schemas", "compacting_at", "DOUBLE PRECISION"),
    _Column("headrace_staged_files", "number", "BIGINT"),
    _Column("headrace_staged_files", "published_at", "DOUBLE PRECISION"),
    _Column("headrace_dead_letters", "had_transform", "INTEGER"),
)
# A runner of format 1 checks the version only as it starts. It names the first column in every publish and
# the second in every load, so one that was frozen during the migration stops when it wakes.
_RENAMED = (
    _Renamed("headrace_positions", "published_at", "moved_at"),
    _Renamed("headrace_sequences", "bits", "bitmap"),
)
_INDEXES = (
    "headrace_dead_letters_by_id ON headrace_dead_letters (ingest, id)",
    "headrace_dead_letters_by_position ON headrace_dead_letters (ingest, part, position)",
    "headrace_deleted_keys ON headrace_key_versions (origin, deleted_at) WHERE deleted_at IS NOT NULL",
)
_OLD_VERSIONS = "headrace_key_versions_1"
# No destination may take one of these.
RESERVED_NAMES = frozenset(definition.split()[0] for definition in (*_TABLES, *_ADDED_TABLES, *_INDEXES))


def mint_id() -> str:
    return secrets.token_hex(8)


def stored_version(database: Database) -> int | None:
    """The format that the tables have, or None if there are none. Refuses one that is newer than ours.

    From here on, queries see an older format as if it were ours, so that looking needs no migration.
    """
    if not database.has_table("headrace_version"):
        return None
    [(version,)] = database.rows("SELECT version FROM headrace_version")
    if version > VERSION:
        raise ConfigError(
            f"the metastore in {database.label} has format version {version}, and this Headrace knows "
            f"only up to {VERSION}. Upgrade Headrace; nothing was changed."
        )
    database.views = _views_of_format_1() if version == 1 else {}
    return int(version)


def install(database: Database) -> None:
    """Create the tables, or migrate them to our format. Safe beside other processes doing the same."""
    with database.transaction(read_only=True):
        found = stored_version(database)
    if found == VERSION:
        return  # Without a lock or any DDL, so a role that may not create tables can run.
    if found is not None:
        _clear_old_runners(database)
    with database.transaction():
        database.lock_definitions()
        if (found := stored_version(database)) is None:
            database.check_creatable()
            for table in _TABLES:
                database.run(f"CREATE TABLE {table}")
            database.run("INSERT INTO headrace_version VALUES (1)")
        if found != VERSION:
            _migrate_from_1(database)
    database.views = {}


def check_migratable(database: Database) -> None:
    """Inside a transaction: raise `ConfigError` if the tables are old and this user may not alter them."""
    if stored_version(database) not in (None, VERSION) and not database.may_alter("headrace_ingests"):
        raise ConfigError(
            f"the metastore in {database.label} has an older format, and this user may not alter its tables. "
            "Run `headrace migrate METASTORE` once as their owner; nothing was changed."
        )


def _clear_old_runners(database: Database) -> None:
    """Refuse beside one that is alive, and end the transactions of those that are frozen."""
    heartbeats = Heartbeats(database)
    with database.transaction(read_only=True):
        # In one snapshot, or the heartbeat of a runner that has just migrated could pass for an old one's.
        if stored_version(database) == VERSION:
            return
        check_migratable(database)
        query = "SELECT DISTINCT ingest FROM headrace_heartbeats WHERE abs({now} - at) < ? ORDER BY 1"
        running = [name for (name,) in database.rows(query, (STALE_AFTER_S,))]
        ingests = [name for (name,) in database.rows("SELECT ingest FROM headrace_ingests")]
    if running:
        raise ConfigError(
            f"the metastore in {database.label} must be migrated to format {VERSION}, and an older Headrace "
            f"still runs {', '.join(map(repr, running))} on it. Stop those runners, then try again; one that "
            f"was killed counts as running for {STALE_AFTER_S:g} s. Nothing was changed."
        )
    for ingest in ingests:
        heartbeats.terminate_stale(ingest)


def _migrate_from_1(database: Database) -> None:
    check_migratable(database)
    database.check_creatable()
    database.run(f"ALTER TABLE headrace_key_versions RENAME TO {_OLD_VERSIONS}")
    for table in _ADDED_TABLES:
        database.run(f"CREATE TABLE {table}")
        database.copy_grants("headrace_ingests", table.split()[0])
    migrate_versions(database, _OLD_VERSIONS)
    database.run(f"DROP TABLE {_OLD_VERSIONS}")
    for column in _ADDED:
        database.run(f"ALTER TABLE {column.table} ADD COLUMN {column.name} {column.type}")
    for renamed in _RENAMED:
        database.run(f"ALTER TABLE {renamed.table} RENAME COLUMN {renamed.old} TO {renamed.new}")
    for index in _INDEXES:
        database.run(f"CREATE INDEX {index}")
    # The epoch, since a look before the migration sees that too, and so do the destinations that it asks.
    database.run("UPDATE headrace_ingests SET id = epoch, has_text_keys = 1")
    _number_staged_files(database)
    database.run("UPDATE headrace_version SET version = 2")


def _number_staged_files(database: Database) -> None:
    """Format 1 had a row for each file. Each published one becomes a stage of one file."""
    counts: Counter[str] = Counter()
    query = "SELECT destination, name, target FROM headrace_staged_files WHERE state = 'published' ORDER BY 2"
    for destination, name, target in database.rows_as_stored(query):
        counts[destination] += 1
        database.run(
            "UPDATE headrace_staged_files SET target = ?, number = ? WHERE destination = ? AND name = ?",
            (json.dumps({name: target}), counts[destination], destination, name),
        )
        database.run(
            "UPDATE headrace_schemas SET stages = ? WHERE destination = ?", (counts[destination], destination)
        )


def _views_of_format_1() -> dict[str, str]:
    columns: dict[str, list[str]] = {}
    for column in _ADDED:
        value = {"id": "epoch", "has_text_keys": "1"}.get(column.name, f"CAST(NULL AS {column.type})")
        columns.setdefault(column.table, ["*"]).append(f"{value} AS {column.name}")
    for renamed in _RENAMED:
        columns.setdefault(renamed.table, ["*"]).append(f"{renamed.old} AS {renamed.new}")
    return {table: f"SELECT {', '.join(names)} FROM {table}" for table, names in columns.items()}
