"""A lower bound of zero, on the in-memory broker."""

import asyncio
import contextlib
import threading

import pytest

import headrace
from headrace.scaling import Phase
from tests.scaling.bench import Bench
from tests.support import catch_up, ids, reset, send, soon

QUICK = {"pipelines": "0..2", "scale_down_delay": "100ms"}


@contextlib.asynccontextmanager
async def at_zero(source, store, **options):
    async with headrace.Service([headrace.Ingest(source, store.sink(), **QUICK | options)]) as service:
        await until_idle(service)
        yield service


async def until_idle(service):
    def is_idle(status):
        return status.pipelines == 0 and "(idle)" in (status.decision or "")

    await soon(lambda: all(map(is_idle, service.status().values())))


def test_the_last_pipeline_goes_only_after_reading_nothing_for_the_whole_delay():
    bench = Bench(0, 4, scale_down_delay=60)
    assert (bench.run(5).target, bench.reason) == (0, "no_data")
    bench.has_work = True
    bench.run(5)
    for interruption in (True, None):
        bench.has_work = False
        bench.run(59)
        bench.has_work = interruption
        bench.run(1)
    bench.has_work = False
    bench.set_phase("0", Phase.SILENT)
    bench.run(100)
    bench.set_phase("0", Phase.READING)
    assert bench.run(60).target == 1
    bench.run(1)
    assert bench.resizes == [(0, 1, "new_records"), (1, 0, "idle")]


async def test_wakes_for_records_and_stays_ready_throughout(memory, source, store):
    async with at_zero(source, store) as service:
        assert (service.status()["events"].state, service.status()["events"].lag) == ("running", 0)
        assert b'headrace_idle{ingest="events"} 1' in service.metrics()
        readiness = set()
        for batch in (range(3), range(3, 6)):
            send(memory, batch)
            await soon(
                lambda last=batch.stop: readiness.add(service.health().is_ready) or store.count() == last
            )
            await until_idle(service)
    assert readiness == {True}
    assert ids(store) == list(range(6))


async def test_is_not_ready_while_the_broker_is_down(memory, source, store):
    async with at_zero(source, store) as service:
        memory.kill()
        await soon(lambda: not service.health().is_ready)
        assert "retrying" in service.status()["events"].problems
        memory.start()
        await soon(lambda: service.health().is_ready)
        assert service.status()["events"].pipelines == 0


def expire_unread(memory):
    send(memory, [1])
    for index, log in enumerate(memory.stored["events"].logs):
        memory.delete_records("events", index, len(log.records))


def recreate(memory):
    partitions = len(memory.stored["events"].logs)
    memory.delete_topic("events")
    memory.create_topic("events", partitions=partitions)


@pytest.mark.parametrize(
    ("harm", "error"), [(expire_unread, headrace.RecordsLost), (recreate, headrace.TopicReplaced)]
)
async def test_a_loss_at_zero_is_loud(memory, source, store, harm, error):
    with pytest.raises(error):
        async with at_zero(source, store) as service, asyncio.timeout(60):
            harm(memory)
            await service.wait()


async def test_follows_a_reset_at_zero(memory, source, store, monkeypatch):
    monkeypatch.setattr("headrace.runtime.supervisor._IDLE_POLL_S", 0.2)
    send(memory, [1])
    await catch_up(source, store)
    async with at_zero(source, store):
        await reset(source, store, "earliest")
        await soon(lambda: ids(store) == [1, 1])


async def test_catches_up_from_zero(memory, source, store):
    send(memory, range(5))
    assert (await catch_up(source, store, pipelines="0..2")).rows == 5


async def test_new_settings_take_over_at_zero(memory, source, store):
    async with at_zero(source, store) as service:
        service.reload([headrace.Ingest(source, store.sink(), **QUICK, batch_size="1KiB")])
        await soon(lambda: len(service._running["events"].tasks) == 1)
        assert service._running["events"]._current.plan.settings["batch_size"] == 1024
        send(memory, [1])
        await soon(store.count)


async def test_idle_ingests_share_one_connection_and_leave_nothing(source, store):
    threads = set(threading.enumerate())
    ingests = [headrace.Ingest(source, store.sink(f"t{number}"), **QUICK) for number in range(12)]
    async with headrace.Service(ingests) as service:
        await until_idle(service)
        supervisors = [runner._current.supervisor for runner in service._running.values()]
        databases = {t.metastore.database for each in supervisors for t in (each._thread, each._own_thread)}
        assert sum(database._connection is not None for database in databases) == 1
    await soon(
        lambda: "headrace-metastore" not in {each.name for each in set(threading.enumerate()) - threads}
    )
