"""Pulsar with its default of no retention: every record once, or a stop that says why."""

import asyncio
import json
import math

import pytest

import headrace
from headrace.testing.rig import Rig
from headrace_pulsar import losses
from headrace_pulsar._client import binding
from headrace_pulsar._client.binding import Consumer
from integration_tests.harness import Feed, create_table, losses_in, record, running
from tests.support import catch_up, eventually, ids, operate, resolve, soon, stops

ADMIN = pytest.mark.parametrize("admin", [True, False], ids=["admin", "no admin"])


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


class Unretained(Feed):
    """A plain topic that keeps only what a subscription has not acknowledged."""

    def __init__(self, pulsar):
        super().__init__(pulsar, partitions=0)
        self.ask("POST", "retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
        eventually(lambda: self.ask("GET", "retention"))

    def ask(self, method, path, body=None):
        return self.broker._admin(method, f"persistent/public/default/{self.topic}/{path}", body)

    def source(self, admin):
        return self.url(admin_url=self.broker.admin_url) if admin else self.url()

    def roll_over(self):
        """Start a new ledger, and delete those that nobody needs."""
        self.broker.unload(self.topic)
        self.ask("POST", "trim")

    def expire(self):
        """As a TTL does: every subscription moves to the end, and then the ledgers go."""
        for name in self.broker.subscriptions(self.topic).keys() - {"__compaction"}:
            self.broker.skip_backlog(self.topic, name)
        self.broker.unload(self.topic)
        self.trim_to(entries=0)

    def trim_to(self, entries):
        """Without loading the topic again, which makes the broker forget its last entry."""
        eventually(
            lambda: self.ask("POST", "trim") or self.ask("GET", "internalStats")["numberOfEntries"] <= entries
        )


@ADMIN
@pytest.mark.parametrize(
    ("reloads", "later"), [(0, 0), (1, 0), (0, 10)], ids=["at the end", "and forgotten", "before others"]
)
async def test_unread_records_that_expired_are_loud(pulsar, store, admin, reloads, later):
    await catch_up(url := (feed := Unretained(pulsar)).source(admin), store)
    feed.send(10)
    await catch_up(url, store)
    feed.send(50)
    feed.expire()
    for _ in range(reloads):
        feed.roll_over()
    feed.send(later)
    await resolve(await stops(url, store, headrace.RecordsLost, f"records of {feed.topic} after"))
    feed.send(10)
    await catch_up(url, store)
    assert ids(store) == [*range(10), *range(60, 70 + later)]


async def test_expiry_just_ahead_of_records_that_are_yet_to_be_published_is_loud(pulsar, monkeypatch):
    monkeypatch.setattr(losses, "WATCHED_FOR_S", 0)
    monkeypatch.setattr(binding, "_TAKE_BYTES", 1)  # Or a quick broker's records all come in the first read.
    feed = Unretained(pulsar)
    async with Rig.on(feed.url(prefetch=1)) as rig, rig.pipeline() as pipeline:
        await asyncio.to_thread(feed.send, 200, batching_enabled=False)
        await pipeline.settle(await pipeline.take(1))
        read = await pipeline.take(1)
        await asyncio.to_thread(feed.expire)
        await asyncio.to_thread(feed.send, 1)
        with pytest.raises(headrace.RecordsLost, match=f"records of {feed.topic} after"):
            while not read or json.loads(read[-1].payloads[-1])["id"] < 200:
                await pipeline.reader.ack((), rig.checkpoint)
                read = await pipeline.read()


async def test_on_loss_skip_records_it_and_goes_on(pulsar, store):
    await catch_up(url := (feed := Unretained(pulsar)).url(), store)
    feed.send(10)
    await catch_up(url, store)
    feed.send(50)
    feed.expire()
    feed.send(10)
    assert (await catch_up(url, store, on_loss="skip")).losses == len(losses_in(store)) == 1
    assert ids(store) == [*range(10), *range(60, 70)]


@ADMIN
async def test_rollovers_and_trimming_of_what_was_read_stop_nothing(pulsar, store, admin):
    url = (feed := Unretained(pulsar)).source(admin)
    await catch_up(url, store)
    feed.roll_over()  # Of a topic that has never had a record.
    async with running(url, store):
        for _ in range(3):
            feed.send(10)
            await soon(lambda: store.count() == len(feed.sent))
            feed.roll_over()
            feed.roll_over()
    assert feed.backlog(store) == 0
    for count in (0, 10, 10):
        feed.roll_over()
        feed.send(count)
        feed.roll_over()
        await catch_up(url, store)
    feed.audit(store).check()
    assert pulsar.backlog(feed.topic, f"{feed.subscription(store)}-hold") > 0
    feed.trim_to(entries=10)  # It holds back no more than the last ledger.


@ADMIN
async def test_expiry_of_what_was_read_stops_neither_a_running_ingest_nor_its_restart(
    pulsar, store, admin, monkeypatch
):
    monkeypatch.setattr(losses, "WATCHED_FOR_S", 0)  # However late it looks.
    url = (feed := Unretained(pulsar)).source(admin)
    async with running(url, store):
        feed.send(10)
        await soon(lambda: store.count() == 10 and feed.backlog(store) == 0)
        mark = store.checkpoint().marks[feed.topic]
        await asyncio.to_thread(feed.expire)
        await soon(lambda: store.checkpoint().marks[feed.topic] != mark)
    feed.roll_over()
    feed.send(10)
    await catch_up(url, store)
    feed.audit(store).check()


def during_an_outage(monkeypatch, act):
    """The next look at a partition's end fails, which ends the reader, and `act` comes before the next."""

    async def fail(consumer):
        monkeypatch.setattr(Consumer, "last_position", original)
        await asyncio.to_thread(act)
        raise headrace.Unavailable("the topic is being unloaded")

    original = Consumer.last_position
    monkeypatch.setattr(Consumer, "last_position", fail)


async def test_expiry_that_the_broker_forgets_during_a_short_outage_stops_nothing(pulsar, store, monkeypatch):
    monkeypatch.setattr(losses, "WATCHED_FOR_S", math.inf)  # Short, however slow this machine is.
    feed = Unretained(pulsar)
    async with running(feed.url(), store) as service:
        feed.send(10)
        await soon(lambda: store.count() == 10)
        mark = store.checkpoint().marks[feed.topic]
        during_an_outage(monkeypatch, lambda: (feed.expire(), feed.roll_over()))
        await soon(lambda: store.checkpoint().marks[feed.topic] != mark or service.status()["events"].error)
        assert not service.status()["events"].error


async def test_unread_records_that_expire_during_a_long_outage_are_loud(pulsar, store, monkeypatch):
    monkeypatch.setattr(losses, "WATCHED_FOR_S", 0)
    feed = Unretained(pulsar)
    async with running(feed.url(), store) as service:
        feed.send(10)
        await soon(lambda: store.count() == 10)
        during_an_outage(monkeypatch, lambda: (feed.send(50), feed.expire(), feed.roll_over()))
        with pytest.raises(headrace.RecordsLost, match="may have been removed"):
            await service.wait()


async def test_what_expired_before_the_first_start_is_no_loss(pulsar, store):
    (feed := Unretained(pulsar)).send(10)
    feed.expire()
    await catch_up(feed.url(), store)
    feed.send(10)
    await catch_up(feed.url(), store)
    assert ids(store) == list(range(10, 20))


async def test_a_ttl_that_has_passed_what_was_read_makes_no_alarm_of_a_later_rollover(pulsar, store):
    feed = Unretained(pulsar)
    async with running(feed.url(), store):
        feed.send(10)
        await soon(lambda: store.count() == 10 and feed.backlog(store) == 0)
        mark = store.checkpoint().marks[feed.topic]
        pulsar.skip_backlog(feed.topic, f"{feed.subscription(store)}-hold")
        await soon(lambda: store.checkpoint().marks[feed.topic] != mark)
    feed.expire()
    feed.roll_over()
    feed.send(10)
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_a_compacted_topic_whose_raw_ledgers_are_gone_is_read_whole(pulsar, store):
    feed = Unretained(pulsar)
    feed.ask("PUT", "subscription/until-compacted")
    feed.send(100, keys=[b"%d" % number for number in range(100)])
    feed.ask("PUT", "compaction")
    eventually(lambda: feed.ask("GET", "compaction")["status"] == "SUCCESS")
    feed.ask("DELETE", "subscription/until-compacted")
    eventually(lambda: feed.roll_over() or not feed.ask("GET", "internalStats")["numberOfEntries"])
    feed.send(10, keys=[b"later"] * 10)
    await catch_up(feed.url(), store)
    feed.audit(store).check()


@pytest.mark.parametrize("chunks", [1, 2])
async def test_a_restart_between_the_chunks_of_a_message_is_loud(pulsar, store, chunks):
    feed = Feed(pulsar, partitions=0)
    feed.send(10)
    await catch_up(feed.url(), store)
    value = json.dumps({**record(-1, 0), "note": "x" * (11 << 20)}).encode()
    pulsar.produce(feed.topic, [value], batching_enabled=False, chunking_enabled=True)
    # As when another producer's record, and with it the checkpoint, came after so many of the three chunks.
    ledger, entry, *_ = store.checkpoint().position(feed.topic)
    flags = "--name=events", f"--source={feed.url()}", f"--to={ledger}:{entry + chunks}:0:1", "--yes"
    await operate("checkpoint", "reset", store.url, *flags)
    feed.send(10)
    await resolve(await stops(feed.url(), store, headrace.SourceChanged, "is chunked"))
    await catch_up(feed.url(), store)
    feed.audit(store).check()


@pytest.mark.parametrize("partitions", [0, 2])
async def test_a_recreated_topic_is_loud_without_the_admin_api(pulsar, store, partitions):
    feed = Feed(pulsar, partitions=partitions)
    feed.send(10)
    await catch_up(feed.url(), store)
    lost = feed.send(10)
    pulsar.delete_topic(feed.topic)
    pulsar.create_topic(feed.topic, partitions=partitions)
    feed.send(100)
    for _ in range(feed.partitions):
        await resolve(await stops(feed.url(), store, headrace.SourceChanged, "recreated"))
    await catch_up(feed.url(), store)
    assert ids(store) == [each["id"] for each in feed.sent if each not in lost]


async def test_deleting_the_checkpoint_removes_both_subscriptions(pulsar, store):
    feed = Feed(pulsar, partitions=2)
    feed.send(10)
    await catch_up(feed.url(), store)
    assert len(pulsar.subscriptions(feed.topic)) == 2
    await operate("checkpoint", "delete", store.url, "--name=events", f"--source={feed.url()}", "--yes")
    assert pulsar.subscriptions(feed.topic) == {}
