"""A name with `*`, on the in-memory broker."""

import json

import pytest

import headrace
from headrace import ConfigError, RecordsLost, TopicReplaced, TopicSelection
from headrace.testing import MemoryBroker
from tests.support import Store, catch_up, ids, operate, resolve, send, soon, stops

MATCHES = {
    "any text": ("shop.*", "shop.public.orders", True),
    "or none": ("orders*", "orders", True),
    "several": ("*.public.*", "shop.public.orders", True),
    "the whole name": ("*.orders", "shop.orders.old", False),
    "a dot is a dot": ("shop.*", "shop_orders", False),
    "a question mark is itself": ("a?*", "ab", False),
    "so are brackets": ("[ab]*", "[ab]c", True),
    "case counts": ("Shop*", "shop", False),
    "no internal topic": ("*", "__consumer_offsets", False),
    "unless the pattern starts as they do": ("__debezium*", "__debezium-heartbeat", True),
    "within its namespace": ("shop/eu/*", "shop/eu/orders", True),
    "and no other": ("*", "shop/eu/orders", False),
}


@pytest.mark.parametrize(("pattern", "topic", "expected"), MATCHES.values(), ids=list(MATCHES))
def test_a_pattern_matches(pattern, topic, expected):
    assert TopicSelection(names=[pattern], max_topics=1).matches(topic) == expected


@pytest.fixture(autouse=True)
def looks_often(monkeypatch):
    monkeypatch.setattr("headrace.runtime.supervisor.LOOK_INTERVAL_S", 0.05)


@pytest.fixture
def memory():
    with MemoryBroker() as broker:
        yield broker


@pytest.fixture
def store(tmp_path):
    return Store(f"sqlite:///{tmp_path}/store.db")


def create(memory, topic, numbers):
    send(memory, numbers, memory.create_topic(topic))


def service(memory, store, **options):
    return headrace.Service([headrace.Ingest(memory.url("shop.*"), store.sink(), **options)])


async def test_start_counts_only_for_the_topics_of_the_first_start(memory, store):
    create(memory, "shop.old", [-1])
    async with service(memory, store, start="latest"):
        create(memory, "shop.new", [0, 1])
        create(memory, "other", [-2])
        await soon(lambda: store.count() == 2)
    create(memory, "shop.stopped", [2])
    await catch_up(memory.url("shop.*"), store, start="latest")
    assert ids(store) == [0, 1, 2]


async def test_a_record_of_a_new_topic_has_that_topic_in_its_id(memory, store):
    seen = []
    ingest = headrace.Ingest(
        memory.url("shop.*"), lambda batch, tx: seen.extend(batch), name="n", metastore=store.url
    )
    async with headrace.Service([ingest]):
        send(memory, [0], memory.create_topic("shop.new", id="first"))
        await soon(lambda: seen)
    assert seen[0].id == "shop.new-0/first/0"


async def test_a_new_topic_wakes_an_ingest_that_has_no_pipeline(memory, store, monkeypatch):
    monkeypatch.setattr("headrace.runtime.supervisor._IDLE_POLL_S", 0.2)
    async with service(memory, store, pipelines="0..2"):
        create(memory, "shop.new", [0])
        await soon(lambda: store.count() == 1)


async def test_with_no_match_there_is_nothing_to_catch_up_with(memory, store, tmp_path):
    await stops(memory.url("shpo.*"), store, ConfigError, "no topic matches")
    assert not list(tmp_path.iterdir())


async def test_a_topic_that_is_named_beside_a_pattern_must_exist(memory, store):
    create(memory, "shop.a", [0])
    await stops(memory.url("shop.*", "typo"), store, ConfigError, "no topic 'typo'")


async def test_too_many_matches_stop_it(memory, store):
    create(memory, "shop.a", [0])
    async with service(memory, store, max_topics=1) as running:
        create(memory, "shop.b", [1])
        with pytest.raises(ConfigError, match=r"2 topics match shop\.\*, and max_topics is 1"):
            await running.wait()


async def test_a_deleted_topic_stops_it_and_its_remedy_moves_no_other(memory, store):
    create(memory, "shop.a", [0])
    create(memory, "shop.a-0", [1])
    async with service(memory, store) as running:
        await soon(lambda: store.count() == 2)
        memory.delete_topic("shop.a")
        with pytest.raises(RecordsLost, match=r"shop\.a has been deleted") as caught:
            await running.wait()
    await operate("check", memory.url("shop.*"), store.sink(), status=1)
    await resolve(caught.value)
    assert store.checkpoint().positions == {"shop.a-0-0": (0,)}
    create(memory, "shop.a", [2])
    await catch_up(memory.url("shop.*"), store)
    assert ids(store) == [0, 1, 2]


async def test_on_loss_skip_records_a_deleted_topic_once(memory, store):
    create(memory, "shop.a", [0])
    await catch_up(url := memory.url("shop.*"), store)
    memory.delete_topic("shop.a")
    assert [(await catch_up(url, store, on_loss="skip")).losses for _ in range(2)] == [1, 0]
    await operate("checkpoint", "show", store.url, "--name=events")


async def test_a_topic_that_came_and_was_recreated_during_one_run_stops_it(memory, store):
    async with service(memory, store, on_loss="skip") as running:
        create(memory, "shop.a", [0])
        await soon(lambda: store.count() == 1)
        create(memory, "shop.a", [1, 2])
        with pytest.raises(TopicReplaced, match="recreated"):
            await running.wait()
    assert ids(store) == [0]


async def test_a_new_topic_that_another_ingest_stores_in_the_same_table_is_refused(memory, store):
    async with service(memory, store):
        pass
    create(memory, "shop.a", [0])
    await catch_up(memory.url("shop.a"), store, name="other")
    await stops(memory.url("shop.*"), store, ConfigError, "would store again")


async def test_what_an_ingest_emits_is_not_read_back(memory, store):
    def handler(batch, tx):
        for record in batch:
            batch.emit(json.dumps(record.value).encode())

    create(memory, "shop.in", [0])
    emit = memory.url(memory.create_topic("shop.out"))
    for _ in range(2):
        await catch_up(memory.url("shop.*"), handler, name="n", metastore=store.url, emit=emit)
    assert len(memory.stored["shop.out"].logs[0].records) == 1


def test_a_match_that_may_be_the_emitted_topic_under_another_address_is_refused(store):
    options = {"name": "n", "metastore": store.url, "emit": "kafka://127.0.0.1:1/shop.out"}
    with pytest.raises(ConfigError, match="give both the same address"):
        headrace.Ingest("kafka://localhost:1/shop.*", lambda batch, tx: None, **options)
    headrace.Ingest("kafka://localhost:1/shop.*,shop.out", lambda batch, tx: None, **options)


async def test_peek_reads_every_match(memory, capsys):
    create(memory, "shop.a", [100])
    create(memory, "shop.b", [200])
    await operate("peek", memory.url("shop.*"))
    shown = capsys.readouterr().out
    assert "100" in shown and "200" in shown
