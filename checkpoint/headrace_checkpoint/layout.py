"""The metastore's own tables, and the version of their format."""

from .database import Database
from .errors import ConfigError

VERSION = 1

# Times are seconds since 1970, by the database's clock.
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


def is_installed(database: Database) -> bool:
    """Whether the tables are there. Raises `ConfigError` if a newer Headrace wrote them."""
    if not database.has_table("headrace_version"):
        return False
    [(version,)] = database.rows("SELECT version FROM headrace_version")
    if version > VERSION:
        raise ConfigError(
            f"the metastore in {database.label} has format version {version}, and this Headrace knows "
            f"only up to {VERSION}. Upgrade Headrace; nothing was changed."
        )
    return True


def install(database: Database) -> None:
    """Create the tables unless they are there. Safe beside other processes doing the same."""
    with database.transaction(read_only=True):
        if is_installed(database):
            return  # Without a lock or any DDL, so a role that may not create tables can run.
    with database.transaction():
        database.lock_definitions()
        if not is_installed(database):
            database.check_creatable()
            for table in _TABLES:
                database.run(f"CREATE TABLE {table}")
            database.run("INSERT INTO headrace_version VALUES (?)", (VERSION,))
