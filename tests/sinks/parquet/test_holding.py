"""When held batches fall due, and what is acknowledged for them."""

import asyncio
import json
import math
import subprocess
import sys

import pytest

import headrace
from headrace import Chunk, Ingest, Service
from headrace.pipeline.holding import MOST_SHARED_BYTES, Holding
from headrace.scaling.controller import Controller
from headrace.sinks.files.scratch import Scratch
from headrace.testing import MemoryBroker
from headrace.testing.memory.readers import SharedReader
from tests.sinks.parquet.rig import chunk, numbered, read
from tests.support import Store, soon

PROGRESS = Chunk(topic="orders", partition="orders-0", through=(30,))
# What differs from the defaults, the chunks received at 100 s, and when they are due.
DUE = {
    "nothing is never due": ({}, [], math.inf),
    "records wait for the interval": ({}, [numbered(0, 10)], 160),
    "bare progress does not": ({}, [PROGRESS], 100),
    "below the broker's limit": ({"most_records": 11}, [numbered(0, 10)], 160),
    "at the broker's limit": ({"most_records": 10}, [numbered(0, 10)], 100),
    "a shared stream's messages fill the memory": (
        {"ordered": False},
        [chunk([bytes(MOST_SHARED_BYTES)])],
        100,
    ),
    "their payloads do not, if no ack needs them": (
        {"ordered": False, "keeps_payloads": False},
        [chunk([bytes(MOST_SHARED_BYTES)])],
        160,
    ),
    "an ordered one's are not kept": ({}, [chunk([bytes(MOST_SHARED_BYTES)])], 160),
    "at the end": ({"ends": {"orders-0": (9,), "b": (5,)}}, [numbered(0, 10)], 100),
    "short of the end, once it is quiet": ({"ends": {"orders-0": (10,)}}, [numbered(0, 10)], 101),
    "an empty partition has no end to wait for": ({"ends": {"orders-0": ()}}, [numbered(0, 10)], 160),
}


@pytest.mark.parametrize(("settings", "chunks", "expected"), DUE.values(), ids=list(DUE))
def test_due_at(settings, chunks, expected):
    held = Holding(**{"ordered": True, "hold_s": 60, "most_records": None, "ends": {}, **settings})
    held.add(chunks, 100)
    assert held.due_at({}) == expected


def test_the_highest_record_of_a_partition_stands_for_the_rest():
    held = Holding(ordered=True, hold_s=60, most_records=None, ends={})
    for received in (numbered(0, 20), numbered(0, 3, partition="b"), numbered(5, 9), PROGRESS):
        held.add([received], 0)
    assert [(c.partition, c.positions, c.through) for c in held.chunks] == [
        ("orders-0", [(19,)], (30,)),
        ("b", [(2,)], ()),
    ]


class Topic:
    def __init__(self, broker, folder):
        self.broker, self.folder, self.sent = broker, folder, 0
        self.name = broker.create_topic(partitions=1 if broker.shared else 4)

    def send(self, count):
        ids = range(self.sent, self.sent + count)
        self.broker.produce(
            self.name, [json.dumps({"id": id, "noise": hash(str(id))}).encode() for id in ids]
        )
        self.sent += count

    def ingest(self, commit_interval="1h", **options):
        sink = f"parquet:///{self.folder}"
        return Ingest(self.broker.url(self.name), sink, commit_interval=commit_interval, **options)

    def files(self):
        return list(self.folder.glob("*.parquet"))

    def ids(self):
        return [row["id"] for row in read(self.folder)] if self.files() else []

    def is_complete(self):
        return self.ids() == list(range(self.sent))

    def backlog(self):
        [subscription] = self.broker.groups
        return self.broker.backlog(self.name, subscription)


@pytest.fixture(params=["ordered", "shared"])
def topic(request, tmp_path):
    with MemoryBroker(shared=request.param == "shared", ack_wait_s=3600) as broker:
        yield Topic(broker, tmp_path / "orders")


