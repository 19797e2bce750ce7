"""Pulsar's Failover subscription can skip records. These show that the reader does not."""

import asyncio
import itertools
import json
import logging
import os
import signal
import time
from contextlib import AsyncExitStack

import pytest

import headrace
from headrace.testing.rig import PATIENCE_S, Rig
from headrace_pulsar import partition, prefetch, stall
from headrace_pulsar._client import binding as client
from integration_tests.harness import Feed, create_table
from tests.support import soon

# Ten records make one entry, and fewer wait for more.
TENS = {"batching_max_messages": 10, "batching_max_publish_delay_ms": 60_000}


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


def turn_the_successor_check_off(monkeypatch):
    monkeypatch.setattr(partition, "follows", lambda earlier, position: True)


def ids(rig):
    return [json.loads(payload)["id"] for payload in rig.published]


def active_consumers(feed, subscription):
    return [stats.get("activeConsumerName") for stats in feed.broker.subscriptions(feed.topic)[subscription]]


async def read_past_a_skipped_backlog(pulsar, *, then_send):
    """Of 200 records, the subscription loses the second hundred."""
    feed = Feed(pulsar, partitions=0)
    feed.send(100)
    async with Rig.on(feed.url()) as rig:
        async with rig.pipeline() as first:
            await first.work_until(rig.is_caught_up)
        feed.send(100)
        pulsar.skip_backlog(feed.topic, rig.subscription.name)
        feed.send(then_send)
        async with rig.pipeline() as second:
            await second.work_until(lambda: ids(rig)[-1] == feed.sent[-1]["id"])
    return ids(rig)


async def test_a_gap_is_filled_from_the_topic(pulsar):
    assert await read_past_a_skipped_backlog(pulsar, then_send=100) == list(range(300))


async def test_without_the_successor_check_that_gap_is_lost(pulsar, monkeypatch):
    turn_the_successor_check_off(monkeypatch)
    assert await read_past_a_skipped_backlog(pulsar, then_send=100) == [*range(100), *range(200, 300)]


async def test_a_gap_at_the_tail_of_a_quiet_partition_is_filled_from_the_topic(pulsar):
    assert await read_past_a_skipped_backlog(pulsar, then_send=0) == list(range(200))


async def test_a_tail_that_the_broker_takes_for_delivered_is_asked_for_again(pulsar, monkeypatch):
    monkeypatch.setattr(stall, "_FIRST_PATIENCE_S", 10 * PATIENCE_S)  # So that no fill can be what brings it.
    take, dropped = client.Consumer.take, []

    async def drop_the_first_delivery(consumer):
        received = await take(consumer)
        if len(dropped) >= 10:
            return received
        dropped.extend(received.payloads)
        return client.Received([], [], 0)

    monkeypatch.setattr(client.Consumer, "take", drop_the_first_delivery)
    feed = Feed(pulsar, partitions=0)
    feed.send(10, **TENS)
    async with Rig.on(feed.url()) as rig, rig.pipeline() as pipeline:
        await pipeline.work_until(rig.is_caught_up)
    assert rig.published == dropped
    assert ids(rig) == list(range(10))


async def publish_only(rig, count):
    """Leave the checkpoint after so many records, and acknowledge it."""
    async with rig.pipeline() as pipeline:
        await pipeline.settle(await pipeline.take(count, max_bytes=1))


@pytest.mark.parametrize(("count", "index"), [(50, 9), (54, 3)], ids=["between entries", "inside an entry"])
async def test_resumes_from_a_checkpoint_half_way(pulsar, count, index):
    feed = Feed(pulsar, partitions=0)
    feed.send(100, **TENS)
    async with Rig.on(feed.url()) as rig:
        await publish_only(rig, count)
        assert rig.checkpoint.position(feed.topic)[2:] == (index, 10)
        # An entry that is published in part stays whole in the backlog.
        await soon(lambda: pulsar.backlog(feed.topic, rig.subscription.name) == 5)
        # With no subscription at all, the checkpoint alone says where to go on.
        await rig.source.unsubscribe(rig.subscription.name)
        assert pulsar.subscriptions(feed.topic) == {}
        async with rig.pipeline() as pipeline:
            await pipeline.work_until(rig.is_caught_up)
    assert ids(rig) == list(range(100))


