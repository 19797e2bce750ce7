"""Lake tables on a real S3 server, with a metastore in PostgreSQL, and in Iceberg's other catalogs."""

import pytest

from headrace import ConfigError
from headrace.testing import Destination, MemoryBroker, SinkConformance
from tests.sinks.lake import test_compaction, test_exactly_once, test_keys, test_tables
from tests.sinks.lake.rig import Later, Rig
from tests.support.lakes import DeltaLake, IcebergLake
from tests.support.servers.iceberg_rest import RestCatalog

CATALOGS = ("rest", "postgresql")


@pytest.fixture(scope="module")
def rest_catalog():
    with RestCatalog() as server:
        yield server


@pytest.fixture(params=["delta", "iceberg", *(pytest.param(c, marks=pytest.mark.long) for c in CATALOGS)])
def lake(request, tmp_path, monkeypatch):
    if request.param == "postgresql":
        uri = request.getfixturevalue("postgres_store").url.replace("://", "+psycopg://")
        lake = IcebergLake({"uri": uri, "warehouse": tmp_path.as_uri()})
    elif request.param == "rest":
        settings = {"uri": f"http://{request.getfixturevalue('rest_catalog').address}"}
        lake = IcebergLake(settings, f"{tmp_path.name}.events")
    else:
        server = request.getfixturevalue("seaweedfs")
        bucket, environment = server.create_bucket(), server.environment
        is_delta = request.param == "delta"
        lake = (
            DeltaLake(f"s3://{bucket}/events", environment)
            if is_delta
            else IcebergLake.at(tmp_path, bucket, environment)
        )
    for name, value in lake.environment.items():
        monkeypatch.setenv(name, value)
    return lake


@pytest.fixture
def rig(lake, postgres_store):
    with MemoryBroker() as memory:
        rig = Rig(lake, memory, postgres_store)
        yield rig
        rig.close()


@pytest.mark.long
class TestConformance(SinkConformance):
    @pytest.fixture
    def destination(self, lake, postgres_store):
        return Destination(lake.url, lake.rows, postgres_store.url)


def test_a_zombie_that_wakes_after_a_compaction_adds_nothing(rig, monkeypatch):
    test_exactly_once.test_a_zombie_that_wakes_after_a_compaction_adds_nothing(rig, "the commit")
    later, pipeline = Later(monkeypatch), rig.pipeline(keep_versions=1)
    pipeline.compact()
    later.hours = 7
    assert pipeline.compact().deleted >= 5
    assert rig.lake.ids() == [0, 1, 2, 3, 4]


@pytest.mark.long
@pytest.mark.parametrize(
    "test",
    [
        test_tables.test_new_and_nested_fields_evolve_it_without_a_rewrite,
        test_tables.test_a_small_table_widens_in_one_commit_and_no_narrow_stage_follows,
        test_exactly_once.test_a_rollback_under_a_running_pipeline_stops_it_and_one_that_is_undone_does_not,
        lambda rig: test_tables.test_partitions_hold_any_value_and_survive_a_compaction(rig, "n,date(at)"),
        lambda rig: (
            test_compaction.test_a_frozen_compaction_neither_holds_up_nor_undoes_what_happens_meanwhile(
                rig, "a delete"
            )
        ),
        lambda rig: test_keys.test_a_frozen_merge_undoes_nothing_that_happens_meanwhile(
            rig, "a later change"
        ),
    ],
    ids=["evolution", "widening", "rollback", "partitions", "frozen compaction", "frozen merge"],
)
def test_it_behaves_as_on_a_local_disk(rig, test):
    test(rig)


@pytest.mark.parametrize("lake", ["delta", "iceberg"], indirect=True)
def test_a_wrong_key_stops_it_and_is_not_printed(rig, monkeypatch):
    rig.pipeline().trickle([0])
    for name in ("AWS_SECRET_ACCESS_KEY", "PYICEBERG_CATALOG__LAKE__S3__SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "hunter2")
    with pytest.raises(ConfigError) as caught:
        rig.pipeline()
    assert "hunter2" not in str(caught.value)
