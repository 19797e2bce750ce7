"""The Pulsar connector on a real broker: what it reads, where it starts, and what stops it."""

import gc
import json
import subprocess
import sys
import time
import weakref
from datetime import UTC, datetime

import pytest
from _pulsar import MessageBuilder
from pulsar import CompressionType, CryptoKeyReader

import headrace
from headrace.testing.rig import open_source
from headrace.testing.servers.server import free_port
from headrace_pulsar._client import binding as client
from integration_tests.harness import ROOT, Feed, create_table, record, running
from tests.support import catch_up, ids, operate, remedy, soon, stops


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


async def test_reads_batched_unbatched_and_compressed_records_across_ledgers(pulsar, store):
    feed = Feed(pulsar, partitions=2)
    feed.send(100, batching_enabled=False)
    feed.send(100, batching_max_messages=2)
    pulsar.unload(feed.topic)
    for codec in (CompressionType.LZ4, CompressionType.ZLib, CompressionType.ZSTD, CompressionType.SNAPPY):
        feed.send(500, compression_type=codec)
    await catch_up(feed.url(), store)
    feed.audit(store).check()
    assert feed.backlog(store) == 0


async def test_reads_plain_and_partitioned_topics_together(pulsar, store):
    feeds = [Feed(pulsar, partitions=count, first_id=count * 1000) for count in (0, 1, 3)]
    for feed in feeds:
        feed.send(100)
    await catch_up(pulsar.url(*(f"public/default/{feed.topic}" for feed in feeds)), store)
    assert ids(store) == [r["id"] for feed in feeds for r in feed.sent]
    assert feeds[0].topic in store.checkpoint().positions


async def test_on_a_plain_topic_the_extra_pipelines_are_standbys(pulsar, store, caplog):
    feed = Feed(pulsar, partitions=0)
    feed.send(1000)
    await catch_up(feed.url(), store, pipelines=3)
    feed.audit(store).check()
    assert "2 of the pipelines are standbys" in caplog.text


async def test_reads_an_added_partition_from_its_first_record(pulsar, store):
    feed = Feed(pulsar, partitions=1)
    async with running(feed.url(start="latest"), store):
        feed.send(10)
        await soon(lambda: store.count() == 10)
        pulsar.add_partitions(feed.topic, 3)
        feed.partitions = 3
        feed.send(300)
        await soon(lambda: store.count() >= 310)
    feed.audit(store).check()


async def test_starts_at_a_time(pulsar, store):
    feed = Feed(pulsar, partitions=3)
    feed.send(10, partition=0)
    feed.send(10, partition=1)
    moment_ms = time.time_ns() // 1_000_000 + 1
    await soon(lambda: time.time() * 1000 > moment_ms)
    feed.send(5, partition=0)
    await catch_up(feed.url(start=datetime.fromtimestamp(moment_ms / 1000, UTC).isoformat()), store)
    assert ids(store) == list(range(20, 25))


async def test_takes_over_from_a_subscription(pulsar, store):
    feed = Feed(pulsar, partitions=2)
    feed.send(10)
    with pytest.raises(headrace.ConfigError, match="set admin_url"):
        await catch_up(feed.url(subscription="old", start="committed"), store)
    url = feed.url(subscription="old", start="committed", admin_url=pulsar.admin_url)
    with pytest.raises(headrace.ConfigError, match="has no subscription 'old'"):
        await catch_up(url, store)
    predecessor = headrace.Ingest(feed.url(subscription="old"), store.sink("old"), until_caught_up=True)
    async with headrace.Service([predecessor]) as service:
        await service.wait()
    feed.send(6, partition=0)
    await catch_up(url, store)
    assert ids(store) == list(range(10, 16))


async def test_a_handler_gets_keys_properties_times_and_tombstones(pulsar, store):
    topic, seen = pulsar.create_topic(partitions=0), []
    before = datetime.now(UTC).replace(microsecond=0)
    pulsar.producer(topic).send(b"one", partition_key="k", properties={"h": "é"})
    pulsar.produce(topic, [None, b""], batching_enabled=False)
    await headrace.consume(
        pulsar.url(topic),
        lambda batch, tx: seen.extend(batch),
        name="n",
        metastore=store.url,
        format="bytes",
        until_caught_up=True,
    )
    assert [(r.key, r.value) for r in seen] == [(b"k", b"one"), (None, None), (None, b"")]
    assert (seen[0].topic, seen[0].partition, seen[0].position[1:]) == (topic, topic, (0, 0, 1))
    assert list(seen[0].headers) == [("h", "é".encode())]
    assert before <= seen[0].timestamp <= datetime.now(UTC)


