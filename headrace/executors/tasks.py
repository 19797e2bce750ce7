"""The `tasks` executor: each pipeline in the supervisor's own event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from dataclasses import replace

from headrace.pipeline import Assignment, Report, run_pipeline, watchdog
from headrace.pipeline.stacks import Place, frames_of_thread, whereabouts

log = logging.getLogger("headrace")

_LOOK_INTERVAL_S = 1.0


async def run_in_task(assignment: Assignment, drain: asyncio.Event, report: Callable[[Report], None]) -> None:
    watch = _LoopWatch(f"{assignment.plan.name} {assignment.name}", report)
    threading.Thread(target=watch.run, name="headrace-watchdog", daemon=True).start()
    try:
        await run_pipeline(assignment, drain, watch.pass_on)
    finally:
        watch.ended.set()


class _LoopWatch:
    """An `async def` handler that blocks stops the supervisor too, so only a thread can say where it is."""

    def __init__(self, who: str, report: Callable[[Report], None]) -> None:
        self._who = who
        self._report = report
        self._loop_thread = threading.get_ident()
        self._last: Report | None = None
        self._still_s = 0.0
        self._was_stuck = False
        self.ended = threading.Event()

    def pass_on(self, report: Report) -> None:
        self._last, self._still_s = report, 0.0
        if self._was_stuck:
            self._was_stuck = False
            log.info("%s: no longer stuck", self._who)
        self._report(report)

    def run(self) -> None:
        while not self.ended.wait(_LOOK_INTERVAL_S):
            self._still_s += _LOOK_INTERVAL_S  # Not by the clock, which runs on while a process is frozen.
            if self._last and self._still_s > watchdog.STUCK_AFTER_S:
                place = whereabouts([Place.of(frame) for frame in frames_of_thread(self._loop_thread)])
                stuck = f"{watchdog.describe_stall(self._still_s, place)}, with the event loop blocked"
                self._report(replace(self._last, ready=False, stuck=stuck))
                if not self._was_stuck:
                    self._was_stuck = True
                    log.warning("%s: stuck: %s", self._who, stuck)
