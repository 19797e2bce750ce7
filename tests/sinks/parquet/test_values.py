"""Schemas and partitions, as the three readers see them."""

import io
import itertools
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headrace import ConfigError, Ingest
from tests.sinks.parquet.rig import CALLS, Rig, chunk, read
from tests.sinks.sql.any_json import ENCODE, RECORDS, same
from tests.sinks.sql.rig import exact_json

each_reader = pytest.mark.parametrize("reader", CALLS)
AT = datetime(2026, 1, 31, 8, tzinfo=UTC)


@each_reader
def test_each_type_arrives_unchanged(rig, reader):
    plain = {"id": 2**62 + 1, "yes": True, "ratio": 0.1, "code": "007", "text": '\0"é\n日本', 'a "b".c': 1}
    odd = {"huge": 2**63, "at": "2026-01-31T09:00:00+01:00", "nested": {"a": [1, None]}, "none": None}
    assert rig.pipeline().send(plain | odd) == []
    assert read(rig.folder, reader) == [
        plain | {"huge": Decimal(2**63), "at": AT, "nested": '{"a":[1,null]}'}
    ]
    assert pq.ParquetFile(rig.files()[0]).metadata.row_group(0).column(0).compression == "ZSTD"


@each_reader
def test_the_folder_is_read_across_changes_of_schema(rig, reader):
    one, behind = rig.pipeline(), rig.pipeline("behind")
    one.send({"id": 0, "price": 1, "later": None})
    behind.send({"id": 1, "price": 2})
    one.send({"id": 2, "price": 2.5, "later": "x", "new": True})
    behind.send({"id": 3, "price": 4})
    assert [[row[name] for name in ("price", "later", "new")] for row in read(rig.folder, reader)] == [
        [1, None, None],
        [2, None, None],
        [2.5, "x", True],
        [4, None, None],
    ]


@pytest.mark.parametrize(("file_size", "files"), [("128MB", 1), ("1", 3)], ids=["in memory", "on disk"])
def test_a_schema_grows_while_rows_are_held(rig, file_size, files):
    pipeline = rig.pipeline(file_size=file_size)
    for id, more in enumerate([{"n": 1, "t": None}, {"n": 2.5}, {"t": "x"}]):
        pipeline.hold(chunk([{"id": id, **more}], id))
    pipeline.publish()
    assert [(row["n"], row["t"]) for row in read(rig.folder)] == [(1, None), (2.5, None), (None, "x")]
    assert len(rig.files()) == files


MISFITS = {
    "2.7 is no 3": ({"columns": "v:integer"}, 1, 2.7, "is not an integer"),
    "text is no number": ({}, 7, "007", "is not an integer"),
    "a number is no text": ({}, "a", 7, "is not text"),
    "2^63 is no float": ({}, 0.5, 2**63, "would be rounded"),
    "an id is not rounded": ({}, 0.5, 2**53 + 1, "would be rounded"),
    "ids do not widen": ({}, 2**53 + 1, 0.5, "is not an integer"),
    "nanoseconds": ({"columns": "v:timestamp"}, AT.isoformat(), "2026-01-31T09:00:00.1234567Z", "rounded"),
    "cents": ({"columns": "v:decimal(5,2)"}, "1.50", "1.505", "rounded"),
}


@pytest.mark.parametrize(("options", "good", "bad", "cause"), MISFITS.values(), ids=list(MISFITS))
def test_a_value_that_would_change_is_a_dead_letter(rig, options, good, bad, cause):
    assert rig.pipeline(**options).send({"id": 0, "v": good}) == []
    [found] = rig.pipeline(**options).send({"id": 1, "v": bad}, {"id": 2, "v": None})
    assert found.startswith("field 'v'") and cause in found
    assert rig.ids() == [0, 2] and rig.causes() == [found]


