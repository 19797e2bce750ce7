"""What is written: types, evolution, partitions and statistics, in new tables and in existing ones."""

import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import polars as pl
import pyarrow as pa
import pytest

from headrace import ConfigError
from headrace.sinks.lake import schema_store
from headrace.writing.writer import BufferLost
from tests.sinks.lake.rig import Rig, before
from tests.sinks.lake.test_exactly_once import only_delta, only_iceberg
from tests.sinks.parquet.rig import chunk
from tests.support import Store, catch_up, operate, send
from tests.support.lakes import DeltaLake, IcebergLake

AT = "2026-01-31T23:30:00.000001-02:00"


def with_polars(lake):
    frame = (
        pl.scan_delta(lake.place, storage_options=lake.storage)
        if lake.name == "delta"
        else pl.scan_iceberg(lake.table().metadata_location, storage_options=lake.storage)
    )
    return frame.sort("id").collect().to_dicts()


def test_each_type_comes_back_as_it_was_sent(rig):
    columns = "price:decimal(12,2),day:date,opens:time,ref:uuid,tags:list<text>,by:map<integer>"
    columns += ",blob:bytes from base64"
    record = {
        "id": 1,
        "ok": True,
        "x": 0.1,
        "a b.c": "é",
        "A B.C": "2",
        "at": AT,
        "doc": {"a": [1]},
        "none": None,
    }
    record |= {"price": "12.50", "day": "2026-01-31", "opens": "09:00:00", "ref": str(UUID(int=5))}
    record |= {"tags": ["a", None], "by": {"k": 1}, "blob": "AAE="}
    assert rig.pipeline(columns=columns).send(record, {"id": 2}) == []
    assert rig.pipeline().send({**record, "id": 3, "blob": None}) == []  # The table remembers the types.
    first, second, third = rig.lake.rows()
    assert third == {**first, "id": 3, "blob": None} and {*second.values()} == {2, None}
    assert first.pop(next(name for name in first if name.startswith("A B.C_"))) == "2"
    assert first == {
        **{name: record[name] for name in ("id", "ok", "x", "a b.c", "ref", "tags")},
        "at": datetime.fromisoformat(AT),
        "doc": '{"a":[1]}',
        "price": Decimal("12.50"),
        "by": [("k", 1)],
        "day": date(2026, 1, 31),
        "blob": b"\0\1",
        "opens": "09:00:00" if rig.lake.name == "delta" else datetime(1, 1, 1, 9).time(),
    }
    assert [row["at"] for row in with_polars(rig.lake)] == [first["at"], None, first["at"]]


def test_new_and_nested_fields_evolve_it_without_a_rewrite(rig):
    held, pipeline = rig.pipeline(nested="struct"), rig.pipeline(nested="struct")
    assert (
        pipeline.send({"id": 0, "user": {"name": "a"}, "lines": [{"sku": 1}], "tags": [], "late": None}) == []
    )
    [first] = rig.lake.files()
    held.hold(chunk([{"id": 9, "user": {"name": "z"}}], partition="orders-1"))
    more = {
        "user": {"name": "b", "geo": {"cc": "NZ"}},
        "lines": [{"sku": 2, "n": 3}],
        "tags": ["x"],
        "late": 7,
    }
    assert pipeline.send({"id": 1, **more}) == []
    held.hold(chunk([{"id": 10}], 1, partition="orders-1")).publish()
    assert first in rig.lake.files()
    old = {
        "id": 0,
        "user": {"name": "a", "geo": None},
        "lines": [{"sku": 1, "n": None}],
        "tags": [],
        "late": None,
    }
    assert rig.lake.rows()[:2] == with_polars(rig.lake)[:2] == [old, {"id": 1, **more}]
    assert rig.lake.rows()[2]["user"] == {"name": "z", "geo": None}


def test_a_small_table_widens_in_one_commit_and_no_narrow_stage_follows(rig):
    pipeline, late = (rig.pipeline(partition_by="k") for _ in range(2))
    pipeline.send({"id": 0, "k": "a", "v": 1}, {"id": 1, "k": "b", "v": None})
    narrow = rig.lake.version()
    late.hold(chunk([{"id": 9, "k": "a", "v": 2**53 + 1}], partition="orders-1"))
    late.writer.prepare([], late.publisher.reload())
    before(pipeline.table, "commit", lambda: rig.lake.append([{"id": 5, "k": "a", "v": 5}]))
    assert pipeline.send({"id": 2, "k": "a", "v": 2.5}) == []
    assert [row["v"] for row in with_polars(rig.lake)] == [1.0, None, 2.5, 5.0]
    assert rig.lake.arrow(narrow)["v"].type == pa.int64()
    with pytest.raises(Exception, match="schema changed while a stage"):
        late.publish()
    with pytest.raises(BufferLost):
        late.publish()


