"""Running code that writes to a database, and keeping none of what it writes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from headrace_checkpoint.errors import Busy

from .base import Database

# Others wait behind the locks that a dry run holds or asks for, so it gives up soon.
_LIMITS = "SELECT set_config('lock_timeout', '500ms', true), set_config('statement_timeout', '5s', true)"
# Those that the table's defaults and identity columns draw from, where this user may alter them.
_SEQUENCES = """
    SELECT seqrelid::regclass::text, seqincrement FROM pg_sequence JOIN pg_class ON pg_class.oid = seqrelid
    WHERE pg_has_role(relowner, 'USAGE') AND seqrelid IN (
        SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid = to_regclass(?)
        UNION SELECT refobjid FROM pg_depend JOIN pg_attrdef ON pg_attrdef.oid = objid
        WHERE classid = 'pg_attrdef'::regclass AND adrelid = to_regclass(?))"""


class _Undo(Exception):
    """Unwinds the dry run's transaction."""


@contextmanager
def dry_run(database: Database, table: str) -> Iterator[None]:
    """One transaction that is always rolled back, inside which `database.transaction` makes savepoints.

    `database` must be `read_only`, so that connecting changes nothing either. `table` is to be written.
    """
    with suppress(_Undo), _writable(database), database.transaction():
        if database.dialect == "postgresql":
            database.rows(_LIMITS)
            # A rollback does not take back `nextval`, unless the transaction has altered the sequence.
            for name, step in database.rows(_SEQUENCES, (table, table)):
                database.connection.execute(f"ALTER SEQUENCE {name} INCREMENT BY {step}")
        database.nested = partial(_savepoint, database)
        try:
            yield
        finally:
            database.nested = None
        raise _Undo


@contextmanager
def _writable(database: Database) -> Iterator[None]:
    if database.dialect != "sqlite":
        yield
        return
    connection = database.connection
    connection.execute("PRAGMA query_only=OFF")
    connection.execute("PRAGMA cache_spill=OFF")  # So that no page reaches the file.
    try:
        yield
    finally:
        connection.execute("PRAGMA query_only=ON")


@contextmanager
def _savepoint(database: Database) -> Iterator[None]:
    database.run("SAVEPOINT headrace_dry_run")
    try:
        yield
    except Exception as error:
        try:
            database.run("ROLLBACK TO headrace_dry_run")
            database.run("RELEASE headrace_dry_run")
        except database.driver_error:  # As after SQLite's ON CONFLICT ROLLBACK.
            raise Busy(f"{database.label} ended the transaction: {error}") from error
        raise
    database.run("RELEASE headrace_dry_run")
