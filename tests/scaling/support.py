"""A transform that gives a pipeline a known capacity without using the processor, and a user's policy."""

import itertools
import time

from headrace.scaling import Policy, Proposal

RATE = 200

_seen = itertools.count()


def paced(record):
    # Not after each one, since every sleep overruns a little.
    if next(_seen) % 4 == 0:
        time.sleep(4 / RATE)
    return record


class Always(Policy):
    def __init__(self, count=3):
        self.count, self.calls = count, 0

    def propose(self, situation):
        self.calls += 1
        return Proposal(self.count, ("as_told",), figures={"calls": self.calls})