@pytest.mark.parametrize(("first", "second"), [(0.5, 2**53 + 1), (2**53 + 1, 0.5)])
def test_a_pipeline_that_is_behind_cannot_mix_floats_and_large_integers(rig, first, second):
    one, behind = rig.pipeline(), rig.pipeline("behind")
    behind.send({"id": 0, "v": 1})
    assert one.send({"id": 1, "v": first}) == []
    assert len(behind.send({"id": 2, "v": second})) == 1
    assert [row["v"] for row in read(rig.folder)] == [1, first]


@each_reader
def test_declared_and_metadata_columns(rig, reader):
    options = {"columns": "total:decimal(12,2),day:date,ref:uuid", "metadata_columns": "all"}
    ref = "123e4567-e89b-12d3-a456-426614174000"
    payload = f'{{"total": 1.5{"0" * 90}, "day": "2026-01-31", "ref": "{ref}", "more": 1}}'.encode()
    assert rig.pipeline(new_fields="overflow", **options).send(payload) == []
    [row] = read(rig.folder, reader)
    assert list(row.values()) == [
        *(Decimal("1.50"), date(2026, 1, 31), ref, '{"more":1}'),
        *("orders", "orders-0", 0, AT.replace(hour=9), b"k", "[]"),
    ]


@each_reader
def test_names_that_differ_in_case_stay_apart(rig, reader):
    rig.pipeline().send({"id": 0, "ID": 1, "": 2})
    assert list(read(rig.folder, reader)[0].values()) == [0, 1, 2]


def test_a_writers_decimal_that_is_too_long_for_the_readers_is_stored_as_exact_text(rig, tmp_path):
    def decimal(precision):
        return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": 2}

    fields = [{"name": "short", "type": decimal(5)}, {"name": "long", "type": decimal(50)}]
    (tmp_path / "a.avsc").write_text(json.dumps(schema := {"type": "record", "name": "a", "fields": fields}))
    record = {"short": Decimal("1.50"), "long": Decimal(f"{'9' * 45}.25")}
    fastavro.schemaless_writer(payload := io.BytesIO(), schema, record)
    assert rig.pipeline(format="avro", schema_file=str(tmp_path / "a.avsc")).send(payload.getvalue()) == []
    assert pq.read_table(rig.folder).to_pylist() == [record | {"long": str(record["long"])}]


def test_rows_of_nothing_but_nulls_are_rows(rig):
    pipeline = rig.pipeline()
    pipeline.send({"id": None}, {"id": None})
    assert rig.ids() == [None, None]


@each_reader
def test_partition_values_stay_text(rig, reader):
    values = ["007", "a/b", "..", "../../x", "", " é%20+=*?[\\\n", "NULL", "null", ".hidden", "_x", None]
    records = [{"id": id, "_the/key": value} for id, value in enumerate(values)]
    bad = [{"id": 98, "_the/key": "__HIVE_DEFAULT_PARTITION__"}, {"id": 99, "_the/key": "é" * 50}]
    assert len(rig.pipeline(partition_by="_the/key").send(*records, *bad)) == 2
    assert {file.parent.parent for file in rig.files()} == {rig.folder}
    assert [row["the_key"] for row in read(rig.folder, reader, text_key="the_key")] == values


@each_reader
def test_partitions_by_date(rig, reader):
    times = ["2026-01-31T23:30:00-02:00", "2026-01-31T09:00:00Z", "2026-02-01T00:00:00Z", None]
    rig.pipeline(partition_by="date(at)").send(*({"id": id, "at": at} for id, at in enumerate(times)))
    rows = read(rig.folder, reader)
    assert [str(row["at_date"]) for row in rows] == ["2026-02-01", "2026-01-31", "2026-02-01", "None"]
    assert rows[0]["at"] == datetime(2026, 2, 1, 1, 30, tzinfo=UTC) and len(rig.files()) == 3


def test_a_stray_fraction_does_not_spoil_a_partition_column(rig):
    pipeline = rig.pipeline(partition_by="n")
    assert [len(pipeline.send({"id": id, "n": n})) for id, n in enumerate([1, 2.5, 3])] == [0, 1, 0]
    assert read(rig.folder) == [{"id": 0, "n": 1}, {"id": 2, "n": 3}]


