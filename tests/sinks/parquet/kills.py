"""A transform that has its pipeline killed at a step of the staged-file rule."""

import signal
from pathlib import Path

from headrace.sinks.files.s3 import S3Store
from headrace.sinks.files.stores import LocalStore
from headrace_checkpoint.metastore.outbox import Outbox

STEPS = {
    "staged": ([Outbox], "record", "after"),
    "written": ([LocalStore, S3Store], "write", "after"),
    "flipped": ([Outbox], "publish", "after"),
    "committed": ([LocalStore, S3Store], "move", "before"),
    "copied": ([S3Store], "delete", "before"),
    "moved": ([LocalStore, S3Store], "move", "after"),
}


def die_at_steps(record):
    """A transform. A pipeline dies at a step if the test has made a file of that name, and removes it."""
    if not hasattr(Outbox, "is_mortal"):
        Outbox.is_mortal = True
        for step, (owners, name, when) in STEPS.items():
            for owner in owners:
                setattr(owner, name, _mortal(getattr(owner, name), Path(step), when))
    return record


def _mortal(method, order, when):
    def die():
        if order.exists():
            order.unlink()
            signal.raise_signal(signal.SIGKILL)

    def patched(*arguments, **keywords):
        if when == "before":
            die()
        result = method(*arguments, **keywords)
        if when == "after":
            die()
        return result

    return patched
