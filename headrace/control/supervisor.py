"""The loop that keeps one ingest's pipelines running. No guarantee depends on it."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from headrace.contracts import DrainFailed, LogRewound, Subscription
from headrace.pipeline import Plan
from headrace.pipeline.settings import idle_options
from headrace_checkpoint import (
    HEARTBEAT_INTERVAL_S,
    Checkpoint,
    HeadraceError,
    Position,
    Unavailable,
)

from .executors import Executor
from .fleet import Fleet
from .home import follow_home
from .lookout import Lookout
from .losses import skip_losses
from .recovery import RESOLVABLE, with_remedy
from .startup import prepare
from .status import RejectShare, Status, Trend
from .vitals import Totals, Vitals

log = logging.getLogger("headrace")

TICK_S = 1.0
_CAUGHT_UP_POLL_S = 0.2
_ERRAND_TIMEOUT_S = 5.0
_HOME_INTERVAL_S = 5.0


class Supervisor:
    def __init__(self, plan: Plan, execute: Executor, *, config: Path | None = None) -> None:
        from .scaler import Scaler  # Here, so that a command that runs no ingest does not load it.

        self.plan = plan
        self._config = config
        self._runner = secrets.token_hex(4)
        self._source = plan.source()
        self._thread = plan.metastore_thread(self._runner)
        self._wake = asyncio.Event()
        self._fleet = Fleet(plan, self._runner, execute, evict=self._evict, on_change=self._wake.set)
        self._lookout = Lookout(self._source)
        self._scaler = Scaler(plan, self._runner, self._fleet, self._thread)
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
            started = await prepare(self.plan, self._source, self._thread, self._config)
            description, self._checkpoint = started.description, started.checkpoint
            self._fleet.count_losses(started.losses)
            await self._errand(self._scaler.presence.listen())
        except BaseException as error:
            try:
                if isinstance(error, RESOLVABLE):
                    self._fleet.error = error
                    await self._note_end()
            finally:
                await self._close()
            raise
        self._lookout.note(description)
        self._ends = {partition: extent.end for partition, extent in description.partitions.items()}
        name, partitions, bounds = self.plan.name, len(self._ends), self.plan.settings["pipelines"]
        word, subscription = self._source.subscription_word, self._subscription().name
        log.info("%s: %s to %s, %s %s", name, self.plan.url, self.plan.destination.label, word, subscription)
        for sentence in (*description.blind_spots, *idle_options(self.plan.settings)):
            log.warning("%s: %s", name, sentence)
        if self._source.ordered and bounds.least > partitions:
            standbys = bounds.least - partitions
            log.warning("%s: %d of the pipelines are standbys, with no partition to read", name, standbys)

    async def run(self) -> None:
        """Supervise until stopped, caught up or failed, then drain. Cancelling kills the pipelines."""
        settings = self.plan.settings
        steps = {
            self._beat: HEARTBEAT_INTERVAL_S,
            self._scaler.presence.listen: HEARTBEAT_INTERVAL_S,
            self._scaler.journal.save: TICK_S,
            self._measure_lag: TICK_S,
            self._follow: _CAUGHT_UP_POLL_S if settings["until_caught_up"] else TICK_S,
            self._follow_home: _HOME_INTERVAL_S,
        }
        if settings["on_loss"] == "skip":
            steps[self._skip_losses] = _CAUGHT_UP_POLL_S
        if settings["pipelines"].least < settings["pipelines"].most:
            steps[self._count_partitions] = settings["scale_window"]
        watchers = [asyncio.create_task(self._repeat(*step)) for step in steps.items()]
        try:
            await self._supervise()
            for watcher in watchers:
                watcher.cancel()
            await self._tend_sink()
            await self._errand(self._sign_off())
            self._fail_if_mostly_rejected()
            await self._note_end()
        finally:
            for watcher in watchers:
                watcher.cancel()
            await self._fleet.abandon()
            await asyncio.gather(*watchers, return_exceptions=True)
            await self._close()

    def stop(self) -> None:
        """Begin to drain."""
        self._stopping = True
        self._wake.set()

    def status(self) -> Status:
        counts, lag, shrink_per_s = self._fleet.counts(), self._lookout.lag, -self._lookout.trend.per_s()
        return Status(
            name=self.plan.name,
            state=self._state(),
            pipelines=len(self._fleet.members),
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
            error=self._fleet.error,
            decision=str(self._scaler.decision) if self._scaler.decision else None,
        )

    def vitals(self) -> Vitals:
        fleet, scalings, holds = self._fleet, self._scaler.scalings.copy(), self._scaler.holds.copy()
        ages = [member.report.record_age_s for member in fleet.members if member.report]
        return Vitals(
            status=self.status(),
            totals=Totals(counts=fleet.counts(), drains=+fleet.drains, scalings=scalings, holds=holds),
            pipelines=self._scaler.phases(),
            lags=self._lookout.lags,
            record_age_s=max((age for age in ages if age is not None), default=None),
            subscription=self._subscription().name if self._checkpoint else None,
            is_named=self._source.settings[self._source.subscription_word] is not None,
        )

    async def _supervise(self) -> None:
        fleet, last = self._fleet, self._clock()
        next_tick = last
        while True:
            self._wake.clear()
            now = self._clock()
            # If this process was frozen itself, its pipelines' reports are only waiting to be read.
            fleet.pass_time(min(now - last, 2 * TICK_S))
            last = now
            self._records_trend.add(now, (counts := fleet.counts()).records)
            self._rejects.add(counts.records, counts.dead_letters)
            if is_tick := now >= next_tick:
                next_tick = now + TICK_S
            if self._stopping or fleet.error:
                self._stopping = True
                fleet.close()
                if not fleet.members:
                    return
            else:
                if is_tick:
                    lag, partitions = self._lookout.fresh_lag(), self._lookout.partitions
                    peers = self._scaler.presence.peers()
                    self._scaler.decide(now, lag=lag, partitions=partitions, peers=peers)
                self._scaler.enforce()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_tick):
                    await self._wake.wait()

    async def _repeat(self, step: Callable[[], Awaitable[None]], interval_s: float) -> None:
        # Beside the main loop, so that a database that hangs cannot keep a frozen pipeline from being killed.
        while not _is_cancelled():
            try:
                await step()
            except Unavailable as error:
                log.debug("%s: %s", self.plan.name, error)  # The pipelines report outages.
            except HeadraceError as error:
                self._fleet.error = self._fleet.error or error
                self._wake.set()
                return
            except Exception:
                log.exception("%s: the supervisor met an unexpected error, and goes on", self.plan.name)
            await asyncio.sleep(interval_s)

    async def _beat(self) -> None:
        await self._scaler.beat(self.vitals().figures())

    async def _follow(self) -> None:
        """Keep up with the stored checkpoint."""
        stored = await self._thread.call(self._thread.metastore.load, self.plan.name)
        if self._fleet.losses:
            return
        if self._checkpoint is not None and not stored.continues(self._checkpoint):
            await self._source.subscribe(self.plan.subscription(self._source, stored))
            # One that has nothing to publish would never find out.
            log.warning("%s: the checkpoint was reset or restored; replacing the pipelines", self.plan.name)
            self._fleet.resize(0)
            self._wake.set()
        self._checkpoint, self._loaded_at = stored, self._clock()
        if self.plan.settings["until_caught_up"] and all(
            stored.position(partition) >= end for partition, end in self._ends.items()
        ):
            self.stop()

    async def _follow_home(self) -> None:
        await follow_home(self.plan, self._source, self._thread, self._config)

    async def _skip_losses(self) -> None:
        fleet = self._fleet
        losses = fleet.losses.copy()
        if not losses or (fleet.members and any(isinstance(loss, LogRewound) for loss in losses)):
            return
        fleet.count_losses(await skip_losses(self.plan, self._source, self._thread, losses))
        del fleet.losses[: len(losses)]
        self._wake.set()

    def _fail_if_mostly_rejected(self) -> None:
        counts = self._fleet.counts()
        if self.plan.settings["until_caught_up"] and (
            share := RejectShare.of(counts.records, counts.dead_letters)
        ):
            self._fleet.error = self._fleet.error or HeadraceError(
                f"{share}. They are kept: see why with `headrace dead-letters list`, fix that, and replay "
                "them."
            )

    def _problems(self) -> dict[str, str]:
        reports = [member.report for member in self._fleet.members if member.report]
        found = {
            "stuck": next((report.stuck for report in reports if report.stuck), self._fleet.last_hang),
            "retrying": next((report.retrying for report in reports if report.retrying), None),
            "rejecting": self._rejects.describe(),
        }
        return {kind: text for kind, text in found.items() if text}

    async def _measure_lag(self) -> None:
        await self._lookout.measure_lag(self._subscription(), loaded_at_s=self._loaded_at)

    async def _count_partitions(self) -> None:
        await self._lookout.count_partitions(unless_within_s=self.plan.settings["scale_window"] / 2)

    async def _tend_sink(self) -> None:
        """No pipeline may have run since one was killed between its publish and the rest of its work."""
        sink = self.plan.sink(self._thread.metastore)
        if self._fleet.error is not None or not sink.hold_s:
            return
        try:
            async with asyncio.timeout(self.plan.settings["drain_timeout"]):
                await self._thread.call(sink.tend)
        except TimeoutError:
            self._fleet.error = DrainFailed(
                "the sink or the metastore did not answer after the last publish. Nothing is lost; a restart "
                "puts what is published in its place."
            )
        except HeadraceError as error:
            self._fleet.error = error

    async def _sign_off(self) -> None:
        self._lookout.lag = None
        await self._scaler.journal.save()
        await self._follow()
        # Pipelines that leave together disturb each other's last acknowledgements.
        await self._source.subscribe(self._subscription())
        await self._measure_lag()

    async def _note_end(self) -> None:
        """Leave, and tell `headrace status` why. Whatever has become of the source."""
        if self._fleet.error:
            with_remedy(self._fleet.error, self.plan, self._config)

        async def note() -> None:
            await self._scaler.presence.leave()
            await self._thread.call(self._thread.metastore.history.note_end, self.plan.name, figures)

        figures = self.vitals().figures()
        await self._errand(note())

    async def _evict(self, consumer: str) -> None:
        await self._errand(self._source.evict(self._subscription(), consumer))

    async def _errand(self, errand: Awaitable[None]) -> None:
        """Something that only saves time, so that failing at it is no failure."""
        try:
            async with asyncio.timeout(_ERRAND_TIMEOUT_S):
                await errand
        except Exception as error:
            log.debug("%s: left undone: %r", self.plan.name, error)

    def _subscription(self) -> Subscription:
        assert self._checkpoint is not None
        return self.plan.subscription(self._source, self._checkpoint)

    def _state(self) -> Literal["starting", "running", "draining", "stopped", "failed"]:
        if self._ended_at is not None:
            return "failed" if self._fleet.error else "stopped"
        if self._stopping:
            return "draining"
        return "running" if self._fleet.counts().opens else "starting"

    async def _close(self) -> None:
        self._ended_at = self._clock()
        await self._thread.close()
        await self._source.close()


def _is_cancelled() -> bool:
    """A client can swallow a cancellation that meets a reply, as `wait_for` does before Python 3.12."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
