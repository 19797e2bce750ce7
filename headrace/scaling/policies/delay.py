"""The policy for `max_delay`: the fewest pipelines with which no record waits longer than that.

A pipeline that has a backlog is never idle, so a backlog costs nothing until it nears the promise. The policy
lets it build up, grows just in time, and shrinks once it has gone. Each resize picks a count that is
predicted to last for many times `max_delay`, which is what keeps resizes rare.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from headrace.scaling.decision import Reason
from headrace.scaling.rules import Rules
from headrace.scaling.window import Average, Load, Peak

from .base import Proposal, Situation, hold
from .busy import BusyPolicy
from .sizing import diagnose_skew, is_any_fully_busy, is_behind, is_saturated, rate_per_pipeline, spread

# Of `max_delay`, the part that a backlog may use. The rest is for errors of measurement.
_USABLE = 0.9
# For a pipeline to start, and for the pause while partitions move.
_START_S, _PAUSE_S = 4.0, 2.0
# How long a new count is to last, in multiples of `max_delay`.
_LASTS = 20.0
# A scale-up allows for an input that goes on rising.
_RISE = 1.1
# The busiest of several pipelines is this far above its even share by chance alone.
_CHANCE_SKEW = 1.05
_SMOOTHING_S = 30.0
_NOISE_S = 120.0


class _Forecast(NamedTuple):
    """`backlog` is what it would be if every partition were as far behind as the worst."""

    situation: Situation
    rate_per_s: float
    backlog: float
    limit_s: float

    def capacity_per_s(self, count: int) -> float:
        """The input at which the busiest pipeline is full."""
        return self.rate_per_s * spread(self.situation, count)

    def keeps(self, count: int, input_per_s: float, for_s: float) -> bool:
        """Whether a record that arrives now, or within `for_s`, waits no longer than the limit."""
        capacity = self.capacity_per_s(count)
        paused = _PAUSE_S * input_per_s * (count != self.situation.count)
        return self.backlog + paused + max(input_per_s - capacity, 0) * for_s <= self.limit_s * capacity


class DelayPolicy(BusyPolicy):
    """It finds a slow sink and a hot partition as the default policy does."""

    def start(self, rules: Rules) -> None:
        super().start(rules)
        assert rules.max_delay_s is not None
        self._limit_s = max(_USABLE * rules.max_delay_s - _PAUSE_S, rules.max_delay_s / 2)
        self._lasts_s = _LASTS * rules.max_delay_s
        self._react_s = _START_S + self.short_s / 2
        # The shorter the promise, the less of a rise in the input can be absorbed before a resize helps.
        self._headroom = 1 + max(0.4 - self._limit_s / (_START_S + self.long_s) / 3, 0)
        self._input = Average(2 * _SMOOTHING_S)
        self._saturated_rate, self._skew = Average(_SMOOTHING_S), Average(_SMOOTHING_S)
        # A short promise absorbs no noise either, so a scale-down then allows for the recent peak.
        self._peak_input = Peak(max(_NOISE_S - 2 * rules.max_delay_s, 0))

    def propose(self, situation: Situation) -> Proposal:
        self._learn(situation)
        proposal = super().propose(situation)
        delay_s = _delay_s(situation.short.whole or situation.short, self._rate_per_s(situation.long))
        return replace(proposal, figures={"delay_s": round(delay_s, 1)})

    def _size(self, situation: Situation) -> Proposal:
        short, load, count = situation.short, situation.long, situation.count
        if not (rate := self._rate_per_s(load)):
            return self._when_unmeasured(situation)
        skew = max(self._skew.value / _CHANCE_SKEW, 1.0)
        worst = min(max(short.record_ages_s, default=0) * self._input.value, load.lag * count)
        forecast = _Forecast(situation, rate / skew, max(load.lag, worst), self._limit_s)
        peak_per_s = self._peak_input.add(situation.now_s, load.input_per_s)
        if is_behind(load) and not forecast.keeps(count, short.input_per_s, self._react_s):
            if self._ceiling.is_on_trial and not self._ceiling.has_gained(situation):
                return hold(situation, Reason.SETTLING)
            return self._when_due(situation, forecast)
        if load.span_s < self.long_s:
            return hold(situation, Reason.SETTLING)
        # With a backlog they are all at work, so fewer would save nothing.
        if is_behind(load) and is_any_fully_busy(short):
            is_clearing = load.records_per_s > load.input_per_s
            return hold(situation, Reason.CATCHING_UP if is_clearing else Reason.WITHIN_DELAY)
        input_per_s = max(short.input_per_s, peak_per_s)
        if input_per_s > self._input.value / 2:  # Unless it has plainly fallen, a dip may be noise.
            input_per_s = max(input_per_s, self._input.value)
        fewest = self._fewest(forecast, input_per_s * self._headroom, situation.min_pipelines, count)
        return Proposal(fewest, (Reason.LOW_UTIL if fewest < count else Reason.BALANCED,), load)

    def _when_due(self, situation: Situation, forecast: _Forecast) -> Proposal:
        short, load, count = situation.short, situation.long, situation.count
        if not (is_saturated(short) or is_any_fully_busy(short)):
            is_clearing = short.records_per_s > short.input_per_s
            return hold(situation, Reason.CATCHING_UP if is_clearing else Reason.SOURCE_LIMIT)
        if not is_saturated(load) and is_any_fully_busy(load) and load.records_per_s:
            if load.input_per_s <= load.records_per_s and short.input_per_s <= short.records_per_s:
                return hold(situation, Reason.CATCHING_UP)
            if situation.partitions and short.input_per_s < _RISE * _RISE * load.input_per_s:
                skew = diagnose_skew(situation, load, situation.partitions)
                if skew.cured_by is None and self._skew.value > _RISE * _RISE:
                    hot = Reason.HOT_PARTITION
                    return self._shrink(situation, skew.enough, load.busy, hot, otherwise=hot)
        input_per_s = max(short.input_per_s, load.input_per_s) * max(_RISE, self._headroom)
        # Beyond the upper bound too, since that says how many runners are needed.
        wanted = self._fewest(forecast, input_per_s, count + 1, 4 * count)
        proposal = self._grow(situation, load, wanted)
        return replace(proposal, reasons=(Reason.MAX_DELAY,)) if proposal.count > count else proposal

    def _when_unmeasured(self, situation: Situation) -> Proposal:
        """Nothing has been published yet."""
        if situation.long.span_s < self.long_s:
            return hold(situation, Reason.SETTLING)
        return self._fit(situation, 0.0, otherwise=Reason.BALANCED)

    def _fewest(self, forecast: _Forecast, input_per_s: float, first: int, last: int) -> int:
        counts = range(first, last)
        return next((count for count in counts if forecast.keeps(count, input_per_s, self._lasts_s)), last)

    def _rate_per_s(self, load: Load) -> float:
        """What one pipeline can publish. Small batches make it seem less than it is."""
        saturated = self._saturated_rate.value
        return saturated if saturated and is_behind(load) else max(saturated, rate_per_pipeline(load))

    def _learn(self, situation: Situation) -> None:
        load = situation.long
        self._input.add(situation.short.input_per_s)
        if not (rate := rate_per_pipeline(load)):
            return
        if is_behind(load) and is_any_fully_busy(load):
            self._saturated_rate.add(rate)
        if situation.partitions and load.span_s >= self.long_s and load.input_per_s:
            self._skew.add(_skew(situation, load, rate))


def _skew(situation: Situation, load: Load, rate_per_s: float) -> float:
    """The busiest pipeline's input, as a multiple of what its number of partitions would explain."""
    shares = load.busy_shares
    busiest = max(shares)
    if is_any_fully_busy(load):
        flat_out = sum(math.isclose(share, busiest, abs_tol=0.02) for share in shares)
        busiest += (load.input_per_s - load.records_per_s) / rate_per_s / flat_out
    return min(busiest * spread(situation, situation.count) * rate_per_s / load.input_per_s, situation.count)


def _delay_s(load: Load, rate_per_s: float) -> float:
    """The records' own age, as far as the backlog bears it out: their producers' clocks may be wrong."""
    if not rate_per_s:
        return load.quiet_s if load.lag else 0.0
    shortest_s = load.lag / max(rate_per_s * len(load.busy_shares), load.input_per_s)
    age_s = max(load.record_ages_s, default=0.0) if is_behind(load) else 0.0
    return max(shortest_s, min(age_s, load.quiet_s + load.lag / rate_per_s * len(load.busy_shares)))
