"""Views, in both databases."""

import pytest

from headrace_checkpoint import ConfigError


def make_view_with_trigger(rig):
    rig.sql("CREATE TABLE t (n bigint CHECK (n > 0), note text)", "CREATE VIEW v AS SELECT DISTINCT * FROM t")
    rig.sql(
        rig.pick(
            sqlite="""CREATE TRIGGER put INSTEAD OF INSERT ON v WHEN new.n <> 9
                BEGIN INSERT INTO t VALUES (new.n, new.note); END""",
            postgres="""CREATE FUNCTION put() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    IF new.n = 9 THEN RETURN NULL; END IF;
                    INSERT INTO t VALUES (new.n, new.note); RETURN new; END $$;
                CREATE TRIGGER put INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION put()""",
        )
    )


def test_a_view_with_a_trigger_is_written(rig):
    make_view_with_trigger(rig)
    feed = rig.sink("v")
    feed.sink.check()
    causes = feed.send({"n": 1, "note": "a"}, {"n": -1}, {"n": 2.5}, {"n": 9}, {"other": 1}, {"n": 2})
    assert [
        word in cause.lower() for word, cause in zip(("check", "integer", "no column"), causes, strict=True)
    ] == [True] * 3
    assert rig.rows() == [{"n": 1, "note": "a"}, {"n": 2, "note": None}]
    assert (feed.written.rows, feed.written.skipped) == (2, 1)


@pytest.mark.parametrize("options", [{"key": "n"}, {"new_fields": "add"}])
def test_what_a_view_cannot_serve_is_refused(rig, options):
    make_view_with_trigger(rig)
    with pytest.raises(ConfigError, match="needs a table, and 'v' is a view"):
        rig.sink("v", **options).sink.check()


@pytest.mark.parametrize(
    ("name", "words"), [("v", "a view that takes no rows: .* INSTEAD OF INSERT"), ("i", "but an index")]
)
def test_what_takes_no_rows_is_refused_as_what_it_is(rig, name, words):
    rig.sql(
        "CREATE TABLE t (n bigint)", "CREATE VIEW v AS SELECT DISTINCT n FROM t", "CREATE INDEX i ON t (n)"
    )
    with pytest.raises(ConfigError, match=words):
        rig.sink(name).sink.check()