@pytest.mark.parametrize("why", ["large", "would be rounded"])
def test_a_column_that_cannot_widen_makes_a_dead_letter_with_its_command(rig, monkeypatch, why):
    if why == "large":
        monkeypatch.setattr(schema_store, "SMALL_TABLE_BYTES", 0)
    rig.pipeline().send({"id": 0, "v": 2**53 + (why != "large")})
    [cause] = rig.pipeline().send({"id": 1, "v": 2.5})
    declared = cause.partition("--columns ")[2].strip("'")
    assert rig.pipeline(columns=declared).send({"id": 1, "v": 2.5}) == []
    assert [row["v"] for row in rig.lake.rows()] == [2**53 + (why != "large"), 2.5]


def test_a_stage_is_converted_if_another_metastores_ingest_widens_the_table(rig, memory, tmp_path):
    pipeline = rig.pipeline()
    pipeline.publish_only({"id": 0, "v": "x"})
    second = Rig(rig.lake, memory, Store(f"sqlite:///{tmp_path}/second.db"), "second")
    second.pipeline(columns="v:json").send({"id": 1, "v": [1]})
    second.close()
    pipeline.writer.finish_commits()
    assert pipeline.send({"id": 2, "v": {"a": 1}}) == []
    assert [json.loads(row["v"]) for row in rig.lake.rows()] == ["x", [1], {"a": 1}]


@pytest.mark.parametrize("by", ["k", "n,date(at)", "hour(at)", "month(local)", "user.cc"])
def test_partitions_hold_any_value_and_survive_a_compaction(rig, by):
    texts = ["NZ", "007", "a/b=c %20é", "null", None, "x" * 100]
    records = [
        {
            "id": id,
            "k": k,
            "n": id % 2 or None,
            "at": AT if k else None,
            "local": "1969-12-31T23:59:59",
            "user": {"cc": k},
        }
        for id, k in enumerate(texts * 2)
    ]
    assert rig.pipeline(partition_by=by).send(*records[:6]) == []
    (pipeline := rig.pipeline()).send(*records[6:])  # The table rules.
    rows = rig.lake.rows()
    assert [(row["k"], row["n"]) for row in rows] == [(each["k"], each["n"]) for each in records]
    partitions = {"k": 6, "n,date(at)": 3, "hour(at)": 2, "month(local)": 1, "user.cc": 6}[by]
    assert (pipeline.compact().merged, len(rig.lake.files())) == (2 * partitions, partitions)
    assert rig.lake.rows() == with_polars(rig.lake) == rows
    derived = {
        "at_date": date(2026, 2, 1),
        "at_hour": "2026-02-01-01",
        "local_month": "1969-12",
        "user_cc": "NZ",
    }
    assert all(rows[0][name] == derived[name] for name in rows[0].keys() - records[0].keys())
    with pytest.raises(ConfigError, match="existing table rules"):
        rig.pipeline(partition_by="id")


@only_delta
def test_empty_text_is_no_partition_of_a_delta_table(rig):
    [cause] = rig.pipeline(partition_by="k").send({"id": 0, "k": ""}, {"id": 1, "k": "a"})
    assert ("for a null" in cause, rig.lake.ids()) == (True, [1])


def test_statistics_let_readers_skip_files_and_hide_no_row(rig):
    pipeline, long = rig.pipeline(nested="struct"), "k" * 50
    pipeline.send({"id": 0, "t": "a", "at": "2026-01-01T00:00:00.000999Z", "s": {"n": 1}})
    pipeline.send({"id": 1, "t": long, "at": "2026-02-01T00:00:00Z", "s": {"n": 2}}, {"id": 2, "t": "c"})
    pipeline.send({"id": 3, "t": "z" * 5000})
    assert [len(rig.lake.files(where)) for where in ("id = 1", "id > 3", "s.n = 1", "t = 'a'")] == [
        1,
        0,
        1,
        2,
    ]
    assert len(rig.lake.files(f"t = '{long}'")) == 2
    frame = pl.scan_delta(rig.lake.place) if rig.lake.name == "delta" else pl.scan_iceberg(rig.lake.table())
    late = datetime(2026, 1, 1, microsecond=999, tzinfo=UTC)
    assert frame.filter(pl.col("at") == late).collect()["id"].to_list() == [0]


@only_delta
def test_a_file_with_a_nan_has_no_bounds_for_it(rig):
    pipeline = rig.pipeline(transform=lambda value: {**value, "x": math.nan if value["id"] else 1.0})
    pipeline.send({"id": 0}, {"id": 1})
    assert len(rig.lake.files("x > 5")) == 1


EXISTING = pa.schema(
    [
        pa.field("id", pa.int32(), nullable=False),
        ("x", pa.float32()),
        ("day", pa.date32()),
        ("user", pa.struct([pa.field("name", pa.string(), nullable=False)])),
    ]
)


