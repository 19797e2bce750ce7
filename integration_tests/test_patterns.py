"""A name with `*` on real brokers: every matching topic from its oldest record, and no other."""

import json

import pytest

import headrace
from headrace.testing.rig import open_source
from headrace.testing.servers.server import fresh_name
from integration_tests.harness import running
from tests.support import catch_up, ids, operate, resolve, soon, stops


@pytest.fixture(params=["kafka", "pulsar"])
def broker(request):
    return request.getfixturevalue(request.param)


class Shop:
    """Topics whose names start alike, and numbered records."""

    def __init__(self, broker):
        self.broker, self.prefix, self.sent = broker, fresh_name("shop"), []
        self.url = broker.url(f"{self.prefix}.*")

    def create(self, name, partitions=1):
        return self.send(self.broker.create_topic(f"{self.prefix}.{name}", partitions=partitions))

    def send(self, topic):
        numbers = range(len(self.sent), len(self.sent) + 10)
        self.broker.produce(topic, [json.dumps({"id": number}).encode() for number in numbers])
        self.sent += numbers
        return topic


async def test_topics_are_followed_as_they_come(broker, sqlite_store):
    shop, store = Shop(broker), sqlite_store
    broker.produce(broker.create_topic(f"{shop.prefix}-orders"), [b'{"id": -1}'])  # A dot is only a dot.
    async with running(shop.url, store, start="latest", pipelines=2) as service:
        orders = shop.create("orders", partitions=2)
        await soon(lambda: store.count() == 10)
        # On Pulsar a plain topic, whose only partition has its name.
        items = shop.create("items", partitions=int(broker.scheme == "kafka"))
        shop.send(orders)
        await soon(lambda: store.count() == 30)
        if broker.scheme == "kafka":
            await soon(lambda: service.status()["events"].lag == 0)
    later = shop.create("later")
    await catch_up(shop.url, store, start="latest")
    assert ids(store) == shop.sent
    assert store.checkpoint().topics.keys() == {orders, items, later}


async def test_a_deleted_topic_is_loud_until_it_is_forgotten(broker, sqlite_store):
    shop, store = Shop(broker), sqlite_store
    kept, deleted = shop.create("kept"), shop.create("deleted")
    await catch_up(shop.url, store)
    broker.delete_topic(deleted)
    await resolve(await stops(shop.url, store, headrace.RecordsLost, f"{deleted} has been deleted"))
    shop.send(kept)
    shop.create("deleted")
    await catch_up(shop.url, store)
    assert ids(store) == shop.sent
    await operate("checkpoint", "delete", store.url, "--name=events", f"--source={shop.url}", "--yes")
    if broker.scheme == "pulsar":
        assert broker.subscriptions(kept) == broker.subscriptions(deleted) == {}


async def test_on_loss_skip_goes_on_without_a_topic_that_is_deleted_under_it(broker, sqlite_store):
    shop, store = Shop(broker), sqlite_store
    kept, deleted = shop.create("kept"), shop.create("deleted")
    async with running(shop.url, store, on_loss="skip") as service:
        await soon(lambda: store.count() == 20)
        broker.delete_topic(deleted)
        await soon(lambda: service.status()["events"].losses)
        shop.send(kept)
        await soon(lambda: store.count() == 30)
    assert ids(store) == shop.sent
    assert deleted not in broker.topics()


async def test_a_star_leaves_out_the_topics_of_the_broker_itself(broker, sqlite_store):
    shop = Shop(broker)
    topic = shop.create("orders")
    if broker.scheme == "kafka":
        await catch_up(shop.url, sqlite_store)  # That makes __consumer_offsets.
    source = open_source(broker.url("*", max_topics=100_000))
    try:
        found = source.selection.among(await source.list_topics())
    finally:
        await source.close()
    assert topic in found and not any("__" in name for name in found)
