"""The library's runner, on the in-memory broker."""

import asyncio
import json
import logging
import re
import sqlite3
import sys
import threading

import httpx
import pytest

import headrace
from headrace import Ingest, Service
from headrace.admin.reset import carry_out, plan_reset
from headrace.pipeline import pipeline
from headrace.pipeline.retry import Backoff
from headrace.runtime import pool as fleet
from headrace.runtime import start_retry as patience
from headrace.runtime import supervisor
from headrace.testing import MemoryBroker, audit
from headrace.testing.memory.readers import MemoryReader
from headrace.testing.rig import open_source
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import Metastore
from tests.support import catch_up, soon


def send(broker, topic, numbers):
    records = [{"id": number} for number in numbers]
    broker.produce(topic, [json.dumps(record).encode() for record in records])
    return records


@pytest.fixture
def source(memory):
    return memory.url(memory.create_topic("events", partitions=4))


@pytest.mark.parametrize("shared", [False, True], ids=["ordered", "shared"])
async def test_several_pipelines_store_each_record_once(store, shared):
    with MemoryBroker(shared=shared) as broker:
        sent = send(broker, broker.create_topic("events", partitions=4), range(5000))
        status = await catch_up(broker.url("events"), store.url, pipelines=3, batch_size="16KiB")
        audit(sent, store.dicts("SELECT * FROM events")).check()
        assert broker.backlog("events", f"headrace-events-{store.checkpoint().epoch}") == 0
    assert (status.state, status.records, status.rows, status.lag, status.pipelines) == (
        "stopped",
        5000,
        5000,
        0,
        0,
    )


async def test_leaving_publishes_the_open_batch_and_leaves_nothing_behind(memory, source, store, monkeypatch):
    was_read, read = asyncio.Event(), MemoryReader.read

    async def watched(*arguments):
        if chunks := await read(*arguments):
            was_read.set()
        return chunks

    monkeypatch.setattr(MemoryReader, "read", watched)
    threads, tasks = set(threading.enumerate()), asyncio.all_tasks()
    send(memory, "events", range(10))
    async with Service([Ingest(source, store.url, batch_interval="1h")]):
        await was_read.wait()
        assert store.count() == 0
    assert store.count() == 10
    assert asyncio.all_tasks() == tasks
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)
        assert not thread.is_alive()


async def test_ingests_come_and_go_and_one_failure_stops_no_other(memory, source, store):
    def broken(record):
        raise ZeroDivisionError

    send(memory, "events", range(10))
    async with Service() as service:
        await service.add(Ingest(source, store.sink("good")))
        await service.add(Ingest(source, store.sink("bad"), transform=broken))
        with pytest.raises(headrace.ConfigError, match="two ingests are named 'good'"):
            await service.add(Ingest(source, store.sink("good")))
        await soon(lambda: service.status()["bad"].state == "failed")
        send(memory, "events", range(10, 20))
        await soon(lambda: store.count("good") == 20)
        assert (await service.remove("good")).records == 20
        assert list(service.status()) == ["bad"]
        with pytest.raises(headrace.UserCodeError, match="ZeroDivisionError"):
            await service.wait()


async def test_one_ingest_that_cannot_start_leaves_none_running(memory, source, store):
    tasks = asyncio.all_tasks()
    with pytest.raises(headrace.ConfigError, match="no topic 'typo'"):
        async with Service([Ingest(source, store.url), Ingest(memory.url("typo"), store.url)]):
            pass
    assert asyncio.all_tasks() == tasks


async def test_an_outage_at_start_is_an_error(memory, source, store, monkeypatch):
    monkeypatch.setattr(patience, "_REFUSED_FOR_S", 0.2)
    memory.kill()
    with pytest.raises(headrace.Unavailable, match="is down"):
        await catch_up(source, store.url)


