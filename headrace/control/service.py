"""Running ingests inside a program."""

import asyncio
import logging
from collections.abc import Iterable
from types import TracebackType
from typing import Any, Self

from headrace.contracts.options import suggest
from headrace.pipeline import Ingest, plan_of
from headrace.sinks.handler import Handler
from headrace_checkpoint import ConfigError, HeadraceError

from .executors import Site, find_executor
from .status import Status
from .supervisor import Supervisor

log = logging.getLogger("headrace")


class Service:
    """A runner for any number of ingests. It installs no signal handler.

    Entering connects every ingest, or raises and leaves none running. Leaving drains them all at once, and
    raises the first failure that has not been raised yet. Cancelling that drain kills the pipelines, which
    loses nothing.
    """

    def __init__(
        self, ingests: Iterable[Ingest] = (), *, executor: str = "tasks", ray_address: str | None = None
    ) -> None:
        self._initial = list(ingests)
        self._site = Site(executor, ray_address)
        for ingest in self._initial:
            self._site.check(plan_of(ingest))
        self._execute = find_executor(executor)
        self._supervisors: dict[str, Supervisor] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._unraised: dict[str, HeadraceError] = {}
        self._open = False

    async def __aenter__(self) -> Self:
        if self._open:
            raise RuntimeError("this Service is running already")
        self._open = True
        self._supervisors.clear()
        self._tasks.clear()
        try:
            await self._site.connect()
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
            self._raise_first()

    async def add(self, ingest: Ingest) -> None:
        """Connect an ingest and start it. Raises, within 15 s, if either end is wrong or unreachable."""
        name = ingest.name
        if not self._open:
            raise RuntimeError("a Service takes ingests only inside `async with`")
        if name in self._supervisors and not (name in self._tasks and self._tasks[name].done()):
            raise ConfigError(f"two ingests are named {name!r}; give each a name of its own")
        self._site.check(plan_of(ingest))
        self._tasks.pop(name, None)
        self._supervisors[name] = supervisor = Supervisor(plan_of(ingest), self._execute)
        try:
            await supervisor.start()
        except BaseException:
            del self._supervisors[name]
            raise
        self._tasks[name] = asyncio.create_task(self._run(supervisor), name=f"headrace {name}")

    async def remove(self, name: str) -> Status:
        """Drain an ingest and forget it; its checkpoint stays. Raises if it had failed, or fails to drain."""
        if name not in self._tasks:
            raise ConfigError(f"no ingest named {name!r} is running. {suggest(name, self._tasks)}")
        supervisor = self._supervisors[name]
        supervisor.stop()
        await asyncio.wait([self._tasks[name]])
        if self._supervisors.get(name) is supervisor:
            del self._supervisors[name], self._tasks[name]
        if error := self._unraised.pop(name, None):
            raise error
        return supervisor.status()

    async def wait(self) -> None:
        """Wait until every ingest has ended, then raise the first failure, if any.

        One that fails does not stop the others; it is logged, and shows in `status`.
        """
        while running := [task for task in self._tasks.values() if not task.done()]:
            await asyncio.wait(running)
        self._raise_first()

    def status(self) -> dict[str, Status]:
        """By name. It touches no network, and still answers after leaving."""
        return {name: supervisor.status() for name, supervisor in self._supervisors.items()}

    async def _run(self, supervisor: Supervisor) -> None:
        await supervisor.run()
        if error := supervisor.status().error:
            self._unraised[supervisor.plan.name] = error
            log.error("%s failed: %s", supervisor.plan.name, error, extra={"failure": error})

    async def _drain(self) -> None:
        self._open = False
        for supervisor in self._supervisors.values():
            supervisor.stop()
        # Cancelling a gather cancels its tasks, and waits for them.
        for outcome in await asyncio.gather(*self._tasks.values(), return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    def _raise_first(self) -> None:
        errors, self._unraised = self._unraised, {}
        for error in errors.values():
            raise error


async def consume(
    source: str,
    handler: Handler,
    *,
    name: str,
    metastore: str,
    executor: str = "tasks",
    ray_address: str | None = None,
    **options: Any,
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
