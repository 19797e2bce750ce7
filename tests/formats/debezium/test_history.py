"""Debezium's changes in the sinks and commands that keep no replica."""

from decimal import Decimal

import pytest

from headrace import ConfigError
from tests.formats.debezium.test_replicas import ID, TYPES, Feed, send_history
from tests.support import catch_up, operate
from tests.support.debezium import Table, field


async def test_parquet_takes_a_history_but_no_replica(memory, store, tmp_path):
    import duckdb

    table = Table("orders", ID, *(case[0] for case in TYPES))
    (feed := Feed(memory, store)).send(
        table, "c", {"id": 1} | {case[0]["field"]: case[1] for case in TYPES}, 1
    )
    feed.send(table, "d", {"id": 1}, 2)
    with pytest.raises(ConfigError, match="cdc=history"):
        await catch_up(feed.url, f"parquet:///{tmp_path}/{{table}}", format="debezium")
    await catch_up(feed.url, f"parquet:///{tmp_path}/{{table}}", format="debezium", cdc="history")
    query = f"SELECT _op, total, day, days FROM '{tmp_path}/orders/*.parquet' ORDER BY _lsn"
    assert duckdb.sql(query).fetchall() == [
        ("insert", Decimal("12.50"), "0044-03-15 BC", ["1970-01-01", "infinity"]),
        ("delete", None, None, None),
    ]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
async def test_a_lake_takes_a_history(memory, store, tmp_path, monkeypatch, kind):
    from tests.support.lakes import DeltaLake, IcebergLake

    lake = DeltaLake(tmp_path / "lake") if kind == "delta" else IcebergLake.at(tmp_path)
    for name, value in lake.environment.items():
        monkeypatch.setenv(name, value)
    send_history(feed := Feed(memory, store))
    awkward = Table("orders", ID, field("t", "int64", "io.debezium.time.MicroTime"), *(c[0] for c in TYPES))
    feed.send(awkward, "c", {"id": 2, "t": 1} | {case[0]["field"]: case[1] for case in TYPES}, 5)
    await catch_up(feed.url, lake.url, format="debezium", cdc="history", metastore=store.url, name="shop")
    assert [letter.cause for letter in store.dead_letters("shop")] == []
    rows = sorted(lake.arrow().to_pylist(), key=lambda row: row["_lsn"])
    assert [row["_op"] for row in rows] == ["snapshot", "update", "delete", "truncate", "insert"]
    assert (rows[1]["_unchanged"], rows[4]["total"]) == (["body"], Decimal("12.50"))


async def test_a_handler_gets_the_history(memory, store):
    send_history(feed := Feed(memory, store))
    seen = []

    def handle(batch, connection):
        seen.extend((r.value["_op"], r.value.get("id"), r.value["_unchanged"]) for r in batch)

    await catch_up(feed.url, handle, format="debezium", name="shop", metastore=store.url)
    assert seen == [
        ("snapshot", 1, None),
        ("update", 1, ["body"]),
        ("delete", 1, None),
        ("truncate", None, None),
    ]


async def test_peek_points_to_the_format_and_shows_its_rows(memory, store, capsys):
    send_history(feed := Feed(memory, store))
    await operate("peek", feed.url)
    assert "--format debezium" in capsys.readouterr().err
    await operate("peek", feed.url, "--format=debezium")
    assert '"_op": "delete"' in capsys.readouterr().out
    await operate("peek", feed.url, store.url, "--format=debezium")
    shown = capsys.readouterr().out
    assert '{"id": 1, "n": 0, "body": "a"}' in shown
    assert '{"id": 1, "n": 1}' in shown
