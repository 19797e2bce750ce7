"""The processor time that the supervisor spends on one decision for a very large ingest."""

import asyncio
import time
from collections.abc import Callable

from headrace.control.fleet import Fleet
from headrace.control.scaler import Scaler
from headrace.pipeline import Assignment, Counts, Plan, Report, State
from headrace.pipeline.metastore_thread import MetastoreThread
from headrace.testing.memory import MemoryBroker

PIPELINES, PARTITIONS = 1000, 10_000


async def ticks_s(seconds: int = 400) -> list[float]:
    """Each covers summing the lag, viewing the fleet, deciding and enforcing. The reports are made up."""
    with MemoryBroker() as broker:
        options = {"pipelines": (PIPELINES - 1, PIPELINES)}
        plan = Plan(broker.url(broker.create_topic()), "sqlite:///unused.db?table=unused", options)
        fleet = Fleet(plan, "runner", _idle, evict=lambda _: asyncio.sleep(0), on_change=lambda: None)
        thread = MetastoreThread(plan.metastore("runner"))
        scaler = Scaler(plan, "runner", fleet, thread)
        lag = {f"topic-{number}": 10 for number in range(PARTITIONS)}
        took_s = []
        for second in range(seconds):
            for member in fleet.members:
                member.hear(_report(second))
            started = time.thread_time()
            scaler.decide(second, lag=sum(lag.values()), partitions=len(lag), peers=())
            scaler.enforce()
            took_s.append(time.thread_time() - started)
        await fleet.abandon()
        await thread.close()
    if not (scaler.decision and scaler.decision.figures):
        raise RuntimeError("the controller never measured the load, so these are not the times of real ticks")
    return took_s[1:]  # The first one starts the pipelines.


async def _idle(assignment: Assignment, drain: asyncio.Event, report: Callable[[Report], None]) -> None:
    await drain.wait()


def _report(second: int) -> Report:
    counts = Counts(records=700 * second, payload_bytes=700_000 * second)
    return Report(
        state=State.RUNNING, ready=True, counts=counts, uptime_s=second, busy_s=0.7 * second, record_age_s=0.1
    )
