"""Tables that follow the topics and the subjects of real brokers."""

import json

import nats as client
import pytest

import headrace
from headrace.testing.servers.server import fresh_name
from tests.support import catch_up, ids, soon


def numbered(numbers, **fields):
    return [json.dumps({"id": number, **fields}).encode() for number in numbers]


@pytest.mark.parametrize("broker", ["kafka", "pulsar"])
async def test_each_matching_topic_fills_its_own_table_from_its_oldest_record(request, broker, sqlite_store):
    broker, store, prefix = request.getfixturevalue(broker), sqlite_store, fresh_name("shop")
    url, sink = broker.url(f"{prefix}.*"), store.sink("{topic[-1]}")

    def create(name, partitions, **fields):
        topic = broker.create_topic(f"{prefix}.{name}", partitions=partitions)
        broker.produce(topic, numbered(range(10), **fields))

    create("orders", 2, total=5)
    async with headrace.Service([headrace.Ingest(url, sink, name="shop", pipelines=2)]):
        await soon(lambda: store.count("orders") >= 10)
        create("items", 1, total="five")
        await soon(lambda: store.count("items") >= 10)
    create("later", 2)
    await catch_up(url, sink, name="shop", start="latest")
    assert ids(store, "orders") == ids(store, "items") == ids(store, "later") == list(range(10))
    totals = store.execute("SELECT total FROM orders UNION SELECT total FROM items")
    assert (totals, store.dead_letters("shop")) == ([(5,), ("five",)], [])


async def test_the_tokens_of_a_subject_name_the_table(nats, sqlite_store):
    stream, store = nats.create_topic(), sqlite_store
    subjects = ["eu.paid", "us.paid", "eu.sent", "eu.paid", "eu"]
    async with await client.connect(f"nats://{nats.address}") as connection:
        for subject, payload in zip(subjects, numbered(range(5)), strict=True):
            await connection.jetstream().publish(f"{stream}.{subject}", payload, timeout=60)
    await catch_up(nats.url(stream), store.sink("{subject[2]}_in_{subject[1]}"), name="shop")
    assert [ids(store, table) for table in ("paid_in_eu", "paid_in_us", "sent_in_eu")] == [[0, 3], [1], [2]]
    [letter] = store.dead_letters("shop")
    assert (letter.payload, "subject[2]" in letter.cause) == (b'{"id": 4}', True)
