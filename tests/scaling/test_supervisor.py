"""The controller at work in a runner, on the in-memory broker."""

import asyncio
import gc
import json
import threading
import weakref
from datetime import datetime

import pytest

import headrace
from headrace.cli import main
from headrace.scaling import Peer
from headrace.testing.memory import MemoryBroker, MemorySource
from headrace_checkpoint import KEPT_DECISIONS, Heartbeat, StoredDecision
from headrace_checkpoint.metastore.decisions import Decisions
from tests.scaling.support import paced
from tests.support import Store, soon

SHORT = {"scale_window": "3s", "scale_down_delay": "1s", "batch_size": "4KiB"}


@pytest.fixture
def broker():
    with MemoryBroker() as broker:
        broker.create_topic("events")
        yield broker


@pytest.fixture
def store(tmp_path):
    return Store(f"sqlite:///{tmp_path}/store.db")


def service_for(broker, store, pipelines=(1, 4)):
    ingest = headrace.Ingest(
        broker.url("events"), store.sink(), pipelines=pipelines, transform=paced, **SHORT
    )
    return headrace.Service([ingest])


def scaler_of(service):
    return service._running["events"]._current.supervisor._scaler


async def until_held(service, reason):
    await soon(lambda: (decision := scaler_of(service).decision) and decision.reasons == (reason,))


def stored(store):
    with store.metastore() as metastore:
        return [decision for _, decision in metastore.decisions.read("events")]


@pytest.mark.parametrize("counts_lag", [True, False], ids=["lag", "record age"])
async def test_grows_into_added_partitions_and_accounts_for_it(
    broker, store, capsys, caplog, monkeypatch, counts_lag
):
    if not counts_lag:
        monkeypatch.setattr(MemorySource, "lag", headrace.Source.lag)
    caplog.set_level("INFO", "headrace")
    broker.produce("events", [b'{"id": 1}'] * 100_000)
    async with service_for(broker, store) as service:
        await until_held(service, "partition_limit")
        broker.add_partitions("events", 2)
        await soon(lambda: service.status()["events"].pipelines == 2)
        scaler, fleet = scaler_of(service), service._running["events"]._current.supervisor._pool
        # One that dies is replaced up to the new count, and not only to the lower bound.
        fleet._kill(victim := fleet.members[0], "the test said so")
        await soon(lambda: victim not in fleet.members and len(fleet.members) == 2)

    assert main(["decisions", store.url, "--name=events", "--json"]) == 0
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    [growth] = [each for each in printed if each["target"] != each["current"]]
    assert list(growth) == ["at", "ingest", "runner", "current", "target", "reasons", "figures"]
    assert (growth["ingest"], growth["current"], growth["target"]) == ("events", 1, 2)
    assert datetime.fromisoformat(growth["at"]).tzinfo and growth["figures"]["busy_share"] > 0.9
    assert scaler.scalings == {"|".join(sorted(growth["reasons"])): 1}
    assert scaler.holds["partition_limit"] >= 1

    assert main(["decisions", store.url]) == 0
    sentences = [line.partition(": ")[2] for line in capsys.readouterr().out.splitlines()]
    assert [f"events: {sentence}" for sentence in sentences] == [
        m for m in caplog.messages if " pipeline" in m and m.endswith(")")
    ]


async def test_an_idle_ingest_outlasts_a_hung_database_and_stores_nothing_more(broker, store, monkeypatch):
    released, add = threading.Event(), Decisions.add
    monkeypatch.setattr(Decisions, "add", lambda *arguments: released.wait(60) and add(*arguments))
    async with service_for(broker, store) as service:
        try:
            await until_held(service, "balanced")
            assert stored(store) == []
        finally:
            released.set()
        await soon(lambda: scaler_of(service).holds["balanced"] >= 3)
    assert [decision.reasons for decision in stored(store)] == [["settling"], ["balanced"]]


async def test_removing_an_ingest_drops_its_state(broker, store):
    async with service_for(broker, store) as service:
        await soon(lambda: store.execute("SELECT * FROM headrace_heartbeats"))
        scaler = weakref.ref(scaler_of(service))
        await service.remove("events")
        await asyncio.sleep(0)
        gc.collect()
        assert scaler() is None
        assert store.execute("SELECT * FROM headrace_heartbeats") == []


async def test_a_fixed_count_stores_no_decision(broker, store, capsys):
    async with service_for(broker, store, pipelines=2) as service:
        await until_held(service, "fixed")
        assert service.status()["events"].decision == str(scaler_of(service).decision)
    assert main(["decisions", store.url]) == 0
    assert "No decisions are stored" in capsys.readouterr().out


async def test_hears_of_a_runner_with_another_protocol(broker, store):
    async with service_for(broker, store) as service:
        with store.metastore() as metastore:
            metastore.heartbeats.beat("events", Heartbeat(runner="newer", protocol=2))
            await until_held(service, "mixed_versions")
            [own] = [beat for beat in metastore.heartbeats.fresh("events") if beat.runner != "newer"]
    assert Peer.heard("", own.protocol, own.figures) == Peer("", protocol=1, target=1, least=1, most=4)


def test_history_is_bounded_and_a_retry_repeats_nothing(store):
    decisions = [
        StoredDecision(
            runner="a", number=n, age_s=5000 - n, current=1, target=2, reasons=["backlog"], figures={}
        )
        for n in range(KEPT_DECISIONS + 10)
    ]
    with store.metastore() as metastore:
        metastore.install()
        metastore.decisions.add("other", decisions[:1])
        metastore.decisions.add("events", decisions)
        metastore.decisions.add("events", decisions[-5:])
        assert len(metastore.decisions.read("other")) == 1
    assert [decision.number for decision in stored(store)] == list(range(10, KEPT_DECISIONS + 10))


def test_a_wrong_metastore_is_bad_usage(store, capsys):
    assert main(["decisions", store.url]) == 2
    assert "holds no ingest" in capsys.readouterr().err