async def test_an_outage_later_is_waited_out_with_one_line_each_way(
    memory, source, store, caplog, monkeypatch
):
    caplog.set_level(logging.INFO, "headrace")
    retries = []
    monkeypatch.setattr(Backoff, "next_s", lambda _: retries.append(1) or 0.001)
    async with Service([Ingest(source, store.url)]):
        sent = send(memory, "events", range(10))
        await soon(lambda: store.count() == 10)
        memory.kill()
        sent += send(memory, "events", range(10, 20))
        await soon(lambda: len(retries) > 5)
        memory.start()
        await soon(lambda: store.count() == 20)
    audit(sent, store.dicts("SELECT * FROM events")).check()
    assert caplog.text.count("retrying until the broker is back") == 1
    assert caplog.text.count("the broker is back") == 2


async def test_a_crashed_pipeline_is_replaced_but_not_for_ever(memory, source, store, monkeypatch):
    crashes, read = [3], MemoryReader.read

    async def crashing(*arguments):
        chunks = await read(*arguments)
        if crashes[0]:
            crashes[0] -= 1
            raise RuntimeError("a bug in the connector")
        return chunks

    monkeypatch.setattr(MemoryReader, "read", crashing)
    monkeypatch.setattr(fleet, "_MOST_CRASHES_IN_A_ROW", 4)
    sent = send(memory, "events", range(10))
    await catch_up(source, store.url)
    audit(sent, store.dicts("SELECT * FROM events")).check()

    crashes[0] = 4
    send(memory, "events", [10])
    with pytest.raises(headrace.HeadraceError, match=r"4 pipelines in a row died.*a bug in the connector"):
        await catch_up(source, store.url)


async def test_a_restored_database_is_filled_again(memory, source, store):
    sent = send(memory, "events", range(10))
    backup = sqlite3.connect(":memory:")
    async with Service([Ingest(source, store.url)]):
        await soon(lambda: store.count() == 10)
        live = store.connect()
        live.backup(backup)
        sent += send(memory, "events", range(10, 20))
        await soon(lambda: store.count() == 20)
        backup.backup(live)
        sent += send(memory, "events", range(20, 30))
        await soon(lambda: store.count() >= 30)
    audit(sent, store.dicts("SELECT * FROM events")).check()


async def test_a_commit_lost_before_the_supervisor_saw_it_is_made_again(memory, source, store, monkeypatch):
    monkeypatch.setattr(supervisor, "TICK_S", 600)
    monkeypatch.setattr(pipeline, "_RELOAD_INTERVAL_S", 0.1)
    backup = sqlite3.connect(":memory:")
    sent = send(memory, "events", range(10))
    await catch_up(source, store.url, silence_timeout="1h")
    async with Service([Ingest(source, store.url, silence_timeout="1h")]) as service:
        await soon(lambda: service.status()["events"].state == "running")
        live = store.connect()
        live.backup(backup)
        sent += send(memory, "events", range(10, 20))
        await soon(lambda: store.count() == 20)
        backup.backup(live)
        await soon(lambda: store.count() >= 20)
    audit(sent, store.dicts("SELECT * FROM events")).check()


async def test_a_deleted_checkpoint_stops_the_ingest(source, store):
    async with Service([Ingest(source, store.url)]) as service:
        with store.metastore() as metastore:
            metastore.delete("events")
        with pytest.raises(headrace.HeadraceError, match="no longer in the metastore"):
            await service.wait()


async def test_a_name_belongs_to_one_source_and_one_destination(memory, source, store):
    await catch_up(source, store.url, name="n")
    with pytest.raises(headrace.ConfigError, match="another destination: 'table events', not 'table other'"):
        await catch_up(source, store.sink("other"), name="n")
    with MemoryBroker() as other, pytest.raises(headrace.ConfigError, match="another broker"):
        await catch_up(other.url(other.create_topic("events")), store.url, name="n")


