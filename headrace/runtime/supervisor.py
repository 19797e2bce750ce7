"""The loop that keeps one ingest's pipelines running. No guarantee depends on it."""

import asyncio
import logging
import math
import secrets
from collections.abc import Awaitable, Mapping
from contextlib import nullcontext, suppress
from typing import Literal

from headrace.admin.home import follow_home
from headrace.admin.remedies import RESOLVABLE, with_remedy
from headrace.contracts import LogRewound, Subscription
from headrace.executors.base import Executor
from headrace.ingest import Plan
from headrace.ingest.options import idle_options
from headrace.monitoring.snapshot import IngestMetrics, Totals
from headrace.monitoring.status import RejectShare, Status, Trend
from headrace_checkpoint import (
    HEARTBEAT_INTERVAL_S,
    Checkpoint,
    HeadraceError,
    Position,
)

from .idle_watch import IdleWatch
from .lag_monitor import LagMonitor
from .losses import skip_losses
from .pool import PipelinePool
from .repeating import Repeater, Step, next_multiple
from .shared_metastore import SharedMetastore
from .staged_upkeep import StagedUpkeep
from .startup import prepare
from .topic_follower import LOOK_INTERVAL_S, TopicFollower

log = logging.getLogger("headrace")

TICK_S = 1.0
_CAUGHT_UP_POLL_S = 0.2
_BEST_EFFORT_TIMEOUT_S = 5.0
_HOME_INTERVAL_S = 5.0
# At zero pipelines. A heartbeat counts for 10 s, and what a runner has heard of the others for 15 s.
_LOOK_INTERVAL_S = 2.0
_IDLE_HEARTBEAT_S = 6.0
_IDLE_POLL_S = 12.0
_IDLE_HOME_INTERVAL_S = 60.0
_CHECKPOINT_TRUSTED_S = 30.0
# For so long after leaving zero, an ingest is ready although its pipeline does not read yet.
_WAKING_S = 60.0