async def test_a_reset_beside_a_live_runner_leaves_only_the_new_subscription(pulsar, store, command):
    feed = Feed(pulsar)
    feed.send(100)
    async with running(feed.url(), store):
        await soon(lambda: store.count() == 100)
        flags = "--name=events", "--source", feed.url(), "--to=earliest", "--yes"
        reset = command("checkpoint", "reset", store.url, *flags)
        await soon(lambda: reset.process.poll() is not None and store.count() >= 200)
    reset.succeeds()
    assert ids(store) == sorted(2 * list(range(100)))
    assert sorted(pulsar.subscriptions(feed.topic)) == [name := feed.subscription(store), f"{name}-hold"]
    assert feed.backlog(store) == 0


async def test_a_reset_rewinds_a_named_subscription(pulsar, store, command):
    feed = Feed(pulsar, partitions=2)
    feed.send(100)
    await catch_up(url := feed.url(subscription="mine"), store)
    flags = "--name=events", "--source", url, "--partition", f"{feed.topic}-partition-1", "--to=earliest"
    command("checkpoint", "reset", store.url, *flags, "--yes").succeeds()
    assert [stats["msgBacklog"] > 0 for stats in pulsar.subscriptions(feed.topic)["mine"]] == [False, True]
    await catch_up(url, store)
    assert ids(store) == sorted([*range(100), *range(1, 100, 2)])


async def test_a_topic_made_anew_stops_the_ingest_and_its_command_resolves_it(pulsar, store, command):
    feed = Feed(pulsar, partitions=2)
    feed.send(10)
    await catch_up(url := feed.url(admin_url=pulsar.admin_url), store)
    pulsar.delete_topic(feed.topic)
    pulsar.create_topic(feed.topic, partitions=1)
    feed.partitions = 1
    feed.send(100)
    with pytest.raises(headrace.TopicReplaced, match="recreated") as caught:
        await catch_up(url, store)
    assert store.count() == 10

    command(*remedy(caught.value)).succeeds()
    await catch_up(url, store)
    feed.audit(store).check()


async def test_a_topic_is_still_the_same_one_after_the_broker_is_killed(pulsar, store):
    feed = Feed(pulsar, partitions=2)
    feed.send(10)
    await catch_up(url := feed.url(admin_url=pulsar.admin_url), store)
    feed.send(10)
    pulsar.kill()
    pulsar.start()
    feed.send(10)
    assert (await catch_up(url, store)).lag == 0
    feed.audit(store).check()
    assert store.checkpoint().topics[feed.topic] != ""


@pytest.mark.parametrize("admin", [True, False], ids=["admin", "no admin"])
async def test_a_topic_deleted_under_it_stops_the_ingest_and_is_not_created_again(pulsar, store, admin):
    feed = Feed(pulsar, partitions=2)
    feed.send(10)
    async with running(feed.url(**{"admin_url": pulsar.admin_url} if admin else {}), store) as service:
        await soon(lambda: store.count() == 10)
        pulsar.delete_topic(feed.topic)
        with pytest.raises(headrace.TopicReplaced, match=r"has been deleted|partitions are gone"):
            await service.wait()
    assert feed.topic not in pulsar.topics()


async def test_a_checkpoint_beyond_the_topic_stops_the_ingest(pulsar, store):
    """As when a cluster is wiped, and its ledger ids start again."""
    feed = Feed(pulsar, partitions=0)
    await catch_up(feed.url(), store)
    with store.metastore() as metastore:
        metastore.reset("events", {feed.topic: (10**9, 0, 0, 1)}, topics={})
    feed.send(10)
    with pytest.raises(headrace.TopicReplaced, match="before the checkpoint's 1000000000:0:0:1"):
        async with running(feed.url(), store) as service:
            await service.wait()
    assert feed.backlog(store) > 0


@pytest.mark.parametrize("kind", ["chunked", "encrypted"])
async def test_a_message_outside_the_guarantee_stops_the_ingest_until_it_is_skipped(
    pulsar, store, command, tmp_path, kind
):
    feed = Feed(pulsar, partitions=0)
    feed.send(10)
    if kind == "chunked":
        value = json.dumps({**record(-1, 0), "note": "x" * (6 << 20)}).encode()
        pulsar.produce(feed.topic, [value], batching_enabled=False, chunking_enabled=True)
    else:
        private, public = str(tmp_path / "private.pem"), str(tmp_path / "public.pem")
        subprocess.run(["openssl", "genrsa", "-out", private, "2048"], check=True)
        subprocess.run(["openssl", "rsa", "-in", private, "-pubout", "-out", public], check=True)
        keys = CryptoKeyReader(public, private)
        pulsar.produce(feed.topic, [b"{}"], encryption_key="key", crypto_key_reader=keys)
    feed.send(10)
    with pytest.raises(headrace.SourceChanged, match=f"is {kind}") as caught:
        await catch_up(feed.url(), store)
    assert store.count() == 10

    command(*remedy(caught.value)).succeeds()
    await catch_up(feed.url(), store)
    feed.audit(store).check()


