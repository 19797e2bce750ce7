"""A keyed sink is told when compaction may have removed a delete that it has not read, and only then."""

import json

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

import headrace
from headrace_kafka import deletes
from headrace_kafka.rewinds import Evidence
from integration_tests.harness import running
from integration_tests.test_pulsar_loss import Unretained
from tests.support import catch_up, eventually, ids, resolve, soon, stops
from tests.support.debezium import Table, field

HOUR_MS = 3_600_000
FILLER = 99


@pytest.fixture
def store(sqlite_store):
    return sqlite_store


def put(broker, topic, numbers):
    keys = [b"%d" % number for number in numbers]
    broker.produce(topic, [json.dumps({"id": number}).encode() for number in numbers], keys=keys)


def delete(broker, topic, number):
    broker.produce(topic, [None], keys=[b"%d" % number])


def compacted(kafka, retention_ms):
    settings = {"cleanup_policy": "compact", "segment_ms": 100, "min_cleanable_dirty_ratio": 0}
    return kafka.create_topic(delete_retention_ms=retention_ms, **settings)


async def until_removed(kafka, topic, offset):
    """The cleaner works only on closed segments that have something new."""
    partition = TopicPartition(topic, 0)
    async with AIOKafkaConsumer(bootstrap_servers=kafka.address, fetch_max_wait_ms=50) as consumer:
        consumer.assign([partition])
        while True:
            put(kafka, topic, [FILLER])
            consumer.seek(partition, offset)
            if (await consumer.getone()).offset > offset:
                return


@pytest.fixture
def pass_hours(monkeypatch):
    """Moves the clock by which the connector tells how long it was behind."""

    def move(hours):
        before = deletes.now_ms
        for module in ("deletes", "source", "_client.unpacking"):
            monkeypatch.setattr(f"headrace_kafka.{module}.now_ms", lambda: before() + round(hours * HOUR_MS))

    return move


async def test_a_tombstone_that_was_removed_unread_is_loud_for_a_keyed_sink_with_rows(kafka, store):
    url = kafka.url(topic := compacted(kafka, retention_ms=0))
    await catch_up(url, store.sink("empty"), key="id")
    put(kafka, topic, range(3))
    for table, options in {"events": {"key": "id"}, "skipping": {"key": "id"}, "appended": {}}.items():
        await catch_up(url, store.sink(table), **options)
    delete(kafka, topic, 1)
    put(kafka, topic, [3])
    await until_removed(kafka, topic, 3)

    missed = f"deletes may have been missed in {topic}-0: compaction has removed offsets 3 to 3"
    await resolve(await stops(url, store, headrace.RecordsLost, missed, key="id"))
    await catch_up(url, store, key="id")
    assert (await catch_up(url, store.sink("skipping"), key="id", on_loss="skip")).losses == 1
    assert ids(store) == ids(store, "skipping") == [0, 1, 2, 3, FILLER]

    await catch_up(url, store.sink("appended"))
    for table in ("empty", "new"):
        await catch_up(url, store.sink(table), key="id", batch_size=1)
        assert ids(store, table) == [0, 2, 3, FILLER]


@pytest.mark.parametrize("how", ["a route's key", "Debezium"])
async def test_it_is_loud_too_where_only_a_route_has_the_key(kafka, store, how):
    url = kafka.url(topic := compacted(kafka, retention_ms=0))
    if how == "Debezium":
        orders, sink, options = Table("orders", field("id", "int32")), store.url, {"format": "debezium"}
        key, value = orders.key(id=1), orders.value("c", {"id": 1}, 1)
    else:
        sink, options, key, value = store.sink("{topic}"), {"routes": "*?key=id"}, b"1", b"{}"
    kafka.produce(topic, [value], keys=[key])
    assert (await catch_up(url, sink, name="shop", **options)).rows == 1
    kafka.produce(topic, [None], keys=[key])
    await until_removed(kafka, topic, 1)
    await stops(url, sink, headrace.RecordsLost, "deletes may have been missed", name="shop", **options)


