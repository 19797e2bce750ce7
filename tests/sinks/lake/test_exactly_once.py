"""Zombies, other writers, and tables or metastores that are no longer what they were."""

import shlex
import shutil
from datetime import UTC, datetime

import pytest

from headrace import ConfigError, DestinationChanged, HeadraceError, Unavailable
from headrace.testing import Destination, SinkConformance
from tests.sinks.lake.rig import Rig, before
from tests.support import Store, catch_up, operate, resolve, send, stops
from tests.support.lakes import DeltaLake, IcebergLake

only_delta = pytest.mark.parametrize("lake", ["delta"], indirect=True)
only_iceberg = pytest.mark.parametrize("lake", ["iceberg"], indirect=True)


class TestConformance(SinkConformance):
    @pytest.fixture
    def destination(self, lake, store):
        return Destination(lake.url, lake.rows, store.url)


@pytest.mark.parametrize("frozen_at", ["the copy", "the commit"])
def test_a_zombie_that_wakes_after_a_compaction_adds_nothing(rig, frozen_at):
    zombie, other = rig.pipeline(), rig.pipeline()
    zombie.trickle(range(2))
    zombie.publish_only({"id": 2})

    def meanwhile():
        rig.let_others_seem_dead()
        other.trickle([3])
        assert other.compact().merged == 4

    before(
        *((zombie.table, "commit") if frozen_at == "the commit" else (zombie.table.folder, "copy")), meanwhile
    )
    zombie.writer.finish_commits()
    zombie.trickle([4])
    assert rig.lake.ids() == [0, 1, 2, 3, 4]


def test_stages_that_wait_share_a_commit_and_a_longer_one_that_loses_adds_only_the_rest(rig):
    first, second = rig.pipeline(), rig.pipeline()
    for number in range(3):
        rig.pipeline().publish_only({"id": number})
    commit, numbers = first.table.commit, []

    def just_before_the_second(change):
        numbers.append(change.marker.number)
        second.publish_only({"id": 3})
        before(second.table, "commit", lambda: commit(change))
        second.writer.finish_commits()
        return True

    first.table.commit = just_before_the_second
    first.writer.finish_commits()
    assert (numbers, rig.lake.ids(), rig.on_disk("*.staged")) == ([3], [0, 1, 2, 3], [])


def test_nothing_more_is_published_while_a_slow_commit_keeps_many_waiting(rig, monkeypatch):
    slow, other = rig.pipeline(), rig.pipeline()
    other.trickle([0])
    for number in range(1, 6):
        rig.pipeline().publish_only({"id": number})

    def meanwhile():
        # As if the commit had only just begun, however long the test takes.
        monkeypatch.setattr("headrace.writing.staging.STALE_AFTER_S", 600)
        rig.store.execute("UPDATE headrace_staged_files SET at = at - 60 WHERE state = 'published'")
        with pytest.raises(Unavailable, match="behind with committing"):
            other.trickle([6])

    before(slow.table, "commit", meanwhile)
    slow.writer.finish_commits()
    other.publish()
    assert rig.lake.ids() == list(range(7))


def test_a_commit_whose_answer_was_lost_is_not_repeated(rig):
    pipeline = rig.pipeline()
    pipeline.trickle([0])
    pipeline.publish_only({"id": 1})
    commit = pipeline.table.commit

    def unanswered(change):
        pipeline.table.commit = commit
        commit(change)
        raise Unavailable("the connection was cut")

    pipeline.table.commit = unanswered
    with pytest.raises(Unavailable):
        pipeline.writer.finish_commits()
    pipeline.trickle([2])
    assert rig.lake.ids() == [0, 1, 2]
    rig.pipeline()
    assert rig.on_disk("*.staged") == []


def test_others_write_and_maintain_the_table_between_any_two_steps(rig, memory, tmp_path):
    pipeline, lake = rig.pipeline(), rig.lake
    pipeline.trickle(range(3))
    second = Rig(lake, memory, Store(f"sqlite:///{tmp_path}/second.db"), "second")
    pipeline.publish_only({"id": 3})
    lake.maintain()
    lake.add_column("theirs")

    def meanwhile():
        lake.append([{"id": 100, "theirs": "x"}])
        second.pipeline().trickle([200])
        lake.delete("id = 0")

    before(pipeline.table, "commit", meanwhile)
    pipeline.writer.finish_commits()
    pipeline.trickle([4])
    second.close()
    assert lake.ids() == [1, 2, 3, 4, 100, 200]


def test_a_published_file_that_is_missing_stops_it_until_its_loss_is_accepted(rig):
    pipeline = rig.pipeline()
    rig.pipeline().publish_only({"id": -1})
    pipeline.publish_only({"id": 0})
    max(rig.on_disk("*.staged")).unlink()
    with pytest.raises(HeadraceError, match="is missing") as caught:
        pipeline.writer.finish_commits()
    rig.store.execute(str(caught.value).partition("metastore: ")[2])
    pipeline.trickle([1])
    assert rig.lake.ids() == [-1, 1]


def roll_back(lake, version):
    lake.roll_back(version)


def roll_back_and_write(lake, version):
    lake.roll_back(version)
    lake.append([{"id": 100}])


