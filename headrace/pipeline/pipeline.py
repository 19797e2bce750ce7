"""One consumer of an ingest: read, batch, publish, acknowledge, and at last drain.

Two loops share an open reader. One reads into the open batch for as long as that has room; the other
publishes and acknowledges one closed batch at a time, or lets a sink that holds batches gather them until
they are due. Whatever ends the reading, be it a drain or an error, what has been read is still published
before the reader closes.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType

from headrace.contracts import Chunk, Context, DrainFailed, Reader, RecordsLost
from headrace.ingest import Plan
from headrace.writing.writer import BufferLost
from headrace_checkpoint import Checkpoint, HeadraceError, ThirdPartyUnavailable, Unavailable

from .batching import Batcher
from .drain import Event, State, advance
from .holding_loop import HoldingLoop
from .meter import Meter
from .publish_loop import PublishLoop
from .publisher import Publisher, Rewound
from .rejects import RejectStreak
from .report import REPORT_INTERVAL_S, Counts, Report
from .retry import Outage, Step
from .stacks import frames_of_coroutine, frames_of_thread
from .watchdog import Watchdog

log = logging.getLogger("headrace")

_READ_TIMEOUT_S = 1.0
_BUFFER_LOST_PAUSE_S = 2.0
_RELOAD_INTERVAL_S = 5.0
# After this long with no record and no error, no publish is coming that could end an outage.
_QUIET_S = 10.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    """All that a pipeline needs, wherever it runs. `name` is unique among all runners' pipelines."""

    plan: Plan
    name: str
    consumer: str


async def run_pipeline(
    assignment: Assignment, drain: asyncio.Event, report: Callable[[Report], None]
) -> None:
    """Run until `drain` is set and the pipeline has settled. Cancelling abandons what it holds.

    A `HeadraceError` means that the ingest must stop; any other exception is a crash.
    """
    await _Pipeline(assignment, report).run(drain)


