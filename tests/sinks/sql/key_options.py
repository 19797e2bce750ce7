"""Cases for both databases: where keys come from, and what a record does to its key's row."""

import json
import random
from itertools import permutations

import pytest

import headrace
from headrace_checkpoint.metastore import key_versions
from headrace_checkpoint.versions import Origin, Version

from .rig import chunk


def as_json(*keys):
    return [json.dumps(key).encode() for key in keys]


def ordered(rig, columns="*"):
    return sorted(rig.sql(f"SELECT {columns} FROM t"), key=repr)


def test_a_key_of_several_fields_is_decoded_and_gives_its_types(rig):
    sink = rig.sink(key="order_id, n")
    keys = as_json({"order_id": 1, "n": 1}, {"n": 2, "order_id": 1}, [11, 1], {"order_id": 1, "n": 11})
    assert sink.send({"v": 1}, {"v": 2}, {"v": 3}, {"v": 4}, keys=keys) == []
    wrapped = {"schema": {"type": "struct"}, "payload": {"order_id": 1, "n": 2}}
    assert sink.send(" null\n", {"v": 5}, keys=as_json({"n": 1, "order_id": 1}, wrapped)) == []
    assert ordered(rig, "order_id, n, v") == [(1, 11, 4), (1, 2, 5), (11, 1, 3)]


def test_a_key_that_lacks_a_field_says_what_to_set(rig):
    causes = rig.sink(key="a,b").send(*[{"a": 1, "b": 2}] * 3, keys=[b"7", b'{"a":1}', None])
    assert ["key_from=value" in cause for cause in causes] == [True] * 3


@pytest.mark.parametrize(
    ("key_format", "stored"), [(None, ["a", '{"other": 1}', "{b"]), ("text", ['"a"', '{"other": 1}', "{b"])]
)
def test_a_key_that_only_looks_like_json_stays_text(rig, key_format, stored):
    rig.sink(key="id", key_format=key_format).send(*[{"v": 1}] * 3, keys=[b'"a"', b'{"other": 1}', b"{b"])
    assert sorted(rig.column("id")) == stored


def test_an_avro_key_is_read_with_its_own_schema(rig, tmp_path):
    fields = [{"name": "id", "type": "long"}, {"name": "shop", "type": "string"}]
    (file := tmp_path / "key.avsc").write_text(json.dumps({"type": "record", "name": "K", "fields": fields}))
    sink = rig.sink(key="shop,id", key_format="avro", key_schema_file=str(file))
    [cause] = sink.send(
        {"v": 1}, {"v": 2}, None, {}, keys=[b"\x0e\x02a", b"\x10\x02a", b"\x10\x02a", b"\x0e"]
    )
    assert (ordered(rig, "shop, id, v"), "key cannot be read" in cause) == ([("a", 7, 1)], True)


def test_keys_from_the_value_give_each_row_of_a_record_its_own(rig):
    sink = rig.sink(key="id,n", key_from="value")
    lines = [{"id": 1, "n": n, "v": 1} for n in range(3)]
    causes = sink.send(
        lines, {"id": 1, "n": 1, "v": 2}, [{"id": 2, "n": 0}, {"id": 2}], keys=[b"c", None, b"c"]
    )
    assert sink.send(None, keys=as_json({"id": 1, "n": 2})) == []
    assert ordered(rig, "id, n, v") == [(1, 0, 1), (1, 1, 2)]
    assert causes == ["field 'n' is part of the key, and is null or missing"]


def test_a_tombstone_whose_key_may_be_something_else_deletes_nothing(rig):
    [cause] = rig.sink(key="id", key_from="value").send({"id": 7}, None, keys=[b"7", b"7"])
    assert (rig.column("id"), "key_from=key" in cause) == ([7], True)


def test_one_instant_is_one_key_in_any_zone(rig):
    rig.sql(f"CREATE TABLE t (at {rig.pick(sqlite='TEXT', postgres='timestamptz')} PRIMARY KEY, v bigint)")
    sink = rig.sink(key="at", key_from="value")
    assert (
        sink.send({"at": "2026-01-01T12:00:00Z", "v": 1}, {"at": "2026-01-01T13:00:00+01:00", "v": 2}) == []
    )
    assert rig.column("v") == rig.pick(sqlite=[1, 2], postgres=[2])


def test_a_table_needs_a_unique_index_on_just_the_key(rig):
    rig.sql("CREATE TABLE t (a bigint, b bigint, c bigint, UNIQUE (b, a), UNIQUE (a, b, c))")
    assert rig.sink(key="a,b", key_from="value").send({"a": 1, "b": 1}, {"a": 1, "b": 1, "c": 2}) == []
    assert ordered(rig) == [(1, 1, 2)]
    for key in ("a", "a,c", "a,b,d"):
        with pytest.raises(headrace.ConfigError, match=f"key={key} needs"):
            rig.sink(key=key).writer.check()


@pytest.mark.parametrize("count", [3, 300])
def test_ignore_drops_a_producers_repeats(rig, count):
    sink = rig.sink(key="event", key_from="value", on_conflict="ignore")
    events = [{"event": f"e{n}", "v": 1} for n in range(count)]
    sink.send(*events, {"event": "e0", "v": 2})
    sink.send(*({**event, "v": 3} for event in events), {"event": "new", "v": 1})
    assert rig.column("v") == [1] * (count + 1)
    assert (sink.written.rows, sink.written.skipped) == (1, count)


