"""One ingest of the command, through all its changes of settings.

New settings start beside the old ones, which drain only once the new have opened a reader. That is safe for
the reason that several runners are: the metastore is the only judge.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from headrace.contracts import DrainFailed, UserCodeError
from headrace.pipeline import Plan
from headrace_checkpoint import HeadraceError

from .executors import Executor
from .supervisor import Supervisor
from .vitals import Totals, Vitals

log = logging.getLogger("headrace")

_OPEN_TIMEOUT_S = 90.0
_OPEN_POLL_S = 0.05


@dataclass(frozen=True, slots=True)
class Wanted:
    """An ingest has changed if its `fingerprint` has. `config` is the file that a remedy is to name."""

    plan: Plan
    fingerprint: object
    config: Path | None = None


class _Shift:
    """One supervisor, from connecting to its end."""

    def __init__(self, wanted: Wanted, execute: Executor) -> None:
        self.wanted = wanted
        self.supervisor = Supervisor(wanted.plan, execute, config=wanted.config)
        self.error: HeadraceError | None = None
        self.has_started = self.is_stopping = False
        self._connecting: asyncio.Timeout | None = None

    async def run(self) -> None:
        try:
            async with asyncio.timeout(0 if self.is_stopping else None) as self._connecting:
                await self.supervisor.start()
            self._connecting, self.has_started = None, True
            await self.supervisor.run()
            self.error = self.error or self.supervisor.status().error
        except HeadraceError as error:
            self.error = error
        except Exception as error:
            if not (self._connecting and self._connecting.expired()):
                log.exception("%s: unexpected error", self.wanted.plan.name)
                self.error = HeadraceError(f"unexpected {type(error).__name__}. Please report its traceback.")
        finally:
            self._connecting = None

    def stop(self) -> None:
        """Drain, or give up connecting."""
        if self._connecting and not self.is_stopping:
            self._connecting.reschedule(0)
        self.is_stopping = True
        self.supervisor.stop()


class Post:
    """`is_alone` says that a failure is about to end the command, which then prints it."""

    def __init__(self, wanted: Wanted, execute: Executor, *, is_alone: Callable[[], bool]) -> None:
        self._name = wanted.plan.name
        self._execute = execute
        self._is_alone = is_alone
        self._retired = Totals()
        self._candidate: _Shift | None = None
        self._at_stop: list[_Shift] = []
        self.tasks: dict[_Shift, asyncio.Task[None]] = {}
        self.change_was_refused = False
        self._current = self._begin(wanted)

    @property
    def error(self) -> HeadraceError | None:
        """Also a failed drain of earlier settings, if it was still going on at `stop`."""
        drains = (shift.error for shift in self._at_stop if isinstance(shift.error, DrainFailed))
        return self._current.error or next(drains, None)

    @property
    def has_started(self) -> bool:
        return self._current.has_started

    def change(self, wanted: Wanted) -> None:
        """Roll over if the settings differ. One that has failed starts again in any case."""
        current, self.change_was_refused, self._at_stop = self._current, False, []
        if self._candidate and self._candidate.wanted.fingerprint == wanted.fingerprint:
            return
        self._drop_candidate()
        is_same = current.wanted.fingerprint == wanted.fingerprint
        if current.is_stopping or current.error or current.supervisor.status().error:
            log.info("%s: starting again", self._name)
            self._current = self._begin(wanted)
        elif not is_same and current in self.tasks:
            log.info("%s: starting its new settings", self._name)
            self._candidate = self._begin(wanted)
        elif not is_same:
            self._current = self._begin(wanted)

    def stop(self) -> None:
        self._at_stop = list(self.tasks)
        self._drop_candidate()
        self._current.stop()

    def vitals(self) -> Vitals:
        """The totals go on across a rollover, since a counter that falls reads as a restart."""
        live = [shift.supervisor.vitals() for shift in self.tasks]
        own = self._current.supervisor.vitals()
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
        )
        if self.error:
            status = replace(status, state="failed", error=self.error)
        pipelines: Counter[str] = sum((each.pipelines for each in live), Counter())
        return replace(own, status=status, totals=totals, pipelines=pipelines)

    def _begin(self, wanted: Wanted) -> _Shift:
        shift = _Shift(wanted, self._execute)
        self.tasks[shift] = asyncio.create_task(self._attend(shift), name=f"headrace {self._name}")
        return shift

    async def _attend(self, shift: _Shift) -> None:
        promoting = asyncio.create_task(self._promote(shift))
        try:
            await shift.run()
        finally:
            promoting.cancel()
            del self.tasks[shift]
            self._retired += shift.supervisor.vitals().totals
        error = shift.error
        cause = error.__cause__ if isinstance(error, UserCodeError) else None
        if shift is self._candidate:
            self._candidate = None
            if error and self._current in self.tasks:
                self.change_was_refused = True
                message = "%s: keeps its old settings, since the new ones cannot start: %s"
                log.error(message, self._name, error, exc_info=cause)
                return
            self._current.stop()
            self._current = shift
        if error and not (shift is self._current and not self.tasks and self._is_alone()):
            log.error("%s failed: %s", self._name, error, exc_info=cause)

    async def _promote(self, shift: _Shift) -> None:
        deadline = asyncio.get_running_loop().time() + _OPEN_TIMEOUT_S
        while shift is self._candidate:
            status = shift.supervisor.status()
            if status.state == "running" and not status.error:
                log.info("%s: its new settings run; draining the old ones", self._name)
                self._current.stop()
                self._current, self._candidate = shift, None
            elif asyncio.get_running_loop().time() > deadline:
                shift.error = HeadraceError(f"no reader opened in {_OPEN_TIMEOUT_S:g} s. See the log above.")
                return shift.stop()
            await asyncio.sleep(_OPEN_POLL_S)
        return None

    def _drop_candidate(self) -> None:
        if self._candidate is not None:
            self._candidate.stop()
            self._candidate = None