def test_many_partitions_fill_a_publish_and_keep_their_order(rig):
    pipeline = rig.pipeline(partition_by="n").hold(chunk([{"id": id, "n": id % 999} for id in range(3000)]))
    assert not pipeline.writer.is_full()
    assert pipeline.hold(chunk([{"id": 3000, "n": 999}], 3000)).writer.is_full()
    pipeline.publish()
    assert len(rig.files()) == 1000
    assert pq.read_table(rig.folder / "n=1")["id"].to_pylist() == [1, 1000, 1999, 2998]


def test_rows_that_were_set_aside_survive_a_new_column_and_a_conflict(rig):
    def batch(at, **more):
        return chunk([{"id": id, "n": id % 3, **more} for id in range(at, at + 900)], at)

    # Each batch fills the buffer, and a folder needs several batches for a row group.
    late = rig.pipeline("late", partition_by="n", file_size="10kB")
    for at in range(0, 9000, 900):
        late.hold(batch(at, new=1) if at else batch(at))
    rig.pipeline(partition_by="n").hold(batch(0).select(range(100))).publish()
    late.publish()
    assert read(rig.folder) == [
        {"id": id, "n": id % 3, "new": 1 if id >= 900 else None} for id in range(9000)
    ]
    assert pq.read_table(rig.folder / "n=1")["id"].to_pylist() == list(range(1, 9000, 3))
    assert 1 < pq.ParquetFile(rig.files()[-1]).num_row_groups < 10 and len(rig.files()) == 6


def test_the_partitioning_of_a_folder_cannot_change(rig):
    rig.pipeline(partition_by="n").send({"id": 0, "n": 1})
    with pytest.raises(ConfigError, match="Set partition_by=n"):
        rig.pipeline()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"columns": "v:decimal"}, "precision"),
        ({"columns": "v:text", "new_fields": "ignore", "partition_by": "n"}, "Declare it"),
    ],
)
def test_options_that_can_never_work(rig, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        rig.pipeline(**options)


@pytest.mark.parametrize(
    ("sink", "complaint"),
    [
        ("parquet://lake/orders", "parquet:///relative"),
        ("parquet:///orders?key=id", "no option 'key'"),
        ("parquet:///orders?file_size=5GiB", "4GiB"),
        ("s3://bucket", "s3://bucket/dir"),
        ("s3://bucket/orders", "needs a metastore"),
        ("s3://user:hunter2@bucket/orders", "no credentials"),
    ],
)
def test_a_wrong_url_is_refused_at_once(memory, sink, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        Ingest(memory.url("orders"), sink)
    assert "hunter2" not in str(caught.value)


FOLDERS = (f"folder{number}" for number in itertools.count())


@settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
@given(
    batches=st.lists(
        st.tuples(st.lists(RECORDS, min_size=1, max_size=5), st.booleans()), min_size=1, max_size=4
    )
)
def test_any_json_arrives_unchanged_or_is_a_dead_letter(tmp_path, memory, batches):
    rig = Rig(tmp_path / next(FOLDERS), memory)
    pipeline, sent = rig.pipeline(), []
    for batch, publish in batches:
        payloads = [ENCODE({"id": len(sent) + index, **record}) for index, record in enumerate(batch)]
        pipeline.hold(chunk(payloads, len(sent)))
        sent += map(exact_json, payloads)
        if publish:
            pipeline.publish()
    pipeline.publish()
    letters = [filed.letter for filed in rig.metastore.dead_letters.each(rig.folder.name)]
    rows = read(rig.folder) if rig.files() else []
    rig.close()
    assert all(letter.cause.startswith("field ") for letter in letters)
    ids = [row["id"] for row in rows] + [json.loads(letter.payload)["id"] for letter in letters]
    assert sorted(ids) == list(range(len(sent)))
    for row in rows:
        for field in {*row, *sent[row["id"]]}:
            value, stored = sent[row["id"]].get(field), row.get(field)
            if isinstance(stored, str) and stored != value:
                stored = exact_json(stored)
            assert same(value, stored, nested=True), field
