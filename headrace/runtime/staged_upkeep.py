"""What a runner does for a staged sink beside its pipelines: the last commits, compaction, and the backlog.

Compaction has a thread and a connection of its own, so it outlasts any pipeline and holds up no publish.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import cast

from headrace.contracts import DestinationChanged, DrainFailed, StagedSink
from headrace.contracts.sink import Occasion
from headrace.ingest import Plan
from headrace.routing.sink import RoutedSink
from headrace.writing.compacting import can_compact, compact
from headrace.writing.thread import MetastoreThread
from headrace.writing.writer import SinkWriter
from headrace_checkpoint import HEARTBEAT_INTERVAL_S, HeadraceError, Unavailable
from headrace_checkpoint.metastore.outbox import Uncommitted, uncommitted

from .repeating import Step

log = logging.getLogger("headrace")

COMPACTION_INTERVAL_S = 5.0
_IDLE_INTERVAL_S = 60.0
# Of the drain's time, for the commit that ends a merge.
_SPARE_SHARE, _MOST_SPARE_S = 0.2, 5.0


class StagedUpkeep:
    """For any other sink it does nothing."""

    def __init__(self, plan: Plan, runner: str, thread: MetastoreThread) -> None:
        self._plan, self._runner, self._thread = plan, runner, thread
        self._compacts = can_compact(plan.sink.example if isinstance(plan.sink, RoutedSink) else plan.sink)
        self._compaction_thread: MetastoreThread | None = None
        self._writer: SinkWriter | None = None
        self._deadline = math.inf
        self._failures: dict[str, str] = {}  # The last one of each destination, so that it is logged once.
        self.uncommitted: Uncommitted | None = None

    def steps(self) -> list[Step]:
        steps = [Step(self._count_uncommitted, HEARTBEAT_INTERVAL_S, _IDLE_INTERVAL_S)] * self._plan.is_staged
        return steps + [Step(self._compact, COMPACTION_INTERVAL_S, _IDLE_INTERVAL_S)] * self._compacts

    def begin_drain(self) -> None:
        timeout_s = self._plan.settings["drain_timeout"]
        spare_s = min(_SPARE_SHARE * timeout_s, _MOST_SPARE_S)
        self._deadline = min(self._deadline, time.monotonic() + timeout_s - spare_s)

    async def finish_commits(self, thread: MetastoreThread) -> HeadraceError | None:
        """No pipeline may have run since one was killed between its publish and the rest of its work."""
        if not self._plan.is_staged:
            return None
        writer = self._plan.open_writer(thread.metastore)
        try:
            async with asyncio.timeout(self._plan.settings["drain_timeout"]):
                await thread.call(writer.finish_commits)
                self.uncommitted = await thread.call(uncommitted, thread.metastore.database, self._plan.name)
        except TimeoutError:
            return DrainFailed(
                "the sink or the metastore did not answer after the last publish. Nothing is lost; a restart "
                "puts what is published in its place."
            )
        except HeadraceError as error:
            return error
        finally:
            thread.post(writer.close)
        return None

    async def finish_compaction(self) -> None:
        """Take in the last files, in what is left of the drain's time. Running out of it is no failure."""
        if self._compacts:
            with suppress(TimeoutError, HeadraceError):
                spare_s = min(_SPARE_SHARE * self._plan.settings["drain_timeout"], _MOST_SPARE_S)
                async with asyncio.timeout(self._deadline + spare_s / 2 - time.monotonic()):
                    await self._compact("shutdown")

    async def close(self) -> None:
        self._deadline = -math.inf
        if thread := self._compaction_thread:
            thread.post(lambda: self._writer.close() if self._writer else None)
            await thread.close()

    async def _count_uncommitted(self) -> None:
        self.uncommitted = await self._thread.call(
            uncommitted, self._thread.metastore.database, self._plan.name
        )

    async def _compact(self, occasion: Occasion = "routine") -> None:
        thread = self._compaction_thread or self._plan.metastore_thread(f"{self._runner}-compaction")
        self._compaction_thread = thread
        await thread.call(self._compact_all, thread, occasion)

    def _compact_all(self, thread: MetastoreThread, occasion: Occasion) -> None:
        self._writer = self._writer or self._plan.open_writer(thread.metastore)
        for sink in self._writer.sinks():
            if not self._has_time():
                return
            try:
                run = compact(cast(StagedSink, sink), thread.metastore, occasion, self._has_time)
            except DestinationChanged:
                raise
            except Exception as error:  # Records go on being stored, whatever is wrong with compaction.
                is_new = self._failures.get(sink.label) != str(error) and not isinstance(error, Unavailable)
                level = logging.WARNING if is_new else logging.DEBUG
                log.log(level, "%s: cannot compact %s: %s", self._plan.name, sink.label, error)
                self._failures[sink.label] = str(error)
            else:
                if run.merged:
                    log.debug("%s: merged %d files of %s", self._plan.name, run.merged, sink.label)

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline
