"""What all parts of one run share: its loop, its chances, and the trace of what happened."""

import random
from collections import Counter
from typing import NamedTuple

from .loop import PROCESS, Failure, VirtualLoop

# The most that a run may draw for the chance of each, at every opportunity.
CHANCES = {
    "replay": 0.4,
    "read that fails and drops records": 0.15,
    "bug in the reader": 0.05,
    "ack lost in silence": 0.3,
    "ack that fails": 0.2,
    "unknown commit that had applied": 0.3,
    "unknown commit that had not applied": 0.3,
    "spoiled hold": 0.1,
    "kill at a bad moment": 0.05,
    "freeze at a bad moment": 0.08,
}


class Event(NamedTuple):
    at_s: float
    step: int
    process: str
    kind: str
    details: tuple

    def __str__(self):
        return f"{self.at_s:8.3f} {self.process:14} {self.kind} {' '.join(map(str, self.details))}"


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loop = VirtualLoop()
        self.trace = []
        self.tally = Counter()
        self.healed_at_s = None
        # Each run has only some of them, since one fault can keep another from ever mattering.
        self._chances = {
            kind: self.random.uniform(0, most) for kind, most in CHANCES.items() if self.random.random() < 0.5
        }
        self._frozen = []
        self.on_freeze = []

    def note(self, kind, *details):
        self.tally[kind] += 1
        self.trace.append(Event(self.loop.now, self.loop.steps, PROCESS.get().name, kind, details))

    def fail(self, why):
        """Not by raising, which the product would take for a crash and recover from."""
        self.note("FAILURE", why)
        self.loop.fail(Failure(why))

    def happens(self, kind):
        if kind not in self._chances or self.random.random() >= self._chances[kind]:
            return False
        self.note(kind)
        return True

    def delay_s(self, usual_s):
        """Mostly short, with a long tail."""
        return usual_s * min(self.random.paretovariate(1.5) - 1, 20)

    def tempt_fate(self, moment):
        """A moment at which the running process would least like to stop. It must wait next."""
        process = PROCESS.get()
        if process.is_dead:
            return
        if self.happens("kill at a bad moment"):
            self.note(f"kill {moment}")
            process.kill()
        elif self.happens("freeze at a bad moment"):
            self.note(f"freeze {moment}")
            self.freeze([process])

    def freeze(self, processes):
        seconds = self.random.choice([0.2, 1, 3, 7]) * self.random.uniform(0.5, 1)
        for process in processes:
            if not (process.is_dead or process.is_frozen):
                process.is_frozen = True
                self._frozen.append((process, self.later(seconds, process.thaw)))
                for listener in self.on_freeze:
                    listener(process)

    def later(self, seconds, callback, *arguments):
        """Whatever becomes of the process that asks."""
        return self.loop.call_later(seconds, callback, *arguments, context=self.loop.outside.context)

    def heal(self):
        self.healed_at_s = self.loop.now
        self._chances = {}
        for process, timer in self._frozen:
            timer.cancel()
            process.thaw()

    # What the product takes from `time` and `secrets`.

    def time(self):
        return 1_800_000_000 + self.loop.now

    def time_ns(self):
        return int(self.time() * 1e9)

    def thread_time(self):
        return 0.0

    def token_hex(self, size):
        return self.random.randbytes(size).hex()
