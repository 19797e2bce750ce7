"""The floor never passes a record in silence, whatever becomes of the stream, the durable or the database."""

import contextlib
import sqlite3

import pytest

import headrace
from headrace.testing.rig import Rig
from headrace_nats import floor
from integration_tests.harness import Feed, create_table
from tests.connectors.nats.support import add_durable, receive
from tests.support import catch_up, ids, remedy, reset, soon

FILTERS = pytest.mark.parametrize("filtered", [False, True], ids=["whole", "filtered"])


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(floor, "_GRACE_S", 0)


def copy(source, target):
    with contextlib.closing(source), contextlib.closing(target):
        source.backup(target)


async def test_removal_by_a_limit_stops_the_ingest_and_its_command_resolves_it(nats, store, command):
    feed = Feed(nats, max_msgs=15)
    feed.send(10)
    await catch_up(feed.url(), store)
    feed.send(30)
    with pytest.raises(headrace.RecordsLost, match=f"records 11 to 25 of {feed.topic}") as caught:
        await catch_up(feed.url(), store)
    assert (store.checkpoint().floor(feed.topic), store.count()) == (10, 10)

    command(*remedy(caught.value)).succeeds()
    await catch_up(feed.url(), store)
    assert ids(store) == [*range(10), *range(25, 40)]


@pytest.mark.parametrize("retention", ["limits", "workqueue", "interest"])
async def test_a_purge_under_a_reader_is_loud(nats, retention, no_grace):
    stream = nats.create_topic(retention=retention)
    async with Rig.on(nats.url(stream)) as rig, rig.pipeline() as pipeline:
        nats.produce(stream, [b"x"] * 20)
        nats.api(f"STREAM.PURGE.{stream}", seq=6)
        with pytest.raises(headrace.RecordsLost, match="records 1 to 5 of"):
            await pipeline.work_until(lambda: False)
        assert rig.checkpoint.floor(stream) == 0


async def test_skipping_a_loss_repeats_nothing_that_was_published_beyond_it(nats, store, no_grace):
    feed = Feed(nats)
    await catch_up(feed.url(ack_wait="1h"), store)
    feed.send(20)
    await receive(nats, feed.topic, feed.subscription(store), 1, acknowledge=False)
    async with headrace.Service([headrace.Ingest(feed.url(ack_wait="1h"), store.sink())]) as service:
        await soon(lambda: store.count() == 19)
        nats.api(f"STREAM.PURGE.{feed.topic}", seq=2)
        with pytest.raises(headrace.RecordsLost, match="records 1 to 1 of"):
            await service.wait()
    await reset(feed.url(), store, "earliest")
    await catch_up(feed.url(), store)
    assert ids(store) == list(range(1, 20))


async def test_removal_of_what_is_published_or_in_hand_is_no_loss(nats, no_grace):
    stream = nats.create_topic()
    nats.produce(stream, sent := [b"%d" % n for n in range(20)])
    async with Rig.on(nats.url(stream)) as rig, rig.pipeline() as pipeline:
        held = await pipeline.take(20)
        nats.api(f"STREAM.PURGE.{stream}")
        for _ in range(3):
            await pipeline.reader._floor.look()
        assert not await pipeline.read()
        await pipeline.settle(held)
        await pipeline.work_until(rig.is_caught_up)
        assert rig.published == sent


async def test_a_limit_per_subject_is_no_loss_and_says_so(nats, store, caplog):
    feed = Feed(nats, max_msgs_per_subject=1)
    await catch_up(feed.url(), store)
    feed.send(12)
    await catch_up(feed.url(), store)
    assert ids(store) == [8, 9, 10, 11]
    assert "max_msgs_per_subject" in caplog.text


async def test_a_stream_made_anew_stops_the_ingest_though_it_has_outgrown_the_checkpoint(
    nats, store, command
):
    feed = Feed(nats)
    feed.send(10)
    await catch_up(feed.url(), store)
    nats.delete_topic(feed.topic)
    nats.create_topic(feed.topic, partitions=4)
    feed.send(100)
    with pytest.raises(headrace.TopicReplaced, match="recreated") as caught:
        await catch_up(feed.url(), store)
    assert store.count() == 10

    command(*remedy(caught.value)).succeeds()
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_a_stream_deleted_under_it_stops_the_ingest(nats, store):
    feed = Feed(nats)
    feed.send(10)
    async with headrace.Service([headrace.Ingest(feed.url(), store.sink(), pipelines=2)]) as service:
        await soon(lambda: store.count() == 10)
        nats.delete_topic(feed.topic)
        with pytest.raises(headrace.TopicReplaced, match="has been deleted"):
            await service.wait()
    assert feed.topic not in nats.topics()


