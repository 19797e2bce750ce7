"""A Kafka log that was cut, restored, compacted or damaged: every record once, or a stop that says why."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

import headrace
from headrace.testing.servers.kafka import local_java
from headrace_kafka._client.batches import headers_in
from integration_tests.harness import Feed, create_table, data_of, losses_in, running
from tests.support import catch_up, ids, resolve, soon, stops

COMPACTED = {"cleanup_policy": "compact", "segment_ms": 100, "min_cleanable_dirty_ratio": 0}


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


def segments(feed):
    return sorted((data_of(feed.broker) / f"{feed.topic}-0").glob("*.log"))


def first_segment(feed):
    """Nothing while the cleaner replaces it."""
    with contextlib.suppress(IndexError, FileNotFoundError):
        return segments(feed)[0].read_bytes()
    return b""


def start_again(kafka):
    kafka.start()
    kafka._loop.call(kafka._close_producers())  # It has forgotten their sequence numbers.


def cut(feed, offset):
    """As a power cut does to what was not synced."""
    feed.broker.kill()
    [segment] = segments(feed)
    os.truncate(
        segment, next(batch.start for batch in headers_in(segment.read_bytes()) if batch.first >= offset)
    )
    start_again(feed.broker)


def hundreds(kafka, count):
    feed = Feed(kafka, partitions=1)
    for _ in range(count):
        feed.send(100)
    return feed


async def test_a_log_that_was_cut_is_loud_though_it_has_grown_again(kafka, store):
    """Several ingests, since each restart of the broker takes long."""
    feed = hundreds(kafka, 2)
    for table in ("skipping", "live"):
        create_table(store, table)
    for table in ("events", "skipping"):
        await catch_up(feed.url(), store.sink(table))
    async with headrace.Service([headrace.Ingest(feed.url(), store.sink("live"))]) as live:
        await soon(lambda: store.count("live") == 200)
        # The event loop is blocked meanwhile, so the reader first looks when the log has outgrown it.
        cut(feed, 100)
        feed.send(150)
        with pytest.raises(headrace.RecordsLost, match="rewound to position 99"):
            await live.wait()
    assert store.count("live") == 200

    error = await stops(feed.url(), store, headrace.RecordsLost, f"{feed.topic}-0 was rewound to position 99")
    assert store.count() == 200
    await resolve(error)
    await catch_up(feed.url(), store)
    feed.audit(store).check()
    assert (await catch_up(feed.url(), store.sink("skipping"), on_loss="skip")).losses == 1
    assert ids(store, "skipping") == list(range(350))


async def test_a_restored_data_folder_is_loud_though_it_repeats_the_leader_epoch(kafka, store, tmp_path):
    feed, data = hundreds(kafka, 1), data_of(kafka)
    kafka.kill()
    subprocess.run(["cp", "-a", data, tmp_path / "backup"], check=True)
    kafka.start()
    feed.send(100)
    await catch_up(feed.url(), store)
    kafka.kill()
    shutil.rmtree(data)
    shutil.move(tmp_path / "backup", data)
    start_again(kafka)
    feed.send(150)
    await resolve(await stops(feed.url(), store, headrace.RecordsLost, "rewound to position 99"))
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_restarts_and_retention_of_what_was_read_stop_nothing(kafka, store):
    feed, idle = Feed(kafka, partitions=2), kafka.create_topic()
    url = kafka.url(feed.topic, idle)
    feed.send(100)
    async with running(url, store):
        await soon(lambda: store.count() == 100)
        kafka.delete_records(feed.topic, 0, 50)
        kafka.kill()
        kafka.start()
        feed.send(100, partition=1)
        await soon(lambda: store.count() == 200)
    kafka.delete_records(feed.topic, 1, 150)
    kafka.restart()
    feed.send(100)
    await catch_up(url, store)
    feed.audit(store).check()


async def test_on_loss_skip_records_the_range_and_goes_on(kafka, store):
    feed = hundreds(kafka, 1)
    await catch_up(feed.url(), store)
    feed.send(100)
    kafka.delete_records(feed.topic, 0, 150)
    assert (await catch_up(feed.url(), store, on_loss="skip")).losses == 1
    assert ids(store) == [*range(100), *range(150, 200)]
    assert losses_in(store) == [(f"{feed.topic}-0", (99,), (149,))]


async def test_a_compacted_topic_after_a_transaction_of_the_java_producer(kafka, store):
    feed = Feed(kafka, partitions=1, delete_retention_ms=0, **COMPACTED)
    program = Path(__file__).with_name("OneTransaction.java")
    subprocess.run([*local_java(), program, kafka.address, feed.topic], check=True, capture_output=True)

    def has_empty_marker():
        feed.send(1, keys=[b"%d" % len(feed.sent) if feed.sent else b"old"])  # Or nothing is cleaned.
        return any(batch.records == 0 for batch in headers_in(first_segment(feed)))

    await soon(has_empty_marker)
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_what_compaction_has_superseded_is_no_loss(kafka, store):
    feed = Feed(kafka, partitions=1, **COMPACTED)
    feed.send(1, keys=[b"k"])
    await catch_up(feed.url(), store)

    def is_compacted():
        feed.send(1, keys=[b"k"])
        return min((batch.last for batch in headers_in(first_segment(feed))), default=0) > 2

    await soon(is_compacted)
    await catch_up(feed.url(), store)
    assert (ids(store)[0], ids(store)[-1]) == (0, len(feed.sent) - 1)
    assert store.count() < len(feed.sent)


async def test_a_damaged_batch_is_named_and_its_neighbours_are_stored(kafka, store):
    feed = hundreds(kafka, 3)
    [segment] = segments(feed)
    with segment.open("r+b") as file:
        file.seek(list(headers_in(file.read()))[1].stop - 5)
        file.write(b"\xff")
    error = await stops(feed.url(), store, headrace.SourceChanged, f"offsets 100 to 199 of {feed.topic}-0")
    await resolve(error)
    await catch_up(feed.url(), store)
    assert ids(store) == [*range(100), *range(200, 300)]
    kafka.delete_topic(feed.topic)


@pytest.mark.parametrize(
    ("offset", "batches_fetched"),
    [(356, 9), (356, 2.5), (356, 1.5), (0, 1.5)],
    ids=["inside an answer", "at its end", "alone in one", "too low"],
)
async def test_a_batch_whose_offset_is_damaged_hides_no_record(kafka, store, offset, batches_fetched):
    feed = hundreds(kafka, 5)
    [segment] = segments(feed)
    with segment.open("r+b") as file:
        start = list(headers_in(file.read()))[1].start
        url = feed.url(client_options=f"max_partition_fetch_bytes={int(start * batches_fetched)}")
        file.seek(start)
        file.write(offset.to_bytes(8))
        file.flush()
        await stops(url, store, headrace.HeadraceError, f"offsets of {feed.topic}-0 fall")
        file.seek(start)
        file.write((100).to_bytes(8))
    await catch_up(url, store)
    assert ids(store) == list(range(500))
    kafka.delete_topic(feed.topic)


async def test_a_header_whose_name_is_not_text_stops_nothing(kafka, store):
    class Raw(str):
        def encode(self, *_):
            return b"\xff"

    topic, seen = kafka.create_topic(), []
    async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, 0, -1, -1, -1, 1 << 20)
        for number, name in enumerate(["a", Raw(), "b"]):
            value = json.dumps({"id": number}).encode()
            batch.append(timestamp=1, key=b"\xfe", value=value, headers=[(name, b"\xfd")])
        await (await producer.send_batch(batch, topic, partition=0))
    await catch_up(kafka.url(topic), lambda batch, tx: seen.extend(batch), name="n", metastore=store.url)
    assert [(each.value["id"], each.key, *each.headers) for each in seen] == [
        (number, b"\xfe", (name, b"\xfd")) for number, name in enumerate("a\ufffdb")
    ]
