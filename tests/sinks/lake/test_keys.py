"""Upserts, deletes and truncates, by `key=` and from Debezium."""

import json
import random
from dataclasses import replace
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

import headrace
from headrace import ConfigError, Envelope, Unavailable
from headrace.sinks.lake import merging
from tests.formats.debezium.test_replicas import ID, ORDERS, TYPES, UNAVAILABLE, Feed, order, send_history
from tests.sinks.lake.rig import before
from tests.sinks.lake.test_exactly_once import only_delta, only_iceberg
from tests.sinks.lake.test_tables import with_polars
from tests.sinks.parquet.rig import chunk
from tests.support import catch_up, operate, soon
from tests.support.debezium import Table
from tests.support.lakes import DeltaLake, IcebergLake


def hold(pipeline, *changes, partition="orders-0"):
    """Each change is a key and its payload, which is None for a delete."""
    at = pipeline.publisher.reload().floor(partition) + 1
    keys = [Envelope(json.dumps(key).encode(), 1_769_850_000_000) for key, _ in changes]
    records = chunk([payload for _, payload in changes], at, partition=partition)
    return pipeline.hold(replace(records, messages=keys))


def put(pipeline, *changes):
    return [letter.cause for letter in hold(pipeline, *changes).publish().dead_letters]


def publish_only(pipeline, *changes):
    hold(pipeline, *changes).publisher.publish(pipeline.held.chunks)
    pipeline.held.clear()


def values(lake, name="v"):
    return [(row["id"], row[name]) for row in lake.rows()]


MODES = {
    "replacing, across partitions": {"partition_by": "k"},
    "keeping, with a derived partition": {"missing_fields": "keep", "partition_by": "month(at)"},
    "ignoring": {"on_conflict": "ignore"},
    "by two fields": {"key": "id,half"},
}


@pytest.mark.parametrize("options", MODES.values(), ids=list(MODES))
def test_the_rows_end_as_if_the_changes_had_come_one_at_a_time(rig, options):
    columns = "id:integer,half:text,k:text,v:integer,tags:list<integer>,at:timestamp"
    options, chance, wanted = {"key": "id", "columns": columns, **options}, random.Random(1), {}
    pipeline, fields = rig.pipeline(**options), options["key"].split(",")
    for first in range(0, 72, 12):
        changes = []
        for n in range(first, first + 12):
            key = dict(zip(fields, (chance.randrange(9), chance.choice("ab")), strict=False))
            whole = {"k": chance.choice("xy"), "v": n, "tags": [n], "at": f"2026-0{1 + n % 2}-01T00:00:00Z"}
            row = dict(chance.sample(sorted(whole.items()), 3)) | key if chance.random() < 0.8 else None
            changes.append((key, row))
            if row is None:
                wanted.pop(str(key), None)
            elif "on_conflict" not in options or str(key) not in wanted:
                wanted[str(key)] = (wanted.get(str(key), {}) if "missing_fields" in options else {}) | row
        assert put(pipeline, *changes) == []
        if first == 36:
            pipeline.compact()
        found = [{name: value for name, value in row.items() if value is not None} for row in rig.lake.rows()]
        for row in found:
            if "at" in row:
                row["at"] = f"{row['at']:%Y-%m-%dT%H:%M:%SZ}"
                assert row.pop("at_month", row["at"][:7]) == row["at"][:7]
        assert sorted(map(sorted, map(dict.items, found))) == sorted(
            sorted(r.items()) for r in wanted.values()
        )
    assert len(with_polars(rig.lake)) == len(wanted)


def test_only_the_files_with_a_changed_key_are_read_and_replaced(rig, monkeypatch):
    pipeline, read, read_rows = rig.pipeline(key="id"), [], merging.read_rows
    for ids in ((0, 2), (10, 12), (20, 22)):
        put(pipeline, *((id, {"id": id, "v": 0}) for id in ids))
    old = set(rig.lake.files())
    monkeypatch.setattr(merging, "read_rows", lambda *given: read.append(given[1].path) or read_rows(*given))
    put(pipeline, (12, {"id": 12, "v": 1}), (21, {"id": 21, "v": 1}))
    assert (len(set(read)), len(old - set(rig.lake.files()))) == (2, 1)
    assert values(rig.lake) == [(0, 0), (2, 0), (10, 0), (12, 1), (20, 0), (21, 1), (22, 0)]


