"""One ingest into many folders."""

import json
import shutil
from contextlib import closing, contextmanager

import pyarrow.parquet as pq
import pytest

import headrace
from headrace import DestinationChanged
from headrace.contracts import Buffer
from headrace.ingest import plan_of
from headrace.pipeline.publisher import Publisher
from headrace.routing import writers
from headrace.sinks.parquet.buffer import ParquetBuffer
from tests.routing.test_tables import AWKWARD, chunk, produce, routes, with_lines
from tests.support import Store, catch_up, operate, resolve, stops


@pytest.fixture
def source(memory):
    return memory.url(memory.create_topic("events"))


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def sink(lake):
    return f"parquet:///{lake}/{{type}}"


def inside(lake):
    return Store(f"sqlite:///{lake}/.headrace/metastore.db")


def stored(folder):
    return sorted(n for file in folder.rglob("*.parquet") for n in pq.read_table(file)["id"].to_pylist())


@contextmanager
def pipeline(source, sink, name):
    plan = plan_of(headrace.Ingest(source, sink, name="events"))
    with closing(plan.metastore(name)) as metastore, closing(plan.open_writer(metastore)) as writer:
        (publisher := Publisher("events", metastore, writer, ordered=True)).restart()
        yield publisher


def records(types):
    return [{"id": number, "type": each} for number, each in enumerate(types)]


async def test_each_value_has_a_folder_of_its_own_inside_the_root(memory, source, lake, sink):
    produce(memory, [*AWKWARD, "../outside", "/etc"])
    await catch_up(source, sink, name="events", drop="type")
    names = routes(inside(lake))
    assert [stored(lake / names[json.dumps([each])]) for each in AWKWARD] == [
        [n] for n in range(len(AWKWARD))
    ]
    assert {path.name for path in lake.iterdir()} == {".headrace", *names.values()}
    assert (list(lake.parent.iterdir()), len({name.casefold() for name in names.values()})) == (
        [lake],
        len(names),
    )


async def test_a_stage_is_committed_after_a_kill_though_its_route_gets_no_more_records(source, lake, sink):
    await catch_up(source, sink, name="events")
    with pipeline(source, sink, "killed") as killed:
        killed.hold(chunks := [chunk(records("ab"))])
        killed.publish(chunks)
    assert stored(lake) == []
    with pipeline(source, sink, "next") as successor:
        successor.writer.finish_commits()
        assert [each.label for each in successor.writer.sinks()] == [
            f"Parquet files in {lake}/{n}" for n in "ab"
        ]
    assert (stored(lake / "a"), stored(lake / "b")) == ([0], [1])


async def test_what_another_has_published_is_trimmed_from_every_route(source, lake, sink):
    await catch_up(source, sink, name="events")
    every = records(["a", "b", None, "a", None, "c"])
    with pipeline(source, sink, "slow") as slow, pipeline(source, sink, "quick") as quick:
        slow.hold([chunk(every)])
        quick.hold([chunk(every[:3])])
        quick.publish([chunk(every[:3])])
        written = slow.publish([chunk(every)])
        slow.writer.finish_commits()
    assert (written.rows, written.trimmed, len(inside(lake).dead_letters())) == (2, 3, 2)
    assert [stored(lake / name) for name in "abc"] == [[0, 3], [1], [5]]


@pytest.mark.parametrize("can_spill", [True, False])
async def test_all_buffers_together_are_bounded(source, lake, sink, monkeypatch, can_spill):
    monkeypatch.setattr(writers, "MOST_HELD_BYTES", 100_000)
    if not can_spill:
        monkeypatch.setattr(ParquetBuffer, "spill", Buffer.spill)
    await catch_up(source, sink, name="events")
    chunks = [
        chunk([{"id": n, "type": "ab"[n % 2], f"text{n // 2}": "x" * 25_000}], first=n) for n in range(4)
    ]
    with pipeline(source, sink, "only") as only:
        for each in chunks:
            assert not only.writer.is_full()
            only.hold([each])
        assert only.writer.is_full() != can_spill
        only.publish(chunks)
        only.writer.finish_commits()
    assert (stored(lake / "a"), stored(lake / "b"), len(list(lake.rglob("*.parquet")))) == ([0, 2], [1, 3], 2)


async def test_a_record_for_several_folders_is_in_all_or_none_and_can_be_replayed(memory, source, lake, sink):
    orders = [{"id": 1, "lines": [10, 11]}, {"id": 2, "lines": [20, 2.5]}]
    memory.produce("events", [json.dumps(order).encode() for order in orders])
    options = {"name": "events", "transform": with_lines}
    await catch_up(source, sink, routes={"lines": {"columns": "id:integer"}}, **options)
    assert (stored(lake / "orders"), stored(lake / "lines")) == ([1], [10, 11])
    ingest = headrace.Ingest(source, sink, routes={"lines": {"columns": "id:float"}}, **options)
    assert (await headrace.replay(ingest)).cleared == 1
    assert (stored(lake / "orders"), stored(lake / "lines")) == ([1, 2], [2.5, 10, 11, 20])


async def test_a_removed_folder_stops_it(memory, source, lake, sink):
    produce(memory, "ab")
    await catch_up(source, sink)
    shutil.rmtree(lake / "b")
    error = await stops(source, sink, DestinationChanged, "lake/b was removed")
    await resolve(str(error).splitlines()[-3])
    produce(memory, "bc", first=2)
    await catch_up(source, sink)
    assert [stored(lake / name) for name in "abc"] == [[0], [2], [3]]


async def test_routes_go_along_with_a_moved_root_metastore_and_name(memory, source, lake, sink, store):
    produce(memory, ["a.b", "a_b"])
    await catch_up(source, sink, name="old")
    names = routes(inside(lake), "old")
    await operate("checkpoint", "move", sink, "--name=old", f"--to={store.url}", "--yes")
    await operate("checkpoint", "rename", store.url, "--name=old", "--to=events", "--yes")
    moved = lake.rename(lake.with_name("moved"))
    produce(memory, ["a_b", "a.b"], first=2)
    await catch_up(source, f"parquet:///{moved}/{{type}}", name="events", metastore=store.url)
    assert [stored(moved / name) for name in names.values()] == [[0, 3], [1, 2]]
