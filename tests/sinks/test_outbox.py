"""The outbox's own logic. What holds on each broker is shown in `integration_tests/test_emit.py`."""

import dataclasses
import json
import shutil

import pydantic
import pytest

import headrace
from headrace.testing import run_handler
from headrace.testing.memory.emitter import MemoryEmitter
from headrace_checkpoint.metastore.emitted import EmittedRecords
from tests.support import Store, operate, reset, send, soon


def forward(batch, connection):
    for record in batch:
        batch.emit(record.value)


@pytest.fixture(autouse=True)
def _topics(memory):
    memory.create_topic("events")
    memory.create_topic("out")


@pytest.fixture
def ingest(memory, store):
    def ingest(handler=forward, **options):
        options = {
            "name": "events",
            "metastore": store.url,
            "emit": memory.url("out"),
            "until_caught_up": True,
            **options,
        }
        return headrace.Ingest(memory.url("events"), handler, **options)

    return ingest


async def finish(ingest):
    async with headrace.Service([ingest]) as service:
        await service.wait()


def emitted(memory, topic="out"):
    return [json.loads(record.payload)["id"] for record in memory.stored[topic].logs[0].records]


def fail_once(monkeypatch, name):
    """The database is down for the next call of that method of the outbox. Returns the method."""
    method = getattr(EmittedRecords, name)

    def fail(*arguments):
        monkeypatch.setattr(EmittedRecords, name, method)
        raise headrace.Unavailable("the server closed the connection")

    monkeypatch.setattr(EmittedRecords, name, fail)
    return method


async def test_only_what_commits_is_emitted(ingest, memory, store):
    def handler(batch, connection):
        for record in batch:
            batch.emit(record.value)
            assert record.value["id"] != 2

    send(memory, range(5))
    await finish(ingest(handler, on_error="dead_letter"))
    assert (emitted(memory), store.count("headrace_outbox")) == ([0, 1, 3, 4], 0)


async def test_its_start_outlasts_a_database_that_restarts(ingest, memory, monkeypatch):
    reserve = fail_once(monkeypatch, "reserve")
    send(memory, range(3))
    await finish(ingest())
    assert (emitted(memory), EmittedRecords.reserve) == ([0, 1, 2], reserve)


async def test_an_outage_of_the_database_is_not_blamed_on_the_broker(ingest, memory, monkeypatch, caplog):
    fail_once(monkeypatch, "page")
    send(memory, range(3))
    await finish(ingest())
    assert "events relay: retrying until the database is back: the server closed" in caplog.text
    assert emitted(memory) == [0, 1, 2]


async def test_each_named_topic_gets_its_own(ingest, memory):
    def handler(batch, connection):
        for record in batch:
            batch.emit(record.value, to="odd" if record.value["id"] % 2 else "even")

    memory.create_topic("other")
    send(memory, range(5))
    await finish(ingest(handler, emit={"even": memory.url("out"), "odd": memory.url("other")}))
    assert (emitted(memory), emitted(memory, "other")) == ([0, 2, 4], [1, 3])


@pytest.mark.parametrize(
    ("emit", "match"), [(None, "no topic for it"), ("missing", "has no topic 'missing'")]
)
async def test_a_wrong_setting_is_no_records_fault(ingest, memory, store, emit, match):
    send(memory, [1])
    with pytest.raises(headrace.ConfigError, match=match):
        await finish(ingest(emit=emit and memory.url(emit), on_error="dead_letter"))
    assert store.checkpoint().positions == {}


async def test_a_full_outbox_holds_the_handler_back(ingest, memory, store):
    with headrace.testing.MemoryBroker() as other:
        other.create_topic("out")
        other.kill()
        send(memory, range(20))
        options = {"emit": other.url("out"), "max_outbox": 4, "max_batch_records": 2}
        async with headrace.Service([ingest(**options)]) as service:
            await soon(lambda: "is full" in service.status()["events"].problems.get("retrying", ""))
            assert store.count("headrace_outbox") == 4
            other.restart()
            await service.wait()
        assert emitted(other) == list(range(20))


async def test_a_drain_that_cannot_empty_it_fails_and_the_next_start_sends_the_rest(ingest, memory):
    with headrace.testing.MemoryBroker() as other:
        other.create_topic("out")
        other.kill()
        send(memory, range(3))
        with pytest.raises(headrace.DrainFailed, match="outbox was not empty"):
            await finish(ingest(emit=other.url("out"), drain_timeout="1s"))
        other.restart()
        for without_it in ({"renamed": other.url("out")}, None):
            with pytest.raises(headrace.ConfigError, match="still holds records for 'default'"):
                await finish(ingest(emit=without_it))
        await finish(ingest(emit=other.url("out")))
        assert emitted(other) == [0, 1, 2]