class _Pipeline:
    def __init__(self, assignment: Assignment, report: Callable[[Report], None]) -> None:
        self._plan = plan = assignment.plan
        self._who = f"{plan.name} {assignment.name}"
        self._consumer = assignment.consumer
        self._deliver_report = report
        self._source = plan.source()
        self._thread = plan.metastore_thread(assignment.name)
        metastore = self._thread.metastore
        self._writer = plan.open_writer(metastore)
        self._publisher = Publisher(plan.name, metastore, self._writer, ordered=self._source.ordered)
        self._broker = Outage(self._who, "the broker")
        self._database = Outage(self._who, "the database")
        self._meter = Meter()
        self._watchdog = Watchdog(self._who)
        self._clock = asyncio.get_running_loop().time
        self._publishing = (HoldingLoop if self._writer.hold_s else PublishLoop)(
            self._publisher,
            self._thread,
            database=self._database,
            meter=self._meter,
            rejects=RejectStreak(plan.settings["max_rejects"], plan.settings["format"]),
            acknowledge=self._acknowledge,
        )
        self._counts = Counts()
        self._state = State.RUNNING
        self._reading = False
        self._overdue: HeadraceError | None = None
        self._ended_by_drain: list[asyncio.Timeout] = []

    async def run(self, drain: asyncio.Event) -> None:
        try:
            async with asyncio.timeout(None) as deadline:
                watcher = asyncio.create_task(self._watch(drain, deadline))
                try:
                    await self._work()
                finally:
                    if watcher.done() and not watcher.cancelled():  # Cancelling would hide why it ended.
                        log.error("%s: its reports had stopped", self._who, exc_info=watcher.exception())
                    watcher.cancel()
            self._transition(Event.FLUSHED)
        except TimeoutError:
            if not deadline.expired():
                raise
            if self._overdue:
                raise self._overdue from None
            self._transition(Event.DEADLINE)
            raise self._timed_out() from None
        finally:
            if not self._overdue:  # Or it would be replaced while it waits below for its thread.
                self._transition(Event.ERROR)  # Changes nothing if it has ended in another way.
            self._publisher.abandon()
            self._thread.post(self._writer.close)
            await self._thread.close()
            await self._source.close()

    async def _watch(self, drain: asyncio.Event, deadline: asyncio.Timeout) -> None:
        """Report at intervals, and begin the drain when it is asked for."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_reporting(deadline))
            await drain.wait()
            now = self._clock()
            self._transition(Event.DRAIN)
            if not self._overdue:
                deadline.reschedule(now + self._plan.settings["drain_timeout"])
            for scope in self._ended_by_drain:
                scope.reschedule(now)
            self._broker.hurry()
            self._database.hurry()

    async def _work(self) -> None:
        while self._state is State.RUNNING:
            try:
                await self._open_and_consume()
            except Rewound:
                log.warning("%s: the checkpoint was reset or restored; reading from it anew", self._who)
            except RecordsLost as error:
                error.seen = self._publisher.known
                raise
            except BufferLost as error:
                if self._state is not State.RUNNING:
                    raise DrainFailed(
                        f"{error}. Nothing is lost; a restart reads those records again."
                    ) from None
                self._note_lost_buffer(error)
                async with self._until_drain():
                    await asyncio.sleep(_BUFFER_LOST_PAUSE_S)
            except Unavailable as error:
                async with self._until_drain():
                    await self._broker.wait(error, Step.READ)

    def _note_lost_buffer(self, error: BufferLost) -> None:
        if isinstance(error.__cause__, Unavailable):
            self._database.begin(error.__cause__, Step.PUBLISH)
        elif isinstance(error.__cause__, OSError):
            self._database.begin(ThirdPartyUnavailable("the disk", str(error)), Step.PUBLISH)
        else:
            log.warning("%s: reading what it held again: %s", self._who, error)

    async def _open_and_consume(self) -> None:
        async with AsyncExitStack() as stack:
            reader = None
            async with self._until_drain():
                await self._learn_ends()
                checkpoint = await self._publishing.use_database(self._publisher.restart)
                reader = await stack.enter_async_context(self._source.open(self._context(checkpoint)))
                self._counts += Counts(opens=1)
                log.debug("%s: opened the consumer %s", self._who, self._consumer)
            if reader is None:
                return
            settings = self._plan.settings
            batcher = Batcher(
                size_bytes=settings["batch_size"],
                interval_s=settings["batch_interval"],
                most_records=settings["max_batch_records"],
            )
            reading = asyncio.create_task(self._read(reader, batcher))
            try:
                await self._publishing.run(reader, batcher)
            finally:
                reading.cancel()
                [read_error] = await asyncio.gather(reading, return_exceptions=True)
            if isinstance(read_error, Exception):
                raise read_error

    async def _learn_ends(self) -> None:
        loop = self._publishing
        if isinstance(loop, HoldingLoop) and loop.ends is None and self._plan.settings["until_caught_up"]:
            description = await self._source.describe()
            loop.ends = {partition: extent.end for partition, extent in description.partitions.items()}

    async def _read(self, reader: Reader, batcher: Batcher) -> None:
        reloading = asyncio.create_task(self._keep_reloading())
        read_at = self._clock()
        try:
            async with self._until_drain():
                while self._state is State.RUNNING:
                    chunks = await reader.read(await batcher.room(), _READ_TIMEOUT_S)
                    batcher.add(chunks)
                    self._reading = True
                    if any(chunks):
                        read_at = self._clock()
                        self._broker.end(Step.READ)
                    elif self._clock() > read_at + _QUIET_S:
                        self._note_quiet()
                    self._meter.read(chunks)
                    await asyncio.sleep(0)  # A reader with a backlog may never have had to wait.
                    if reloading.done():
                        reloading.result()
            batcher.add(last := await reader.finish())
            self._meter.read(last)
        finally:
            reloading.cancel()
            self._reading = False
            batcher.close()

    def _note_quiet(self) -> None:
        """What had failed may have gone to another pipeline, or have been published after all."""
        self._broker.end(*Step)
        if not (self._meter.is_working or self._publisher.held_records):
            self._database.end(
                Step.HOLD, Step.PUBLISH, news="is no longer waited for: nothing is left to retry"
            )

    async def _keep_reloading(self) -> None:
        """A publish finds out that the database has lost commits only on the partitions that it moves.

        Nor can the supervisor miss a commit that it never saw. Without this, a quiet partition's records
        would stay lost until its next one came.
        """
        while True:
            await asyncio.sleep(_RELOAD_INTERVAL_S)
            await self._publishing.use_database(self._publisher.reload)

    async def _acknowledge(self, reader: Reader, chunks: Sequence[Chunk]) -> None:
        while True:
            try:
                await reader.ack(chunks, self._publisher.known)
                return self._broker.end(*Step)
            except Unavailable as error:
                if self._state is State.RUNNING:
                    self._broker.begin(error, Step.PUBLISH)
                    raise  # The next reader acknowledges what it finds published.
                await self._broker.wait(error, Step.PUBLISH)

    def _context(self, checkpoint: Checkpoint) -> Context:
        return Context(
            subscription=self._plan.subscription(self._source, checkpoint),
            consumer=self._consumer,
            reload=partial(self._publishing.use_database, self._publisher.reload),
            wants_schemas=self._plan.wants_schemas,
            skips_losses=self._plan.settings["on_loss"] == "skip",
        )

    @asynccontextmanager
    async def _until_drain(self) -> AsyncIterator[None]:
        """Cut the body short when a drain begins."""
        try:
            async with asyncio.timeout(None if self._state is State.RUNNING else 0) as scope:
                self._ended_by_drain.append(scope)
                try:
                    yield
                finally:
                    self._ended_by_drain.remove(scope)
        except TimeoutError:
            if not scope.expired():
                raise

    def _transition(self, event: Event) -> None:
        self._state = advance(self._state, event)
        self._report()

    async def _keep_reporting(self, deadline: asyncio.Timeout) -> None:
        while True:
            if not deadline.expired() and (overdue := self._writer.sink.overdue()):
                self._overdue = overdue
                deadline.reschedule(self._clock())
            try:
                self._watchdog.look(self._clock(), self._thread.calls, self._frames())
            except Exception:
                # It reads the frames of a thread that is running. A bad sample must not end the reports.
                log.warning("%s: could not sample its stack", self._who, exc_info=True)
            self._report()
            await asyncio.sleep(REPORT_INTERVAL_S)

    def _frames(self) -> list[FrameType]:
        """The thread only waits while an `async def` handler runs."""
        if (task := self._writer.sink.task) and not task.done():
            return frames_of_coroutine(task.get_coro())
        return frames_of_thread(self._thread.working_ident)

    def _report(self) -> None:
        self._deliver_report(
            Report(
                state=self._state,
                ready=self._reading and self._database.cause is None and not self._watchdog.stuck,
                counts=self._counts + self._publishing.counts + self._publisher.counts,
                uptime_s=self._meter.uptime_s(),
                busy_s=self._meter.busy_s(),
                record_age_s=self._meter.record_age_s,
                taken=self._publisher.taken if self._writer.hold_s else None,
                held_records=self._publisher.held_records,
                stuck=self._watchdog.stuck,
                retrying=self._database.describe() or self._broker.describe(),
            )
        )

    def _timed_out(self) -> DrainFailed:
        outage = self._database.cause or self._broker.cause
        cause = self._watchdog.stuck or outage or "the sink was still at work"
        return DrainFailed(
            f"a pipeline did not drain within {self._plan.settings['drain_timeout']:g} s: "
            f"{str(cause).rstrip('.')}. Nothing is lost, and a restart reads those records again. "
            "If the sink is only slow, raise drain_timeout."
        )
