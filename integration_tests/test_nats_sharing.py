"""Pipelines that share a durable: frozen, killed, slow, idle and drained."""

import asyncio
import os
import signal
import time

import pytest

import headrace
from headrace.testing.rig import Rig
from headrace_nats.floor import Floor
from integration_tests.harness import Feed, create_table
from tests.connectors.nats.support import durable_of
from tests.support import soon


@pytest.fixture
def store(postgres_store):
    create_table(postgres_store)
    return postgres_store


@pytest.fixture
def looks(monkeypatch):
    """Waits until readers have looked at the floor so many more times: an idle one does once a second."""
    look, done = Floor.look, []

    async def counted(floor, **how):
        await look(floor, **how)
        done.append(None)

    async def wait(count):
        enough = len(done) + count
        await soon(lambda: len(done) >= enough)

    monkeypatch.setattr(Floor, "look", counted)
    return wait


def deliveries(feed, store):
    return durable_of(feed, store)["delivered"]["consumer_seq"]


@pytest.mark.parametrize("filtered", [False, True], ids=["whole", "every other sequence"])
def test_a_pipeline_that_wakes_after_the_floor_has_passed_its_batch_repeats_nothing(
    command, nats, store, tmp_path, filtered
):
    feed = Feed(nats, partitions=2)
    url = feed.url(ack_wait="2s", **({"subject": f"{feed.topic}.0"} if filtered else {}))
    (tmp_path / "strike").touch()
    fault = "--transform=integration_tests.faults:freeze_runner_before_publish"
    feed.send(4000)
    sleeper = command("run", url, store.sink(), "--log-level=debug", fault)
    sleeper.until((tmp_path / "struck").exists)
    others = command("run", url, store.sink(), "--pipelines=2")
    feed.send(4000)
    others.until(lambda: store.checkpoint().floor(feed.topic) == 8000)
    # No range is left to refuse its batch: only the floor can.
    assert not store.checkpoint().sequences
    sleeper.signal_all(signal.SIGCONT)
    sleeper.until_logged("trimming it")
    feed.send(2000)
    others.until(lambda: store.checkpoint().floor(feed.topic) == 10_000)
    sleeper.drain()
    others.drain()
    feed.sent = feed.sent[:: 1 + filtered]
    feed.audit(store).check()
    assert feed.backlog(store) == 0


def test_a_drain_mid_backlog_leaves_nothing_pending_and_nothing_to_redeliver(command, nats, store):
    feed = Feed(nats)
    feed.send(12_000)
    # So that nothing but the drain can be the cause of a redelivery.
    url = feed.url(ack_wait="1h")
    slow = "--transform=integration_tests.faults:slow"
    runner = command("run", url, store.sink(), "--pipelines=3", "--batch-size=64KiB", slow)
    runner.until(lambda: store.count() > 1000)
    runner.drain()
    durable = durable_of(feed, store)
    assert (durable["num_ack_pending"], durable["num_redelivered"]) == (0, 0)
    assert deliveries(feed, store) == durable["ack_floor"]["stream_seq"] == store.count() < 12_000

    command("run", url, store.sink(), "--until-caught-up").succeeds()
    feed.audit(store).check()
    assert deliveries(feed, store) == 12_000


async def test_a_drain_under_a_live_producer_leaves_nothing_pending(nats, store):
    feed = Feed(nats)
    with feed.live():
        for _ in range(3):
            before = store.count()
            async with headrace.Service(
                [headrace.Ingest(feed.url(ack_wait="1h"), store.sink(), pipelines=2)]
            ):
                await soon(lambda before=before: store.count() > before + 500)
            assert durable_of(feed, store)["num_ack_pending"] == 0
            assert deliveries(feed, store) == store.count()


async def test_a_batch_that_outlasts_ack_wait_is_kept_alive(nats, looks):
    stream = nats.create_topic()
    nats.produce(stream, [b"x"] * 1000)
    async with Rig.on(nats.url(stream, ack_wait="2s")) as rig, rig.pipeline() as slow:
        held = await slow.take(1000)
        async with rig.pipeline() as other:
            waiting = asyncio.create_task(looks(10))
            await other.work_until(waiting.done)
            assert other.records_read == 0
        await slow.settle(held)
        assert nats.backlog(stream, rig.subscription.name) == 0


async def test_closing_hands_back_at_once(nats):
    stream = nats.create_topic()
    nats.produce(stream, [b"x"] * 1000)
    async with Rig.on(nats.url(stream, ack_wait="1h")) as rig:
        async with rig.pipeline() as first:
            await first.take(10, max_bytes=4096)
        async with rig.pipeline() as second:
            await second.work_until(rig.is_caught_up)
        assert len(rig.published) == 1000


@pytest.mark.parametrize("killed", ["pipeline", "runner"])
def test_a_dead_pipeline_s_records_flow_again(command, nats, store, tmp_path, killed, record_property):
    feed = Feed(nats)
    feed.send(100)
    (tmp_path / "strike").touch()
    # A supervisor that survives does not wait for ack_wait.
    url = feed.url(ack_wait="1h") if killed == "pipeline" else feed.url()
    fault = "--transform=integration_tests.faults:freeze_pipeline_inside_transaction"
    runner = command("run", url, store.sink(), fault)
    runner.until((tmp_path / "struck").exists)
    died_at = time.monotonic()
    if killed == "pipeline":
        os.kill(*runner.pipelines(), signal.SIGKILL)
    else:
        runner.kill()
        runner = command("run", url, store.sink())
    runner.until(lambda: store.count() >= 100)
    record_property("flowing_again_s", time.monotonic() - died_at)
    runner.drain()
    feed.audit(store).check()


async def test_an_idle_ingest_seldom_writes_its_checkpoint_though_other_subjects_are_busy(
    nats, store, looks, monkeypatch
):
    monkeypatch.setattr("headrace_nats.floor._TAIL_INTERVAL_S", 3600)
    feed = Feed(nats, partitions=2)
    feed.send(100)
    async with headrace.Service([headrace.Ingest(feed.url(subject=f"{feed.topic}.0"), store.sink())]):
        await soon(lambda: store.checkpoint().floor(feed.topic) == 100)
        before = store.execute("SELECT xmin::text, * FROM headrace_positions")
        for _ in range(3):
            feed.send(10, partition=1)
            await looks(1)
        assert store.execute("SELECT xmin::text, * FROM headrace_positions") == before