async def test_a_refused_record_blocks_nothing_and_a_replay_emits_it_again(
    ingest, memory, store, monkeypatch
):
    async def refusing(self, records):
        if any(record.value == b'{"id":3}' for _, record in records):
            raise headrace.Reject("too large")
        await accepting(self, records)

    accepting = MemoryEmitter.send
    send(memory, range(8))
    with monkeypatch.context() as patch:
        patch.setattr(MemoryEmitter, "send", refusing)
        await finish(ingest())
    [letter] = store.dead_letters()
    assert (letter.payload, emitted(memory)) == (b'{"id":3}', [0, 1, 2, 4, 5, 6, 7])
    assert await headrace.replay(ingest(lambda batch, connection: 1 / 0)) == headrace.Replayed(cleared=1)
    assert emitted(memory) == [0, 1, 2, 4, 5, 6, 7, 3]


async def test_a_copy_of_the_database_does_not_emit(ingest, memory, tmp_path):
    send(memory, [1])
    await finish(ingest())
    shutil.copy(tmp_path / "store.db", tmp_path / "copy.db")
    send(memory, [2])
    with pytest.raises(headrace.HeadraceError, match="not the database that the checkpoint"):
        await finish(ingest(metastore=f"sqlite:///{tmp_path}/copy.db"))
    assert emitted(memory) == [1]


async def test_a_metastore_that_has_gone_back_stops_and_then_loses_nothing(ingest, memory, store):
    send(memory, [1, 2])
    await finish(ingest())
    store.execute("UPDATE headrace_relays SET stored = 1, relayed = 1")
    send(memory, [3])
    with pytest.raises(headrace.HeadraceError, match="was restored"):
        await finish(ingest())
    await finish(ingest())
    assert emitted(memory) == [1, 2, 3]


async def test_so_does_one_that_goes_back_under_the_relay(ingest, memory, store):
    send(memory, [1, 2])
    async with headrace.Service([ingest(until_caught_up=False)]) as service:
        await soon(lambda: store.execute("SELECT relayed FROM headrace_relays") == [(2,)])
        store.execute("UPDATE headrace_relays SET stored = 0, relayed = 0")
        send(memory, [3, 4, 5])
        with pytest.raises(headrace.HeadraceError, match="was restored"):
            await service.wait()
    await finish(ingest())
    assert emitted(memory) == [1, 2, 3, 4, 5]


async def test_records_that_are_read_again_after_a_reset_are_emitted_again(ingest, memory, store):
    send(memory, [1, 2])
    await finish(ingest())
    await reset(memory.url("events"), store, "earliest")
    await finish(ingest())
    assert emitted(memory) == [1, 2, 1, 2]


async def test_the_numbering_follows_a_rename(ingest, memory, store):
    send(memory, [1])
    await finish(ingest())
    await operate("checkpoint", "rename", store.url, "--name=events", "--to=sales", "--yes")
    send(memory, [2])
    await finish(ingest(name="sales"))
    assert emitted(memory) == [1, 2]


async def test_emit_can_be_added_to_an_ingest(ingest, memory):
    send(memory, [1])
    await finish(ingest(lambda batch, connection: None, emit=None))
    send(memory, [2])
    await finish(ingest())
    assert emitted(memory) == [2]


async def test_the_kit_returns_what_a_handler_rejected_and_emitted(tmp_path):
    class Order(pydantic.BaseModel):
        cents: int

    @dataclasses.dataclass
    class Billed:
        cents: int

    async def bill(batch, tx):
        for record in batch:
            if record.value.cents < 0:
                batch.reject(record, "a negative amount")
            else:
                await tx.execute("INSERT INTO bills VALUES (?)", [record.value.cents])
                batch.emit(Billed(record.value.cents), key=record.key, headers=dict(record.headers))

    (shop := Store(f"sqlite:///{tmp_path}/shop.db")).execute("CREATE TABLE bills (cents)")
    values = [Order(cents=5), {"cents": -1}, {}]
    envelopes = {"keys": [b"a", None, None], "headers": [{"trace": b"1"}, {}, {}]}
    handled = await run_handler(bill, values, metastore=shop.url, model=Order, **envelopes)
    assert handled.rejected == [
        ({"cents": -1}, "a negative amount"),
        ({}, "it is not a valid Order: cents: Field required"),
    ]
    assert handled.emitted == [headrace.Emitted("default", b'{"cents":5}', b"a", (("trace", b"1"),))]
    assert shop.execute("SELECT name FROM sqlite_master") == [("bills",)]
    assert shop.execute("SELECT * FROM bills") == [(5,)]
