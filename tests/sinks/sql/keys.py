"""Cases for both databases: `key=`."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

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
    fixed = rig.sink(key="id", transform=lambda record: {"v": record["v"] * 10})
    fixed.send({"v": 1}, keys=[A])
    assert state(rig) == {"a": 2}
    fixed.send({"v": 2}, keys=[A])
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


@pytest.mark.parametrize("seed", range(5))
def test_the_table_ends_as_if_the_changes_had_come_one_at_a_time(rig, seed):
    """A second unique column makes each change's fate depend on those of other keys before it."""
    chance = random.Random(seed)
    keys = [b"%d" % chance.randrange(8) for _ in range(120)]
    payloads = [chance.choice([None, *({"v": n} for n in range(6))]) for _ in keys]
    rig.sql("CREATE TABLE t (id text PRIMARY KEY, v bigint UNIQUE)")
    outcomes = []
    for step in (1, 7, 120):
        rig.sql("DELETE FROM t", "DELETE FROM headrace_key_versions")
        sink, refused = rig.sink(key="id"), []
        for at in range(0, 120, step):
            sink.send(*payloads[at : at + step], keys=keys[at : at + step], at=at)
            refused += [letter.position for letter in sink.written.dead_letters]
        outcomes.append((state(rig), refused))
    assert outcomes[0] == outcomes[1] == outcomes[2] and outcomes[0][1]


def test_a_trigger_sees_every_change_in_order(rig):
    rig.sql("CREATE TABLE t (id text PRIMARY KEY, v bigint)", "CREATE TABLE seen (v bigint)")
    rig.sql(
        *rig.pick(
            sqlite=[
                f"CREATE TRIGGER on_{act} AFTER {act} ON t BEGIN INSERT INTO seen VALUES (new.v); END"
                for act in ("INSERT", "UPDATE")
            ],
            postgres=[
                """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO seen VALUES (new.v); RETURN new; END'""",
                "CREATE TRIGGER noting AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()",
            ],
        )
    )
    rig.sink(key="id").send(*({"v": n} for n in range(5)), keys=[A, A, B, A, b"c"])
    assert rig.column("v", "seen") == list(range(5))


def test_a_row_that_the_schema_drops_on_purpose_counts_as_skipped(rig):
    rig.sql("CREATE TABLE t (id text PRIMARY KEY, v bigint)")
    rig.sql(
        *rig.pick(
            sqlite=["CREATE TRIGGER odd BEFORE INSERT ON t WHEN new.v % 2 BEGIN SELECT RAISE(IGNORE); END"],
            postgres=[
                """CREATE FUNCTION odd() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RETURN CASE WHEN new.v % 2 = 0 THEN new END; END'""",
                "CREATE TRIGGER odd BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION odd()",
            ],
        )
    )
    for first, options in ((0, {}), (10, {"key": "id"})):
        sink, numbers = rig.sink(**options), range(first, first + 5)
        sink.send(*({"id": str(n), "v": n} for n in numbers), keys=[b"%d" % n for n in numbers])
        assert (sink.written.rows, sink.written.skipped) == (3, 2)
