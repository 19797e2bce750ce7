"""Transforms that put a fault at an exact place in a pipeline's process. Use one with --transform.

A fault strikes once, when the test creates the file `strike` in the command's folder, and renames it `struck`.
"""

import os
import signal
import time
from pathlib import Path

from headrace_checkpoint import deltas, metastore
from headrace_checkpoint.dead_letters import DeadLetters


def _freeze(*pids):
    try:
        Path("strike").rename("struck")
    except FileNotFoundError:
        return
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)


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

    def patched(*arguments, **keywords):
        action()
        return original(*arguments, **keywords)

    setattr(owner, name, patched)


def _freeze_runner():
    _freeze(os.getppid(), os.getpid())


@_once
def freeze_runner_before_publish():
    _before(metastore.Metastore, "publishing", _freeze_runner)


@_once
def freeze_runner_before_unchecked_publish():
    """The same, in a product without rule 2: every delta applies."""
    _before(metastore.Metastore, "publishing", _freeze_runner)
    metastore.apply_delta = lambda *arguments: deltas.apply_delta(*arguments) or True


@_once
def freeze_runner_inside_copy():
    import psycopg

    _before(psycopg.Copy, "finish", _freeze_runner)


@_once
def freeze_pipeline_inside_transaction():
    _before(DeadLetters, "add", lambda: _freeze(os.getpid()))


def slow(record):
    time.sleep(0.0005)
    return record


def stuck(record):
    Path("struck").touch()
    time.sleep(600)
