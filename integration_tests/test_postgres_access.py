"""Existing relations that PostgreSQL would write, and those that would break the guarantee."""

import pytest

from headrace.testing import MemoryBroker
from headrace_checkpoint import ConfigError
from integration_tests.test_tables import clerk, database_url, rig
from tests.sinks.sql.views import *  # noqa: F403
from tests.support import catch_up, ids, operate, send, stops

__all__ = ["clerk", "database_url", "rig"]

TABLE = """CREATE TABLE t (id serial, n bigint NOT NULL, note text DEFAULT 'none',
    twice bigint GENERATED ALWAYS AS (2 * n) STORED)"""
UNLOGGED = "CREATE UNLOGGED TABLE u (n bigint)"
# A wrapper with no handler, which can reach no server.
FOREIGN = """DROP FOREIGN DATA WRAPPER IF EXISTS w CASCADE; CREATE FOREIGN DATA WRAPPER w;
    CREATE SERVER s FOREIGN DATA WRAPPER w; CREATE FOREIGN TABLE f (n bigint) SERVER s"""
PARTITIONED = (
    "CREATE TABLE {0} (n bigint) PARTITION BY LIST (n); ALTER TABLE {0} ATTACH PARTITION {1} DEFAULT"
)
TRIGGER = """CREATE FUNCTION put() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN new; END';
    CREATE TRIGGER put INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION put()"""
FILTERED = "SELECT n FROM t WHERE n NOT IN (TABLE u)"
RULE = "CREATE VIEW v AS SELECT 1::bigint AS n; CREATE RULE r AS ON INSERT TO v DO INSTEAD"


def test_an_updatable_view_keeps_the_defaults_and_constraints_below_it(rig):
    rig.sql(
        TABLE,
        "CREATE VIEW v AS SELECT id, n AS m, note, twice, -n AS minus FROM t WHERE n < 9 WITH CHECK OPTION",
    )
    feed = rig.sink("v")
    feed.sink.check()
    good = [{"m": 1}, {"m": 2, "note": None}, {"m": 3, "note": "a"}]
    causes = feed.send(*good, {"m": 9}, {}, {"m": 4, "minus": 1}, {"m": 4, "twice": 1})
    for words, cause in zip(("check option", "not-null", "generated", "generated"), causes, strict=True):
        assert words in cause
    assert rig.sql("SELECT n, note FROM t ORDER BY id") == [(1, "none"), (2, None), (3, "a")]
    assert feed.send(*good * 100) == []


TAKEN = {
    "a view of a view": "CREATE VIEW inner_v AS SELECT n FROM t; CREATE VIEW v AS SELECT n FROM inner_v",
    "an unlogged table in its filter": f"{UNLOGGED}; CREATE VIEW v AS {FILTERED}",
    "a view with a rule": f"{RULE} INSERT INTO t (n) VALUES (new.n)",
}


@pytest.mark.parametrize("sql", TAKEN.values(), ids=list(TAKEN))
def test_a_user_who_may_only_insert_into_the_view(rig, clerk, sql):
    rig.sql("CREATE TABLE t (n bigint)", sql)
    role = clerk()
    rig.sql(f"RESET ROLE; REVOKE ALL ON t, v FROM {role}; GRANT INSERT ON v TO {role}; SET ROLE {role}")
    feed = rig.sink("v")
    feed.sink.check()
    assert feed.send({"n": 1}) == []
    assert rig.sql("RESET ROLE", "SELECT n FROM t") == [(1,)]


REFUSED = {
    "foreign": (FOREIGN, "f", "'f' in .* is a foreign table"),
    "a foreign partition": (
        f"{FOREIGN}; {PARTITIONED.format('p', 'f')}",
        "p",
        "partition f, which is a foreign",
    ),
    "an unlogged partition": (f"{UNLOGGED}; {PARTITIONED.format('p', 'u')}", "p", "ALTER TABLE u SET LOGGED"),
    "a view of a foreign table": (f"{FOREIGN}; CREATE VIEW v AS TABLE f", "v", "f, which is a foreign"),
    "views of an unlogged partition": (
        f"{UNLOGGED}; {PARTITIONED.format('p', 'u')}; CREATE VIEW w AS TABLE p; CREATE VIEW v AS TABLE w",
        "v",
        "writes to u, which is unlogged",
    ),
    "a trigger": (
        f"{UNLOGGED}; CREATE VIEW v AS TABLE u; {TRIGGER}",
        "v",
        "may write to u, which is unlogged",
    ),
    "a rule": (f"{UNLOGGED}; {RULE} INSERT INTO u VALUES (new.n)", "v", "writes to u, which is unlogged"),
    "a rule that does nothing": (f"{RULE} NOTHING", "v", "discards every row"),
    "materialized": ("CREATE MATERIALIZED VIEW m AS SELECT 1 AS n", "m", "but a materialized view"),
    "a sequence": ("CREATE SEQUENCE q", "q", "but a sequence"),
}


