"""Nested columns, and folders whose columns change, as each reader's plainest call sees them."""

import json
import shlex
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace import ConfigError
from headrace.sinks.files.stores import LocalStore
from headrace.sinks.parquet import rewriting
from headrace.writing.writer import BufferLost
from headrace_checkpoint import Busy
from tests.formats.writers import avro_bytes, avsc, logical, proto, record
from tests.sinks.parquet.rig import chunk, read

PLAIN = {
    "duckdb": lambda folder: duckdb.connect().sql(f"FROM '{folder}/**/*.parquet'").to_arrow_table(),
    "polars": lambda folder: pl.read_parquet(f"{folder}/**/*.parquet").to_arrow(),
    "pandas": lambda folder: pa.table(pd.read_parquet(folder, dtype_backend="pyarrow")),
}


def plainly(rig, *names, readers=tuple(PLAIN)):
    """What the readers agree on, by id."""
    found = []
    for reader in readers:
        rows = sorted(PLAIN[reader](rig.folder).to_pylist(), key=lambda row: row["id"])
        found.append([tuple(row[name] for name in names) if names[1:] else row[names[0]] for row in rows])
    assert found == found[:1] * len(found)
    return found[0]


def types(rig, name):
    return {str(pq.read_schema(file).field(name).type) for file in rig.files()}


def test_whole_prices_and_then_fractions_add_up(rig):
    for first, price in ((0, 10), (10, 10.5)):
        assert rig.pipeline().send(*({"id": first + n, "price": price} for n in range(10))) == []
    assert sum(plainly(rig, "price")) == 205
    assert (len(rig.files()), rig.staged()) == (2, [])


def test_a_small_folder_gets_a_new_column_in_every_file(rig):
    rig.pipeline().send({"id": 0})
    rig.pipeline().send({"id": 1, "new": "x"})
    assert plainly(rig, "new") == [None, "x"]


def test_in_a_large_folder_no_reader_passes_over_a_new_column(rig, monkeypatch):
    monkeypatch.setattr(rewriting, "SMALL_FOLDER_FILES", 1)
    for row in ({"id": 0}, {"id": 1}):
        rig.pipeline().send(row)
    second = rig.files()[1].read_bytes()
    rig.pipeline().send({"id": 2, "new": "x"})
    assert rig.files()[1].read_bytes() == second
    assert plainly(rig, "new", readers=["pandas"]) == [None, None, "x"]
    for reader in ("duckdb", "polars"):
        with pytest.raises(Exception, match="new"):
            PLAIN[reader](rig.folder)


@pytest.mark.parametrize("act", ["compacted", "removed"])
def test_a_folder_that_someone_else_works_on_widens_only_on_request(rig, act):
    for id in range(2):
        rig.pipeline().send({"id": id, "v": 1})
    first = rig.files()[0]
    first.rename(rig.folder / "all.parquet") if act == "compacted" else first.unlink()
    [cause] = rig.pipeline().send({"id": 2, "v": 0.5})
    assert cause.endswith("--columns v:float") and types(rig, "v") == {"int64"}
    assert rig.pipeline(columns="v:float").send({"id": 2, "v": 0.5}) == []
    assert types(rig, "v") == {"double"}


def test_a_stage_of_the_old_type_is_not_published(rig):
    one, behind = rig.pipeline(), rig.pipeline("behind")
    behind.send({"id": 0, "v": 1})
    behind.hold(chunk([{"id": 1, "v": 2}], partition="orders-1"))
    behind.writer.prepare((), behind.publisher.known)
    one.send({"id": 2, "v": 0.5})
    with pytest.raises(Busy, match="schema changed"):
        behind.publish()
    behind.publish()
    assert (plainly(rig, "v"), types(rig, "v"), rig.staged()) == ([1, 2, 0.5], {"double"}, [])


def test_a_held_value_that_the_new_type_would_alter_is_read_again(rig):
    one, behind = rig.pipeline(nested="struct"), rig.pipeline("behind", nested="struct")
    behind.hold(chunk([{"id": 0, "v": {"n": 2**53 + 1}}], partition="orders-1"))
    assert one.send({"id": 1, "v": {"n": 0.5}}) == []
    with pytest.raises(BufferLost):
        behind.publish()
    assert rig.ids() == [1]