async def test_nothing_is_acknowledged_until_a_drain_publishes_it(topic):
    seen = set()
    async with Service([topic.ingest(transform=lambda record: seen.add(record["id"]) or record)]):
        for _ in range(3):
            topic.send(100)
            await soon(lambda: len(seen) == topic.sent)
        assert topic.files() == [] and topic.backlog() == 300
    assert topic.is_complete() and len(topic.files()) == 1 and topic.backlog() == 0


async def test_the_scaler_takes_held_records_for_work_done_and_not_for_lag(topic, monkeypatch):
    decide, seen = Controller.decide, []
    monkeypatch.setattr(Controller, "decide", lambda self, sight: seen.append(sight) or decide(self, sight))
    topic.send(100)
    async with Service([topic.ingest()]) as service:
        await soon(lambda: seen and [view.work.records for view in seen[-1].pipelines] == [100])
        await soon(lambda: seen[-1].lag == 0)
        assert [(status.records, status.lag) for status in service.status().values()] == [(0, 100)]


async def test_a_quiet_topic_is_published_at_the_interval(topic):
    async with Service([topic.ingest("300ms")]):
        for _ in range(2):
            topic.send(10)
            await soon(lambda: topic.is_complete() and topic.backlog() == 0)


async def test_files_close_at_their_size(topic):
    topic.send(40_000)
    async with Service([topic.ingest(file_size="50kB", batch_size="256KiB")]):
        await soon(lambda: len(topic.files()) >= 3)
    async with Service([topic.ingest(until_caught_up=True)]) as service:
        await service.wait()
    sizes = [file.stat().st_size for file in sorted(topic.files())]
    assert topic.is_complete() and all(50_000 <= size < 110_000 for size in sizes[:3])


@pytest.mark.parametrize("pipelines", [1, 3])
async def test_catching_up_does_not_sit_out_the_interval(topic, pipelines):
    topic.send(5000)
    async with Service([topic.ingest(until_caught_up=True, pipelines=pipelines)]) as service:
        await service.wait()
        assert [status.records for status in service.status().values()] == [5000]
    assert topic.is_complete() and topic.backlog() == 0


@pytest.mark.parametrize("topic", ["shared"], indirect=True)
async def test_a_broker_that_waits_for_acknowledgements_gets_them(topic, monkeypatch):
    monkeypatch.setattr(SharedReader, "max_unacknowledged", 100)
    topic.send(100)
    async with Service([topic.ingest()]):
        await soon(lambda: topic.is_complete() and topic.backlog() == 0)


async def test_what_a_full_disk_spoils_is_read_again(topic, monkeypatch, caplog):
    append, calls = Scratch.append, iter(range(10**6))

    def fail_once(self, data):
        if next(calls) == 1:
            raise OSError(28, "No space left on device")
        return append(self, data)

    monkeypatch.setattr(Scratch, "append", fail_once)
    topic.send(1000)
    async with Service([topic.ingest(until_caught_up=True)]) as service:
        await service.wait()
    assert topic.is_complete() and "No space left" in caplog.text


async def test_a_streak_of_rejects_is_published_before_it_stops_the_ingest(topic):
    topic.broker.produce(topic.name, [b"junk"] * 20)
    with pytest.raises(headrace.HeadraceError, match="in a row"):
        async with Service([topic.ingest(max_rejects=20)]) as service:
            await asyncio.wait_for(service.wait(), 60)
    assert len(Store(f"sqlite:///{topic.folder}/.headrace/metastore.db").dead_letters("orders")) == 20


def test_a_run_that_has_nothing_to_read_still_moves_what_was_published(rig, memory):
    memory.create_topic("orders")
    pipeline = rig.pipeline().hold(numbered(0, 5, partition="gone"))
    pipeline.publisher.publish(pipeline.held.chunks)
    headrace.run(rig.ingest(until_caught_up=True), executor="tasks")
    assert rig.ids() == list(range(5))


def test_pyarrow_is_not_loaded_before_it_is_needed(tmp_path):
    code = "import sys, headrace; headrace.Ingest('kafka://localhost/t', 'parquet:///t'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "headrace.sinks.parquet" in loaded and "pyarrow" not in loaded
    assert list(tmp_path.iterdir()) == []
