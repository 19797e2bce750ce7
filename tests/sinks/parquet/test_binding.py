"""A checkpoint is bound to its folder, wherever that and the metastore are moved."""

import shutil

import pyarrow.parquet as pq
import pytest

import headrace
from headrace import ConfigError, DestinationChanged, HeadraceError
from tests.support import catch_up, operate, resolve, send, soon, stops

LAKE = "parquet:///lake"
OUTSIDE = {"metastore": "sqlite:///meta.db"}


@pytest.fixture
def source(memory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    send(memory, range(10), memory.create_topic("events"))
    return memory.url("events")


def stored(folder="lake"):
    return sorted(pq.read_table(folder)["id"].to_pylist())


@pytest.mark.parametrize("options", [{}, OUTSIDE], ids=["inside", "outside"])
async def test_a_renamed_folder_is_followed(memory, source, options):
    await catch_up(source, LAKE, **options)
    shutil.move("lake", "sea")
    send(memory, range(10, 20))
    await resolve(await stops(source, "parquet:///sea", ConfigError, "the ingest 'lake' has put", **options))
    await catch_up(source, "parquet:///sea", **options)
    assert stored("sea") == list(range(20))


async def test_another_metastore_is_refused_until_the_checkpoint_has_moved_there(memory, source):
    await catch_up(source, LAKE)
    send(memory, range(10, 20))
    await stops(source, LAKE, ConfigError, "headrace checkpoint move", **OUTSIDE)
    await operate("checkpoint", "move", LAKE, "--to", OUTSIDE["metastore"], "--name=lake", "--yes")
    await catch_up(source, LAKE, **OUTSIDE)
    await stops(source, LAKE, ConfigError, "headrace checkpoint move")
    await operate("checkpoint", "move", OUTSIDE["metastore"], "--to", LAKE, "--name=lake", "--yes")
    send(memory, range(20, 30))
    await catch_up(source, LAKE)
    assert stored() == list(range(30))


async def test_files_whose_metastore_is_gone_are_not_written_again(source):
    await catch_up(source, LAKE)
    shutil.rmtree("lake/.headrace")
    await stops(source, LAKE, ConfigError, "files of an ingest that this metastore does not know")


async def test_a_copy_of_the_metastore_leaves_the_folder_alone(memory, source):
    await catch_up(source, LAKE, **OUTSIDE)
    shutil.copy("meta.db", "copy.db")
    send(memory, range(10, 20))
    error = await stops(source, LAKE, HeadraceError, "copied", metastore="sqlite:///copy.db")
    assert stored() == list(range(10))
    await resolve(error)
    await catch_up(source, LAKE, metastore="sqlite:///copy.db")
    assert stored() == list(range(20))


async def test_a_removed_folder_stops_it(source):
    await catch_up(source, LAKE, **OUTSIDE)
    shutil.rmtree("lake")
    await resolve(await stops(source, LAKE, DestinationChanged, "removed, moved or replaced", **OUTSIDE))
    await catch_up(source, LAKE, **OUTSIDE)
    assert stored() == list(range(10))


@pytest.mark.parametrize("options", [{}, OUTSIDE], ids=["inside", "outside"])
async def test_a_folder_removed_under_it_stops_it_before_it_acknowledges(memory, source, tmp_path, options):
    ingest = headrace.Ingest(f"{source}?subscription=s", LAKE, commit_interval="100ms", **options)
    async with headrace.Service([ingest]) as service:
        await soon(lambda: list(tmp_path.glob("lake/*.parquet")) and memory.backlog("events", "s") == 0)
        shutil.move("lake", "gone")
        send(memory, range(10, 20))
        with pytest.raises(HeadraceError, match="removed, moved or replaced"):
            await service.wait()
    assert memory.backlog("events", "s") == 10


async def test_a_mistyped_partition_field_is_refused_and_can_be_corrected(source):
    await operate("check", source, f"{LAKE}?partition_by=di", status=2)
    await stops(source, f"{LAKE}?partition_by=di", ConfigError, "none of the first records has")
    await catch_up(source, LAKE)
    assert stored() == list(range(10))