async def test_gaps_are_loud_only_after_longer_than_tombstones_are_kept(kafka, store, pass_hours):
    url = kafka.url(topic := compacted(kafka, retention_ms=HOUR_MS))
    put(kafka, topic, [0])
    for table in ("events", "late"):
        await catch_up(url, store.sink(table), key="id")
    await until_removed(kafka, topic, 1)
    pass_hours(0.9)
    await catch_up(url, store, key="id")
    pass_hours(0.2)
    await stops(url, store.sink("late"), headrace.RecordsLost, "delete.retention.ms is 3600000", key="id")


@pytest.mark.parametrize("how", ["running", "started now and then"])
async def test_the_time_that_a_topic_was_idle_does_not_count(kafka, store, pass_hours, how):
    url = kafka.url(topic := compacted(kafka, retention_ms=HOUR_MS))
    put(kafka, topic, [0])
    await catch_up(url, store, key="id")
    if how == "running":
        async with running(url, store, key="id"):
            pass_hours(2)
            recently = deletes.now_ms() - HOUR_MS
            await soon(lambda: Evidence.of(store.checkpoint().marks[f"{topic}-0"]).since_ms > recently)
    else:
        pass_hours(2)
        await catch_up(url, store, key="id", pipelines="0..1")
    await until_removed(kafka, topic, 1)
    await catch_up(url, store, key="id")


async def test_markers_and_aborted_records_are_no_gaps(kafka, store):
    url = kafka.url(topic := kafka.create_topic(cleanup_policy="compact", delete_retention_ms=0))
    put(kafka, topic, [0])
    await catch_up(url, store, key="id")
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic) as producer:
        for number in range(1, 5):
            await producer.begin_transaction()
            await producer.send_and_wait(topic, b'{"id": %d}' % number, key=b"%d" % number)
            await (producer.commit_transaction if number % 2 else producer.abort_transaction)()
    put(kafka, topic, [5])
    async with running(url, store, key="id") as service:
        await soon(lambda: store.count() == 4 or service.status()["events"].error)
    assert ids(store) == [0, 1, 3, 5]


def compact_and_expire(feed):
    feed.ask("PUT", "compaction")
    eventually(lambda: feed.ask("GET", "compaction")["status"] == "SUCCESS")
    feed.expire()


async def test_on_pulsar_deletes_that_only_expired_ledgers_held_are_loud(pulsar, store):
    url = (feed := Unretained(pulsar)).url()
    for table in ("events", "skipping"):
        await catch_up(url, store.sink(table), key="id")
    put(pulsar, feed.topic, range(3))
    for table in ("events", "skipping"):
        await catch_up(url, store.sink(table), key="id")
    delete(pulsar, feed.topic, 1)
    put(pulsar, feed.topic, [3])
    compact_and_expire(feed)

    missed = f"deletes may have been missed in {feed.topic}"
    await resolve(await stops(url, store, headrace.RecordsLost, missed, key="id"))
    await catch_up(url, store, key="id")
    assert (await catch_up(url, store.sink("skipping"), key="id", on_loss="skip")).losses == 1
    assert ids(store) == ids(store, "skipping") == [0, 1, 2, 3]


@pytest.mark.parametrize("later", [[], [4]], ids=["all compacted", "before others"])
async def test_on_pulsar_a_first_load_of_a_compacted_topic_may_be_interrupted(pulsar, store, later):
    url = (feed := Unretained(pulsar)).url()
    feed.ask("PUT", "subscription/until-compacted")
    put(pulsar, feed.topic, range(4))
    delete(pulsar, feed.topic, 1)
    compact_and_expire(feed)
    put(pulsar, feed.topic, later)

    def fail_at_3(record):
        assert record["id"] != 3
        return record

    await stops(url, store, headrace.UserCodeError, "transform", key="id", transform=fail_at_3, batch_size=1)
    assert ids(store) == [0, 2]
    await catch_up(url, store, key="id")
    assert ids(store) == [0, 2, 3, *later]
    assert not store.dead_letters()
