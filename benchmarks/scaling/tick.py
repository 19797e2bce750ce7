"""The processor time that a supervisor spends on a very large ingest. The reports are made up.

The smaller ingest is there to show that the cost grows no faster than the size. It takes under a minute.
"""

import asyncio
import gc
import itertools
import statistics
import tempfile
import time

from headrace.executors.base import Listener
from headrace.ingest import Plan
from headrace.pipeline import Assignment, Counts, Report, State
from headrace.pipeline.report import REPORT_INTERVAL_S
from headrace.runtime.pool import PipelinePool
from headrace.runtime.scaler import Scaler
from headrace.runtime.supervisor import Supervisor
from headrace.testing.memory import MemoryBroker
from headrace.writing.thread import MetastoreThread

SIZES = ((100, 1000), (1000, 10_000))  # Pipelines and partitions.
TICKS = 400
SECONDS = 12


async def ticks_s(plan: Plan, partitions: int) -> list[float]:
    """Each covers passing the time, summing the counts and the lag, deciding and enforcing."""
    fleet = PipelinePool(plan, "runner", _idle, evict=lambda _: asyncio.sleep(0), on_change=lambda: None)
    thread = MetastoreThread(plan.metastore("runner"))
    scaler = Scaler(plan, "runner", fleet, thread)
    lag = {f"topic-{number}": 10 for number in range(partitions)}
    took_s = []
    for second in range(TICKS + 1):
        for member in fleet.members:
            member.hear(_report(second))
        started = time.thread_time()
        fleet.pass_time(1)
        fleet.counts()
        scaler.decide(second, lag=sum(lag.values()), partitions=len(lag), peers=())
        scaler.enforce()
        took_s.append(time.thread_time() - started)
        await asyncio.sleep(0)
    await fleet.abandon()
    await thread.close()
    if not (scaler.decision and scaler.decision.figures):
        raise RuntimeError("the controller never measured the load, so these are not the times of real ticks")
    return took_s[1:]  # The first one starts the pipelines.


async def whole_s(plan: Plan) -> tuple[float, float]:
    """For a second of a real supervisor, and for its drain, on all threads.

    Beside the tick, that is taking the reports, loading the checkpoint, measuring the lag and the heartbeats.
    """
    supervisor = Supervisor(plan, _reporting)
    await supervisor.start()
    running = asyncio.create_task(supervisor.run())
    await asyncio.sleep(2)
    started = time.process_time()
    await asyncio.sleep(SECONDS)
    stopped, status = time.process_time(), supervisor.status()
    supervisor.stop()
    await running
    if status.pipelines != plan.settings["pipelines"].min_pipelines or status.lag is None or status.error:
        raise RuntimeError(f"the supervisor was not at work: {status}")
    return (stopped - started) / SECONDS, time.process_time() - stopped


async def _idle(assignment: Assignment, drain: asyncio.Event, report: Listener) -> None:
    await drain.wait()


async def _reporting(assignment: Assignment, drain: asyncio.Event, report: Listener) -> None:
    for second in itertools.takewhile(lambda _: not drain.is_set(), itertools.count(0, REPORT_INTERVAL_S)):
        report(_report(second))
        await asyncio.sleep(REPORT_INTERVAL_S)


def _report(second: float) -> Report:
    counts = Counts(records=int(700 * second), payload_bytes=int(700_000 * second))
    return Report(
        state=State.RUNNING, ready=True, counts=counts, uptime_s=second, busy_s=0.7 * second, record_age_s=0.1
    )


def main() -> None:
    print(
        "| pipelines | partitions | median tick, ms | worst tick, ms | all of a second, ms | a drain, ms |\n"
        "|--:|--:|--:|--:|--:|--:|"
    )
    for pipelines, partitions in SIZES:
        with MemoryBroker() as broker, tempfile.TemporaryDirectory() as folder:
            topic = broker.create_topic(partitions=partitions)
            # So that every partition has a position, which the supervisor loads each second.
            broker.produce(topic, [b"{}"] * partitions)
            options = {"pipelines": (pipelines - 1, pipelines), "start": "latest"}
            plan = Plan(broker.url(topic), f"sqlite:///{folder}/store.db?table=events", options)
            gc.freeze()  # As `headrace run` does once it has started.
            ticks = asyncio.run(ticks_s(plan, partitions))
            figures = (statistics.median(ticks), max(ticks), *asyncio.run(whole_s(plan)))
        shown = " | ".join(f"{1000 * figure:.1f}" for figure in figures)
        print(f"| {pipelines:,} | {partitions:,} | {shown} |", flush=True)


if __name__ == "__main__":
    main()