def test_a_widening_waits_for_what_is_published(rig):
    killed, one = rig.pipeline("killed"), rig.pipeline()
    killed.hold(chunk([{"id": 0, "v": 1}])).publisher.publish(killed.held.chunks)
    with pytest.raises(Busy, match="waits for published files"):
        one.send({"id": 1, "v": 0.5})
    one.send({"id": 1, "v": 0.5})
    assert (plainly(rig, "v"), types(rig, "v")) == ([1, 0.5], {"double"})


@pytest.mark.parametrize("replaced", range(3))
def test_a_rewrite_is_finished_by_another_and_a_frozen_one_changes_nothing(rig, monkeypatch, replaced):
    for id in range(3):
        rig.pipeline().send({"id": id, "v": id})
    replace, calls = LocalStore.replace, []

    def freezing(store, name, target):
        calls.append(name)
        if len(calls) == replaced + 1:
            assert plainly(rig, "v", readers=["duckdb"]) == [0, 1, 2]
            (other := rig.pipeline("other", columns="v:json")).writer.finish_commits()
            assert other.send({"id": 4, "v": "x"}) == []
        replace(store, name, target)

    monkeypatch.setattr(LocalStore, "replace", freezing)
    rig.pipeline("frozen").send({"id": 3, "v": 0.5})
    assert list(map(json.loads, plainly(rig, "v"))) == [0, 1, 2, 0.5, "x"]
    assert (types(rig, "v"), rig.staged(), rig.states()) == ({"extension<arrow.json>"}, [], [])


def test_json_has_its_parquet_type_and_structs_gain_fields(rig):
    rig.pipeline().send({"id": 0, "raw": {"a": 1}})
    assert str(pq.ParquetFile(rig.files()[0]).schema.column(1).logical_type) == "JSON"
    users = [{"name": "Ada", "tags": []}, {"tags": [1], "geo": {"lat": 1}}, {"geo": {"lat": 1.5, "cc": "NZ"}}]
    for id, user in enumerate(users, 1):
        assert rig.pipeline(nested="struct").send({"id": id, "user": user}) == []
    assert plainly(rig, "user") == [
        None,
        {"name": "Ada", "tags": [], "geo": None},
        {"name": None, "tags": [1], "geo": {"lat": 1, "cc": None}},
        {"name": None, "tags": None, "geo": {"lat": 1.5, "cc": "NZ"}},
    ]


def test_declared_structs_lists_and_maps(rig):
    columns = 'v: STRUCT<n: decimal(5,2), "a,b": list<json>>, m: map<text, integer>'
    good = {"id": 0, "v": {"n": "1.50", "a,b": [{"x": 1}]}, "m": {"k": 1}}
    [cause] = rig.pipeline(columns=columns).send(good, {"id": 1, "v": {"other": 1}})
    assert cause.startswith("field 'v': an object has the field 'other', which the column lacks")
    assert plainly(rig, "v") == [{"n": Decimal("1.50"), "a,b": ['{"x":1}']}]
    assert plainly(rig, "m", readers=["duckdb", "pandas"]) == [[("k", 1)]]


def test_avro_and_protobuf_are_nested_and_gain_fields(rig):
    price = logical("decimal", "bytes", precision=6, scale=2)
    for id, line in enumerate([{"price": Decimal("1.50")}, {"price": Decimal("2.00"), "sku": "a"}]):
        item = record("Line", **{name: {"price": price, "sku": "string"}[name] for name in line})
        schema = record(id="long", lines={"type": "array", "items": item})
        payload = avro_bytes(schema, {"id": id, "lines": [line]})
        assert rig.pipeline(format="avro", schema_file=avsc(schema)).send(payload) == []
    file = proto('syntax = "proto3"; message M { int64 id = 1; map<string, int32> counts = 2; }')
    assert rig.pipeline(format="protobuf", schema_file=file).send(b"\x08\2\x12\5\n\1k\x10\7") == []
    assert plainly(rig, "lines") == [
        [{"price": Decimal("1.5"), "sku": None}],
        [{"price": 2, "sku": "a"}],
        None,
    ]
    assert plainly(rig, "counts", readers=["duckdb", "pandas"]) == [None, None, [("k", 7)]]