async def test_the_rest_of_an_entry_that_was_trimmed_is_a_loud_loss(pulsar):
    feed = Feed(pulsar, partitions=0)
    feed.send(10, **TENS)
    async with Rig.on(feed.url()) as rig:
        await publish_only(rig, 4)
        pulsar.unload(feed.topic)
        pulsar.trim(feed.topic)
        feed.send(10, **TENS)
        with pytest.raises(headrace.RecordsLost, match=r"records \d+:0:4:10 to \d+:0:9:10"):
            async with rig.pipeline() as pipeline:
                await pipeline.take(1)


@pytest.fixture
def resubscribe(monkeypatch):
    """No consumer changes its prefetch, which is a handoff, but for the next one after each call of this."""
    asked = []
    monkeypatch.setattr(prefetch.Prefetch, "adapt", lambda *_, **__: bool(asked and asked.pop()))
    return lambda: asked.append(True)


@pytest.mark.usefixtures("resubscribe")
async def test_pipelines_own_disjoint_partitions_of_one_checkpoint(pulsar):
    feed = Feed(pulsar)
    async with Rig.on(feed.url()) as rig, AsyncExitStack() as stack:
        pipelines = [await stack.enter_async_context(rig.pipeline()) for _ in range(3)]
        joined = pulsar.subscriptions(feed.topic)[rig.subscription.name]
        assert [len(stats["consumers"]) for stats in joined] == [3] * 4

        async def read_by(pipeline):
            names = set()
            while len(rig.published) < len(feed.sent):
                await pipeline.settle(chunks := await pipeline.read())
                names |= {int(chunk.partition[-1]) for chunk in chunks}
            return names

        feed.send(2000)
        async with asyncio.timeout(PATIENCE_S):
            assert await asyncio.gather(*map(read_by, pipelines)) == [{0, 3}, {1}, {2}]
        assert sorted(ids(rig)) == list(range(2000))
        assert len(rig.checkpoint.positions) == 4

        await rig.source.subscribe(rig.subscription)
        # Beside live pipelines it is refused as a consumer, so no partition moves.
        stayed = pulsar.subscriptions(feed.topic)[rig.subscription.name]
        assert [stats["type"] for stats in stayed] == ["Failover"] * 4
        assert active_consumers(feed, rig.subscription.name) == [s["activeConsumerName"] for s in joined]


async def test_a_consumer_that_subscribes_anew_lends_its_partition_meanwhile(
    pulsar, monkeypatch, resubscribe
):
    feed = Feed(pulsar, partitions=1)
    rejoin, may_rejoin = partition.PartitionReader._rejoin, asyncio.Event()

    async def rejoin_late(reader):
        await may_rejoin.wait()
        return await rejoin(reader)

    monkeypatch.setattr(partition.PartitionReader, "_rejoin", rejoin_late)
    monkeypatch.setattr(stall, "_FIRST_PATIENCE_S", 10 * PATIENCE_S)
    async with Rig.on(feed.url()) as rig, rig.pipeline() as owner, rig.pipeline() as standby:
        resubscribe()
        feed.send(10, **TENS)
        await owner.work_until(lambda: len(rig.published) == 10)
        feed.send(10)
        await standby.work_until(lambda: len(rig.published) == 20)
        may_rejoin.set()
        await soon(lambda: active_consumers(feed, rig.subscription.name) == ["conformance-000"])
        feed.send(10)
        await owner.work_until(lambda: len(rig.published) == 30)
    assert ids(rig) == list(range(30))


async def test_records_flow_while_the_broker_keeps_a_new_consumer_waiting(pulsar, monkeypatch, resubscribe):
    monkeypatch.setattr(partition, "_FAILOVER_DELAY_S", 10 * PATIENCE_S)
    monkeypatch.setattr(stall, "_FIRST_PATIENCE_S", 10 * PATIENCE_S)

    async def get_nothing(consumer):
        await asyncio.Event().wait()

    feed = Feed(pulsar, partitions=0)
    async with Rig.on(feed.url()) as rig, rig.pipeline() as pipeline:
        resubscribe()
        feed.send(10, **TENS)
        await pipeline.work_until(lambda: len(rig.published) == 10)
        monkeypatch.setattr(client.Consumer, "take", get_nothing)
        feed.send(90)
        await pipeline.work_until(lambda: len(rig.published) == 100)
    assert ids(rig) == list(range(100))