def replace(lake, version):
    schema = lake.arrow().schema
    lake.drop()
    lake.create(schema)


CHANGES = {
    "rolled back": (roll_back, "rolled back", [0]),
    "rolled back and written to": (roll_back_and_write, "rolled back", [0, 100]),
    "dropped": (lambda lake, version: lake.drop(), "dropped", []),
    "replaced": (replace, "replaced by another", []),
}


@pytest.mark.parametrize(("change", "words", "left"), CHANGES.values(), ids=list(CHANGES))
async def test_a_table_that_went_back_stops_it_until_it_is_adopted(lake, memory, store, change, words, left):
    source, options = memory.url(memory.create_topic("events")), {"name": "events", "metastore": store.url}
    options["compaction"], versions = False, []
    for number in range(2):
        send(memory, [number])
        await catch_up(source, lake.url, **options)
        versions.append(lake.version())
    change(lake, versions[0])
    send(memory, [2])
    error = await stops(source, lake.url, DestinationChanged, f"(lake|shop.events) was {words}", **options)
    assert lake.ids() == left
    adopting = next(line for line in str(error).splitlines() if "--destination" in line)
    await operate(*shlex.split(adopting)[1:], "--yes")
    await catch_up(source, lake.url, **options)
    assert lake.ids() == sorted([*left, 2])


def test_a_rollback_under_a_running_pipeline_stops_it_and_one_that_is_undone_does_not(rig):
    pipeline, lake = rig.pipeline(), rig.lake
    pipeline.trickle([0])
    first = lake.version()
    pipeline.trickle([1])
    second = lake.version()
    lake.append([{"id": 100}])
    lake.roll_back(second)  # Only another writer's commit.
    pipeline.trickle([2])
    third = lake.version()
    pipeline.publish_only({"id": 3})
    lake.roll_back(first)
    with pytest.raises(DestinationChanged, match="rolled back"):
        pipeline.writer.finish_commits()
    if lake.name == "delta":
        lake.roll_back(third)
    else:
        lake.table().manage_snapshots().set_current_snapshot(third).commit()
    pipeline.writer.finish_commits()
    assert lake.ids() == [0, 1, 2, 3]


@only_delta
def test_a_restore_to_a_time_is_seen(rig):
    pipeline = rig.pipeline()
    pipeline.trickle([0])
    entry = rig.lake.folder / f"_delta_log/{rig.lake.version():020}.json"
    pipeline.trickle([1, 2])
    rig.lake.roll_back(datetime.fromtimestamp(entry.stat().st_mtime + 0.001, UTC))
    with pytest.raises(DestinationChanged, match="rolled back"):
        pipeline.trickle([3])


async def test_a_restored_metastore_stops_it(lake, memory, store):
    source, options = memory.url(memory.create_topic("events")), {"name": "events", "metastore": store.url}
    for number in range(2):
        send(memory, [number])
        await catch_up(source, lake.url, **options)
    store.execute("UPDATE headrace_schemas SET stages = 1")
    error = await stops(source, lake.url, DestinationChanged, "metastore was restored", **options)
    lake.delete("id >= 0")
    await resolve(error)
    await catch_up(source, lake.url, **options)
    assert lake.ids() == [0, 1]


async def test_another_metastore_would_store_everything_again(lake, memory, store, tmp_path):
    source = memory.url(memory.create_topic("events"))
    send(memory, range(3))
    await catch_up(source, lake.url, metastore=store.url)
    await stops(source, lake.url, ConfigError, "would store again", metastore=f"sqlite:///{tmp_path}/new.db")


async def test_a_renamed_table_is_followed(lake, memory, store, tmp_path):
    source, options = memory.url(memory.create_topic("events")), {"name": "events", "metastore": store.url}
    send(memory, [0])
    await catch_up(source, lake.url, **options)
    if lake.name == "delta":
        shutil.copytree(lake.folder, tmp_path / "moved")
        moved = DeltaLake(tmp_path / "moved")
        await stops(source, moved.url, ConfigError, "another destination", **options)
        lake.drop()
    else:
        moved = IcebergLake(lake.settings, "shop.moved")
        lake.catalog.rename_table(lake.identifier, moved.identifier)
    send(memory, [1])
    await catch_up(source, moved.url, **options)
    assert moved.ids() == [0, 1]


async def test_a_local_delta_table_keeps_its_own_metastore(memory, tmp_path):
    source, lake = memory.url(memory.create_topic("events")), DeltaLake(tmp_path / "a" / "events")
    send(memory, [0])
    await catch_up(source, lake.url)
    (tmp_path / "a").rename(tmp_path / "b é#1")
    send(memory, [1])
    await catch_up(source, (moved := DeltaLake(tmp_path / "b é#1" / "events")).url)
    assert moved.ids() == [0, 1]


@only_iceberg
async def test_a_catalog_that_is_not_configured_is_named(lake, memory, store):
    source = memory.url(memory.create_topic("events"))
    await stops(
        source, "iceberg://pond/a.b", ConfigError, "PYICEBERG_CATALOG__POND__URI", metastore=store.url
    )
    await stops(source, "iceberg://lake/b", ConfigError, "namespace.table", metastore=store.url)
    await stops(source, lake.url, ConfigError, "needs metastore")