def test_an_existing_table_rules(rig):
    rig.lake.create(EXISTING, ["day"])
    good = {"id": 1, "x": 0.5, "day": "2026-01-31", "user": {"name": "a"}}
    bad = [{"x": 1}, {"id": 2**31}, {"id": 3, "x": 0.123456789}, {"id": 4, "user": {}}, {"id": 5, "new": 1}]
    causes = (pipeline := rig.pipeline()).send(good, *bad, {"id": 6})
    words = ["NOT NULL", "32-bit integer", "32-bit float", "NOT NULL", "has no column"]
    assert all(word in cause for word, cause in zip(words, causes, strict=True))
    rig.lake.append([{"id": 7, "day": date(2026, 1, 31), "user": {"name": "b"}}])
    assert pipeline.compact("shutdown").merged == 0
    assert rig.pipeline(new_fields="add").send({"id": 8, "new": 1, "user": {"name": "c", "age": 3}}) == []
    rows = rig.lake.rows()
    assert rows[0] == {**good, "day": date(2026, 1, 31), "user": {"name": "a", "age": None}, "new": None}
    assert (pipeline.compact().merged, rig.lake.rows()) == (4, rows)


DELTA_FEATURES = {
    "column mapping": lambda lake: lake.create(EXISTING, properties={"delta.columnMapping.mode": "name"}),
    "CHECK constraint": lambda lake: (
        lake.create(EXISTING),
        lake.table().alter.add_constraint({"p": "id > 0"}),
    ),
    "a generated value": lambda lake: lake.create(
        EXISTING.append(pa.field("g", pa.int32(), metadata={"delta.generationExpression": "id + 1"}))
    ),
}


@only_delta
@pytest.mark.parametrize("feature", DELTA_FEATURES)
def test_a_feature_that_would_be_bypassed_is_refused(rig, feature):
    DELTA_FEATURES[feature](rig.lake)
    with pytest.raises(ConfigError, match=feature):
        rig.pipeline()


@only_delta
def test_a_constraint_that_is_added_after_a_publish_is_not_bypassed(rig):
    (pipeline := rig.pipeline()).trickle([1])
    pipeline.publish_only({"id": -1})
    before(pipeline.table, "commit", lambda: rig.lake.table().alter.add_constraint({"positive": "id > 0"}))
    with pytest.raises(ConfigError, match="'positive'"):
        pipeline.writer.finish_commits()
    assert rig.lake.ids() == [1]


@only_delta
def test_a_folder_of_plain_files_does_not_become_a_table(rig):
    rig.lake.folder.mkdir()
    (rig.lake.folder / "theirs.parquet").touch()
    with pytest.raises(ConfigError, match="holds Parquet files"):
        rig.pipeline()


@only_iceberg
@pytest.mark.parametrize("version", ["1", "2"])
def test_icebergs_transforms_ids_and_evolution_are_honoured(rig, version):
    from pyiceberg.types import LongType

    lake, fields = (
        rig.lake,
        [("id", pa.int32()), ("t", pa.string()), ("ref", pa.uuid()), ("at", pa.timestamp("us", "UTC"))],
    )
    lake.create(pa.schema(fields), properties={"format-version": version})
    with lake.table().update_spec() as spec:
        spec.add_field("ref", "bucket[4]").add_field("t", "truncate[2]").add_field("at", "year")
    records = [{"id": id, "t": f"ab{id}", "ref": str(UUID(int=id // 2)), "at": AT} for id in range(6)]
    (pipeline := rig.pipeline()).send(*records[:3])
    pipeline.publish_only(*records[3:])
    lake.table().update_schema().rename_column("t", "text").update_column("id", LongType()).commit()
    pipeline.writer.finish_commits()
    pipeline.compact()
    assert [row["text"] for row in lake.rows()] == [record["t"] for record in records]
    where = f"ref = '{UUID(int=1)}' and text = 'ab3' and at > '2026-01-01T00:00:00+00:00'"
    assert len(lake.files(where)) == 1 < len(lake.files())


async def test_each_route_gets_a_table_and_is_compacted(lake, memory, store, capsys):
    for topic in ("a", "b"):
        memory.create_topic(topic)
    if lake.name == "delta":
        url, lakes = f"{lake.url}/{{topic}}", [DeltaLake(lake.folder / topic) for topic in "ab"]
    else:
        url, lakes = "iceberg://lake/shop.{topic}", [IcebergLake(lake.settings, f"shop.{t}") for t in "ab"]
    for number, compaction in enumerate([None, None, False]):
        send(memory, [number], "a"), send(memory, [10 + number], "b")
        await catch_up(memory.url("a,b"), url, metastore=store.url, compaction=compaction)
    assert [len(each.files()) for each in lakes] == [2, 2]
    await operate("compact", url, "--metastore", store.url)
    assert capsys.readouterr().out.count("merged 2 files into 1") == 2
    assert [(each.ids(), len(each.files())) for each in lakes] == [([0, 1, 2], 1), ([10, 11, 12], 1)]