def test_a_struct_that_was_widened_on_request_goes_on_gaining_fields(rig, monkeypatch):
    monkeypatch.setattr(rewriting, "SMALL_FOLDER_BYTES", 0)
    users = [{"a": 1}, {"a": 1.5}, {"a": 2, "b": 1}]
    [cause] = [
        c for id, u in enumerate(users) for c in rig.pipeline(nested="struct").send({"id": id, "u": u})
    ]
    assert rig.pipeline(columns=shlex.split(cause)[-1]).send({"id": 1, "u": users[1]}) == []
    assert rig.pipeline().send({"id": 3, "u": {"c": "x"}}) == []
    assert [u["a"] for u in plainly(rig, "u", readers=["duckdb"])] == [1, 1.5, 2, None]


def test_older_files_gain_the_text_of_their_partition(rig):
    rig.pipeline(partition_by="code").send({"id": 0, "code": 7}, {"id": 1, "code": None})
    assert rig.pipeline(partition_by="code", columns="code:text").send({"id": 2, "code": "007"}) == []
    assert plainly(rig, "code", readers=["duckdb", "polars"]) == ["7", None, "007"]


def test_a_partition_of_plain_text_stays_out_of_the_files(rig):
    for id, code in enumerate(["NZ", "007"]):
        rig.pipeline(partition_by="code").send({"id": id, "code": code})
    assert {tuple(pq.read_schema(file).names) for file in rig.files()} == {("id",)}
    assert [row["code"] for row in read(rig.folder)] == ["NZ", "007"]


@pytest.mark.parametrize(("wrong", "words"), [("u.cx", "none of the first"), ("date(at)", "from epoch_ms")])
def test_a_mistake_in_partition_by_is_refused_while_it_can_be_corrected(rig, wrong, words):
    event = {"id": 0, "u": {"cc": "NZ"}, "at": 0}
    with pytest.raises(ConfigError, match=words):
        rig.pipeline(partition_by=wrong).send(event)
    rig.pipeline(partition_by="u.cc,date(at)", columns="at:timestamp from epoch_ms").send(event)
    assert [file.parent for file in rig.files()] == [rig.folder / "u_cc=NZ/at_date=1970-01-01"]


def test_a_partition_of_numerals_stays_text(rig):
    rig.pipeline(partition_by="code").send({"id": 0, "code": "007"})
    assert plainly(rig, "code", readers=["duckdb", "polars"]) == ["007"]
    with pytest.raises(pa.ArrowTypeError, match="incompatible types"):
        PLAIN["pandas"](rig.folder)
    assert list(pd.read_parquet(rig.folder, partitioning=None)["code"]) == ["007"]
    rig.pipeline(partition_by="code").send({"id": 1, "code": "NZ"})
    assert plainly(rig, "code") == ["007", "NZ"]


@pytest.mark.parametrize(
    ("partition_by", "value", "folder"),
    [
        ("date(v)", "2026-01-31", "v_date=2026-01-31"),
        ("date(v)", "2026-01-31T23:59:59.999999999Z", "v_date=2026-01-31"),
        ("Hour( v )", "2026-01-31T00:30:00+01:00", "v_hour=2026-01-30-23"),
        ("month(v), id", "2026-01-31 09:00:00", "v_month=2026-01/id=0"),
        (
            ["v.geo.cc", "date(v.at)"],
            {"geo": {"cc": "a/b"}, "at": "2026-01-31"},
            "v_geo_cc=a%2Fb/v_at_date=2026-01-31",
        ),
    ],
)
@pytest.mark.parametrize("nested", ["json", "struct"])
def test_partitions(rig, partition_by, value, folder, nested):
    assert rig.pipeline(partition_by=partition_by, nested=nested).send({"id": 0, "v": value}) == []
    assert [file.parent for file in rig.files()] == [rig.folder / folder]


@pytest.mark.parametrize("partition_by", ["week(at)", "a,a", "date()"])
def test_wrong_partitions(rig, partition_by):
    with pytest.raises(ConfigError, match="option partition_by"):
        rig.plan(partition_by=partition_by)
