"""The edge of the pure controller: what it is shown of the pool, and what is done with its answers."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from headrace.contracts.sink import COMMIT_INTERVAL
from headrace.ingest import Plan
from headrace.ingest.scaling_options import SHORTEST_DELAY_S, policy_of
from headrace.scaling import (
    Controller,
    Decision,
    Observation,
    Peer,
    Phase,
    PipelineView,
    Reason,
    Rules,
    Work,
)
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import ConfigError

from .decision_log import DecisionLog
from .heartbeat import HeartbeatKeeper
from .pool import PipelinePool, PoolMember

log = logging.getLogger("headrace")

# Six reports in a row have been missed.
_STALE_AFTER_S = 3.0
# By now it is not starting, but failing to.
_LONGEST_START_S = 60.0


class Scaler:
    def __init__(self, plan: Plan, runner: str, pool: PipelinePool, thread: MetastoreThread) -> None:
        self._ingest = plan.name
        self._pool = pool
        self.decision_log = DecisionLog(plan.name, runner, thread)
        self.heartbeat = HeartbeatKeeper(plan.name, runner, thread)
        self._refusal: ConfigError | None = None
        try:
            self._controller = Controller(_rules(plan), runner)
        except ConfigError as error:  # For `check`, so that it fails this ingest's start and no more.
            self._refusal = error
        self.runners_needed: int | None = None
        self.decision: Decision | None = None
        # Decisions by their reasons.
        self.scalings: Counter[str] = Counter()
        self.holds: Counter[str] = Counter()

    @property
    def is_at_zero(self) -> bool:
        return self.decision is not None and self.decision.target == 0

    def check(self) -> None:
        """Raises `ConfigError` if the ingest cannot be scaled as its options say. Call it before all else."""
        if self._refusal:
            raise self._refusal

    def decide(
        self,
        now_s: float,
        *,
        lag: int | None,
        partitions: int | None,
        peers: Sequence[Peer] | None,
        has_work: bool | None = None,
        lags: Mapping[str, int] | None = None,
    ) -> None:
        views = [_view(member) for member in self._pool.members]
        if lag is not None:  # What waits in a file for its publish needs no more pipelines.
            held = sum(m.report.held_records for m in self._pool.members if m.report)
            lag, lags = max(lag - held, 0), None if held else lags
        decision = self._controller.decide(Observation(now_s, views, lag, partitions, peers, has_work, lags))
        self.runners_needed = self._controller.runners_needed
        last, self.decision = self.decision, decision
        (self.scalings if decision.is_resize else self.holds)["|".join(decision.reasons)] += 1
        # That a fixed count holds is no news to whoever fixed it.
        if decision.should_report_after(last) and (last or decision.reasons != (Reason.FIXED,)):
            log.info("%s: %s", self._ingest, decision)
            self.decision_log.note(decision)
            if decision.error:
                log.error("%s: the scaling policy failed", self._ingest, exc_info=decision.error)
        self._pool.drain(decision.drain)

    def enforce(self) -> None:
        """Bring the pool to the last decision. Also between decisions, to replace a crashed one at once."""
        if self.decision:
            self._pool.resize(self.decision.readers)

    def phases(self) -> Counter[str]:
        return Counter(_phase(member).name.lower() for member in self._pool.members)

    async def beat(self, more: Mapping[str, object]) -> None:
        names = [member.assignment.name for member in self._pool.members]
        await self.heartbeat.beat(self._controller.as_peer(), names, more)


def _rules(plan: Plan) -> Rules:
    settings, hold_s = plan.settings, 0.0
    if plan.is_staged and policy_of(settings) == "delay":
        hold_s = COMMIT_INTERVAL.read(plan.sink.settings.get(COMMIT_INTERVAL.name))
        if settings["max_delay"] < hold_s + SHORTEST_DELAY_S:
            raise ConfigError(
                f"max_delay cannot be kept, since {plan.sink.label} holds a record for up to {hold_s:g} s. "
                f"Raise max_delay to {hold_s + SHORTEST_DELAY_S:g}s or more, or lower commit_interval."
            )
    return Rules.of(settings, hold_s=hold_s)


def _view(member: PoolMember) -> PipelineView:
    work = Work()
    if report := member.report:
        counts = report.taken or report.counts
        work = Work(report.uptime_s, report.busy_s, counts.records, counts.payload_bytes, report.record_age_s)
    return PipelineView(member.assignment.name, _phase(member), member.age_s, work)


def _phase(member: PoolMember) -> Phase:
    if member.is_draining:
        return Phase.DRAINING
    if member.is_waiting:
        return Phase.WAITING
    if member.report and member.report.ready and member.silent_s < _STALE_AFTER_S:
        return Phase.READING
    return Phase.SILENT if member.has_read or member.age_s > _LONGEST_START_S else Phase.STARTING
