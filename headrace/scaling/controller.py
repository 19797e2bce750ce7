"""One runner's controller for one ingest: a policy's proposal, within the bounds, in step with rollover."""

from dataclasses import dataclass

from .decision import Decision, Reason
from .gauge import Gauge
from .observation import Observation, Phase
from .peers import PROTOCOL, Peer, share_of_lag, share_of_partitions
from .policies.base import Policy, Proposal, Situation
from .policies.busy import BusyPolicy
from .policies.throughput import ThroughputPolicy
from .rollover import Rollover, Wave
from .rules import Rules
from .shortfall import Shortfall
from .window import Average, Load

# These come of figures that waver, so one gives way to another only when that has lasted.
_WAVERING = {
    Reason.BALANCED,
    Reason.CATCHING_UP,
    Reason.COOLDOWN,
    Reason.AT_MAX,
    Reason.PARTITION_LIMIT,
    Reason.INEFFECTIVE,
    Reason.HOT_PARTITION,
    Reason.SOURCE_LIMIT,
    Reason.STALLED,
}
# These say less than that pipelines wait for a node.
_LESS_THAN_WAITING = {Reason.FIXED, Reason.SETTLING}


@dataclass(frozen=True, slots=True)
class _Wish:
    """A count within the bounds. `basis` is None where the policy could not be asked."""

    count: int
    reasons: tuple[Reason, ...]
    basis: tuple[Situation, Proposal] | None = None


