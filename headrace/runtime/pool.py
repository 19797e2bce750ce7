"""The pipelines of one ingest in one runner: starting, draining, killing and replacing them."""

import asyncio
import itertools
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from headrace.admin.remedies import can_skip
from headrace.contracts import DrainFailed, LogRewound, RecordsLost
from headrace.executors.base import FOR_SILENCE, Executor, LastSeen, Placement
from headrace.ingest import Plan
from headrace.ingest.options import SHORTEST_SILENCE_S
from headrace.pipeline import Assignment, Counts, Report, State
from headrace.pipeline.retry import Backoff
from headrace_checkpoint import HeadraceError

log = logging.getLogger("headrace")

# On top of `silence_timeout`, for an interpreter to start and import the user's code.
_START_ALLOWANCE_S = 45.0
# On top of `drain_timeout`, for a pipeline to report that it missed it.
_DEADLINE_ALLOWANCE_S = 10.0
_HEALTHY_AFTER_S = 30.0
_MOST_CRASHES_IN_A_ROW = 20


@dataclass(eq=False)
class PoolMember:
    """The supervisor's view of one pipeline. Its times count only while the supervisor itself was awake."""

    assignment: Assignment
    drain: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] = field(init=False)
    report: Report | None = None
    has_read: bool = False
    # For a node. Its time does not run meanwhile.
    is_waiting: bool = False
    age_s: float = 0.0
    silent_s: float = -_START_ALLOWANCE_S
    draining_s: float = 0.0
    killed_because: str | None = None
    last_seen: str | None = None

    @property
    def is_draining(self) -> bool:
        return self.drain.is_set() or (self.report is not None and self.report.state is not State.RUNNING)

    def hear(self, news: Report | Placement | LastSeen) -> None:
        if isinstance(news, LastSeen):
            self.last_seen = news.place
        elif isinstance(news, Placement):
            self.is_waiting = news is Placement.WAITING
            self.age_s, self.silent_s = 0.0, -_START_ALLOWANCE_S
        else:
            self.report, self.silent_s = news, 0.0
            self.has_read |= news.ready


