"""Each way in which NATS removes or rewinds messages is loud, and ordinary life is not."""

import asyncio
import json
import shutil

import pytest
from nats import connect

import headrace
from headrace.testing import Nats
from headrace_nats import floor, losses
from integration_tests.harness import Feed, create_table, data_of, losses_in, record, running
from tests.support import catch_up, ids, resolve, soon, stops


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(floor, "_GRACE_S", 0.3)


async def goes_on(url, store, match, **options):
    await resolve(await stops(url, store, headrace.RecordsLost, match, **options))
    await catch_up(url, store, **options)


async def publish(nats, subject, numbers, headers=None):
    async with await connect(f"nats://{nats.address}") as client:
        for number in numbers:
            await client.jetstream().publish(subject, json.dumps(record(number, 0)).encode(), headers=headers)


async def test_the_first_backlog_of_a_work_queue_is_watched(nats, store, short_grace):
    feed = Feed(nats, retention="workqueue", max_msgs=300)
    feed.send(300)

    def fail_later(record):
        assert record["id"] < 50
        return record

    await stops(
        feed.url(), store, headrace.UserCodeError, "transform", transform=fail_later, batch_size="4KiB"
    )
    stored = ids(store)
    feed.send(300)
    await goes_on(feed.url(), store, f"to 300 of {feed.topic}")
    assert ids(store) == [*stored, *range(300, 600)]


async def test_a_limit_behind_a_filter_is_loud(nats, store, short_grace):
    feed = Feed(nats, partitions=2, max_msgs=100)
    url = feed.url(subject=f"{feed.topic}.0")
    feed.send(50, partition=0)
    await catch_up(url, store)
    feed.send(250, partition=0)
    await goes_on(url, store, f"records 51 to 200 of {feed.topic}.*may have been")
    assert ids(store) == [*range(50), *range(200, 300)]


@pytest.mark.parametrize("retention", ["limits", "workqueue"])
@pytest.mark.parametrize("when", ["stopped", "running"])
async def test_a_restored_store_is_loud(store, tmp_path, retention, when):
    with Nats() as nats:
        feed, data = Feed(nats, retention=retention), data_of(nats)
        feed.send(100)
        await catch_up(feed.url(), store)
        nats._backend.shut_down()
        shutil.copytree(data, tmp_path / "backup")
        nats.start()
        feed.send(100)

        def restore():
            nats.kill()
            shutil.rmtree(data)
            shutil.move(tmp_path / "backup", data)
            nats.start()
            feed.send(150)

        async with running(feed.url(), store) as service:
            await soon(lambda: store.count() == 200)
            if when == "running":
                restore()
                with pytest.raises(headrace.RecordsLost, match="rewound to position 100"):
                    await service.wait()
        if when == "stopped":
            restore()
        await goes_on(feed.url(), store, f"{feed.topic} was rewound to position 100")
        feed.audit(store).check()


@pytest.mark.parametrize("how", ["delete", "erase", "purge of a subject", "ttl"])
async def test_unread_messages_removed_from_the_middle_are_loud(nats, store, how, short_grace):
    stream = nats.create_topic(allow_msg_ttl=True)
    await publish(nats, f"{stream}.a", range(10))
    await catch_up(url := nats.url(stream), store)
    await publish(nats, f"{stream}.b", range(10, 60), {"Nats-TTL": "1s"} if how == "ttl" else None)
    await publish(nats, f"{stream}.a", range(60, 70))
    if how == "purge of a subject":
        nats.api(f"STREAM.PURGE.{stream}", filter=f"{stream}.b")
    for sequence in range(11, 61) if how in ("delete", "erase") else ():
        nats.api(f"STREAM.MSG.DELETE.{stream}", seq=sequence, no_erase=how == "delete")
    await soon(lambda: nats.api(f"STREAM.INFO.{stream}")["state"]["messages"] == 20)
    await goes_on(url, store, f"records 11 to 60 of {stream}")
    assert ids(store) == [*range(10), *range(60, 70)]


async def test_what_a_rollup_supersedes_is_no_loss(nats, store, short_grace):
    stream = nats.create_topic(allow_rollup_hdrs=True)
    await publish(nats, f"{stream}.a", range(10))
    await catch_up(nats.url(stream), store)
    await publish(nats, f"{stream}.b", range(10, 20))
    await publish(nats, f"{stream}.b", [20], {"Nats-Rollup": "sub"})
    await catch_up(nats.url(stream), store)
    assert ids(store) == [*range(10), 20]


