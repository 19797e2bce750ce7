"""The Kafka connector on a real broker."""

import json
import time
from datetime import UTC, datetime

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import RecordTooLargeError

import headrace
from headrace.testing import audit
from headrace.testing.rig import Rig
from integration_tests.harness import Feed, create_table, record
from tests.support import catch_up, ids, remedy, soon


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


async def test_reads_every_codec(kafka, store):
    feed = Feed(kafka, partitions=2)
    for codec in (None, "gzip", "snappy", "lz4", "zstd"):
        feed.send(500, compression=codec)
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_reads_several_topics_and_one_added_later_from_its_oldest_record(kafka, store):
    first, second, third = (Feed(kafka, partitions=2, first_id=n * 1000) for n in range(3))
    for feed in (first, second, third):
        feed.send(100)
    await catch_up(kafka.url(first.topic, second.topic), store)
    kafka.delete_records(third.topic, 0, 10)
    await catch_up(kafka.url(first.topic, second.topic, third.topic, start="latest"), store)
    removed = third.sent[:20:2]
    assert ids(store) == [r["id"] for r in first.sent + second.sent + third.sent if r not in removed]


async def test_stores_only_committed_records_and_passes_the_markers(kafka, store):
    topic = kafka.create_topic()
    committed = []
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic) as producer:

        async def begin(numbers):
            await producer.begin_transaction()
            for number in numbers:
                await producer.send_and_wait(topic, json.dumps(record(number, 0)).encode())
            return [record(number, 0) for number in numbers]

        async with headrace.Service([headrace.Ingest(kafka.url(topic, group=topic), store.sink())]):
            committed += await begin(range(5))
            await producer.commit_transaction()
            await begin(range(5, 10))
            await producer.abort_transaction()
            committed += await begin(range(10, 15))
            # Two transactions with a marker each; the open one is held back.
            await soon(lambda: store.checkpoint().position(f"{topic}-0") == (11,))
            assert ids(store) == list(range(5))
            await producer.commit_transaction()
            await begin(range(15, 20))
            await producer.abort_transaction()
            await soon(lambda: kafka.committed(topic) == {(topic, 0): 24})
    audit(committed, store.dicts("SELECT id, part, big, ratio, note FROM events")).check()


async def test_reads_an_added_partition_from_its_first_record(kafka, store):
    feed = Feed(kafka, partitions=1)
    async with headrace.Service([headrace.Ingest(feed.url(start="latest"), store.sink())]):
        feed.send(10)
        await soon(lambda: store.count() == 10)
        kafka.add_partitions(feed.topic, 3)
        feed.partitions = 3
        feed.send(300)
        await soon(lambda: store.count() >= 310)
    feed.audit(store).check()


async def test_latest_is_resolved_once(kafka, store):
    feed = Feed(kafka)
    feed.send(40)
    assert (await catch_up(feed.url(start="latest"), store)).records == 0
    feed.send(8)
    await catch_up(feed.url(start="latest"), store)
    assert ids(store) == list(range(40, 48))


async def test_starts_at_a_time(kafka, store):
    feed = Feed(kafka, partitions=2)
    feed.send(10)
    moment_ms = time.time_ns() // 1_000_000 + 1
    await soon(lambda: time.time() * 1000 > moment_ms)
    feed.send(5, partition=0)
    await catch_up(feed.url(start=datetime.fromtimestamp(moment_ms / 1000, UTC).isoformat()), store)
    assert ids(store) == list(range(10, 15))


async def test_takes_over_from_a_group(kafka, store):
    feed = Feed(kafka, partitions=2)
    feed.send(10)
    url = feed.url(group=feed.topic, start="committed")
    with pytest.raises(headrace.ConfigError, match="has no offsets"):
        await catch_up(url, store)
    predecessor = headrace.Ingest(feed.url(group=feed.topic), store.sink("old"), until_caught_up=True)
    async with headrace.Service([predecessor]) as service:
        await service.wait()
    feed.send(6)
    await catch_up(url, store)
    assert ids(store) == list(range(10, 16))


async def test_the_checkpoint_rules_over_the_group_offsets(kafka, store):
    feed = Feed(kafka, partitions=2)
    feed.send(10)
    await catch_up(feed.url(group=feed.topic), store)
    feed.send(10)
    intruder = headrace.Ingest(feed.url(group=feed.topic), store.sink("other"), until_caught_up=True)
    async with headrace.Service([intruder]) as service:
        await service.wait()
    assert kafka.backlog(feed.topic, feed.topic) == 0
    await catch_up(feed.url(group=feed.topic), store)
    feed.audit(store).check()