class PipelinePool:
    def __init__(
        self,
        plan: Plan,
        runner: str,
        execute: Executor,
        *,
        evict: Callable[[str], Awaitable[None]],
        on_change: Callable[[], None],
    ) -> None:
        self._plan = plan
        self._runner = runner
        self._execute = execute
        self._evict = evict
        self._on_change = on_change
        # An index is never used twice, so evicting a dead pipeline cannot hit its replacement.
        self._indexes = itertools.count()
        self._backoff = Backoff(longest_s=10)
        self._crashes = 0
        self._no_start_before = 0.0
        self._ended = Counts()
        self._closing = False
        self.members: list[PoolMember] = []
        self.drains: Counter[str] = Counter()  # By outcome.
        # Those that are yet to be skipped. No pipeline starts meanwhile, since it would only meet them again.
        self.losses: list[RecordsLost] = []
        # Why the last pipeline was killed for silence, until another has published.
        self.last_hang: str | None = None
        # The first error that must stop the ingest.
        self.error: HeadraceError | None = None

    @property
    def running(self) -> list[PoolMember]:
        """Those that read or are about to, oldest first."""
        return [member for member in self.members if not member.is_draining]

    def counts(self) -> Counts:
        return sum((member.report.counts for member in self.members if member.report), self._ended)

    def count_losses(self, skipped: int) -> None:
        self._ended += Counts(losses=skipped)

    def resize(self, target: int) -> None:
        """Drain those that are too many, or start those that are missing unless a back-off forbids.

        Those that wait for a node go first, and then the newest.
        """
        running = sorted(self.running, key=lambda member: member.is_waiting)
        for member in running[target:]:
            member.drain.set()
        if asyncio.get_running_loop().time() >= self._no_start_before and not self.losses:
            for _ in range(target - len(running)):
                self._start()

    def drain(self, names: Collection[str]) -> None:
        for member in self.members:
            if member.assignment.name in names:
                member.drain.set()

    def close(self) -> None:
        """Drain them all at once. From now on a drain that fails, even one begun earlier, is an error."""
        self._closing = True
        self.resize(0)

    def pass_time(self, elapsed_s: float) -> None:
        """Kill those that have stopped reporting, or are still there long after their drain's deadline."""
        settings = self._plan.settings
        for member in self.members:
            if not member.is_waiting:
                member.age_s += elapsed_s
                member.silent_s += elapsed_s
            member.draining_s += elapsed_s * member.is_draining
            if member.report and member.report.counts.publishes and member.silent_s < SHORTEST_SILENCE_S:
                self.last_hang = None
            if member.silent_s > max(settings["silence_timeout"], SHORTEST_SILENCE_S):
                self._kill(member, f"it had not reported for {member.silent_s:.0f} s", FOR_SILENCE)
            elif member.draining_s > settings["drain_timeout"] + _DEADLINE_ALLOWANCE_S:
                self._kill(member, "it had overrun drain_timeout")

    async def abandon(self) -> None:
        """Kill them all, and wait until they are gone."""
        tasks = [member.task for member in self.members]
        for member in self.members:
            member.killed_because = None
            member.task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self) -> None:
        name = f"{self._runner}-{next(self._indexes):03}"
        prefix = self._plan.source().settings["consumer_name"]
        alone = self._plan.settings["pipelines"].max_pipelines == 1
        consumer = prefix if prefix and alone else f"{prefix or 'headrace'}-{name}"
        member = PoolMember(Assignment(plan=self._plan, name=name, consumer=consumer))
        member.task = asyncio.create_task(self._watch_over(member), name=f"headrace {self._plan.name} {name}")
        self.members.append(member)

    def _kill(self, member: PoolMember, because: str, message: str | None = None) -> None:
        if not member.task.cancelling():
            member.killed_because = because
            member.task.cancel(message)

    async def _watch_over(self, member: PoolMember) -> None:
        outcome = State.FAILED
        try:
            await self._execute(member.assignment, member.drain, member.hear)
            outcome = State.SETTLED
        except HeadraceError as error:
            self._fail(member, error)
        except asyncio.CancelledError:
            if member.killed_because is None:
                raise
            what = f"was killed because {member.killed_because}"
            if member.last_seen:
                what += f", in {member.last_seen}"
                self.last_hang = f"a pipeline {what}"
            await self._note_death(member, what)
        except Exception as error:
            log.debug("a pipeline of %s crashed", self._plan.name, exc_info=True)
            await self._note_death(member, f"crashed: {error or type(error).__name__}")
        finally:
            self.members.remove(member)
            if member.drain.is_set() or outcome is State.SETTLED:
                self.drains[outcome] += 1
            self._ended += member.report.counts if member.report else Counts()
            self._on_change()

    def _fail(self, member: PoolMember, error: HeadraceError) -> None:
        if isinstance(error, DrainFailed) and not self._closing:
            # The others take over its records, so the ingest can go on.
            log.error("%s %s: %s", self._plan.name, member.assignment.name, error)
        elif isinstance(error, RecordsLost) and self._plan.settings["on_loss"] == "skip" and can_skip(error):
            self.losses.append(error)
            if isinstance(error, LogRewound):
                self.resize(0)  # The subscription is about to be replaced.
        else:
            self.error = self.error or error

    async def _note_death(self, member: PoolMember, what: str) -> None:
        assignment, report = member.assignment, member.report
        if member.drain.is_set():
            if report is not None:  # Otherwise it had read nothing.
                reason = f"a pipeline {what}, while draining. Nothing is lost; its records are read again."
                self._fail(member, DrainFailed(reason))
        else:
            if member.age_s > _HEALTHY_AFTER_S or (report is not None and report.counts.publishes):
                self._crashes = 0
                self._backoff.reset()
            self._crashes += 1
            delay_s = self._backoff.next_s()
            loop = asyncio.get_running_loop()
            self._no_start_before = loop.time() + delay_s
            loop.call_later(delay_s + 0.001, self._on_change)
            log.warning("%s %s %s; replacing it in %.1f s", self._plan.name, assignment.name, what, delay_s)
            if self._crashes >= _MOST_CRASHES_IN_A_ROW:
                self.error = self.error or HeadraceError(
                    f"{self._crashes} pipelines in a row died before publishing anything; the last {what}. "
                    "Check the memory limit, and run with --log-level debug for a traceback."
                )
        # A bare name may already be someone else's.
        if assignment.consumer.endswith(assignment.name):
            await self._evict(assignment.consumer)