class Supervisor:
    def __init__(self, plan: Plan, execute: Executor) -> None:
        from .scaler import Scaler  # Here, so that a command that runs no ingest does not load it.

        self.plan = plan
        self._runner = secrets.token_hex(4)
        self._source = plan.source()
        self._own_thread = self._thread = plan.metastore_thread(self._runner)
        self._shared: SharedMetastore | None = None
        self._idle_watch: IdleWatch | None = None
        if plan.settings["pipelines"].min_pipelines == 0:
            self._shared = SharedMetastore.acquire(plan.metastore_url)
            self._thread = self._shared.thread
            # Only a pipeline finishes the commits that a killed one has left.
            self._idle_watch = IdleWatch(self._source, has_work=plan.is_staged)
        self._at_zero_at, self._records_at_look = -math.inf, 0
        self._repeater = Repeater(plan.name, self._fail)
        self._wake = asyncio.Event()
        self._pool = PipelinePool(plan, self._runner, execute, evict=self._evict, on_change=self._wake.set)
        self._lag_monitor = LagMonitor(self._source)
        self._topics = TopicFollower(plan, self._source, self._thread, self._pool.count_losses)
        self._scaler = Scaler(plan, self._runner, self._pool, self._thread)
        self._upkeep = StagedUpkeep(plan, self._runner, self._thread)
        self._clock = asyncio.get_running_loop().time
        self._started_at = self._loaded_at = self._clock()
        self._ended_at: float | None = None
        self._stopping = False
        self._checkpoint: Checkpoint | None = None
        self._ends: Mapping[str, Position] = {}
        self._records_trend = Trend()
        self._rejects = RejectShare()

    async def start(self) -> None:
        """Connect to both ends and make the checkpoint. On an error nothing is left open."""
        try:
            self._scaler.check()
            async with self._shared.starting if self._shared else nullcontext():
                started = await prepare(self.plan, self._source, self._own_thread)
                if self._shared:
                    await self._own_thread.call(self._own_thread.metastore.close)
            description, self._checkpoint = started.description, started.checkpoint
            self._pool.count_losses(started.losses)
            await self._best_effort(self._scaler.heartbeat.listen())
        except BaseException as error:
            try:
                if isinstance(error, RESOLVABLE):
                    self._pool.error = error
                    await self._note_end()
            finally:
                await self._close()
            raise
        self._lag_monitor.note(description)
        self._loaded_at = self._clock()
        if self._idle_watch:
            self._idle_watch.note(description, self._subscription())
        self._ends = {partition: extent.end for partition, extent in description.partitions.items()}
        name, partitions, bounds = self.plan.name, len(self._ends), self.plan.settings["pipelines"]
        word, subscription = self._source.subscription_word, self._subscription().name
        log.info("%s: %s to %s, %s %s", name, self.plan.url, self.plan.sink.label, word, subscription)
        for sentence in (*description.blind_spots, *idle_options(self.plan.settings)):
            log.warning("%s: %s", name, sentence)
        if self._source.ordered and bounds.min_pipelines > partitions > 0:
            standbys = bounds.min_pipelines - partitions
            log.warning("%s: %d of the pipelines are standbys, with no partition to read", name, standbys)

    async def run(self) -> None:
        """Supervise until stopped, caught up or failed, then drain. Cancelling kills the pipelines."""
        settings = self.plan.settings
        follow_s = _CAUGHT_UP_POLL_S if settings["until_caught_up"] else TICK_S
        steps = [
            Step(self._beat, HEARTBEAT_INTERVAL_S, _IDLE_HEARTBEAT_S),
            Step(self._scaler.heartbeat.listen, HEARTBEAT_INTERVAL_S, _IDLE_POLL_S),
            Step(self._scaler.decision_log.save, TICK_S, _IDLE_POLL_S),
            Step(self._measure_lag, TICK_S),
            Step(self._follow, follow_s, _IDLE_POLL_S),
            Step(self._follow_home, _HOME_INTERVAL_S, _IDLE_HOME_INTERVAL_S),
            *self._upkeep.steps(),
        ]
        if settings["on_loss"] == "skip":
            steps.append(Step(self._skip_losses, _CAUGHT_UP_POLL_S))
        if settings["pipelines"].min_pipelines < settings["pipelines"].max_pipelines:
            steps.append(Step(self._count_partitions, settings["scale_window"]))
        if self._source.selection and self._source.selection.patterns:
            steps.append(Step(self._topics.look, LOOK_INTERVAL_S, _IDLE_POLL_S))
        if self._idle_watch:
            steps.append(Step(self._look_for_work, _LOOK_INTERVAL_S, _LOOK_INTERVAL_S))
        watchers = [asyncio.create_task(self._repeater.repeat(step)) for step in steps]
        try:
            await self._supervise()
            for watcher in watchers:
                watcher.cancel()
            self._pool.error = self._pool.error or await self._upkeep.finish_commits(self._own_thread)
            await self._best_effort(self._finish())
            if self._pool.error is None:
                await self._upkeep.finish_compaction()
            self._fail_if_mostly_rejected()
            await self._note_end()
        finally:
            for watcher in watchers:
                watcher.cancel()
            await self._pool.abandon()
            await asyncio.gather(*watchers, return_exceptions=True)
            await self._close()

    def stop(self) -> None:
        """Begin to drain."""
        self._stopping = True
        self._wake.set()

    def status(self) -> Status:
        counts, lag, shrink_per_s = (
            self._pool.counts(),
            self._lag_monitor.lag,
            -self._lag_monitor.trend.per_s(),
        )
        return Status(
            name=self.plan.name,
            state=self._state(),
            pipelines=len(self._pool.members),
            records=counts.records,
            rows=counts.rows,
            skipped=counts.skipped,
            dead_letters=counts.dead_letters,
            tombstones=counts.tombstones,
            losses=counts.losses,
            problems=self._problems(),
            records_per_s=self._records_trend.per_s(),
            lag=lag,
            seconds_left=lag / shrink_per_s if lag and shrink_per_s > 0 else None,
            elapsed_s=(self._ended_at or self._clock()) - self._started_at,
            error=self._pool.error,
            decision=str(self._scaler.decision) if self._scaler.decision else None,
        )

    def metrics(self) -> IngestMetrics:
        pool, scalings, holds = self._pool, self._scaler.scalings.copy(), self._scaler.holds.copy()
        ages = [member.report.record_age_s for member in pool.members if member.report]
        return IngestMetrics(
            status=self.status(),
            totals=Totals(counts=pool.counts(), drains=+pool.drains, scalings=scalings, holds=holds),
            pipelines=self._scaler.phases(),
            lags=self._lag_monitor.lags,
            record_age_s=max((age for age in ages if age is not None), default=None),
            subscription=self._subscription().name if self._checkpoint else None,
            is_named=self._source.settings[self._source.subscription_word] is not None,
            is_idle=self._scaler.is_at_zero and not self._stopping,
            is_watching=self._is_watching(),
            runners_needed=self._scaler.runners_needed,
            uncommitted=self._upkeep.uncommitted,
        )

    async def _supervise(self) -> None:
        pool, last = self._pool, self._clock()
        next_tick = last
        while True:
            self._wake.clear()
            now = self._clock()
            # If this process was frozen itself, its pipelines' reports are only waiting to be read.
            pool.pass_time(min(now - last, 2 * TICK_S))
            last = now
            self._records_trend.add(now, (counts := pool.counts()).records)
            self._rejects.add(counts.records, counts.dead_letters)
            is_woken = self._scaler.is_at_zero and self._idle_watch is not None and self._idle_watch.has_work
            if is_tick := now >= next_tick or is_woken:
                next_tick = now + TICK_S
            if self._stopping or pool.error:
                self._stopping = True
                self._upkeep.begin_drain()
                pool.close()
                if not pool.members:
                    return
            else:
                if is_tick:
                    self._tick(now)
                self._scaler.enforce()
                is_idle = self._scaler.is_at_zero and not (pool.members or pool.losses)
                self._repeater.set_idle(is_idle)
                if is_idle:
                    next_tick = next_multiple(_IDLE_POLL_S)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_tick):
                    await self._wake.wait()

    def _tick(self, now: float) -> None:
        monitor, watch = self._lag_monitor, self._idle_watch
        self._scaler.decide(
            now,
            lag=monitor.fresh_lag(),
            partitions=monitor.partitions,
            peers=self._scaler.heartbeat.peers(),
            has_work=watch.take() if watch else None,
            lags=monitor.lags if self._source.places_by_load else None,
        )
        if self._scaler.is_at_zero:
            self._at_zero_at = now
            monitor.note_idle(is_caught_up=watch is not None and watch.has_work is False)

    def _fail(self, error: HeadraceError) -> None:
        self._pool.error = self._pool.error or error
        self._wake.set()

    async def _look_for_work(self) -> None:
        assert self._idle_watch is not None
        watch, records = self._idle_watch, self._pool.counts().records
        if records != self._records_at_look and not self._scaler.is_at_zero:
            watch.note_records()
        else:
            await watch.look(self._subscription())
        self._records_at_look = records
        if self._scaler.is_at_zero and watch.has_work:
            self._wake.set()

    def _is_watching(self) -> bool:
        """Whether it is at zero and sees the source, or has only just been woken by it."""
        if (watch := self._idle_watch) is None or watch.has_work is None or self._stopping:
            return False
        if self._scaler.is_at_zero:
            return self._clock() < self._loaded_at + _CHECKPOINT_TRUSTED_S
        return self._clock() < self._at_zero_at + _WAKING_S and not self._scaler.phases()["silent"]

    async def _beat(self) -> None:
        await self._scaler.beat(self.metrics().figures())

    async def _follow(self) -> None:
        """Keep up with the stored checkpoint."""
        stored = await self._thread.call(self._thread.metastore.load, self.plan.name)
        if self._pool.losses:
            return
        if self._checkpoint is not None and not stored.continues(self._checkpoint):
            await self._source.subscribe(self.plan.subscription(self._source, stored))
            # One that has nothing to publish would never find out.
            log.warning("%s: the checkpoint was reset or restored; replacing the pipelines", self.plan.name)
            self._pool.resize(0)
            self._wake.set()
        self._checkpoint, self._loaded_at = stored, self._clock()
        if self.plan.settings["until_caught_up"] and all(
            stored.position(p) >= end or self._topics.is_deleted(p) for p, end in self._ends.items()
        ):
            self.stop()

    async def _follow_home(self) -> None:
        await follow_home(self.plan, self._source, self._thread)

    async def _skip_losses(self) -> None:
        pool = self._pool
        losses = pool.losses.copy()
        if not losses or (pool.members and any(isinstance(loss, LogRewound) for loss in losses)):
            return
        pool.count_losses(await skip_losses(self.plan, self._source, self._thread, losses))
        del pool.losses[: len(losses)]
        self._wake.set()

    def _fail_if_mostly_rejected(self) -> None:
        counts = self._pool.counts()
        if self.plan.settings["until_caught_up"] and (
            share := RejectShare.of(counts.records, counts.dead_letters)
        ):
            self._pool.error = self._pool.error or HeadraceError(
                f"{share}. They are kept: see why with `headrace dead-letters list`, fix that, and replay "
                "them."
            )

    def _problems(self) -> dict[str, str]:
        reports = [member.report for member in self._pool.members if member.report]
        found = {
            "stuck": next((report.stuck for report in reports if report.stuck), self._pool.last_hang),
            "retrying": next((report.retrying for report in reports if report.retrying), self._idle_outage()),
            "rejecting": self._rejects.describe(),
        }
        return {kind: text for kind, text in found.items() if text}

    def _idle_outage(self) -> str | None:
        if self._idle_watch is None or not self._scaler.is_at_zero or self._stopping:
            return None
        if self._clock() >= self._loaded_at + _CHECKPOINT_TRUSTED_S:
            return "the database does not answer"
        return self._idle_watch.outage

    async def _measure_lag(self) -> None:
        await self._lag_monitor.measure_lag(self._subscription(), loaded_at_s=self._loaded_at)

    async def _count_partitions(self) -> None:
        await self._lag_monitor.count_partitions(unless_within_s=self.plan.settings["scale_window"] / 2)

    async def _finish(self) -> None:
        self._lag_monitor.lag = None
        await self._scaler.decision_log.save()
        await self._follow()
        # Pipelines that leave together disturb each other's last acknowledgements.
        await self._source.subscribe(self._subscription())
        await self._measure_lag()

    async def _note_end(self) -> None:
        """Leave, and tell `headrace status` why. Whatever has become of the source."""
        if self._pool.error:
            with_remedy(self._pool.error, self.plan)

        async def note() -> None:
            await self._scaler.heartbeat.leave()
            await self._thread.call(self._thread.metastore.history.note_end, self.plan.name, figures)

        figures = self.metrics().figures()
        await self._best_effort(note())

    async def _evict(self, consumer: str) -> None:
        await self._best_effort(self._source.evict(self._subscription(), consumer))

    async def _best_effort(self, work: Awaitable[None]) -> None:
        """Something that only saves time, so that failing at it is no failure."""
        try:
            async with asyncio.timeout(_BEST_EFFORT_TIMEOUT_S):
                await work
        except Exception as error:
            log.debug("%s: left undone: %r", self.plan.name, error)

    def _subscription(self) -> Subscription:
        assert self._checkpoint is not None
        return self.plan.subscription(self._source, self._checkpoint)

    def _state(self) -> Literal["starting", "running", "draining", "stopped", "failed"]:
        if self._ended_at is not None:
            return "failed" if self._pool.error else "stopped"
        if self._stopping:
            return "draining"
        return "running" if self._pool.counts().opens or self._at_zero_at > -math.inf else "starting"

    async def _close(self) -> None:
        self._ended_at = self._clock()
        try:
            await asyncio.gather(self._upkeep.close(), self._own_thread.close())
        finally:
            if self._shared:
                await self._shared.release()
        await self._source.close()
