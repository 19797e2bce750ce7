"""A real SQLite database in memory, and all that can go wrong on the way to it.

Its clients share one connection, so a transaction's statements run without a break. It waits just before
them, with the write lock taken, and just after its commit; to everyone else that is a slow transaction.
"""

import asyncio
import functools
import sqlite3
from contextlib import contextmanager

from headrace_checkpoint import Busy, Conflict, Database, Metastore, Unavailable
from headrace_checkpoint.databases.sqlite import Sqlite
from headrace_checkpoint.metastore import layout
from headrace_checkpoint.metastore.deltas import read_checkpoint

from .loop import PROCESS
from .thread import pause

INGEST = "events"
# Shorter than the real one, so that a run of a few seconds can reach it.
_LOCK_TIMEOUT_S = 0.5


class _Connection(Sqlite):
    fragments = Sqlite.fragments | {"now": "now()"}

    def __init__(self):
        Database.__init__(self, "the simulated database")
        self._opened = {}

    def home(self):
        return {}

    def _connect(self):
        return _the_connection()

    def exists(self):
        return True

    def check_creatable(self):
        pass

    def close(self):
        pass


@functools.cache
def _the_connection():
    """One for all runs, since making the tables and preparing the statements would cost more than a run."""
    connection = sqlite3.connect(":memory:", cached_statements=256)
    connection.create_function("now", 0, lambda: asyncio.get_running_loop().time())
    return connection


class Server:
    def __init__(self, world):
        self.world = world
        self.direct = _Connection()
        self.is_up = True
        self.writer = None
        self.on_reset = None
        self._checkpoint = None
        if not self.direct.has_table("events"):
            layout.install(self.direct)
            self.direct.run("CREATE TABLE events (id INTEGER)")
            # A letter gives way to its record when that is read again, and the judge counts both.
            self.direct.run("CREATE TABLE all_letters (payload BLOB)")
            self.direct.run(
                """CREATE TRIGGER keep AFTER INSERT ON headrace_dead_letters
                BEGIN INSERT INTO all_letters VALUES (new.payload); END"""
            )
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'headrace_version'"
        self._tables = [name for (name,) in self.direct.rows(query)]
        self.restore(dict.fromkeys(self._tables, ()))

    def checkpoint(self):
        """The durable one, or None before the first runner has made it."""
        self._checkpoint = self._checkpoint or read_checkpoint(self.direct, INGEST)
        return self._checkpoint

    def changed(self):
        self._checkpoint = None

    def back_up(self):
        return {table: self.direct.rows(f"SELECT * FROM {table} ORDER BY rowid") for table in self._tables}

    def restore(self, backup):
        database = self.direct
        with database.transaction():
            for table, rows in backup.items():
                database.run(f"DELETE FROM {table}")
                if rows:
                    database.run_many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        self.changed()


class Client(_Connection):
    """One process's way to the server. `purpose` names the transaction to come, if it matters."""

    def __init__(self, server):
        super().__init__()
        self.purpose = None
        self._server = server
        self.world = server.world

    def interrupt(self):
        """No statement is ever in progress while another task runs."""

    @contextmanager
    def _transaction(self, read_only):
        server, world = self._server, self.world
        purpose, self.purpose = self.purpose, None
        if purpose == "publish":
            world.tempt_fate("before a publish")
        if purpose or world.random.random() < 0.15:
            pause(world.loop, world.delay_s(0.02))
        if not read_only:
            self._lock(purpose)
        self._check_reachable()
        before = server.checkpoint() if purpose == "reset" else None
        with super()._transaction(read_only):
            yield
            if purpose == "publish" and world.happens("unknown commit that had not applied"):
                raise Unavailable("the connection was lost during COMMIT")
        if purpose:
            server.changed()
        if purpose == "reset":
            server.on_reset(before)
        if purpose == "publish":
            world.note("commit")
            world.tempt_fate("after a commit")
            pause(world.loop, world.delay_s(0.01))
            if world.happens("unknown commit that had applied"):
                raise Unavailable("the connection was lost during COMMIT")

    def _lock(self, purpose):
        server, world = self._server, self.world
        deadline = world.loop.now + _LOCK_TIMEOUT_S
        wait_s = 0.01
        while server.writer:
            self._check_reachable()
            if world.loop.now >= deadline:
                world.note("lock time-out")
                raise Busy("the database is locked by another writer")
            pause(world.loop, wait_s := min(wait_s * 2, 0.5))
        if purpose == "publish" and world.random.random() < 0.3:
            server.writer = self
            world.tempt_fate("inside a transaction")
            pause(world.loop, world.delay_s(0.02))
            server.writer = None

    def _check_reachable(self):
        if PROCESS.get().is_dead or not self._server.is_up:
            raise Unavailable("the database does not answer")


class WatchedMetastore(Metastore):
    """The product's, with a note of what each publish came to."""

    is_trimming = False

    @contextmanager
    def publishing(self, ingest, delta):
        self.database.purpose = "publish"
        note = self.database.world.note
        try:
            with super().publishing(ingest, delta):
                yield
        except Conflict:
            note("conflict", delta)
            self.is_trimming = True
            raise
        note("publish", delta)
        if self.is_trimming:
            note("trim that leaves a rest")
            self.is_trimming = False

    def reset(self, *arguments, **options):
        self.database.purpose = "reset"
        return super().reset(*arguments, **options)