class Controller:
    """Call `decide` once a second, and carry out what it returns. It starts at the lower bound."""

    def __init__(self, rules: Rules, runner: str = "") -> None:
        capacity = rules.capacity_bytes_per_s
        self._rules = rules
        self._runner = runner
        self._policy: Policy = ThroughputPolicy(rules, capacity) if capacity else BusyPolicy(rules)
        self._gauge = Gauge(rules, self._policy.long_s)
        self._average_input = Average(rules.down_delay_s)
        self._count = self._readers = rules.least
        self._records_per_s = 0.0
        self._waiting = 0
        self._shortfall: Shortfall | None = None
        self._rollover: Rollover | None = None
        self._held_for: Reason | None = None
        self._held_at_s = 0.0

    def as_peer(self) -> Peer:
        """What the other runners need to know of this one."""
        rules, count = self._rules, self._count
        waiting = min(self._waiting, count)
        return Peer(self._runner, PROTOCOL, count, rules.least, rules.most, self._records_per_s, waiting)

    def decide(self, observation: Observation) -> Decision:
        current = self._count
        self._waiting = sum(each.phase is Phase.WAITING for each in observation.pipelines)
        if not self._waiting:
            self._shortfall = None
        wish = self._wish(observation)
        target, reasons = self._time_with_rollover(wish, observation)
        figures = _figures(wish.basis[1].load) if wish.basis else {}
        if target == current:
            is_short = self._waiting and reasons[0] in _LESS_THAN_WAITING
            reasons = (self._steady(Reason.AWAITING_NODE if is_short else reasons[0], observation.now_s),)
        elif wish.basis:
            self._policy.resized(*wish.basis, target)
            self._gauge.restart(Reason.SETTLING)
            self._count, self._held_for = target, None
        wave = Wave((), target)
        if self._rollover:
            wave = self._rollover.next_wave(observation.pipelines, target)
            figures["pending"] = self._rollover.pending
        self._gauge.expect_drain(wave.drain)
        self._readers = wave.readers
        return Decision(
            current=current,
            target=target,
            reasons=tuple(sorted(reasons)),
            figures=figures,
            readers=wave.readers,
            drain=wave.drain,
        )

    def _wish(self, observation: Observation) -> _Wish:
        rules, count, window = self._rules, self._count, self._gauge.window
        unknown = self._gauge.observe(observation, self._readers, self._waiting)
        if unknown is None and window.span_s < self._policy.short_s:
            unknown = Reason.SETTLING
        if self._waiting >= count:
            self._records_per_s = 0.0
            return _Wish(count, (Reason.AWAITING_NODE,))
        if unknown is None:
            self._records_per_s = window.records_per_s(rules.window_s)
        if rules.least == rules.most:
            return _Wish(count, (Reason.FIXED,))
        if any(peer.protocol != PROTOCOL for peer in observation.peers or ()):
            self._gauge.restart(Reason.SETTLING)
            return _Wish(count, (Reason.MIXED_VERSIONS,))
        if unknown or (situation := self._situation(observation)) is None:
            return _Wish(count, (unknown or Reason.NO_DATA,))
        proposal = self._policy.propose(situation)
        if self._waiting:
            self._shortfall = self._shortfall or Shortfall(rules.down_delay_s, observation.now_s)
            proposal = self._shortfall.temper(situation, proposal)
        most, limit = self._upper_bound(observation)
        if proposal.count > most and most <= count:
            return _Wish(most, (limit,), (situation, proposal))
        return _Wish(min(proposal.count, most), proposal.reasons, (situation, proposal))

    def _situation(self, observation: Observation) -> Situation | None:
        window, peers = self._gauge.window, observation.peers or ()
        share = share_of_lag(self.as_peer(), peers) if peers else 1.0
        short, long = window.load(self._policy.short_s, share), window.load(self._policy.long_s, share)
        if short is None or long is None:
            return None
        return Situation(
            now_s=observation.now_s,
            count=self._count - self._waiting,
            least=self._rules.least,
            partitions=observation.partitions,
            short=short,
            long=long,
            average_input_per_s=self._average_input.add(short.input_per_s),
            peer_count=sum(peer.placed for peer in peers),
            peer_records_per_s=sum(peer.records_per_s for peer in peers),
            waiting=self._waiting,
        )

    def _upper_bound(self, observation: Observation) -> tuple[int, Reason]:
        if observation.partitions is not None:
            share = share_of_partitions(self.as_peer(), observation.peers or (), observation.partitions)
            if share <= self._rules.most:
                return max(share, self._rules.least), Reason.PARTITION_LIMIT
        return self._rules.most, Reason.AT_MAX

    def _time_with_rollover(self, wish: _Wish, observation: Observation) -> tuple[int, tuple[Reason, ...]]:
        """A higher count applies at once. A lower one waits for the end of a rollover, if it must."""
        rules, count, pipelines = self._rules, self._count, observation.pipelines
        if self._rollover and self._rollover.is_over(pipelines):
            # The pending count is checked again by taking this second's wish in its place.
            self._rollover = None
            return wish.count, wish.reasons
        if not self._rollover and rules.lifetime_s and Rollover.is_due(pipelines, rules.lifetime_s):
            self._rollover = Rollover(pipelines, max_stops=rules.max_stops, pending=wish.count)
        if self._rollover:
            self._rollover.pending = wish.count
        if wish.count > count:
            return wish.count, wish.reasons
        if self._rollover:
            return count, (Reason.ROLLOVER,)
        if wish.count < count and rules.down_only_at_rollover:
            return count, (Reason.AWAITING_ROLLOVER,)
        return wish.count, wish.reasons

    def _steady(self, reason: Reason, now_s: float) -> Reason:
        held = self._held_for
        wavers = held is not reason and held in _WAVERING and reason in _WAVERING
        if held and wavers and now_s < self._held_at_s + self._rules.glance_s:
            return held
        self._held_for, self._held_at_s = reason, now_s
        return reason


def _figures(load: Load) -> dict[str, float]:
    return {
        "window_s": round(load.span_s, 1),
        "input_per_s": round(load.input_per_s, 1),
        "records_per_s": round(load.records_per_s, 1),
        "bytes_per_s": round(load.bytes_per_s),
        "lag": round(load.lag),
        "busy_share": round(sum(load.busy_shares) / len(load.busy_shares), 3),
        "busiest_share": round(max(load.busy_shares), 3),
    }