def test_keep_leaves_what_a_record_lacks_and_null_clears_it(rig):
    rig.sql("CREATE TABLE t (id text PRIMARY KEY, a bigint NOT NULL, b bigint, c bigint DEFAULT 9)")
    sink = rig.sink(key="id", missing_fields="keep")
    patches = [{"a": 1, "b": 1}, {"c": 2}, {"a": 5, "b": 5}, {"b": None}, {}, {"b": 1}]
    [cause] = sink.send(*patches, keys=[b"x", b"x", b"y", b"y", b"y", b"z"])
    assert ordered(rig) == [("x", 1, 1, 2), ("y", 5, None, 9)]
    assert "null" in cause.lower()
    sink.send(None, {"a": 3}, keys=[b"x", b"x"])
    assert ordered(rig)[0] == ("x", 3, None, 9)


def test_a_flattened_object_that_is_null_clears_its_fields(rig):
    sink = rig.sink(key="id", missing_fields="keep", flatten=1)
    sink.send({"v": 1, "home": {"city": "Oslo"}}, {"home": None}, keys=[b"x", b"x"])
    assert ordered(rig, "v, home_city") == [(1, None)]


def test_patches_end_the_same_in_whatever_order_they_arrive(rig):
    rig.sql("CREATE TABLE t (id text PRIMARY KEY, a bigint, b bigint, c bigint)")
    patches = [{"a": 0, "b": 0, "c": 0}, None, {"a": 2, "b": 2}, {"a": 3}, {"b": 4}]
    sink, orders = rig.sink(key="id", missing_fields="keep"), list(permutations(range(len(patches))))
    for turn in range(len(patches)):
        sink.publish(*(chunk([patches[o[turn]]], at=o[turn], keys=[repr(o).encode()]) for o in orders))
    assert ordered(rig, "a, b, c") == [(3, 4, None)] * len(orders)


def versions(rig):
    return rig.sql("SELECT count(*) FROM headrace_key_versions")[0][0]


def age_deletes(rig, days):
    rig.sql(f"UPDATE headrace_key_versions SET deleted_at = deleted_at - {days * 24 * 60}")


def test_deleted_keys_are_forgotten_in_time_and_live_ones_never(rig):
    sink = rig.sink(key="id")
    sink.send({"v": 1}, {"v": 1}, None, keys=[b"live", b"old", b"old"])
    age_deletes(rig, 29)
    sink.send(None, keys=[b"newer"])
    assert versions(rig) == 3
    age_deletes(rig, 2)
    sink.send(None, keys=[b"newest"])
    assert versions(rig) == 3
    sink.send({"v": 0}, {"v": 0}, {"v": 0}, keys=[b"live", b"newer", b"old"], at=-9)
    assert ordered(rig, "id, v") == [("live", 1), ("old", 0)]


def test_a_deleted_key_is_known_while_a_dead_letter_could_bring_it_back(rig):
    sink = rig.sink(key="id")
    sink.send({"v": 1}, "{", None, keys=[b"live", b"old", b"old"])
    rig.sql(f"UPDATE headrace_dead_letters SET at = at - {90 * 86400}")
    age_deletes(rig, 90)
    sink.send(None, keys=[b"newer"])
    sink.send({"v": 1}, keys=[b"old"], at=1)
    assert rig.column("id") == ["live"]


def test_a_version_takes_under_100_bytes_with_its_index(rig):
    sink, count = rig.sink(key="id"), 30_000
    for at in range(0, count, 10_000):
        keys = [b"customer-%032d" % n for n in range(at, at + 10_000)]
        sink.send(*["{}"] * 10_000, keys=keys, times=[1_800_000_000_000] * 10_000, at=10**9 + at)
    query = rig.pick(
        sqlite="SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'headrace%key%'",
        postgres="SELECT pg_total_relation_size('headrace_key_versions')",
    )
    assert versions(rig) == count
    assert rig.sql(query)[0][0] / count < 100


@pytest.mark.parametrize("seed", range(3))
def test_keys_that_share_a_slot_keep_their_own_versions(rig, monkeypatch, seed):
    """Here six keys, and one of another table, want only three slots."""
    keys, chance = [b"%d" % n for n in range(6)], random.Random(seed)
    monkeypatch.setattr(
        "headrace.schema.keys.key_digest", lambda key: int(key[0]) % 3 * 8 << 24 | int(key[0])
    )
    monkeypatch.setattr(key_versions, "salt_of", lambda number: 0)
    stream = [(at, chance.choice(keys), chance.choice([None, {"v": at}])) for at in range(60)]
    newest = {key.decode(): payload for _, key, payload in stream}
    chance.shuffle(stream)
    with (database := rig.metastore.database).transaction():
        theirs = {0: Version(Origin("orders/0", "first", "test", ""), (99,), None)}
        (other := key_versions.KeyVersions(database, "another table")).claim(theirs)
        other.store(theirs)
    sink = rig.sink(key="id")
    for start in range(0, 60, 5):
        sink.publish(*(chunk([payload], at=at, keys=[key]) for at, key, payload in stream[start : start + 5]))
    assert dict(rig.sql("SELECT id, v FROM t")) == {key: row["v"] for key, row in newest.items() if row}
    assert versions(rig) == 7
