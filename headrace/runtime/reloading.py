"""Runs one ingest, and restarts it with new settings without a pause.

New settings start beside the old ones, which drain only once the new have opened a reader. That is safe for
the reason that several runners are: the metastore is the only judge.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from headrace.contracts import DrainFailed, UserCodeError
from headrace.executors.base import Executor
from headrace.ingest import Plan
from headrace.monitoring.snapshot import IngestMetrics, Totals
from headrace.pipeline.relay import Relay
from headrace_checkpoint import HeadraceError

from .supervisor import Supervisor

log = logging.getLogger("headrace")

_OPEN_TIMEOUT_S = 90.0
_OPEN_POLL_S = 0.05


class _Run:
    """One supervisor, from connecting to its end."""

    def __init__(self, plan: Plan, execute: Executor) -> None:
        self.plan = plan
        self.supervisor = Supervisor(plan, execute)
        self.relay: Relay | None = None
        self.error: HeadraceError | None = None
        self.has_started = self.is_stopping = False
        self.has_connected_or_ended = asyncio.Event()
        self._connecting: asyncio.Timeout | None = None

    async def run(self) -> None:
        try:
            async with asyncio.timeout(0 if self.is_stopping else None) as self._connecting:
                await self.supervisor.start()
            self._connecting = None
            await (self._run_with_relay() if self.plan.settings["emit"] else self._supervise())
            self.error = self.error or self.supervisor.status().error
        except HeadraceError as error:
            self.error = error
        except Exception as error:
            if not (self._connecting and self._connecting.expired()):
                log.exception("%s: unexpected error", self.plan.name)
                self.error = HeadraceError(f"unexpected {type(error).__name__}. Please report its traceback.")
                self.error.__cause__ = error
        finally:
            self._connecting = None
            self.has_connected_or_ended.set()

    async def _supervise(self) -> None:
        self.has_started = True
        self.has_connected_or_ended.set()
        await self.supervisor.run()

    async def _run_with_relay(self) -> None:
        """The relay starts before the pipelines, and ends after them."""
        self.relay, drained = Relay(self.plan), asyncio.Event()
        relay = self.relay

        async def send(step: Awaitable[None]) -> None:
            try:
                await step
            except HeadraceError as error:
                self.error = self.error or error
                self.supervisor.stop()

        try:
            await send(relay.start())
            if self.error:
                return await self.supervisor.run()  # It has been stopped, so this only closes it.
            async with asyncio.TaskGroup() as group:
                group.create_task(send(relay.run(drained)))
                await self._supervise()
                drained.set()
        finally:
            await relay.close()

    def stop(self) -> None:
        """Drain, or give up connecting."""
        if self._connecting and not self.is_stopping:
            self._connecting.reschedule(0)
        self.is_stopping = True
        self.supervisor.stop()


class IngestRunner:
    """It begins to connect at once. Unless it `logs_failed_start`, someone awaits `started`."""

    def __init__(self, plan: Plan, execute: Executor, *, logs_failed_start: bool = True) -> None:
        self._name = plan.name
        self._execute = execute
        self._logs_failed_start = logs_failed_start
        self.raised: HeadraceError | None = None  # The last error that the service has raised for it.
        self._retired = Totals()
        self._candidate: _Run | None = None
        self._at_stop: list[_Run] = []
        self.tasks: dict[_Run, asyncio.Task[None]] = {}
        self.change_was_refused = False
        # While it is paused: the settings to resume with, and a task that `Service.wait` waits for.
        self._paused: Plan | None = None
        self._resumed = asyncio.Event()
        self.pause_task: asyncio.Task[Any] | None = None
        self._current = self._begin(plan)

    @property
    def error(self) -> HeadraceError | None:
        """Also a failed drain of earlier settings, if it was still going on at `stop`."""
        drains = (run.error for run in self._at_stop if isinstance(run.error, DrainFailed))
        return self._current.error or next(drains, None)

    @property
    def has_started(self) -> bool:
        return self._current.has_started

    async def started(self) -> None:
        """Wait until it has connected to both ends, or raise why it could not."""
        run = self._current
        await run.has_connected_or_ended.wait()
        if run.error and not run.has_started:
            raise run.error

    def change(self, plan: Plan) -> None:
        """Roll over if the settings differ. One that has failed starts again in any case."""
        if self._paused:
            self._paused = plan
            return
        current, self.change_was_refused, self._at_stop = self._current, False, []
        if self._candidate and self._candidate.plan.fingerprint == plan.fingerprint:
            return
        self._drop_candidate()
        is_same = current.plan.fingerprint == plan.fingerprint
        if current.is_stopping or current.error or current.supervisor.status().error:
            log.info("%s: starting again", self._name)
            self._current = self._begin(plan)
        elif not is_same and current in self.tasks:
            log.info("%s: starting its new settings", self._name)
            self._candidate = self._begin(plan)
        elif not is_same:
            self._current = self._begin(plan)

    def pause(self) -> None:
        """Drain, and stay in the service."""
        if self._paused is None:
            plan = (self._candidate or self._current).plan
            self.stop()
            self._paused, self._resumed = plan, asyncio.Event()
            self.pause_task = asyncio.create_task(self._resumed.wait())
            log.info("%s: pausing", self._name)

    def resume(self) -> None:
        """Start again if it is paused, or has failed."""
        plan = self._paused or (self._current.plan if self.error else None)
        self._end_pause()
        if plan is not None:
            self.change(plan)

    def _end_pause(self) -> None:
        self._resumed.set()
        self._paused = self.pause_task = None

    def stop(self) -> None:
        self._end_pause()
        self._at_stop = list(self.tasks)
        self._drop_candidate()
        self._current.stop()

    def metrics(self) -> IngestMetrics:
        """The totals go on across a rollover, since a counter that falls reads as a restart."""
        live = [run.supervisor.metrics() for run in self.tasks]
        own = self._current.supervisor.metrics()
        totals = sum((each.totals for each in live), self._retired)
        counts = totals.counts
        status = replace(
            own.status,
            records=counts.records,
            rows=counts.rows,
            skipped=counts.skipped,
            dead_letters=counts.dead_letters,
            tombstones=counts.tombstones,
            losses=counts.losses,
            has_started=self.has_started,
        )
        if (relay := self._current.relay) and relay.problem and self.tasks:
            status = replace(status, problems={"retrying": relay.problem, **status.problems})
        if self._paused and not self.tasks:
            status = replace(status, state="paused")
        if self.error:
            status = replace(status, state="failed", error=self.error)
        pipelines: Counter[str] = sum((each.pipelines for each in live), Counter())
        return replace(own, status=status, totals=totals, pipelines=pipelines)

    def _begin(self, plan: Plan) -> _Run:
        run = _Run(plan, self._execute)
        self.tasks[run] = asyncio.create_task(self._watch_over(run), name=f"headrace {self._name}")
        return run

    async def _watch_over(self, run: _Run) -> None:
        promoting = asyncio.create_task(self._promote(run))
        try:
            await run.run()
        finally:
            promoting.cancel()
            del self.tasks[run]
            self._retired += run.supervisor.metrics().totals
        error = run.error
        cause = error.__cause__ if isinstance(error, UserCodeError) else None
        if run is self._candidate:
            self._candidate = None
            if error and self._current in self.tasks:
                self.change_was_refused = True
                message = "%s: keeps its old settings, since the new ones cannot start: %s"
                log.error(message, self._name, error, exc_info=cause)
                return
            self._current.stop()
            self._current = run
        if error and (run.has_started or self._logs_failed_start):
            log.error("%s failed: %s", self._name, error, exc_info=cause, extra={"failure": error})
        self._logs_failed_start = True

    async def _promote(self, run: _Run) -> None:
        deadline = asyncio.get_running_loop().time() + _OPEN_TIMEOUT_S
        while run is self._candidate:
            status = run.supervisor.status()
            if status.state == "running" and not status.error:
                log.info("%s: its new settings run; draining the old ones", self._name)
                self._current.stop()
                self._current, self._candidate = run, None
            elif asyncio.get_running_loop().time() > deadline:
                run.error = HeadraceError(f"no reader opened in {_OPEN_TIMEOUT_S:g} s. See the log above.")
                return run.stop()
            await asyncio.sleep(_OPEN_POLL_S)
        return None

    def _drop_candidate(self) -> None:
        if self._candidate is not None:
            self._candidate.stop()
            self._candidate = None
