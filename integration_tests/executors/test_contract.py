"""What every executor owes its supervisor, on NATS and PostgreSQL."""

import asyncio
import logging
import os
import threading

import pytest

import headrace
from integration_tests.harness import Feed, is_alive
from tests.support import soon

ELSEWHERE = ["processes", pytest.param("ray", marks=pytest.mark.ray)]
apart = pytest.mark.parametrize("executor", ELSEWHERE, indirect=True)


@pytest.fixture(params=["tasks", *ELSEWHERE])
def executor(request):
    if request.param == "ray":
        request.getfixturevalue("cluster")
    return request.param


@pytest.fixture
def feed(nats):
    return Feed(nats)


async def catch_up(executor, ingest):
    async with headrace.Service([ingest], executor=executor) as service:
        await service.wait()
    return service.status()[ingest.name]


def held_up(feed, store, folder, **options):
    """An ingest whose handler writes its rows, leaves its pid in `inside`, and returns once `go` exists."""

    async def handler(batch, tx):
        await tx.executemany("INSERT INTO events (id) VALUES (%s)", [(each.value["id"],) for each in batch])
        (folder / "pid").write_text(str(os.getpid()))
        (folder / "pid").rename(folder / "inside")
        while not (folder / "go").exists():
            await asyncio.sleep(0.02)

    feed.send(1)
    return headrace.Ingest(feed.url(), handler, name="events", metastore=store.url, **options)


def has_ended(folder):
    pid = int((folder / "inside").read_text())
    return pid == os.getpid() or not is_alive(pid)


async def test_each_record_is_stored_once_and_reports_and_logs_come_back(executor, feed, store, caplog):
    caplog.set_level(logging.INFO, "shop")
    # More than Ray sends in one call.
    unwanted = dict.fromkeys(range(990, 50_000), "unwanted")

    def transform(record):
        if record["id"] in unwanted:
            logging.getLogger("shop").info("refusing %d", record["id"], extra={"lock": threading.Lock()})
            logging.getLogger("shop").debug("too quiet to be heard")
            raise headrace.Reject(unwanted[record["id"]])
        return record

    feed.send(1000)
    ingest = headrace.Ingest(feed.url(), store.sink(), pipelines=2, transform=transform, until_caught_up=True)
    status = await catch_up(executor, ingest)
    del feed.sent[990:]
    feed.audit(store).check()
    assert (status.state, status.records, status.rows, status.dead_letters) == ("stopped", 1000, 990, 10)
    heard = {record.getMessage() for record in caplog.records if record.name == "shop"}
    assert heard == {f"refusing {number}" for number in range(990, 1000)}


async def test_the_users_error_stops_the_ingest_and_brings_its_traceback(executor, feed, store):
    def bill(batch, tx):
        tx.execute("INSERT INTO events (id) VALUES (1)")
        raise ZeroDivisionError("no customers")

    feed.send(1)
    with pytest.raises(headrace.UserCodeError, match="ZeroDivisionError") as raised:
        await catch_up(executor, headrace.Ingest(feed.url(), bill, name="events", metastore=store.url))
    assert "no customers" in str(raised.value.__cause__)
    assert store.count() == 0


async def test_a_drain_waits_for_the_publish_in_flight(executor, feed, store, tmp_path):
    async with headrace.Service([held_up(feed, store, tmp_path)], executor=executor) as service:
        await soon((tmp_path / "inside").exists)
        removing = asyncio.create_task(service.remove("events"))
        await soon(lambda: service.status()["events"].state == "draining")
        (tmp_path / "go").touch()
        assert (await removing).records == 1
    assert (store.count(), feed.backlog(store)) == (1, 0)
    await soon(lambda: has_ended(tmp_path))


async def test_a_drain_that_misses_its_deadline_fails_and_stores_nothing(executor, feed, store, tmp_path):
    with pytest.raises(headrace.DrainFailed, match="did not drain within 1 s"):
        async with headrace.Service([held_up(feed, store, tmp_path, drain_timeout="1s")], executor=executor):
            await soon((tmp_path / "inside").exists)
    await soon(lambda: has_ended(tmp_path))
    assert store.count() == 0


async def test_cancelling_a_drain_kills_the_pipeline(executor, feed, store, tmp_path):
    service = headrace.Service([held_up(feed, store, tmp_path)], executor=executor)

    async def enter_and_leave():
        async with service:
            await soon((tmp_path / "inside").exists)

    tasks, leaving = asyncio.all_tasks(), asyncio.create_task(enter_and_leave())
    await soon(lambda: any(status.state == "draining" for status in service.status().values()))
    leaving.cancel()
    await asyncio.wait([leaving])
    await soon(lambda: has_ended(tmp_path))
    # The lock is had only once the pipeline's transaction has ended.
    store.execute("BEGIN; SET LOCAL lock_timeout = '60s'; LOCK events; COMMIT")
    assert store.count() == 0
    assert asyncio.all_tasks() == tasks


@apart
async def test_a_pipeline_that_dies_is_replaced(executor, feed, store, tmp_path, caplog):
    def die_once(record):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(9)
        return record

    feed.send(100)
    await catch_up(
        executor, headrace.Ingest(feed.url(), store.sink(), transform=die_once, until_caught_up=True)
    )
    feed.audit(store).check()
    assert caplog.text.count("replacing it") == 1


@apart
async def test_code_that_cannot_travel_is_a_config_error(executor, feed, store):
    lock = threading.Lock()
    with pytest.raises(headrace.ConfigError, match="cannot be sent to another process"):
        await catch_up(executor, headrace.Ingest(feed.url(), store.sink(), transform=lambda record: lock))
