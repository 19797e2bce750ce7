"""Cases for both databases: `key=`."""

import random
from concurrent.futures import ThreadPoolExecutor

from .rig import chunk

A, B = b"a", b"b"


def state(rig):
    return dict(rig.sql("SELECT id, v FROM t"))


def test_the_newest_row_of_each_key_is_kept_and_an_empty_payload_deletes(rig):
    sink = rig.sink(key="id")
    assert sink.send({"v": 1}, {"v": 2}, {"v": 3}, None, keys=[A, B, A, b"never"]) == []
    assert state(rig) == {"a": 3, "b": 2}
    sink.send(b"", None, {"v": 4}, keys=[A, B, B])
    assert state(rig) == {"b": 4}


def test_an_upsert_replaces_the_row_except_for_defaults(rig):
    rig.sql("CREATE TABLE t (id bigint NOT NULL UNIQUE, v bigint, note text, since text DEFAULT 'today')")
    sink = rig.sink(key="id")
    sink.send({"v": 1, "note": "x", "since": "May"}, {"v": 2}, {"v": 3}, keys=[b"7", b"7", b"8"])
    assert sorted(rig.sql("SELECT * FROM t")) == [(7, 2, None, "May"), (8, 3, None, "today")]


def test_the_key_column_takes_its_type_from_the_payload(rig):
    causes = rig.sink(key="id").send(
        {"id": 7, "v": 1}, {"id": 8}, {}, {}, {}, [{}, {}], keys=[b"7", b"9", b"007", None, b"\xff", b"1"]
    )
    expected = ["record's key is 9", "'007' is not an integer", "no key", "not UTF-8", "gives 2 rows"]
    assert [words in cause for words, cause in zip(expected, causes, strict=True)] == [True] * 5
    assert state(rig) == {7: 1}


def test_a_record_that_the_transform_drops_deletes_nothing(rig):
    sink = rig.sink(key="id", transform=lambda record: record if record["v"] else None)
    sink.send({"v": 1}, {"v": 0}, keys=[A, A])
    assert (state(rig), sink.written.skipped) == ({"a": 1}, 1)


def test_a_replayed_record_neither_overwrites_a_newer_one_nor_undoes_a_delete(rig):
    rig.sink(key="id").send({"v": 2}, None, keys=[A, B], at=10)
    replay = rig.sink(key="id")
    replay.send({"v": 1}, {"v": 1}, None, {"v": 1}, keys=[A, B, A, b"c"], at=0)
    assert state(rig) == {"a": 2, "c": 1}
    assert (replay.written.rows, replay.written.skipped) == (1, 3)


def test_a_delete_counts_even_before_the_table_exists(rig):
    rig.sink(key="id").send(None, keys=[b"7"], at=10)
    rig.sink(key="id").send({"id": 7, "v": 1}, {"id": 8, "v": 1}, keys=[b"7", b"8"], at=0)
    assert state(rig) == {8: 1}


def test_a_refused_row_leaves_its_key_as_it_was(rig):
    rig.sql("CREATE TABLE t (id text PRIMARY KEY, v bigint CHECK (v > 0))")
    sink = rig.sink(key="id")
    keys = [str(n).encode() for n in range(300)]
    assert len(sink.send(*[{"v": 1}] * 300, {"v": -1}, {"v": -1}, keys=[*keys, b"5", A], at=10)) == 2
    sink.send({"v": 2}, keys=[A], at=0)
    assert state(rig) == {**dict.fromkeys(map(bytes.decode, keys), 1), "a": 2}


def test_between_partitions_the_time_decides(rig):
    sink = rig.sink(key="id")
    sink.send({"v": 1}, {"v": 1}, keys=[A, B], times=[100, 100], at=50)
    sink.send({"v": 2}, {"v": 2}, keys=[A, B], times=[99, 101], at=0, partition="orders/1")
    assert state(rig) == {"a": 1, "b": 2}


def test_after_a_rewind_no_row_goes_back_and_the_newest_is_applied_again(rig):
    rig.sink(key="id").send({"v": 1}, {"v": 2}, keys=[A, A])
    rig.metastore.reset("test", {"orders/0": ()}, topics={})
    mended = rig.sink(key="id", transform=lambda record: {"v": record["v"] * 10})
    mended.send({"v": 1}, keys=[A])
    assert state(rig) == {"a": 2}
    mended.send({"v": 2}, keys=[A])
    assert state(rig) == {"a": 20}


def test_a_topic_that_was_made_anew_is_newer_whatever_its_positions(rig):
    rig.sink(key="id").send({"v": 1}, keys=[A], times=[200], at=1000)
    rig.metastore.reset("test", {"orders/0": ()}, topics={"orders": "second"})
    rig.sink(key="id").send({"v": 2}, keys=[A], times=[100], at=0)
    assert state(rig) == {"a": 2}


def test_without_topic_ids_a_reset_lets_the_time_decide(rig):
    rig.metastore.reset("test", {}, topics={"orders": ""})
    rig.sink(key="id").send({"v": 1}, {"v": 1}, keys=[A, B], times=[100, 100], at=1000)
    rig.metastore.reset("test", {"orders/0": ()}, topics={})
    rig.sink(key="id").send({"v": 2}, {"v": 2}, keys=[A, B], times=[99, 101], at=0)
    assert state(rig) == {"a": 1, "b": 2}


def test_a_dropped_table_takes_its_versions_with_it(rig):
    rig.sink(key="id").send({"v": 2}, keys=[A], at=10)
    rig.sql("DROP TABLE t")
    rig.sink(key="id").send({"v": 1}, keys=[A], at=0)
    assert state(rig) == {"a": 1}


def test_pipelines_on_a_shared_stream_end_with_the_newest_of_each_key(rig):
    rig.sql("CREATE TABLE t (id text PRIMARY KEY, v bigint)")
    chance = random.Random(1)
    stream = [(at, chance.choice("abcdefgh"), chance.choice([None, {"v": at}])) for at in range(180)]
    newest = {key: payload for _, key, payload in stream}
    chance.shuffle(stream)

    def pipeline(sink, share):
        for start in range(0, len(share), 6):
            sink.publish(*(chunk([p], at=at, keys=[key.encode()]) for at, key, p in share[start : start + 6]))

    sinks = [rig.sink(key="id", apart=True) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(pipeline, sinks, [stream[n::3] for n in range(3)]))
    assert state(rig) == {key: payload["v"] for key, payload in newest.items() if payload}
