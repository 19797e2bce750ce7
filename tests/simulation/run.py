"""From a seed to an outcome, with nothing else let in."""

import gc
import hashlib
import logging
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from headrace.pipeline import meter, retry
from headrace.runtime import supervisor
from headrace.testing.memory import broker
from headrace_checkpoint import checkpoint
from headrace_checkpoint.metastore import metastore

from .database import Client
from .loop import Failure
from .scenario import Scenario
from .world import World


class Outcome(NamedTuple):
    seed: int
    failure: Exception | None
    trace: list
    tally: Counter
    virtual_s: float

    def digest(self):
        return hashlib.sha256(repr(self.trace).encode()).hexdigest()[:16]

    def complaint(self):
        failure = self.failure
        why = failure if isinstance(failure, Failure) else "".join(traceback.format_exception(failure))
        replay = f"python -m tests.simulation --first {self.seed} --seeds 1 --trace"
        return f"seed {self.seed} failed: {why}\nReplay it with: {replay}"


def simulate(seed):
    world = World(seed)
    with _inside(world) as stack:

        async def main():
            scenario = Scenario(world)
            _substitute(stack, metastore, "open_database", lambda url, client: Client(scenario.server))
            await scenario.play()

        world.loop.run(main())
    return Outcome(seed, world.loop.failure, world.trace, world.tally, world.loop.now)


class _Alarm(logging.Handler):
    """The supervisor logs an error that it did not expect, and goes on."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        if record.exc_info:
            self._world.loop.fail(record.exc_info[1])


@contextmanager
def _inside(world):
    """The wall clock, the processor's clock and all randomness are the world's."""
    log = logging.getLogger("headrace")
    with ExitStack() as stack:
        for owner, name, stand_in in (
            (meter, "time", world),
            (broker, "time", world),
            (retry, "random", world.random),
            (supervisor, "secrets", world),
            (checkpoint, "secrets", world),
            (log, "handlers", [_Alarm(world)]),
            (log, "propagate", False),
            (log, "isEnabledFor", lambda level: level >= logging.ERROR),
        ):
            _substitute(stack, owner, name, stand_in)
        # When it runs depends on earlier runs, and it would close their coroutines inside this one.
        gc.disable()
        stack.callback(gc.enable)
        yield stack


def _substitute(stack, owner, name, stand_in):
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, stand_in)