async def test_retention_loss_stops_the_ingest_and_its_command_resolves_it(kafka, store, command):
    feed = Feed(kafka, partitions=2)
    feed.send(20)
    await catch_up(feed.url(), store)
    feed.send(40)
    kafka.delete_records(feed.topic, 1, 25)
    with pytest.raises(headrace.RecordsLost, match=f"records 10 to 24 of {feed.topic}-1") as caught:
        await catch_up(feed.url(), store)
    assert store.checkpoint().position(f"{feed.topic}-1") == (9,)

    assert "from 9 to 24; what lies between is skipped" in command(*remedy(caught.value)).succeeds().output
    await catch_up(feed.url(), store)
    lost = feed.sent[1::2][10:25]
    assert ids(store) == [r["id"] for r in feed.sent if r not in lost]


async def test_retention_of_published_records_is_no_loss(kafka, store):
    feed = Feed(kafka, partitions=1)
    feed.send(20)
    await catch_up(feed.url(), store)
    feed.send(5)
    kafka.delete_records(feed.topic, 0, 20)
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_a_topic_made_anew_stops_the_ingest_though_it_has_outgrown_the_checkpoint(
    kafka, store, command
):
    feed = Feed(kafka, partitions=2)
    feed.send(10)
    await catch_up(feed.url(), store)
    kafka.delete_topic(feed.topic)
    kafka.create_topic(feed.topic, partitions=1)
    feed.partitions = 1
    feed.send(100)
    with pytest.raises(headrace.TopicReplaced, match="recreated") as caught:
        await catch_up(feed.url(), store)
    assert store.count() == 10

    command(*remedy(caught.value)).succeeds()
    kafka.add_partitions(feed.topic, 2)
    feed.send(3, partition=1)
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_a_topic_deleted_under_it_stops_the_ingest_and_is_not_created_again(kafka, store):
    feed = Feed(kafka)
    feed.send(10)
    async with headrace.Service([headrace.Ingest(feed.url(), store.sink(), pipelines=2)]) as service:
        await soon(lambda: store.count() == 10)
        kafka.delete_topic(feed.topic)
        with pytest.raises(headrace.TopicReplaced, match="has been deleted"):
            await service.wait()
    assert feed.topic not in kafka.topics()


async def test_a_reset_beside_a_live_runner_reads_again_under_a_new_group(kafka, store, command):
    feed = Feed(kafka)
    feed.send(100)
    async with headrace.Service([headrace.Ingest(feed.url(), store.sink())]):
        await soon(lambda: store.count() == 100)
        reset = command(
            "checkpoint",
            "reset",
            store.url,
            "--name=events",
            "--source",
            feed.url(),
            "--to=earliest",
            "--yes",
        )
        await soon(lambda: reset.process.poll() == 0 and store.count() >= 200)
    assert ids(store) == sorted(2 * list(range(100)))
    assert kafka.backlog(feed.topic, f"headrace-events-{store.checkpoint().epoch}") == 0


async def test_a_handler_gets_keys_headers_times_and_tombstones(kafka, store):
    topic, seen = kafka.create_topic(), []
    async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
        now_ms = time.time_ns() // 1_000_000_000 * 1000
        await producer.send_and_wait(topic, b"[1]", key=b"k", timestamp_ms=now_ms, headers=[("h", b"v")])
        await producer.send_and_wait(topic, None, key=b"k")
    await headrace.consume(
        kafka.url(topic),
        lambda batch, tx: seen.extend(batch),
        name="n",
        metastore=store.url,
        until_caught_up=True,
    )
    first, tombstone = seen
    assert (first.topic, first.partition, first.position) == (topic, f"{topic}-0", (0,))
    assert (first.key, list(first.headers)) == (b"k", [("h", b"v")])
    assert first.timestamp == datetime.fromtimestamp(now_ms / 1000, UTC)
    assert (tombstone.key, tombstone.value, tombstone.position) == (b"k", None, (1,))


async def test_a_record_that_the_client_steps_over_is_not_passed(kafka, monkeypatch):
    """Given a batch that is cut short, aiokafka moves its position on first and raises later."""
    feed = Feed(kafka, partitions=2)
    feed.send(100, partition=0)
    getmany = AIOKafkaConsumer.getmany

    async def stepping(consumer, **how):
        found, fetcher, other = (
            await getmany(consumer, **how),
            consumer._fetcher,
            TopicPartition(feed.topic, 1),
        )
        if found and other not in fetcher._records:
            fetcher._set_error(other, RecordTooLargeError())
            consumer._subscription.subscription.assignment.state_value(other).consumed_to(1)
        return found

    monkeypatch.setattr(AIOKafkaConsumer, "getmany", stepping)
    async with Rig.on(feed.url()) as rig, rig.pipeline() as pipeline:
        rig.publish(await pipeline.take(1, max_bytes=1))
    assert rig.checkpoint.positions == {f"{feed.topic}-0": (0,)}


async def test_large_keys_and_headers_count_towards_a_read(kafka):
    topic = kafka.create_topic()
    async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
        for _ in range(100):
            await producer.send(topic, b"1", key=b"k" * 5000, headers=[("h", b"v" * 5000)])
    async with Rig.on(kafka.url(topic)) as rig, rig.pipeline() as pipeline:
        assert max(map(len, await pipeline.take(100, max_bytes=100_000))) == 10
