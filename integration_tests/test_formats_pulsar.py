"""Pulsar's own schemas, written by its own client, into both databases."""

import json
import os
import urllib.request
from contextlib import closing

import pulsar as pulsar_client
import pytest
from pulsar import schema

import headrace
from tests.formats.writers import record

pytestmark = pytest.mark.xdist_group("formats")

FIRST = record("Order", id="long")
SECOND = {
    **FIRST,
    "fields": [*FIRST["fields"], {"name": "note", "type": ["null", "string"], "default": None}],
}


class Order(schema.Record):
    id = schema.Long()
    note = schema.String()


@pytest.fixture(params=[pytest.param("sqlite_store", marks=pytest.mark.long), "postgres_store"])
def store(request):
    return request.getfixturevalue(request.param)


def send(broker, topic, writer, *values):
    quiet = pulsar_client.FileLogger(pulsar_client.LoggerLevel.Error, os.devnull)
    with closing(pulsar_client.Client(f"pulsar://{broker.address}", logger=quiet)) as client:
        producer = client.create_producer(topic, schema=writer, batching_enabled=True)
        for value in values:
            producer.send_async(value, None)
        producer.flush()


async def catch_up(broker, topic, store, **options):
    ingest = headrace.Ingest(broker.url(topic), store.sink(), until_caught_up=True, **options)
    async with headrace.Service([ingest]) as service:
        await service.wait()


@pytest.mark.parametrize("partitions", [pytest.param(0, marks=pytest.mark.long), 2])
async def test_avro_follows_each_records_version(pulsar, store, partitions):
    topic = pulsar.create_topic(partitions=partitions)
    send(pulsar, topic, schema.AvroSchema(None, FIRST), {"id": 1}, {"id": 2})
    send(pulsar, topic, schema.AvroSchema(None, SECOND), {"id": 3, "note": "é"})
    pulsar.produce(topic, [b"\2"])

    await catch_up(pulsar, topic, store, format="avro")

    assert store.execute("SELECT id, note FROM events ORDER BY id") == [(1, None), (2, None), (3, "é")]
    assert ["no schema for it" in letter.cause for letter in store.dead_letters()] == [True]


async def test_a_dead_letter_is_replayed_with_its_schema_when_the_topic_is_gone(pulsar, store):
    topic = pulsar.create_topic()
    store.execute("CREATE TABLE events (id BIGINT)")
    send(pulsar, topic, schema.AvroSchema(Order), Order(id=1, note="late"))
    await catch_up(pulsar, topic, store, format="avro")
    pulsar.delete_topic(topic)
    store.execute("ALTER TABLE events ADD note TEXT")

    replayed = await headrace.replay(headrace.Ingest(pulsar.url(topic), store.sink(), format="avro"))

    assert (replayed.cleared, store.execute("SELECT * FROM events")) == (1, [(1, "late")])


@pytest.mark.long
async def test_a_deleted_schema_makes_dead_letters(pulsar, sqlite_store):
    topic = pulsar.create_topic()
    send(pulsar, topic, schema.AvroSchema(None, FIRST), {"id": 1})
    url = f"{pulsar.admin_url}/admin/v2/schemas/public/default/{topic}/schema?force=true"
    with urllib.request.urlopen(urllib.request.Request(url, method="DELETE"), timeout=30) as answer:
        assert "version" in json.load(answer)

    await catch_up(pulsar, topic, sqlite_store, format="avro")

    assert ["no schema for it" in letter.cause for letter in sqlite_store.dead_letters()] == [True]


async def test_a_json_schema_is_read_as_json(pulsar, store):
    topic = pulsar.create_topic()
    send(pulsar, topic, schema.JsonSchema(Order), Order(id=2**62, note="é"))

    await catch_up(pulsar, topic, store, format="avro", name="mistaken")
    await catch_up(pulsar, topic, store, allow_repeat=True)

    assert store.execute("SELECT id, note FROM events") == [(2**62, "é")]
    assert ["for the format json" in letter.cause for letter in store.dead_letters("mistaken")] == [True]