async def test_a_standby_reads_for_a_consumer_that_is_stuck(pulsar):
    feed = Feed(pulsar, partitions=1)
    async with Rig.on(feed.url()) as rig, rig.pipeline(), rig.pipeline() as standby:
        feed.send(100)
        await standby.work_until(lambda: len(rig.published) >= 100)
        assert active_consumers(feed, rig.subscription.name) == ["conformance-000"]
        await soon(lambda: pulsar.backlog(feed.topic, rig.subscription.name) == 0)
    assert ids(rig) == list(range(100))


def test_a_dead_pipelines_records_flow_again(pulsar, store, command):
    feed = Feed(pulsar)
    runner = command("run", feed.url(), store.sink(), "--pipelines=2")

    def until_each_partition_has_a_new_record():
        sent = len(feed.sent) + 200  # Past what is being sent at this moment.
        query = f"SELECT count(DISTINCT part) FROM events WHERE id >= {sent}"
        runner.until(lambda: store.execute(query) == [(4,)])

    with feed.live():
        runner.until(lambda: len(runner.pipelines()) == 2 and store.count())
        runner.until(lambda: len(set(active_consumers(feed, feed.subscription(store)))) == 2)
        until_each_partition_has_a_new_record()
        os.kill(runner.pipelines()[0], signal.SIGKILL)
        killed_at = time.monotonic()
        until_each_partition_has_a_new_record()
        print(f"Records flowed again after {time.monotonic() - killed_at:.1f} s")
    runner.until(lambda: store.count() >= len(feed.sent))
    runner.drain()
    feed.audit(store).check()


def has_a_hole(store):
    query = "SELECT 1 FROM events GROUP BY part HAVING count(*) < (max(id) - min(id)) / 4 + 1"
    return bool(store.execute(query))


async def hand_off(feed, store, *, times):
    """Under a live producer, runners join and leave, and each change moves partitions. Stops at a loss."""

    def runner(name):
        return headrace.Service([headrace.Ingest(feed.url(consumer_name=name), store.sink())])

    async def until_each_partition_has_moved_on():
        sent = len(feed.sent)
        query = f"SELECT count(DISTINCT part) FROM events WHERE id >= {sent}"
        await soon(lambda: store.execute(query) == [(4,)])

    async def until_owners_are(*names):
        expected = list(itertools.islice(itertools.cycle(names), 4))
        await soon(lambda: active_consumers(feed, feed.subscription(store)) == expected)
        await until_each_partition_has_moved_on()

    done = 0
    async with runner("b"):
        with feed.live():
            while done < times and not has_a_hole(store):
                async with runner("a"):
                    await until_owners_are("a", "b")
                await until_owners_are("b")
                done += 2
        await soon(lambda: has_a_hole(store) or store.count() >= len(feed.sent))
    return done


async def test_from_one_runner_to_another_and_back(pulsar, store):
    feed = Feed(pulsar)
    await hand_off(feed, store, times=2)
    feed.audit(store).check()
    assert feed.backlog(store) == 0


@pytest.fixture
def full_prefetch(monkeypatch):
    """As under a heavy load, which these tests cannot keep up. It gives the broker's race the most room."""
    monkeypatch.setattr(prefetch.PrefetchShare, "fraction", 1.0)


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_a_hundred_handoffs_lose_nothing(pulsar, store, caplog, full_prefetch):
    caplog.set_level(logging.DEBUG, "headrace")
    feed = Feed(pulsar)
    done = await hand_off(feed, store, times=100)
    print(f"{done} handoffs, {caplog.text.count('filling a gap')} fills: {feed.audit(store)}")
    feed.audit(store).check()
    assert (done, feed.backlog(store)) == (100, 0)


@pytest.mark.long
@pytest.mark.timeout(3600)
async def test_without_the_successor_check_handoffs_lose_records(pulsar, store, monkeypatch, full_prefetch):
    turn_the_successor_check_off(monkeypatch)
    feed = Feed(pulsar)
    done = await hand_off(feed, store, times=1500)  # It takes a race in the broker, about once in 200.
    print(f"{done} handoffs: {feed.audit(store)}")
    assert has_a_hole(store)
    assert feed.audit(store).lost