async def test_a_stream_is_still_itself_after_an_update_and_a_restart(nats, store):
    feed = Feed(nats)
    feed.send(10)
    await catch_up(feed.url(), store)
    nats.restart()
    config = nats.api(f"STREAM.INFO.{feed.topic}")["config"]
    nats.api(f"STREAM.UPDATE.{feed.topic}", **config | {"max_msgs": 1000})
    nats.restart()
    feed.send(10)
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_a_stream_that_ends_before_the_checkpoint_is_loud(nats, store):
    feed = Feed(nats)
    feed.send(10)
    await catch_up(feed.url(), store)
    store.execute("UPDATE headrace_positions SET position = '15'")
    with pytest.raises(headrace.SourceChanged, match="ends at sequence 10"):
        async with headrace.Service([headrace.Ingest(feed.url(), store.sink())]) as service:
            await service.wait()


@pytest.mark.parametrize("retention", ["limits", "workqueue"])
async def test_a_durable_deleted_under_it_is_made_again(nats, store, retention):
    feed = Feed(nats, retention=retention)
    async with headrace.Service([headrace.Ingest(feed.url(), store.sink(), pipelines=2)]):
        with feed.live():
            for _ in range(3):
                enough = len(feed.sent) + 200
                await soon(lambda enough=enough: store.count() >= enough)
                nats.api(f"CONSUMER.DELETE.{feed.topic}.{feed.subscription(store)}")
        await soon(lambda: store.count() >= len(feed.sent))
    feed.audit(store).check()


@FILTERS
async def test_a_durable_made_anew_at_the_end_is_rewound(nats, store, filtered):
    feed = Feed(nats, partitions=2)
    subject = {"subject": f"{feed.topic}.0"} if filtered else {}
    url = feed.url(durable="named", **subject)
    feed.send(10)
    await catch_up(url, store)
    feed.send(10)
    config = nats.api(f"CONSUMER.INFO.{feed.topic}.named")["config"]
    nats.api(f"CONSUMER.DELETE.{feed.topic}.named")
    add_durable(nats, feed.topic, "named", **config | {"deliver_policy": "new", "opt_start_seq": 0})
    feed.send(10)
    await catch_up(url, store)
    assert ids(store) == list(range(0, 30, 1 + filtered))


@FILTERS
@pytest.mark.parametrize("count", [20, 2000])
async def test_what_another_client_takes_from_the_durable_is_read_again(nats, filtered, count):
    stream = nats.create_topic(partitions=2)
    url = nats.url(stream, durable="named", **{"subject": f"{stream}.0"} if filtered else {})
    sent = [b"%d" % n for n in range(count)]
    ours = sent[:: 1 + filtered]
    async with Rig.on(url) as rig:
        async with rig.pipeline() as pipeline:
            nats.produce(stream, sent)
            await receive(nats, stream, "named", 2, acknowledge=True)
            with pytest.raises(headrace.Unavailable, match="has passed sequence 1, which is not published"):
                await pipeline.work_until(lambda: rig.checkpoint.floor(stream) > 0)
        async with rig.pipeline() as pipeline:
            await pipeline.work_until(lambda: len(rig.published) == len(ours))
        assert sorted(rig.published) == sorted(ours)


@FILTERS
async def test_a_durable_ahead_of_a_restored_database_is_rewound(nats, store, tmp_path, filtered, caplog):
    feed = Feed(nats, partitions=2)
    url = feed.url(subject=f"{feed.topic}.0") if filtered else feed.url()
    feed.send(100)
    await catch_up(url, store)
    copy(store.connect(), sqlite3.connect(tmp_path / "backup.db"))
    feed.send(100)
    await catch_up(url, store)
    copy(sqlite3.connect(tmp_path / "backup.db"), store.connect())
    feed.send(100)
    await catch_up(url, store, pipelines=2)
    assert ids(store) == list(range(0, 300, 1 + filtered))
    assert "rewinding it" in caplog.text


@FILTERS
async def test_a_database_restored_under_it_is_filled_again(nats, store, tmp_path, filtered):
    feed = Feed(nats, partitions=2)
    url = feed.url(subject=f"{feed.topic}.0") if filtered else feed.url()
    async with headrace.Service([headrace.Ingest(url, store.sink())]):
        copy(store.connect(), sqlite3.connect(tmp_path / "backup.db"))
        feed.send(100)
        await soon(lambda: store.count() and feed.backlog(store) == 0)
        copy(sqlite3.connect(tmp_path / "backup.db"), store.connect())
        await soon(lambda: store.checkpoint().floor(feed.topic) == 100)
    assert ids(store) == list(range(0, 100, 1 + filtered))


async def test_a_work_queue_ahead_of_a_restored_database_is_loud(nats, store, tmp_path, no_grace):
    feed = Feed(nats, retention="workqueue")
    await catch_up(feed.url(), store)
    copy(store.connect(), sqlite3.connect(tmp_path / "backup.db"))
    feed.send(100)
    await catch_up(feed.url(), store)
    copy(sqlite3.connect(tmp_path / "backup.db"), store.connect())
    with pytest.raises(headrace.RecordsLost, match="records 1 to 100 of"):
        await catch_up(feed.url(), store)
