"""The runner. The command and `headrace.run` are thin shells around it."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack
from types import TracebackType
from typing import Any, Self, Unpack

from headrace.contracts import Source
from headrace.contracts.options import suggest
from headrace.executors.choice import EXECUTOR, ExecutorSetup, find_executor
from headrace.ingest import Ingest, plan_of
from headrace.ingest.keywords import ConsumeOptions, MetastoreGiven
from headrace.monitoring.endpoints import METRICS, serving
from headrace.monitoring.metrics import exposition, require_prometheus
from headrace.monitoring.snapshot import IngestMetrics
from headrace.monitoring.status import Health, Status
from headrace.sinks.handler import Handler
from headrace_checkpoint import ConfigError, HeadraceError

from .reloading import IngestRunner

log = logging.getLogger("headrace")


class Service:
    """A runner for any number of ingests. It installs no signal handler.

    Entering connects every ingest, or raises and leaves none running. If they are `independent`, it waits for
    none, and one that cannot start only fails. Leaving drains them all at once, and raises what has failed
    and has not been raised yet. Cancelling that drain kills the pipelines, which loses nothing.

    `metrics` is a port or HOST:PORT at which to serve /metrics, /healthz, /readyz and /scaling.
    """

    def __init__(
        self,
        ingests: Iterable[Ingest] = (),
        *,
        executor: str = "tasks",
        ray_address: str | None = None,
        metrics: int | str | None = None,
        independent: bool = False,
    ) -> None:
        self._setup = ExecutorSetup(executor, ray_address)
        self._is_in_process = EXECUTOR.read(executor) == "tasks"
        self._initial = self._checked(ingests)
        self._execute = find_executor(executor)
        self._address = METRICS.read(metrics)
        if self._address:
            require_prometheus()
        self._independent = independent
        self._running: dict[str, IngestRunner] = {}
        # Those that a reload has removed, for as long as they drain.
        self._leaving: dict[str, IngestRunner] = {}
        self._endpoints = AsyncExitStack()
        self._open = False
        # Set it if new settings could not even be read. The next reload clears it.
        self.reload_was_refused = False

    async def __aenter__(self) -> Self:
        if self._open:
            raise RuntimeError("this Service is running already")
        self._open, self._running = True, {}
        try:
            await (
                self._setup.connect()
            )  # First: with no ingest yet, the endpoints would say that all is ready.
            if self._address:
                await self._endpoints.enter_async_context(serving(self.metrics, self.health, *self._address))
            if self._independent:
                self.reload(self._initial)
            else:
                outcomes = await asyncio.gather(*map(self.add, self._initial), return_exceptions=True)
                for outcome in filter(None, outcomes):
                    raise outcome
        except BaseException:
            await self._drain()
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._drain()
        if error is None:
            self._raise_failures()

    async def add(self, ingest: Ingest) -> None:
        """Connect an ingest and start it. Raises, within 15 s, if either end is wrong or unreachable."""
        self._require_open()
        [ingest], name = self._checked([ingest]), ingest.name
        if name in self._running and (self._running[name].tasks or self._running[name].pause_task):
            raise _name_taken(name)
        self._running[name] = runner = IngestRunner(plan_of(ingest), self._execute, logs_failed_start=False)
        try:
            await runner.started()
        except BaseException:
            self._running.pop(name, None)
            runner.stop()
            await asyncio.gather(*runner.tasks.values(), return_exceptions=True)
            raise

    async def remove(self, name: str) -> Status:
        """Drain an ingest and forget it; its checkpoint stays. Raises if it had failed, or fails to drain."""
        runner = self._runner(name)
        runner.stop()
        while runner.tasks:
            await asyncio.wait(runner.tasks.values())
        if self._running.get(name) is runner:
            del self._running[name]
        if runner.error and runner.error is not runner.raised:
            raise runner.error
        return runner.metrics().status

    async def pause(self, name: str) -> None:
        """Drain an ingest, and read no more until `resume`. Its other runners take over its partitions."""
        self._require_open()
        runner = self._runner(name)
        runner.pause()
        if runner.tasks:
            await asyncio.wait(runner.tasks.values())
        if runner.error and runner.error is not runner.raised:
            runner.raised = runner.error
            raise runner.error

    async def resume(self, name: str) -> None:
        """Start an ingest that is paused or has failed. Raises, as `add` does, if it cannot connect."""
        self._require_open()
        runner = self._runner(name)
        runner.resume()
        try:
            await runner.started()
        except HeadraceError as error:
            runner.raised = error
            raise

    def reload(self, ingests: Iterable[Ingest]) -> None:
        """Begin to run these in place of the present ones. It does not wait, and `status` shows how it goes.

        Those that are gone drain, and new or failed ones start. One whose settings have changed starts beside
        the old ones, which drain once it reads, and stay if it cannot start.
        """
        self._require_open()
        plans = {ingest.name: plan_of(ingest) for ingest in self._checked(ingests)}
        self.reload_was_refused = False
        for name in self._running.keys() - plans.keys():
            log.info("%s: removed; draining", name)
            self._leaving[name] = self._running.pop(name)
            self._leaving[name].stop()
        for name, plan in plans.items():
            if runner := self._running.get(name) or self._leaving.pop(name, None):
                runner.change(plan)
            self._running[name] = runner or IngestRunner(plan, self._execute)
        self._forget_drained()

    async def wait(self) -> None:
        """Wait until every ingest has ended, then raise if any has failed.

        One that fails does not stop the others; it is logged, and shows in `status`.
        """
        while tasks := self._tasks():
            await asyncio.wait(tasks)
        self._forget_drained()
        self._raise_failures()

    def status(self) -> dict[str, Status]:
        """By name. It touches no network, and still answers after leaving."""
        return {name: metrics.status for name, metrics in self._metrics().items()}

    def health(self) -> Health:
        """What /healthz and /readyz answer."""
        ingests = {name: (each.status.state, each.is_ready) for name, each in self._metrics().items()}
        return Health(
            is_healthy=all(state != "failed" for state, _ in ingests.values()),
            is_ready=all(is_ready or state in ("stopped", "paused") for state, is_ready in ingests.values()),
            ingests={name: {"state": state, "ready": ready} for name, (state, ready) in ingests.items()},
        )

    def metrics(self) -> bytes:
        """What /metrics answers, in Prometheus's text format. Call it on the service's event loop."""
        is_refused = self.reload_was_refused or any(
            each.change_was_refused for each in self._running.values()
        )
        return exposition(self._metrics(), is_as_configured=not is_refused)

    def _runner(self, name: str) -> IngestRunner:
        if (runner := self._running.get(name)) is None:
            raise ConfigError(f"no ingest named {name!r} is running. {suggest(name, self._running)}")
        return runner

    def _metrics(self) -> dict[str, IngestMetrics]:
        return {name: runner.metrics() for name, runner in self._running.items()}

    def _checked(self, ingests: Iterable[Ingest]) -> list[Ingest]:
        by_name: dict[str, Ingest] = {}
        for ingest in ingests:
            self._setup.check(plan_of(ingest))
            if (layer := plan_of(ingest).layer) and not (self._is_in_process or isinstance(layer.given, str)):
                raise ConfigError(
                    f'{ingest.name}: an engine cannot be sent to another process. Use executor="tasks", or '
                    "give its URL with the driver, such as postgresql+asyncpg://host/database."
                )
            if ingest.name in by_name:
                raise _name_taken(ingest.name)
            by_name[ingest.name] = ingest
        return list(by_name.values())

    def _require_open(self) -> None:
        if not self._open:
            raise RuntimeError("a Service takes ingests only inside `async with`")

    def _tasks(self) -> list[asyncio.Task[Any]]:
        return [
            task
            for each in (*self._running.values(), *self._leaving.values())
            for task in (*each.tasks.values(), each.pause_task)
            if task is not None
        ]

    def _forget_drained(self) -> None:
        self._leaving = {name: runner for name, runner in self._leaving.items() if runner.tasks}

    async def _drain(self) -> None:
        self._open = False
        self._forget_drained()
        for runner in self._running.values():
            runner.stop()
        async with self._endpoints:
            # Cancelling a gather cancels its tasks, and waits for them.
            await asyncio.gather(*self._tasks(), return_exceptions=True)

    def _raise_failures(self) -> None:
        runners, errors = self._leaving | self._running, {}
        for name, runner in runners.items():
            if runner.error and runner.error is not runner.raised:
                errors[name] = runner.raised = runner.error
        if errors and self._independent and len(runners) > 1:
            first = next(iter(errors.values()))
            causes = "".join(f"\n{name}: {error}" for name, error in errors.items())
            raise HeadraceError(f"{len(errors)} of {len(runners)} ingests failed.{causes}") from first
        for error in errors.values():
            raise error


def _name_taken(name: str) -> ConfigError:
    return ConfigError(f"two ingests are named {name!r}; give each a name of its own")


async def consume(
    source: str | Source,
    handler: Handler | str,
    *,
    name: str,
    metastore: MetastoreGiven,
    executor: str = "tasks",
    ray_address: str | None = None,
    **options: Unpack[ConsumeOptions],
) -> Status:
    """Call `handler(batch, tx)` for every batch; what it writes through `tx` is written exactly once.

    Returning from the handler commits its writes together with the checkpoint, and raising rolls both back
    and stops the ingest. This runs until it is cancelled, which drains, or with `until_caught_up=True` until
    it has caught up. Other options are those of `Ingest`.
    """
    ingest = Ingest(source, handler, name=name, metastore=metastore, **options)
    async with Service([ingest], executor=executor, ray_address=ray_address) as service:
        await service.wait()
    return service.status()[ingest.name]
