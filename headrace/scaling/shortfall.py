"""Blocks scale-ups while some of the pipelines wait for a node."""

from .decision import Reason
from .policies.base import Proposal, Situation
from .window import Peak


class Shortfall:
    """Lives for as long as any waits. The policy sees only those that have a node, so it asks again for
    what is on its way already. That is never granted, and only shows how many are still wanted.
    """

    def __init__(self, down_delay_s: float, now_s: float) -> None:
        self._due_at_s = now_s + down_delay_s
        self._wanted = Peak(down_delay_s)

    def limit(self, situation: Situation, proposal: Proposal) -> Proposal:
        count = situation.count + situation.waiting
        if proposal.count < situation.count:
            return proposal
        wanted = max(int(self._wanted.add(situation.now_s, proposal.count)), situation.min_pipelines)
        if wanted < count and situation.now_s >= self._due_at_s:
            # Or the cluster would add nodes for a load that has passed.
            return Proposal(wanted, (Reason.LOW_UTIL,), proposal.load)
        return Proposal(count, (Reason.AWAITING_NODE,), proposal.load)