async def test_too_many_rejects_in_a_row_stop_it_with_a_guess(memory, store):
    memory.create_topic("events")
    memory.produce("events", [b"\0junk"] * 9 + [b'{"id": 1}'] + [b"\0junk"] * 9)
    assert (await catch_up(memory.url("events"), store.url, max_rejects=10, batch_size=1)).dead_letters == 18
    memory.produce("events", [b"\0junk"] * 10)
    with pytest.raises(headrace.HeadraceError, match=r"10 records in a row.*schema registry.*format=json"):
        await catch_up(memory.url("events"), store.url, max_rejects=10, batch_size=1)
    assert len(store.dead_letters()) == 28


def test_run_blocks_and_sends_a_closure_to_its_processes(tmp_path, store, caplog):
    (tmp_path / "events").mkdir()
    (tmp_path / "events" / "a.ndjson").write_text('{"id": 1}\n{"id": 2}\n')
    factor = 10

    def transform(record):
        logging.getLogger("shop").warning("saw %s", record["id"], extra={"unpicklable": threading.Lock()})
        return {"id": record["id"] * factor}

    ingest = Ingest(f"ndjson:///{tmp_path}/events", store.url, transform=transform, until_caught_up=True)
    assert headrace.run(ingest)["events"].rows == 2
    assert store.execute("SELECT id FROM events") == [(10,), (20,)]
    assert "saw 2" in caplog.text


def test_a_process_flushes_a_file_that_the_users_module_left_open(tmp_path, store, monkeypatch):
    (tmp_path / "events").mkdir()
    (tmp_path / "events" / "a.ndjson").write_text('{"id": 1}\n')
    (tmp_path / "noting.py").write_text(
        f"notes = open({str(tmp_path / 'notes')!r}, 'a')\n"
        "def note(record):\n    notes.write(str(record['id']))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    source = f"ndjson:///{tmp_path}/events"
    headrace.run(Ingest(source, store.url, transform="noting:note", until_caught_up=True))
    sys.modules.pop("noting").notes.close()
    assert (tmp_path / "notes").read_text() == "1"


@pytest.mark.parametrize("shared", [False, True], ids=["ordered", "shared"])
@pytest.mark.parametrize("waiting", [0, 5], ids=["nothing to skip", "some to skip"])
async def test_a_skip_never_goes_back_over_what_was_published_since_it_was_planned(store, shared, waiting):
    with MemoryBroker(shared=shared) as broker:
        url = broker.url(broker.create_topic("events"))
        sent = send(broker, "events", range(10))
        await catch_up(url, store.url)
        sent += send(broker, "events", range(10, 10 + waiting))
        source, thread = open_source(url), MetastoreThread(Metastore(store.url))
        reset = await plan_reset(thread, source, "events", "latest", partitions=[], topics=[])
        sent += send(broker, "events", range(20, 30))
        await catch_up(url, store.url)
        await carry_out(thread, source, reset)
        await thread.close()
        await catch_up(url, store.url)
    audit(sent, store.dicts("SELECT * FROM events")).check()


async def test_large_keys_count_towards_a_batch(memory, source, store):
    sizes = []
    memory.produce("events", [b"1"] * 200, keys=[b"k" * 100_000] * 200)
    options = {"name": "n", "metastore": store.url, "batch_size": "1MB"}
    await catch_up(source, lambda batch, tx: sizes.append(len(batch)), **options)
    assert (sum(sizes), max(sizes)) == (200, 10)


async def test_independent_ingests_start_alone_and_it_serves_their_health(memory, source, store, caplog):
    caplog.set_level(logging.INFO, "headrace")
    send(memory, "events", range(10))
    ingests = [Ingest(source, store.url), Ingest(memory.url("typo"), store.url)]
    async with (
        Service(ingests, independent=True, metrics=0) as service,
        httpx.AsyncClient(trust_env=False) as http,
    ):
        await soon(
            lambda: service.status()["typo"].state == "failed" and service.status()["events"].rows == 10
        )
        address = re.search(r"metrics at (\S+)/metrics", caplog.text)[1]
        assert (await http.get(f"{address}/healthz")).status_code == 503
        assert 'headrace_rows_total{ingest="events"} 10' in (await http.get(f"{address}/metrics")).text
        service.reload(ingests[:1])
        assert service.health().is_healthy