@pytest.mark.parametrize(("sql", "name", "words"), REFUSED.values(), ids=list(REFUSED))
def test_a_refusal_names_its_cause(rig, sql, name, words):
    rig.sql(sql)
    with pytest.raises(ConfigError, match=words):
        rig.sink(name).sink.check()


def test_a_temporary_table_is_not_called_unlogged(rig):
    [(schema,)] = rig.sql("CREATE TEMP TABLE t (n bigint)", "SELECT pg_my_temp_schema()::regnamespace::text")
    with pytest.raises(ConfigError, match="is temporary"):
        rig.sink(f"{schema}.t").sink.check()


def test_a_table_that_becomes_unlogged_below_a_running_view_stops_it(rig):
    rig.sql("CREATE TABLE t (n bigint)", "CREATE VIEW v AS TABLE t")
    feed = rig.sink("v")
    assert feed.send({"n": 1}) == []
    rig.sql("ALTER TABLE t SET UNLOGGED")
    with pytest.raises(ConfigError, match="SET LOGGED"):
        feed.send({"n": 2})


def grant_only(rig, role, privileges):
    rig.sql(f"RESET ROLE; REVOKE ALL ON t FROM {role}; GRANT {privileges} ON t TO {role}; SET ROLE {role}")


@pytest.mark.parametrize("name", ["t", "v"])
def test_grants_on_columns_are_enough(rig, clerk, name):
    rig.sql(
        "CREATE TABLE t (n bigint, note text DEFAULT 'none', secret text)",
        "CREATE VIEW v WITH (security_invoker) AS TABLE t",
    )
    role, feed = clerk(), rig.sink(name)
    grant_only(rig, role, "INSERT (n, note)")
    feed.sink.check()
    [cause] = feed.send({"n": 1}, {"n": 2, "secret": "s"}, {"n": 3, "note": "a"})
    assert "may not write column 'secret'; grant it INSERT" in cause
    assert feed.send(*[{"n": 4}] * 100) == []
    grant_only(rig, role, "INSERT")
    assert rig.sink(name).send({"n": 2, "secret": "s"}) == []
    stored = rig.sql("RESET ROLE", "SELECT * FROM t WHERE n < 4 ORDER BY n")
    assert stored == [(1, "none", None), (2, "none", "s"), (3, "a", None)]


def test_grants_on_columns_are_enough_for_a_key(rig, clerk):
    rig.sql("CREATE TABLE t (id text PRIMARY KEY, n bigint, secret text)")
    role, feed = clerk(), rig.sink(key="id")
    grant_only(rig, role, "INSERT (id, n), SELECT (id, n)")
    with pytest.raises(ConfigError, match="Grant it UPDATE, DELETE on"):
        feed.sink.check()
    grant_only(rig, role, "INSERT (id, n), SELECT (id, n), UPDATE (id, n), DELETE")
    feed.sink.check()
    assert feed.send({"n": 1}, {"n": 2}, {"n": 3}, None, keys=[b"a", b"a", b"b", b"b"]) == []
    assert rig.sql("SELECT id, n FROM t") == [("a", 2)]


def test_a_privilege_that_is_lacking_is_named(rig, clerk):
    rig.sql(TABLE, "CREATE VIEW v WITH (security_invoker) AS TABLE t")
    rig.sql("DROP SCHEMA IF EXISTS shut CASCADE; CREATE SCHEMA shut; CREATE TABLE shut.t (n bigint)")
    role = clerk()
    for privileges, name, words in (
        ("INSERT (note)", "t", "INSERT on the column 'n', which is NOT NULL"),
        ("SELECT", "v", "permission denied for table t"),
        ("SELECT", "shut.t", "USAGE on the table's schema"),
    ):
        grant_only(rig, role, privileges)
        with pytest.raises(ConfigError, match=words):
            rig.sink(name).sink.check()


async def test_a_view_and_its_table_are_one_destination(postgres_store, monkeypatch):
    monkeypatch.setenv("HEADRACE_EXECUTOR", "tasks")
    store = postgres_store
    store.execute("CREATE TABLE events (arrival serial, id bigint); CREATE VIEW v AS SELECT id FROM events")
    with MemoryBroker() as memory:
        source = memory.url(memory.create_topic("events"))
        send(memory, range(3))
        await operate("check", source, store.sink("v"))
        await catch_up(source, store.sink("v"))
        await stops(source, store, ConfigError, "would store again")
        store.execute("DROP VIEW v; CREATE VIEW v AS SELECT id FROM events WHERE false")
        send(memory, [3])
        await catch_up(source, store.sink("v"))
        assert store.execute("SELECT arrival, id FROM events ORDER BY 1") == [(n + 1, n) for n in range(4)]
        store.execute("ALTER TABLE events SET UNLOGGED")
        await catch_up(source, store.sink("other"))
        assert ids(store, "other") == list(range(4))
