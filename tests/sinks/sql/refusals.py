"""Cases for both databases: rows that the database itself refuses."""

import pytest

from headrace_checkpoint import CheckpointDelta, Conflict

from .rig import chunk


def test_refused_rows_are_isolated_and_the_rest_keep_their_order(rig):
    rig.sql("CREATE TABLE t (n bigint UNIQUE, CONSTRAINT lucky CHECK (n % 100 <> 13))")
    sink = rig.sink()
    causes = sink.send(*({"n": n} for n in [*range(1000), 5, 1000]))
    assert rig.column("n") == [n for n in range(1001) if n % 100 != 13]
    assert ["lucky" in cause for cause in causes] == [True] * 10 + [False]
    assert [letter.position for letter in sink.written.dead_letters][-2:] == [(913,), (1000,)]
    assert sink.written.rows == 991


def test_a_records_rows_are_stored_or_refused_together(rig):
    rig.sql("CREATE TABLE t (n bigint CHECK (n > 0))")
    records = [[{"n": n} for n in numbers] for numbers in ([1, 2], [3, -1, 4], [5, "x"], [6])]
    assert len(rig.sink().send(*records)) == 2
    assert rig.column("n") == [1, 2, 6]


def test_a_trigger_gives_the_cause(rig):
    rig.sql(
        "CREATE TABLE t (n bigint)",
        rig.pick(
            sqlite="""
                CREATE TRIGGER no AFTER INSERT ON t WHEN new.n = 2
                BEGIN SELECT RAISE(FAIL, 'not two'); END""",
            postgres="""
                CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not two'; END $$;
                CREATE TRIGGER no AFTER INSERT ON t FOR EACH ROW WHEN (new.n = 2) EXECUTE FUNCTION no()""",
        ),
    )
    assert rig.sink().send({"n": 1}, {"n": 2}, {"n": 3}) == ["the database refused it: not two"]
    assert rig.column("n") == [1, 3]


def test_an_overlap_is_not_blamed_on_records(rig):
    rig.sql("CREATE TABLE t (n bigint PRIMARY KEY)", "INSERT INTO t VALUES (2)")
    sink = rig.sink()
    sink.prepare(chunk([{"n": 1}, {"n": 2}]))
    with pytest.raises(Conflict):
        sink.commit(CheckpointDelta(epoch="another"))
    assert rig.column("n") == [2]
