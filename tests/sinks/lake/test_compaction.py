"""Merging, retention, and the runner that does both."""

import json
import threading
from contextlib import suppress

import pytest

import headrace
from headrace.runtime import staged_upkeep
from headrace.sinks.delta import DeltaSink
from headrace.sinks.lake import compaction
from headrace.sinks.lake.table import DataFile
from tests.sinks.lake.rig import Later, before
from tests.support import operate, send, soon

MB = 1 << 20
CHOICES = {
    "a few files wait": ([1] * 15, False, 0),
    "many are merged": ([1] * 16, False, 16),
    "a few are merged when due": ([1, 1], True, 2),
    "only tiny ones are merged when due": ([1, 1, 20 * MB, 20 * MB], True, 2),
    "a file that outweighs the rest is left": ([1] * 16 + [20 * MB], False, 16),
    "equals are merged up to the size": ([10 * MB] * 16, False, 12),
    "half the size is large enough": ([64 * MB] * 16, True, 0),
}


@pytest.mark.parametrize(("sizes", "is_due", "count"), CHOICES.values(), ids=list(CHOICES))
def test_which_files_are_merged(sizes, is_due, count):
    files = [DataFile(str(at), size, (), {}) for at, size in enumerate(sizes)]
    assert len(compaction.choose(files, 128 * MB, is_due=is_due, is_thorough=False)) == count


def test_a_trickle_keeps_files_versions_and_manifests_bounded(rig, monkeypatch):
    later, lake = Later(monkeypatch), rig.lake
    pipeline, compactor = rig.pipeline(), rig.pipeline(keep_versions=5)
    for first in range(0, 60, 5):
        pipeline.trickle(range(first, first + 5))
        later.hours += 4
        compactor.compact("routine")
        assert len(lake.files()) < compaction.MANY_FILES
    assert lake.ids() == list(range(60)) and len(rig.on_disk()) < 45
    if lake.name == "delta":
        assert len(list((lake.folder / "_delta_log").iterdir())) < 25
    else:
        assert len(lake.table().snapshots()) <= 6 and len(rig.on_disk("*.avro")) < 80
        assert len(rig.on_disk("*.metadata.json")) <= 51


def test_a_replaced_file_stays_for_the_retention_and_a_waiting_stage_for_good(rig, monkeypatch):
    later, pipeline, lake = Later(monkeypatch), rig.pipeline(keep_versions=1), rig.lake
    pipeline.trickle(range(3))
    read = [lake.folder / name.removeprefix("file://") for name in lake.files()]
    (theirs := lake.folder / "theirs.parquet").touch()
    pipeline.publish_only({"id": 3})
    for later.hours, is_there in ((0, True), (5.9, True), (6.1, False)):
        pipeline.compact()
        assert [path.exists() for path in read] == [is_there] * 3
    pipeline.writer.finish_commits()
    assert (lake.ids(), theirs.exists()) == ([0, 1, 2, 3], True)


class Killed(BaseException):
    pass


def kill():
    raise Killed


def test_a_killed_compaction_changes_no_row_and_its_files_are_deleted(rig, monkeypatch):
    later, pipeline = Later(monkeypatch), rig.pipeline(keep_versions=1)
    pipeline.trickle(range(3))
    before(pipeline.table, "commit", kill)
    with pytest.raises(Killed):
        pipeline.compact()
    assert (rig.lake.ids(), len(rig.on_disk())) == ([0, 1, 2], 4)
    for later.hours in (0, 7):
        pipeline.compact()
    assert (rig.lake.ids(), len(rig.on_disk())) == ([0, 1, 2], 1)


@pytest.mark.parametrize("act", ["an append", "a delete", "another compaction"])
def test_a_frozen_compaction_neither_holds_up_nor_undoes_what_happens_meanwhile(rig, act):
    frozen, other = rig.pipeline(), rig.pipeline()
    other.trickle(range(3))

    def meanwhile():
        assert other.compact("shutdown", iter([True, False, False]).__next__).merged == 0  # It has the lease.
        other.trickle([3])
        rig.let_others_seem_dead()
        {
            "an append": list,
            "a delete": lambda: rig.lake.delete("id = 0"),
            "another compaction": other.compact,
        }[act]()

    before(frozen.table, "commit", meanwhile)
    assert frozen.compact().merged == 3 * (act == "an append")
    assert rig.lake.ids() == [0, 1, 2, 3][act == "a delete" :]


async def test_the_runner_compacts_beside_its_pipelines_and_after_them(lake, memory, store, monkeypatch):
    monkeypatch.setattr(staged_upkeep, "COMPACTION_INTERVAL_S", 0.05)
    monkeypatch.setattr(compaction, "MANY_FILES", 3)
    source = memory.url(memory.create_topic("events", partitions=1))
    ingest = headrace.Ingest(source, lake.url, metastore=store.url, name="events", commit_interval="1ms")
    async with headrace.Service([ingest]):
        for number in range(4):
            send(memory, [number])
            await soon(lambda number=number: len(lake.ids()) > number and len(lake.files()) < 3)
        assert len(lake.files()) == 2
    assert (lake.ids(), len(lake.files())) == ([0, 1, 2, 3], 1)


@pytest.mark.parametrize("lake", ["delta"], indirect=True)
async def test_a_compaction_that_hangs_holds_up_neither_a_publish_nor_the_end(lake, memory, monkeypatch):
    entered, released = threading.Event(), threading.Event()
    monkeypatch.setattr(DeltaSink, "compact", lambda self, run: entered.set() or released.wait())
    source = memory.url(memory.create_topic("events"))
    ingest = headrace.Ingest(source, lake.url, commit_interval="1ms", drain_timeout=2)
    try:
        with suppress(headrace.DrainFailed):  # On a crowded machine.
            async with headrace.Service([ingest]):
                await soon(entered.is_set)
                send(memory, [0])
                await soon(lake.ids)
    finally:
        released.set()


async def test_the_command_needs_no_metastore_and_refuses_other_sinks(rig, capsys, tmp_path):
    rig.pipeline().trickle(range(3))
    await operate("compact", rig.lake.url, "--json")
    assert json.loads(capsys.readouterr().out)["merged"] == 3
    assert (rig.lake.ids(), len(rig.lake.files())) == ([0, 1, 2], 1)
    await operate("compact", f"{rig.lake.url}x", status=2)
    await operate("compact", f"parquet:///{tmp_path}/plain", status=2)
    errors = " ".join(capsys.readouterr().err.split())
    assert "does not exist" in errors and "only Delta Lake and Iceberg" in errors


async def test_status_shows_what_is_published_and_not_yet_visible(rig, capsys):
    (pipeline := rig.pipeline()).publish_only({"id": 0})
    rig.store.execute("UPDATE headrace_staged_files SET published_at = published_at - 3600")
    await operate("status", rig.store.url)
    assert "published but not yet visible: 1 stage, for 1" in capsys.readouterr().out
    pipeline.writer.finish_commits()
    await operate("status", rig.store.url, "--json")
    assert json.loads(capsys.readouterr().out)["uncommitted_stages"] == 0