@pytest.mark.parametrize("act", ["a later change", "a compaction", "an append of its keys", "a delete"])
def test_a_frozen_merge_undoes_nothing_that_happens_meanwhile(rig, act):
    zombie, other = rig.pipeline(key="id"), rig.pipeline(key="id")
    put(other, (0, {"id": 0, "v": 0}), (1, {"id": 1, "v": 0}))
    put(other, (2, {"id": 2, "v": 0}))
    publish_only(zombie, (1, {"id": 1, "v": 1}), (2, None), (3, {"id": 3, "v": 1}))

    def later_change():
        rig.let_others_seem_dead()
        put(other, (1, {"id": 1, "v": 2}))
        other.compact()

    meanwhile = {
        "a later change": later_change,
        "a compaction": other.compact,
        "an append of its keys": lambda: rig.lake.append([{"id": id, "v": 9} for id in (1, 2, 3, 4)]),
        "a delete": lambda: rig.lake.delete("id = 0"),
    }
    before(zombie.table, "commit", meanwhile[act])
    zombie.writer.finish_commits()
    wanted = [(0, 0), (1, 1 + (act == "a later change")), (3, 1), *[(4, 9)] * act.startswith("an append")]
    assert values(rig.lake) == wanted[act == "a delete" :]


def test_a_delete_that_found_no_table_deletes_what_is_published_before_it(rig):
    early, other = rig.pipeline(key="id"), rig.pipeline(key="id")
    assert (put(early, (5, None)), rig.lake.table()) == ([], None)
    hold(early, (1, None), partition="orders-1").writer.prepare([], early.publisher.reload())
    put(other, (1, {"id": 1}), (2, {"id": 2}))
    with pytest.raises(Unavailable):
        early.publish()
    early.publish()
    assert rig.lake.ids() == [2]


def test_columns_are_added_and_widened_between_changes_and_under_a_stage(rig):
    pipeline = rig.pipeline(key="id", missing_fields="keep")
    put(pipeline, (1, {"id": 1, "v": 1}), (2, {"id": 2, "v": 2}))
    assert put(pipeline, (1, {"v": 1.5, "w": "a"})) == []
    publish_only(pipeline, (3, {"w": "b"}))
    rig.lake.add_column("theirs")
    rig.lake.append([{"id": 3, "v": 3.0, "theirs": "x"}])
    pipeline.writer.finish_commits()
    rows = [tuple(row.values()) for row in rig.lake.rows()]
    assert rows == [(1, 1.5, "a", None), (2, 2.0, None, None), (3, 3.0, "b", "x")]


def test_a_table_keeps_its_key_and_one_without_can_be_given_one(rig):
    (appender := rig.pipeline()).send({"id": 1, "v": 0}, {"id": 1, "v": 1})
    put(rig.pipeline(key="id"), (1, {"id": 1, "v": 2}))
    for start in (rig.pipeline, lambda: rig.pipeline(key="v"), lambda: appender.send({"id": 1})):
        with pytest.raises(ConfigError, match="Set key=id"):
            start()
    assert values(rig.lake) == [(1, 2)]


def test_an_existing_table_with_required_columns_takes_changes(rig):
    rig.lake.create(pa.schema([pa.field("id", pa.int32(), False), pa.field("v", pa.string(), False)]), ["id"])
    rig.lake.append([{"id": id, "v": "a"} for id in range(3)])
    [cause] = put(rig.pipeline(key="id"), (0, None), (1, {"v": "b"}), (2, {}))
    assert ("NOT NULL" in cause, values(rig.lake)) == (True, [(1, "b"), (2, "a")])
    with pytest.raises(ConfigError, match="missing_fields=clear"):
        rig.pipeline(key="id", missing_fields="keep")


@only_delta
@pytest.mark.parametrize("name", ["appendOnly", "enableChangeDataFeed", "enableDeletionVectors"])
def test_a_table_whose_files_must_not_be_replaced_is_refused(rig, name):
    rig.lake.create(pa.schema([("id", pa.int64())]), properties={f"delta.{name}": "true"})
    with pytest.raises(ConfigError, match="upserts and deletes replace files"):
        rig.pipeline(key="id")


@only_iceberg
def test_a_uuid_is_one_key_however_it_is_spelled_and_after_a_rename(rig):
    rig.lake.create(pa.schema([("ref", pa.uuid()), ("id", pa.int64())]))
    pipeline, ref = rig.pipeline(key="ref", key_from="value"), str(UUID(int=0xABC))
    pipeline.send({"ref": ref, "id": 1})
    pipeline.publish_only({"ref": ref, "id": 2}, {"ref": ref.upper(), "id": 3})
    rig.lake.table().update_schema().rename_column("ref", "name").commit()
    pipeline.writer.finish_commits()
    assert rig.lake.ids() == [3]