@pytest.mark.parametrize("admin", [True, False], ids=["admin", "no admin"])
async def test_a_mistyped_topic_is_refused_and_not_created(pulsar, store, admin):
    url = pulsar.url("oders", **{"admin_url": pulsar.admin_url} if admin else {})
    await stops(url, store, headrace.ConfigError, "has no topic 'oders'")
    await operate("check", url, store.sink(), status=2)
    assert "oders" not in pulsar.topics()


async def test_a_name_may_look_like_that_of_a_partition(pulsar, store):
    feed = Feed(pulsar, partitions=0, name="disk-partition-alerts")
    feed.send(10)
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_no_key_or_property_stops_its_neighbours(pulsar, store):
    topic, seen = pulsar.create_topic(partitions=0), []
    producer = pulsar.producer(topic, batching_enabled=False)
    for properties in ({"a": "b"}, {"a": b"\xff", "c": "d"}, {b"\xff": "b"}, {"a": "b"}):
        producer.send(b"{}", properties=properties)
    producer._producer.send(MessageBuilder().content(b"{}").partition_key(b"\xfe").build())
    await catch_up(pulsar.url(topic), lambda batch, tx: seen.extend(batch), name="n", metastore=store.url)
    assert [(list(each.headers), each.key) for each in seen] == [
        ([("a", b"b")], None),
        ([("a", b"\xff"), ("c", b"d")], None),
        ([("\ufffd", b"b")], None),
        ([("a", b"b")], None),
        ([], b"\xfe"),
    ]


@pytest.mark.parametrize("query", ["", "?admin_url=http://{address}"], ids=["broker", "admin"])
async def test_an_address_where_nobody_listens_is_unavailable_and_prints_nothing(query, capfd):
    address = f"127.0.0.1:{free_port()}"
    source = open_source(f"pulsar://{address}/orders{query.format(address=address)}")
    with pytest.raises(headrace.Unavailable, match=f"cannot reach Pulsar.* at .*{address}"):
        await source.describe()
    await source.close()
    assert capfd.readouterr().out == ""


LOADS = {
    "records of 1 MB in 4 partitions": (4, 320, 1_000_000),
    "records of 1 MB in 32 partitions": (32, 320, 1_000_000),
    "small batched records in 32 partitions": pytest.param(32, 320_000, 300, marks=pytest.mark.long),
}


@pytest.mark.parametrize(("partitions", "count", "size"), LOADS.values(), ids=list(LOADS))
def test_a_pipeline_behind_a_slow_sink_stays_under_250_mb(pulsar, store, partitions, count, size):
    topic = pulsar.create_topic(partitions=partitions)
    pulsar.produce(topic, (b"x" * size for _ in range(count)))
    program = f"""
import asyncio, time, headrace
sizes = []
def handle(batch, tx):
    time.sleep(0.05 if sizes else 2)
    sizes.append(len(batch))
asyncio.run(headrace.consume({pulsar.url(topic)!r}, handle, name="n", metastore={store.url!r}, format="bytes",
    until_caught_up=True))
assert sum(sizes) == {count}
"""
    meter = [sys.executable, "-I", "-S", ROOT / "benchmarks" / "meter.py", sys.executable, "-c", program]
    usage = json.loads(subprocess.run(meter, stdout=subprocess.PIPE, check=True, timeout=200).stdout)
    print(usage)
    pulsar.delete_topic(topic)
    assert usage["peak_bytes"] < 250e6


async def test_a_closed_scan_is_freed(pulsar, monkeypatch):
    """The client's memory for it, 45 kB, goes with the future that delivered it."""
    (feed := Feed(pulsar, partitions=2)).send(10)
    futures, begin = weakref.WeakSet(), client._begin

    def noted(*arguments):
        futures.add(future := begin(*arguments))
        return future

    monkeypatch.setattr(client, "_begin", noted)
    source = open_source(feed.url())
    for _ in range(10):
        await source.describe()
    await source.close()
    gc.collect()
    assert len(futures) < 10  # The last few may be on their way out.
