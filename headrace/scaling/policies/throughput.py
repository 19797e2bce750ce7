"""The policy for a known `pipeline_capacity`: Quickwit's rule on bytes per second."""

import math

from headrace.scaling.decision import Reason
from headrace.scaling.rules import Rules

from .base import TARGET_SHARE, Policy, Proposal, Situation, grow, hold, round_up

_LOW_SHARE = 0.4


class ThroughputPolicy(Policy):
    def start(self, rules: Rules) -> None:
        assert rules.capacity_bytes_per_s is not None
        self.short_s, self.long_s = rules.window_s / 6, rules.window_s * 2
        self._capacity = rules.capacity_bytes_per_s
        self._down_delay_s = rules.down_delay_s
        self._resized_at_s = -math.inf

    def propose(self, situation: Situation) -> Proposal:
        load = max(situation.short, situation.long, key=lambda load: load.bytes_per_s)
        share = load.bytes_per_s / situation.count / self._capacity
        wanted = max(round_up(load.bytes_per_s / (TARGET_SHARE * self._capacity)), situation.min_pipelines)
        if share > 1:
            return grow(situation, load, wanted)
        if share >= _LOW_SHARE or wanted >= situation.count:
            return hold(situation, Reason.BALANCED)
        if situation.now_s < self._resized_at_s + self._down_delay_s:
            return hold(situation, Reason.COOLDOWN)
        if situation.long.span_s < self.long_s:
            return hold(situation, Reason.SETTLING)
        return Proposal(wanted, (Reason.LOW_UTIL,), load)

    def resized(self, situation: Situation, proposal: Proposal, target: int) -> None:
        self._resized_at_s = situation.now_s
