"""One runner's controller for one ingest: a policy's proposal, within the bounds, in step with rollover."""

from dataclasses import dataclass

from .decision import Decision, Reason
from .gauge import Gauge
from .hot_partitions import without_hot_partitions
from .idle import IdleTimer
from .observation import Observation, Phase
from .peers import PROTOCOL, Peer, runners_needed, share_of_lag, share_of_partitions
from .policies.base import Proposal, Situation
from .policies.choice import checked, start_policy
from .rollover import Rollover, Wave
from .rules import Rules
from .shortfall import Shortfall
from .window import Average, Load

# These come of figures that waver, so one gives way to another only when that has lasted.
_WAVERING = {
    Reason.BALANCED,
    Reason.CATCHING_UP,
    Reason.WITHIN_DELAY,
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
# And these less than that a partition is hot.
_LESS_THAN_HOT = {Reason.BALANCED, Reason.COOLDOWN, Reason.CATCHING_UP, Reason.WITHIN_DELAY}
# A late ingest is on time again below this part of `max_delay`, so that the reason does not flicker.
_ON_TIME = 0.9


@dataclass(frozen=True, slots=True)
class _Target:
    """A count within the bounds. `basis` is None where the policy could not be asked."""

    count: int
    reasons: tuple[str, ...]
    basis: tuple[Situation, Proposal] | None = None


class Controller:
    """Call `decide` once a second, and carry out what it returns. It starts at the lower bound.

    Raises `ConfigError` if the policy cannot start. If it fails later, the count holds.
    """

    def __init__(self, rules: Rules, runner: str = "") -> None:
        self._rules = rules
        self._runner = runner
        self._policy = start_policy(rules)
        self._gauge = Gauge(rules, self._policy.long_s)
        self._idle_timer = IdleTimer(rules.down_delay_s)
        self._average_input = Average(rules.down_delay_s)
        self._count = self._readers = rules.min_pipelines
        self._records_per_s = 0.0
        self._waiting = 0
        self._shortfall: Shortfall | None = None
        self._rollover: Rollover | None = None
        self._held_for: str | None = None
        self._held_at_s = 0.0
        self._is_late = False
        self._error: Exception | None = None
        # Pipelines wanted beyond the upper bound, and how many the other runners had when that was measured.
        self._unmet = self._peer_target = 0
        # For the whole ingest, if each has these bounds. None until the other runners are known.
        self.runners_needed: int | None = None

    def as_peer(self) -> Peer:
        """What the other runners need to know of this one."""
        count, bounds = self._count, (self._rules.min_pipelines, self._rules.max_pipelines)
        waiting = min(self._waiting, count)
        return Peer(self._runner, PROTOCOL, count, *bounds, self._records_per_s, waiting, self._unmet)

    def decide(self, observation: Observation) -> Decision:
        current, self._error = self._count, None
        self._waiting = sum(each.phase is Phase.WAITING for each in observation.pipelines)
        if not self._waiting:
            self._shortfall = None
        if (wanted := self._to_or_from_zero(observation)) is not None:
            self._rollover, self._records_per_s, self._is_late = None, 0.0, False
            target, reasons = wanted.count, wanted.reasons
        else:
            wanted = self._choose_target(observation)
            target, reasons = self._time_with_rollover(wanted, observation)
        figures = _figures(*wanted.basis) if wanted.basis else {}
        if target == current:
            is_short = self._waiting and reasons[0] in _LESS_THAN_WAITING
            reasons = (self._steady(Reason.AWAITING_NODE if is_short else reasons[0], observation.now_s),)
        else:
            self._resize(wanted, target)
        if (max_delay_s := self._rules.max_delay_s) and "delay_s" in figures:
            self._is_late = figures["delay_s"] > max_delay_s * (_ON_TIME if self._is_late else 1)
        wave = Wave((), target)
        if self._rollover:
            wave = self._rollover.next_wave(observation.pipelines, target)
            figures["pending"] = self._rollover.pending
        self._gauge.expect_drain(wave.drain)
        self._readers = wave.readers
        self._count_runners(wanted, observation)
        return Decision(
            current=current,
            target=target,
            reasons=tuple(sorted((*reasons, Reason.LATE) if self._is_late else reasons)),
            figures=figures,
            readers=wave.readers,
            drain=wave.drain,
            error=self._error,
        )

    def _resize(self, wanted: _Target, target: int) -> None:
        if wanted.basis:
            try:
                self._policy.resized(*wanted.basis, target)
            except Exception as error:
                self._error = error
        self._gauge.restart(Reason.SETTLING)
        self._count, self._held_for = target, None

    def _to_or_from_zero(self, observation: Observation) -> _Target | None:
        """No policy has a say in this, since none has a load to measure."""
        if self._rules.min_pipelines:
            return None
        is_idle = self._idle_timer.has_run_out(observation)
        if self._count:
            return _Target(0, (Reason.IDLE,)) if is_idle else None
        self._gauge.observe(observation, 0, 0)
        if observation.has_work:
            return _Target(1, (Reason.NEW_RECORDS,))
        return _Target(0, (Reason.NO_DATA if observation.has_work is None else Reason.IDLE,))

    def _choose_target(self, observation: Observation) -> _Target:
        rules, count, window = self._rules, self._count, self._gauge.window
        unknown = self._gauge.observe(observation, self._readers, self._waiting)
        if unknown is None and window.span_s < self._policy.short_s:
            unknown = Reason.SETTLING
        if self._waiting >= count:
            self._records_per_s = 0.0
            return _Target(count, (Reason.AWAITING_NODE,))
        if unknown is None:
            self._records_per_s = window.records_per_s(rules.window_s)
        if rules.min_pipelines == rules.max_pipelines:
            return _Target(count, (Reason.FIXED,))
        if any(peer.protocol != PROTOCOL for peer in observation.peers or ()):
            self._gauge.restart(Reason.SETTLING)
            return _Target(count, (Reason.MIXED_VERSIONS,))
        if unknown or (situation := self._situation(observation)) is None:
            return _Target(count, (unknown or Reason.NO_DATA,))
        try:
            proposal = checked(self._policy.propose(situation))
        except Exception as error:
            self._error = error
            return _Target(count, (Reason.POLICY_ERROR,))
        if self._waiting:
            self._shortfall = self._shortfall or Shortfall(rules.down_delay_s, observation.now_s)
            proposal = self._shortfall.limit(situation, proposal)
        most, limit = self._upper_bound(observation)
        if proposal.count > most and most <= count:
            return _Target(most, (limit,), (situation, proposal))
        is_hot = situation.hot_partitions and proposal.reasons[0] in _LESS_THAN_HOT
        reasons = (Reason.HOT_PARTITION,) if is_hot else proposal.reasons
        return _Target(max(min(proposal.count, most), rules.min_active), reasons, (situation, proposal))

    def _situation(self, observation: Observation) -> Situation | None:
        window, peers = self._gauge.window, observation.peers or ()
        share = share_of_lag(self.as_peer(), peers) if peers else 1.0
        short, long = window.load(self._policy.short_s, share), window.load(self._policy.long_s, share)
        if short is None or long is None:
            return None
        situation = Situation(
            now_s=observation.now_s,
            count=self._count - self._waiting,
            min_pipelines=self._rules.min_active,
            partitions=observation.partitions,
            short=short,
            long=long,
            average_input_per_s=self._average_input.value or short.input_per_s,
            peer_count=sum(peer.placed for peer in peers),
            peer_records_per_s=sum(peer.records_per_s for peer in peers),
            waiting=self._waiting,
        )
        if observation.lags:
            situation = without_hot_partitions(situation, window)
        self._average_input.add(situation.short.input_per_s)
        return situation

    def _upper_bound(self, observation: Observation) -> tuple[int, Reason]:
        if observation.partitions is not None:
            share = share_of_partitions(self.as_peer(), observation.peers or (), observation.partitions)
            if share <= self._rules.max_pipelines:
                return max(share, self._rules.min_active), Reason.PARTITION_LIMIT
        return self._rules.max_pipelines, Reason.AT_MAX

    def _count_runners(self, wanted: _Target, observation: Observation) -> None:
        if (peers := observation.peers) is None or any(peer.protocol != PROTOCOL for peer in peers):
            return
        peer_target = sum(peer.target for peer in peers)
        if wanted.basis and Reason.SETTLING not in wanted.reasons:
            self._unmet = max(wanted.basis[1].count - self._rules.max_pipelines, 0)
        else:
            # A runner that joins interrupts the measurement. What it brings must not be asked for again.
            self._unmet = max(self._unmet - max(peer_target - self._peer_target, 0), 0) if self._count else 0
        self._peer_target = peer_target
        self.runners_needed = runners_needed(self.as_peer(), peers, observation.partitions)

    def _time_with_rollover(self, wanted: _Target, observation: Observation) -> tuple[int, tuple[str, ...]]:
        """A higher count applies at once. A lower one waits for the end of a rollover, if it must."""
        rules, count, pipelines = self._rules, self._count, observation.pipelines
        if self._rollover and self._rollover.is_over(pipelines):
            # The pending count is checked again by taking this second's target in its place.
            self._rollover = None
            return wanted.count, wanted.reasons
        if not self._rollover and rules.lifetime_s and Rollover.is_due(pipelines, rules.lifetime_s):
            self._rollover = Rollover(pipelines, max_stops=rules.max_stops, pending=wanted.count)
        if self._rollover:
            self._rollover.pending = wanted.count
        if wanted.count > count:
            return wanted.count, wanted.reasons
        if self._rollover:
            return count, (Reason.ROLLOVER,)
        if wanted.count < count and rules.down_only_at_rollover:
            return count, (Reason.AWAITING_ROLLOVER,)
        return wanted.count, wanted.reasons

    def _steady(self, reason: str, now_s: float) -> str:
        held = self._held_for
        wavers = held != reason and held in _WAVERING and reason in _WAVERING
        if held and wavers and now_s < self._held_at_s + self._rules.short_window_s:
            return held
        self._held_for, self._held_at_s = reason, now_s
        return reason


def _figures(situation: Situation, proposal: Proposal) -> dict[str, float]:
    load: Load = proposal.load or situation.long
    load = load.whole or load
    return {
        "window_s": round(load.span_s, 1),
        "input_per_s": round(load.input_per_s, 1),
        "records_per_s": round(load.records_per_s, 1),
        "bytes_per_s": round(load.bytes_per_s),
        "lag": round(load.lag),
        "busy_share": round(sum(load.busy_shares) / len(load.busy_shares), 3),
        "busiest_share": round(max(load.busy_shares), 3),
        **proposal.figures,
    }
