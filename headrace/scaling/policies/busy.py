"""The default policy, which needs no configured capacity: it goes by how busy the pipelines are.

It grows only for a backlog that will not clear, and shrinks only to a count that would have had time to spare
at the peak of the last minutes. Nothing happens between the two, which is what keeps it from swinging.
"""

from headrace.scaling.decision import Reason
from headrace.scaling.rules import Rules
from headrace.scaling.window import Load

from .base import HORIZON_S, Policy, Proposal, Situation, demand_per_s, grow, hold
from .ceiling import Ceiling
from .scale_down_timer import ScaleDownTimer
from .sizing import (
    FULL_SHARE,
    diagnose_skew,
    is_any_fully_busy,
    is_behind,
    is_saturated,
    is_stuck,
    rate_per_pipeline,
    to_catch_up,
    to_keep_up,
)

_SURGE_RATIO = 1.5
# Longer than a full batch takes.
_STALL_S = 3.0


class BusyPolicy(Policy):
    def start(self, rules: Rules) -> None:
        self._down_delay_s = rules.down_delay_s
        self._ceiling = Ceiling(rules)
        self._scale_down_timer: ScaleDownTimer | None = None
        # What one pipeline published when it last had a backlog to work on.
        self._full_rate = 0.0

    def propose(self, situation: Situation) -> Proposal:
        load = situation.long
        if load.span_s < self.long_s:
            self._scale_down_timer = None
        elif load.records_per_s == 0 and (is_saturated(load) or is_any_fully_busy(load)):
            self._scale_down_timer = None
            return hold(situation, Reason.STALLED)
        else:
            self._ceiling.review(situation)
        if (cap := self._ceiling.cap) is not None and cap < situation.count:
            return Proposal(cap, (Reason.INEFFECTIVE,), load)
        return self._size(situation)

    def _size(self, situation: Situation) -> Proposal:
        short, load = situation.short, situation.long
        if _is_surge(short) and not self._ceiling.is_on_trial:
            return self._grow(situation, short, to_catch_up(situation, short))
        if load.span_s < self.long_s:
            return hold(situation, Reason.SETTLING)
        if is_behind(load) and (is_saturated(load) or is_any_fully_busy(load)):
            return self._when_behind(situation, load)
        idle = Reason.SOURCE_LIMIT if load.lag > HORIZON_S * load.records_per_s > 0 else Reason.BALANCED
        return self._fit(situation, load.input_per_s, otherwise=idle)

    def resized(self, situation: Situation, proposal: Proposal, target: int) -> None:
        self._scale_down_timer = None
        if target > situation.count:
            self._ceiling.grew(situation, proposal.load or situation.long, target)
        else:
            self._ceiling.shrank()

    def _when_behind(self, situation: Situation, load: Load) -> Proposal:
        if is_saturated(load):
            # A window in which the load came or went would give a count that is neither here nor there.
            if is_stuck(load) and is_stuck(situation.short):
                return self._grow(situation, load, to_catch_up(situation, load))
        elif load.input_per_s > load.records_per_s:
            if situation.partitions is None:
                return self._fit(situation, load.input_per_s, otherwise=Reason.SOURCE_LIMIT)
            skew = diagnose_skew(situation, load, situation.partitions)
            if skew.cured_by is None:
                hot = Reason.HOT_PARTITION
                return self._shrink(situation, skew.enough, load.busy, hot, otherwise=hot)
            if situation.short.input_per_s > situation.short.records_per_s:
                return self._grow(situation, load, skew.cured_by)
        return self._fit(situation, demand_per_s(load), otherwise=Reason.CATCHING_UP)

    def _grow(self, situation: Situation, load: Load, wanted: int) -> Proposal:
        self._scale_down_timer = None
        if load.quiet_s >= _STALL_S:
            return hold(situation, Reason.STALLED)  # A sink that hangs would only get more connections.
        self._full_rate = rate_per_pipeline(load)
        if (allowed := min(wanted, self._ceiling.highest(situation.count))) > situation.count:
            return grow(situation, load, allowed)
        return hold(situation, Reason.INEFFECTIVE)

    def _fit(self, situation: Situation, needed_per_s: float, *, otherwise: Reason) -> Proposal:
        # Small batches cost more for each record, so on a slow database pipelines look busy at any load.
        # What they managed with full batches then says more.
        rate = max(rate_per_pipeline(situation.long), self._full_rate)
        if situation.hot_partitions:  # Records are late whatever the count, so none is kept for a peak.
            needed_per_s = min(needed_per_s, situation.average_input_per_s)
        work = needed_per_s / rate if rate else situation.long.busy
        wanted = to_keep_up(situation, work)
        return self._shrink(situation, wanted, work, Reason.LOW_UTIL, otherwise=otherwise)

    def _shrink(
        self, situation: Situation, wanted: int, work: float, reason: Reason, *, otherwise: Reason
    ) -> Proposal:
        timer = self._scale_down_timer = self._scale_down_timer or ScaleDownTimer(
            self._down_delay_s, situation.now_s
        )
        if (count := timer.note(situation.now_s, situation.count, wanted, work)) < situation.count:
            return Proposal(count, (reason,), situation.long)
        if timer.is_pending and otherwise is Reason.BALANCED:
            return hold(situation, Reason.COOLDOWN)
        return hold(situation, otherwise)


def _is_surge(load: Load) -> bool:
    """Whether the load has risen enough to scale up without waiting for a full window."""
    overrun = demand_per_s(load) > _SURGE_RATIO * load.records_per_s > 0
    return overrun and is_behind(load) and min(load.busy_shares) >= FULL_SHARE
