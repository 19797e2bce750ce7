"""Finding out that more pipelines do not help, and not trying again too soon.

A pipeline that waits for the sink is busy, so a slow sink looks just like too few pipelines. Only a trial
tells them apart: every scale-up is one, and is judged by what it gained.
"""

import math
from typing import NamedTuple

from headrace.scaling.rules import Rules
from headrace.scaling.window import Load

from .base import Situation, demand_per_s, round_up
from .sizing import FULL_SHARE, is_behind, is_saturated, is_stuck, rate_per_pipeline

_LEAST_GAIN = 0.25
_PLAIN_GAIN = 0.6
_FASTEST_GROWTH = 4
_PROBE_GROWTH = 1.25
# Throughput that differs by less than this may be noise.
_TOLERANCE = 0.1


class _Trial(NamedTuple):
    """Throughput is that of all runners, or one could seem to gain what it only took from another."""

    count_before: int
    records_per_s_before: float
    expected_gain_per_s: float


class Ceiling:
    def __init__(self, rules: Rules) -> None:
        self._min_pipelines = rules.min_active
        self._first_wait_s, self._longest_wait_s = 2 * rules.down_delay_s, 12 * rules.down_delay_s
        self._wait_s = 0.0
        self._until_s = -math.inf
        self._trial: _Trial | None = None
        self._failed: _Trial | None = None
        # What one pipeline published when it was hindered least, since it last kept up.
        self._best_rate = 0.0
        self.cap: int | None = None

    @property
    def is_on_trial(self) -> bool:
        return self._trial is not None

    def has_gained(self, situation: Situation) -> bool:
        """Whether the scale-up on trial has plainly helped already, before a full window says so."""
        assert self._trial is not None
        gain = situation.long.records_per_s + situation.peer_records_per_s - self._trial.records_per_s_before
        return gain >= max(self._trial.expected_gain_per_s, 0) * _PLAIN_GAIN

    def highest(self, count: int) -> int:
        """How far one scale-up may go: far at first, and by a small step once one has failed."""
        if self.cap is not None:
            return self.cap
        return math.ceil(count * (_PROBE_GROWTH if self._wait_s else _FASTEST_GROWTH))

    def grew(self, situation: Situation, load: Load, target: int) -> None:
        rate = rate_per_pipeline(load)
        self._best_rate = max(self._best_rate, rate)
        if self.cap is None:
            expected = min((target - situation.count) * rate, demand_per_s(load) - load.records_per_s)
            self._trial = _Trial(situation.count, load.records_per_s + situation.peer_records_per_s, expected)

    def shrank(self) -> None:
        self._trial = None

    def review(self, situation: Situation) -> None:
        """Call it with every full window."""
        load, now_s = situation.long, situation.now_s
        rate = rate_per_pipeline(load)
        self._best_rate = max(self._best_rate, rate) if is_behind(load) else rate
        # Pipelines that have yet to run cannot be found useless.
        if (trial := self._trial) and not situation.waiting:
            self._trial = None
            self._judge(trial, situation)
        if self.cap is None:
            if now_s > self._until_s + self._longest_wait_s:
                self._wait_s = 0.0
        elif situation.count > self.cap:
            self._until_s = now_s + self._wait_s  # The wait begins once the scale-up is undone.
        elif failed := self._failed:
            self._failed = None
            self._check_cut(failed, situation)
        elif now_s >= self._until_s:
            self.cap = None

    def _judge(self, trial: _Trial, situation: Situation) -> None:
        load = situation.long
        gain = load.records_per_s + situation.peer_records_per_s - trial.records_per_s_before
        limited = is_stuck(load) or (is_behind(load) and is_saturated(load))
        if not limited or gain >= _LEAST_GAIN * trial.expected_gain_per_s:
            if not limited or min(load.busy_shares) >= FULL_SHARE:
                self._wait_s = 0.0
            return
        # Back to what this throughput takes: some of the new pipelines may be of use, or if they all wait
        # for one sink, an earlier scale-up may have passed its limit already.
        cap = round_up(load.records_per_s / self._best_rate - _TOLERANCE)
        if min(load.busy_shares) < FULL_SHARE:
            cap = max(cap, trial.count_before)
        self.cap, self._failed = max(min(cap, situation.count - 1), self._min_pipelines), trial
        self._wait_s = min(2 * self._wait_s or self._first_wait_s, self._longest_wait_s)

    def _check_cut(self, failed: _Trial, situation: Situation) -> None:
        """If going below the earlier count has cost throughput, pipelines are slower than was thought."""
        load = situation.long
        if load.records_per_s + situation.peer_records_per_s < (1 - _TOLERANCE) * failed.records_per_s_before:
            self.cap = max(failed.count_before, situation.count)
            self._best_rate = rate_per_pipeline(load)