@pytest.mark.parametrize("filtered", [False, True], ids=["whole", "filtered"])
async def test_an_interest_stream_that_was_without_its_durable_is_loud(nats, store, filtered, short_grace):
    feed = Feed(nats, retention="interest")
    url = feed.url(subject=f"{feed.topic}.0") if filtered else feed.url()
    await catch_up(url, store)
    feed.send(20, partition=0)
    await catch_up(url, store)
    nats.api(f"CONSUMER.DELETE.{feed.topic}.{feed.subscription(store)}")
    feed.send(50, partition=0)
    await goes_on(url, store, f"records 21 to 70 of {feed.topic}")
    feed.send(10, partition=0)
    await catch_up(url, store)
    assert ids(store) == [*range(20), *range(70, 80)]


async def test_on_loss_skip_records_each_range_and_goes_on(nats, store, short_grace):
    feed = Feed(nats, max_msgs=30)
    feed.send(10)
    await catch_up(feed.url(), store)
    feed.send(40)
    nats.api(f"STREAM.MSG.DELETE.{feed.topic}", seq=30)
    status = await catch_up(feed.url(), store, on_loss="skip")
    assert ids(store) == [*range(10), *range(20, 29), *range(30, 50)]
    assert (losses_in(store)[0][1], losses_in(store)[-1][2]) == ((10,), (30,))
    assert status.losses == len(losses_in(store))


async def test_skipping_messages_of_a_work_queue_needs_consent(nats, store, caplog):
    feed = Feed(nats, retention="workqueue")
    feed.send(10)
    for start in ("latest", "2999-01-01T00:00:00Z"):
        await stops(feed.url(start=start), store, headrace.ConfigError, "delete_skipped=true")
    assert nats.api(f"STREAM.INFO.{feed.topic}")["state"]["messages"] == 10
    await catch_up(feed.url(start="latest", delete_skipped=True), store)
    assert "deletes its messages" in caplog.text


@pytest.mark.parametrize("retention", ["limits", "interest", "workqueue"])
async def test_a_filter_with_rare_matches_stops_nothing(nats, store, retention, monkeypatch):
    """Other subjects turn the stream over several times, and the ingest is restarted promptly."""
    monkeypatch.setattr(losses, "_LONGEST_PAUSE_S", 600)  # A slow machine is not to pass for a freeze.
    feed = Feed(nats, partitions=2, max_msgs=400, retention=retention)
    url, ours = feed.url(subject=f"{feed.topic}.0"), []

    def has_all():
        return store.count() == len(ours)

    for _ in range(2):
        async with running(url, store):
            ours += feed.send(1, partition=0)
            await soon(has_all)
            for _ in range(3):
                await asyncio.to_thread(feed.send, 600, partition=1)
                ours += feed.send(1, partition=0)
                await soon(has_all)
            await asyncio.to_thread(feed.send, 600, partition=1)
        feed.send(100, partition=1)
    ours += feed.send(1, partition=0)
    await catch_up(url, store)
    assert ids(store) == [each["id"] for each in ours]


async def test_expiry_of_what_was_read_and_a_restart_stop_nothing(nats, store):
    feed = Feed(nats, max_age=3600)
    async with running(feed.url(), store):
        feed.send(10)
        await soon(lambda: store.count() == 10)
    # Only now, so that no message can expire before it is read.
    config = nats.api(f"STREAM.INFO.{feed.topic}")["config"]
    nats.api(f"STREAM.UPDATE.{feed.topic}", **config | {"max_age": 10**8, "duplicate_window": 10**8})
    await soon(lambda: not nats.api(f"STREAM.INFO.{feed.topic}")["state"]["messages"])
    nats.api(f"STREAM.UPDATE.{feed.topic}", **config)
    nats.restart()
    async with running(feed.url(), store):
        feed.send(10)
        await soon(lambda: store.count() == 20)


async def test_a_stream_that_an_old_server_gives_a_new_creation_time_is_still_itself(store):
    with Nats(version="2.14.5") as nats:
        feed = Feed(nats)
        feed.send(10)
        await catch_up(feed.url(), store)
        nats.restart()
        before = nats.api(f"STREAM.INFO.{feed.topic}")
        nats.api(f"STREAM.UPDATE.{feed.topic}", **before["config"] | {"max_msgs": 1000})
        nats.restart()
        assert nats.api(f"STREAM.INFO.{feed.topic}")["created"] != before["created"]
        feed.send(10)
        await catch_up(feed.url(), store)
        feed.audit(store).check()
