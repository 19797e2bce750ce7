"""Transforms that put a fault at an exact place in a pipeline's process. Use one with --transform.

A fault strikes once the test has created the file `strike` in the command's folder, and renames it `struck`.
"""

import contextlib
import os
import signal
import sqlite3
import time
from pathlib import Path

from headrace.pipeline.publisher import Publisher
from headrace_checkpoint import Conflict, Unavailable
from headrace_checkpoint.metastore import deltas, metastore
from headrace_checkpoint.metastore.dead_letters import DeadLetters
from tests.support import eventually, process_state


def _freeze(*, runner=False):
    try:
        Path("strike").rename("struck")
    except FileNotFoundError:
        return
    if runner:
        # A supervisor that froze inside its heartbeat would hold SQLite's only write lock.
        with contextlib.closing(sqlite3.connect("store.db", timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")
            os.kill(os.getppid(), signal.SIGSTOP)
            eventually(lambda: process_state(os.getppid()) == "T")
    # To this very thread, which would run on for a moment after a signal to the process.
    signal.raise_signal(signal.SIGSTOP)


def _once(patch):
    """Make a transform that changes no record, and applies `patch` to its process when first called."""
    waiting = [patch]

    def transform(record):
        while waiting:
            waiting.pop()()
        return record

    transform.__name__ = transform.__qualname__ = patch.__name__
    return transform


def _before(owner, name, action):
    original = getattr(owner, name)

    def patched(instance, *arguments, **keywords):
        action(instance)
        return original(instance, *arguments, **keywords)

    setattr(owner, name, patched)


def _freeze_runner():
    _freeze(runner=True)


def _freeze_runner_before_records_are_published():
    publishing = metastore.Metastore.publishing

    def patched(store, ingest, delta):
        if delta.spans or delta.sequences:  # Not a shared stream's bare floor, with no batch in hand.
            _freeze_runner()
        return publishing(store, ingest, delta)

    metastore.Metastore.publishing = patched


@_once
def freeze_runner_before_publish():
    _freeze_runner_before_records_are_published()


@_once
def freeze_runner_before_unchecked_publish():
    """The same, in a product without rule 2: every delta applies."""
    _freeze_runner_before_records_are_published()
    metastore.apply_delta = lambda *arguments: deltas.apply_delta(*arguments) or True


@_once
def commit_rows_before_delta():
    """A product without rule 1."""

    def apply_later(database, *arguments):
        database.run("COMMIT")
        database.run("BEGIN")
        return deltas.apply_delta(database, *arguments)

    metastore.apply_delta = apply_later


@_once
def never_trim():
    """A product without rule 4: a batch that was refused, or not answered, goes out whole with the next."""
    commit, refused = Publisher._commit, []

    def commit_untrimmed(publisher, chunks, delta):
        batch, refused[:] = [*refused, *chunks], []
        try:
            return commit(publisher, batch, delta)
        except (Conflict, Unavailable):
            refused[:] = batch
            raise

    Publisher._commit = commit_untrimmed


@_once
def freeze_runner_between_ack_and_publish():
    """A product without rule 5, on NATS."""
    from headrace_nats.reader import NatsReader

    _freeze_runner_before_records_are_published()
    read = NatsReader.read

    async def read_and_ack(reader, *arguments):
        await reader.ack(chunks := await read(reader, *arguments), None)
        return chunks

    NatsReader.read = read_and_ack


@_once
def freeze_runner_inside_copy():
    """The server has every row of the COPY, however few, and waits for its end."""
    from psycopg.copy import LibpqWriter

    def flush_and_freeze(writer):
        eventually(lambda: writer.connection.pgconn.flush() == 0)
        _freeze_runner()

    _before(LibpqWriter, "finish", flush_and_freeze)


@_once
def freeze_pipeline_inside_transaction():
    _before(DeadLetters, "add", lambda _: _freeze())


def slow(record):
    time.sleep(0.0005)
    return record


def stuck(record):
    Path("struck").touch()
    time.sleep(600)
