"""Many seeds, in ranges spread over worker processes, and what they add up to."""

import gc
import multiprocessing
import signal
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from .run import simulate

_LONGEST_RANGE = 250


@dataclass
class Survey:
    seeds: int = 0
    virtual_s: float = 0.0
    cpu_s: float = 0.0
    tally: Counter = field(default_factory=Counter)
    complaints: list = field(default_factory=list)

    def add(self, other):
        self.seeds += other.seeds
        self.virtual_s += other.virtual_s
        self.cpu_s += other.cpu_s
        self.tally.update(other.tally)
        self.complaints += other.complaints

    def __str__(self):
        times = f"{self.virtual_s:,.0f} s simulated in {self.cpu_s:,.1f} s of CPU"
        return f"{self.seeds:,} seeds: {len(self.complaints)} failed, {times}"


def survey(seeds, *, trace=False):
    total = Survey()
    for seed in seeds:
        started_s = time.process_time()
        outcome = simulate(seed)
        complaints = [outcome.complaint()] if outcome.failure else []
        total.add(Survey(1, outcome.virtual_s, time.process_time() - started_s, outcome.tally, complaints))
        if trace:
            print(*outcome.trace, f"digest of seed {seed}: {outcome.digest()}", sep="\n")
    return total


def surveys(seeds, *, jobs):
    """One for each range, in order, so that an interrupted run has covered a range with no holes."""
    size = min(len(seeds) // jobs + 1, _LONGEST_RANGE)
    ranges = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    if jobs == 1:
        yield from map(survey, ranges)
        return
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _prepare_worker)
    try:
        yield from pool.map(survey, ranges)
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_worker():
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which prints the totals.
    gc.freeze()  # Or each collection would walk all that the imports have made.