class LakeFeed(Feed):
    def __init__(self, memory, store, lake):
        super().__init__(memory, store)
        if lake.name == "delta":
            self.sink, self.orders = f"{lake.url}/{{table}}", DeltaLake(lake.folder / "orders")
        else:
            self.sink = "iceberg://lake/{schema}.{table}"
            self.orders = IcebergLake(lake.settings, "public.orders")
        self.options = {"format": "debezium", "name": "shop", "metastore": store.url}

    async def run(self, **options):
        await catch_up(self.url, self.sink, **self.options, **options)
        return [letter.cause for letter in self.store.dead_letters("shop")]

    def rows(self):
        return [tuple(row.values()) for row in self.orders.rows()]


@pytest.fixture
def feed(memory, store, lake):
    return LakeFeed(memory, store, lake)


async def test_debezium_updates_deletes_repeats_and_unchanged_values(feed):
    for lsn, (op, row) in enumerate((("r", order(1)), ("c", order(2)), ("c", order(3))), 1):
        feed.send(ORDERS, op, row, lsn)
    assert await feed.run() == []
    feed.send(ORDERS, "u", order(1, 4, UNAVAILABLE), 4)
    feed.send(ORDERS, "d", order(2), 5)
    feed.raw(ORDERS, ORDERS.key(id=2), None)
    feed.send(ORDERS, "c", order(2), 2)
    feed.send(ORDERS, "u", order(9, 6, UNAVAILABLE), 6)
    await operate(
        "check", feed.url, feed.sink, "--format=debezium", "--name=shop", "--metastore", feed.store.url
    )
    [cause] = await feed.run()
    assert ("no row is stored" in cause, feed.rows()) == (True, [(1, 4, "a"), (3, 0, "a")])
    feed.send(ORDERS, "c", order(9, 0, "b"), 5)
    await feed.run()
    replay = ("dead-letters", "replay", feed.store.url, "--name=shop", "--format=debezium")
    await operate(*replay, f"--source={feed.url}", f"--sink={feed.sink}")
    assert (feed.store.dead_letters("shop"), feed.rows()[-1]) == ([], (9, 6, "b"))


async def test_a_truncate_spares_only_the_rows_that_came_after_it(feed):
    for id, lsn in ((1, 1), (2, 6)):
        feed.send(ORDERS, "c", order(id, lsn), lsn, partition=1)
    await feed.run()
    feed.send(ORDERS, "t", None, 5)
    assert (await feed.run(), feed.rows()) == ([], [(2, 6, "a")])
    feed.send(ORDERS, "t", None, 7)
    feed.send(ORDERS, "c", order(3), 8)
    assert (await feed.run(), feed.rows()) == ([], [(3, 0, "a")])
    feed.send(ORDERS, "t", None, 9)
    assert (await feed.run(), feed.rows()) == ([], [])


@pytest.mark.parametrize("how", ["published", "held", "in the batch of the rows"])
async def test_a_truncate_that_comes_before_any_row_still_counts(feed, how):
    def send_rows():
        for id, lsn in ((1, 4), (2, 6)):
            feed.send(ORDERS, "u", order(id, lsn), lsn, partition=1)

    feed.send(ORDERS, "t", None, 5)
    if how == "published":
        assert await feed.run() == []
    if how == "held":
        ingest = headrace.Ingest(feed.url, feed.sink, **feed.options, commit_interval="1h", pipelines=1)
        async with headrace.Service([ingest]):
            routes = "SELECT options FROM headrace_routes"
            await soon(lambda: feed.store.execute(routes))
            send_rows()
            await soon(lambda: "unknown" not in str(feed.store.execute(routes)))
    else:
        send_rows()
    assert (await feed.run(), feed.rows()) == ([], [(2, 6, "a")])
    assert feed.store.execute("SELECT name FROM headrace_staged_files") == []


async def test_debeziums_types_arrive_unchanged(feed):
    table, row = Table("orders", ID, *(case[0] for case in TYPES)), {c[0]["field"]: c[1] for c in TYPES}
    feed.send(table, "r", {"id": 0, **dict.fromkeys(row)}, 1)
    assert await feed.run() == []
    feed.send(table, "u", {"id": 0, **row}, 2)
    assert await feed.run() == []
    [(_, small, ratio, *rest)] = feed.rows()
    assert (small, str(ratio)) == (-5, "nan")
    days = ["1970-01-01", "infinity"]
    assert rest == [Decimal("12.50"), "0044-03-15 BC", "infinity", "P0Y2M0DT0H0M0S", "null", days]


async def test_a_history_has_each_change_once(feed):
    for _ in range(2):
        send_history(feed)
        assert await feed.run(cdc="history") == []
    assert sorted(row["_lsn"] for row in feed.orders.arrow().to_pylist()) == [1, 2, 3, 4]
