"""The cases for both databases on PostgreSQL, and what is peculiar to it."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import ip_address
from uuid import UUID

import psycopg
import pytest

from headrace import FastPathMiss
from headrace_checkpoint import ConfigError, DatabaseError, Unavailable
from tests.sinks.sql.any_json import *  # noqa: F403
from tests.sinks.sql.key_options import *  # noqa: F403
from tests.sinks.sql.keys import *  # noqa: F403
from tests.sinks.sql.refusals import *  # noqa: F403
from tests.sinks.sql.rig import Rig, chunk
from tests.sinks.sql.schemas import *  # noqa: F403
from tests.sinks.sql.values import *  # noqa: F403
from tests.sinks.sql.values import check_refused, check_stored

TYPES = "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN price AS numeric(4,2) CHECK (VALUE > 0)"
NINE = datetime(2026, 1, 31, 9, tzinfo=UTC)


@pytest.fixture(scope="module")
def database_url(postgres):
    return postgres.create_database()


@pytest.fixture
def rig(database_url):
    with psycopg.connect(database_url) as connection:
        connection.execute(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {TYPES}")
    rig = Rig(database_url)
    yield rig
    rig.close()


@pytest.fixture
def clerk(rig):
    """Makes the rig's connection a role that may use the metastore and the tables so far, and own nothing."""
    role = f"clerk_{rig.url.rpartition('/')[2]}"

    def become():
        rig.sql(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA public TO {role}")
        rig.sql(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}; SET ROLE {role}")
        return role

    yield become
    rig.sql(f"RESET ROLE; DROP OWNED BY {role}; DROP ROLE {role}")


@pytest.mark.parametrize(
    ("sql_type", "value", "expected"),
    [
        ("smallint", "-32768", -32768),
        ("real", "0.1", 0.1),
        ("numeric", "0.10000000000000001", Decimal("0.10000000000000001")),
        ("numeric", "1e999", Decimal("1e999")),
        ("numeric(4,2)", "99.990", Decimal("99.99")),
        ("numeric(4,2)", '"12.50"', Decimal("12.5")),
        ("numeric(2,2)", "0.25", Decimal("0.25")),
        ("numeric(2,-2)", "1200", 1200),
        ("price", "1.5", Decimal("1.5")),
        ("varchar(2)", '"éé"', "éé"),
        ("char(2)", '"ab"', "ab"),
        ("timestamptz", '"2026-01-31T10:00:00.000001000+01:00"', NINE + timedelta(microseconds=1)),
        ("timestamp(0)", '"2026-01-31 09:00:00"', NINE.replace(tzinfo=None)),
        ("date", '"2026-01-31"', date(2026, 1, 31)),
        ("time", '"09:00:00"', time(9)),
        ("uuid", f'"{UUID(int=7)}"', UUID(int=7)),
        ("json", '{"a": "\\u0000"}', {"a": "\0"}),
        ("bigint[]", "[1, null]", [1, None]),
        ("text[]", '["a,b", "NULL", "\\"{"]', ["a,b", "NULL", '"{']),
        ("timestamptz[]", '["2026-01-31T09:00:00Z"]', [NINE]),
        ("jsonb[]", '[{"a": 1}, "x"]', [{"a": 1}, "x"]),
        ("mood", '"ok"', "ok"),
        ("inet", '"127.0.0.1"', ip_address("127.0.0.1")),
    ],
)
def test_postgres_stores(rig, sql_type, value, expected):
    check_stored(rig, sql_type, value, expected)


@pytest.mark.parametrize(
    ("sql_type", "value", "words"),
    [
        ("smallint", "32768", "out of range"),
        ("integer", "2147483648", "out of range"),
        ("real", "0.123456789", "would be rounded"),
        ("real", "16777217", "would be rounded"),
        ("real", "1e39", "would be rounded"),
        ("numeric", '"007"', "is not a number"),
        ("numeric", '"NaN"', "is not a number"),
        ("numeric(4,2)", "1.005", "would be rounded"),
        ("numeric(4,2)", "100", "out of range"),
        ("numeric(2,-2)", "1250", "would be rounded"),
        ("price", "1.005", "would be rounded"),
        ("price[]", "[1.005]", "would be rounded"),
        ("varchar(2)", '"ab "', "is longer"),
        ("varchar(2)[]", '["ab "]', "is longer"),
        ("timestamptz", '"2026-01-31T09:00:00.0000001Z"', "would be rounded"),
        ("timestamptz(3)", '"2026-01-31T09:00:00.0001Z"', "would be rounded"),
        ("timestamptz", '"2026-01-31T09:00:00"', "with a zone"),
        ("timestamptz", "1769850000", "with a zone"),
        ("timestamp", '"2026-01-31T09:00:00+01:00"', "without a zone"),
        ("date", '"2026-01-31T09:00:00Z"', "is not a date"),
        ("interval(0)", '"1.5 seconds"', "would be rounded"),
        ("interval day", '"1 day 2 hours"', "would cut or round"),
        ("daterange", '"[2026-01-31 09:00,2026-02-02)"', "would cut or round"),
        ("tsrange", '"[2026-01-31 09:00+01,)"', "would cut or round"),
        ("tstzrange", '"[2026-01-31 09:00:00.0000001Z,)"', "would cut or round"),
        ("point", '"(0.12345678901234567891,1)"', "would cut or round"),
        ("money", '"1.005"', "would be rounded"),
        ("name", f'"{"n" * 64}"', "is longer"),
        ("jsonb", '["\\u0000"]', "NUL"),
        ("bigint[]", "[2.7]", "holds 2.7, which is not an integer"),
    ],
)
def test_postgres_would_change(rig, sql_type, value, words):
    check_refused(rig, sql_type, value, words)


def test_every_type_goes_through_insert_and_upsert_too(rig):
    rig.sql(
        """CREATE TABLE t (id uuid PRIMARY KEY, j jsonb, m mood, a smallint[], p price, r real,
        at timestamptz, d bigint DEFAULT 0)"""
    )
    record = {"j": {"a": "\\"}, "m": "ok", "a": [], "p": 1.5, "r": 0.1, "at": NINE.isoformat()}
    keys = [str(UUID(int=n)).encode() for n in range(400)]
    assert (
        rig.sink().send(
            *({**record, "id": keys[n].decode(), **({"d": 0} if n % 2 else {})} for n in range(9))
        )
        == []
    )
    assert (
        rig.sink(key="id").send(*[record] * 400, None, record, keys=[*keys, keys[0].upper(), keys[1]]) == []
    )
    assert rig.sql("SELECT j, m, a, p, r, at, d, count(*) FROM t GROUP BY 1, 2, 3, 4, 5, 6, 7") == [
        ({"a": "\\"}, "ok", [], Decimal("1.5"), 0.1, NINE, 0, 399)
    ]


def test_a_value_that_only_the_server_can_judge_names_its_column(rig):
    rig.sql("CREATE TABLE t (m mood, p price)")
    mood, price = rig.sink().send({"m": "sad"}, {"p": -1}, {"m": "ok"})
    assert "column 'm'" in mood and "column 'p'" in price
    assert rig.column("m") == ["ok"]


def test_a_deferred_constraint_is_checked_before_the_commit(rig):
    rig.sql(
        "CREATE TABLE t (id bigint PRIMARY KEY, parent bigint REFERENCES t DEFERRABLE INITIALLY DEFERRED)"
    )
    [cause] = rig.sink().send({"id": 1}, {"id": 2, "parent": 9}, [{"id": 3, "parent": 4}, {"id": 4}])
    assert "(parent)=(9)" in cause
    assert rig.column("id") == [1, 3, 4]


def test_a_full_disk_is_not_the_records_fault(rig):
    rig.sql(
        """CREATE TABLE t (n bigint);
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER fill BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION fill()"""
    )
    with pytest.raises(Unavailable):
        rig.sink().send({"n": 1})


def test_a_lost_permission_is_not_the_records_fault(rig, clerk):
    rig.sql("CREATE TABLE t (n bigint)")
    role, sink = clerk(), rig.sink()
    assert sink.send({"n": 1}) == []
    rig.sql(f"RESET ROLE; REVOKE INSERT ON t FROM {role}; SET ROLE {role}")
    with pytest.raises(DatabaseError, match="permission denied"):
        sink.send({"n": 2})
    with pytest.raises(ConfigError, match="Grant it INSERT"):
        sink.sink.check()
    with pytest.raises(ConfigError, match="CREATE on its schema"):
        rig.sink("other").sink.check()


def test_a_column_that_we_may_not_widen_makes_no_dead_letters(rig, clerk):
    rig.sink().send({"v": 1})
    clerk()
    with pytest.raises(DatabaseError, match="must be owner"):
        rig.sink().send({"v": 2.5})


def test_a_table_with_row_security_is_written_without_copy(rig, clerk):
    rig.sql(
        "CREATE TABLE t (n bigint)",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY p ON t USING (true)",
    )
    clerk()
    assert rig.sink().send({"n": 1}) == []
    assert rig.column("n") == [1]


def test_a_column_that_a_view_uses_does_not_widen(rig):
    sink = rig.sink()
    sink.send({"v": 1})
    rig.sql("CREATE VIEW seen AS SELECT v FROM t")
    [cause] = sink.send({"v": 2.5}, {"v": 3})
    assert cause.startswith("field 'v': 2.5 is not an integer. To store it")
    with pytest.raises(ConfigError, match="view seen depends on"):
        rig.sink(columns="v:decimal").send({"v": 2.5})


def test_a_type_that_someone_chose_stays(rig):
    rig.sink().send({"v": 1})
    rig.sql("ALTER TABLE t ALTER v TYPE integer; COMMENT ON TABLE t IS 'Orders'")
    [cause] = rig.sink().send({"v": 2.5}, {"new": 1})
    assert cause.startswith("field 'v': 2.5 is not an integer. To store it")


def test_a_table_in_another_schema(rig):
    rig.sql("CREATE SCHEMA shop")
    for _ in range(2):
        rig.sink("shop.orders").send({"a": 1})
    assert rig.sql("SELECT * FROM shop.orders") == [(1,), (1,)]


def test_a_table_name_that_would_be_cut_short(rig):
    with pytest.raises(ConfigError, match="63 bytes"):
        rig.sink("x" * 64).sink.check()


SURPRISES = {
    "none": [],
    "a bad record": ["{"],
    "a refused row": [{"n": -1, "t": "x"}],
    "a new field": [{"n": 1, "new": 1}],
    "defaults by turns": [{"n": 1}, {"n": 2, "t": "x"}] * 600,
    "a long run of defaults": [{"n": 1}] * 1500,
}


@pytest.mark.parametrize("late", SURPRISES.values(), ids=list(SURPRISES))
def test_a_stream_stores_what_a_prepared_write_does(rig, late):
    usual = [{"n": n, "t": "x"} for n in range(2500)]
    batch = [chunk(usual), chunk([*late, None, *usual], at=2500)]
    outcomes = []
    for table in ("streamed", "prepared"):
        rig.sql(f"CREATE TABLE {table} (n bigint CONSTRAINT plus CHECK (n >= 0), t text DEFAULT 'none')")
        feed = rig.sink(table, new_fields="add")
        assert feed.writer._layout_to_stream() is not None
        feed.prepare(*batch)
        causes = feed.publish(*batch) if table == "streamed" else feed.commit()
        causes = [cause.replace(table, "") for cause in causes]
        outcomes.append((rig.rows(table), causes, feed.written.rows, feed.written.skipped))
    assert outcomes[0] == outcomes[1]
    assert len(rig.rows("streamed")) == 5001 + len(late) - len(causes)


def test_a_table_that_refuses_rows_of_every_batch_is_seldom_streamed_to(rig):
    rig.sql("CREATE TABLE t (n bigint CHECK (n > 0))")
    feed, tries = rig.sink(), []
    for number in range(16):
        feed.prepare(chunk([{"n": 0}]), may_stream=True)
        try:
            feed.commit()
        except FastPathMiss:
            tries.append(number)
    assert tries == [0, 1, 3, 7, 15]


@pytest.mark.parametrize(
    ("column", "is_set", "method"),
    [("", False, "lz4"), ("COMPRESSION pglz", False, "pglz"), ("", True, "pglz")],
)
def test_large_values_get_lz4_unless_someone_has_chosen(rig, column, is_set, method):
    rig.sql(f"CREATE TABLE t (v text {column})")
    if is_set:
        rig.sql("SET default_toast_compression = pglz")
    assert rig.sink().send({"v": "long " * 10_000}) == []
    assert rig.sql("SELECT pg_column_compression(v) FROM t") == [(method,)]
    assert rig.sql("SHOW default_toast_compression") == [("pglz",)]
