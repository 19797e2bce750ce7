"""Druid's cost-based policy: score some counts by their lag and their idleness, and take the cheapest."""

import math

from headrace.scaling.decision import Reason
from headrace.scaling.rules import Rules
from headrace.scaling.window import Load

from .base import Policy, Proposal, Situation, grow
from .sizing import is_any_fully_busy, rate_per_pipeline

_IDEAL_IDLE = 0.25
_NEVER_IDLE_PENALTY, _ALWAYS_IDLE_PENALTY = 2.0, 1.0
# Fewer pipelines have larger batches, so each one's busy share rises more slowly than its part of the load.
_BUSY_EXPONENT = 0.32
_MOST_STEPS_DOWN = 2
# On a shared stream, every count up to this is a candidate.
_EVERY_COUNT_UP_TO = 32


class CostPolicy(Policy):
    def start(self, rules: Rules) -> None:
        self._rules = rules
        # By default these are Druid's 2, 15 and 20 minutes.
        self._tick_s = 4 * rules.window_s
        self._up_delay_s, self._down_delay_s = 3 * rules.down_delay_s, 4 * rules.down_delay_s
        self._scored_at_s = self._resized_at_s = -math.inf
        self._scored_for = 0
        self._costs: dict[int, float] = {}

    def propose(self, situation: Situation) -> Proposal:
        load, count, now_s = situation.long, situation.count, situation.now_s
        if load.span_s < self.long_s:
            return Proposal(count, (Reason.SETTLING,))
        if load.records_per_s == 0 and (load.lag or is_any_fully_busy(load)):
            return Proposal(count, (Reason.STALLED if is_any_fully_busy(load) else Reason.SOURCE_LIMIT,))
        # The scores stand between ticks, so that a rollover that ends then finds the lower count.
        if now_s >= self._scored_at_s + self._tick_s or count != self._scored_for:
            self._scored_at_s, self._scored_for = now_s, count
            self._costs = {each: self._cost(load, count, each) for each in self._candidates(situation)}
        best = min(self._costs, key=lambda each: (self._costs[each], each != count))
        figures = {f"cost_of_{each}": round(cost, 3) for each, cost in self._costs.items()}
        if best == count:
            is_capped = count == max(self._costs) and self._cost(load, count, count + 1) < self._costs[count]
            # The controller knows which bound it is, and says so.
            return Proposal(count + is_capped, (Reason.BALANCED,), load, figures)
        if now_s < self._resized_at_s + (self._up_delay_s if best > count else self._down_delay_s):
            return Proposal(
                count, (Reason.COOLDOWN if best < count else Reason.GROWTH_COOLDOWN,), load, figures
            )
        reasons = grow(situation, load, best).reasons if best > count else (Reason.LOW_UTIL,)
        return Proposal(best, reasons, load, figures)

    def resized(self, situation: Situation, proposal: Proposal, target: int) -> None:
        self._resized_at_s = situation.now_s

    def _candidates(self, situation: Situation) -> list[int]:
        """Those at which the busiest pipeline's number of partitions changes, and the bounds."""
        count, fewest, most = situation.count, situation.min_pipelines, self._rules.max_pipelines
        if partitions := situation.own_partitions:
            most = max(min(most, math.ceil(partitions)), fewest)
            counts = {math.ceil(partitions / each) for each in range(1, math.ceil(partitions) + 1)}
        else:
            counts = {*range(1, _EVERY_COUNT_UP_TO), *(math.ceil(most / each) for each in range(1, most))}
        allowed = sorted(each for each in {*counts, fewest, most} if fewest <= each <= most)
        below = [each for each in allowed if each < count][-_MOST_STEPS_DOWN:]
        return [*below, count, *(each for each in allowed if each > count)]

    def _cost(self, load: Load, present: int, count: int) -> float:
        rate = rate_per_pipeline(load)
        clearing_s = load.lag / (count * rate) if rate else 0.0
        busy = sum(load.busy_shares) / len(load.busy_shares)
        idle = 1 - min(busy * (present / count) ** (_BUSY_EXPONENT if count < present else 1), 1.0)
        if idle < _IDEAL_IDLE:
            penalty = _NEVER_IDLE_PENALTY * (1 - idle / _IDEAL_IDLE) ** 2
        else:
            penalty = _ALWAYS_IDLE_PENALTY * ((idle - _IDEAL_IDLE) / (1 - _IDEAL_IDLE)) ** 2
        return self._rules.lag_weight * clearing_s + self._rules.idle_weight * count * (_IDEAL_IDLE + penalty)
