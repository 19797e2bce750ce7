"""A transform that gives a pipeline a known capacity, without using the processor."""

import itertools
import time

RATE = 200

_seen = itertools.count()


def paced(record):
    # Not after each one, since every sleep overruns a little.
    if next(_seen) % 4 == 0:
        time.sleep(4 / RATE)
    return record
