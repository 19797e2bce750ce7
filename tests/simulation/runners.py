"""Runners as the command makes them, with their pipelines as tasks or as simulated processes."""

import asyncio

from headrace.contracts import DrainFailed
from headrace.executors.processes import Crashed
from headrace.pipeline import run_pipeline
from headrace.runtime.reloading import IngestRunner
from headrace_checkpoint import Unavailable

from .broker import ReaderBug
from .loop import PROCESS, Process
from .plans import DRAIN_TIMEOUT_S


class Runner:
    def __init__(self, world, name, plan):
        self._world = world
        self._execute = self._in_task if world.random.random() < 0.25 else self._in_process
        self._runner = None
        self._is_stopping = False
        self.process = Process(name)
        self.task = self.process.spawn(self._run(plan))

    @property
    def is_running(self):
        return not (self._is_stopping or self.process.is_dead or self.task.done())

    @property
    def pipelines(self):
        return [child for child in self.process.children if not child.is_dead]

    def change(self, plan):
        self._signal(lambda: self._runner.change(plan))

    def stop(self):
        self._is_stopping = True
        self._signal(lambda: self._runner.stop())

    def _signal(self, handler):
        def handle():
            if self._runner and self._runner.tasks and not self.process.is_dead:
                handler()

        self._world.loop.call_soon(handle, context=self.process.context)

    async def _run(self, plan):
        world = self._world
        self._runner = runner = IngestRunner(plan, self._execute)
        while runner.tasks:
            try:
                await asyncio.wait(runner.tasks.values())
            except asyncio.CancelledError:
                await asyncio.sleep(0)  # A task that is cancelled before its first step cleans nothing up.
                for task in runner.tasks.values():
                    task.cancel()
        totals = runner.metrics().totals
        world.tally.update(
            {"resize by the scaler": totals.scalings.total(), "second of rollover": totals.holds["rollover"]}
        )
        if self.process.is_dead:
            return
        world.note("end of a runner", type(runner.error).__name__)
        # After a reload, the earlier settings can fail to drain while the new ones have yet to start.
        could_not_start = isinstance(runner.error, Unavailable) and not runner.has_started
        if not (could_not_start or isinstance(runner.error, DrainFailed | None)):
            world.fail(f"a runner failed: {runner.error!r}")

    async def _in_task(self, assignment, drain, report):
        world = self._world
        try:
            await run_pipeline(assignment, drain, report)
        except ReaderBug:
            raise
        except DrainFailed:
            world.note("failed drain")
            if world.healed_at_s is not None and world.loop.now > world.healed_at_s + DRAIN_TIMEOUT_S + 1:
                world.fail("a drain failed though all was well")
            raise
        except Exception as error:
            world.loop.fail(error)
            raise
        world.note("settled drain")

    async def _in_process(self, assignment, drain, report):
        process = Process(assignment.name, parent=PROCESS.get())
        task = process.spawn(self._in_task(assignment, drain, lambda news: process.is_dead or report(news)))
        try:
            await asyncio.wait([task])
            if process.is_dead:
                raise Crashed("its process was killed")
            task.result()
        except asyncio.CancelledError:
            if not self.process.is_dead:
                self._world.note("kill by the supervisor", process.name)
            raise
        finally:
            process.kill()
