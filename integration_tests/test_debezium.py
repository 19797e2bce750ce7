"""Real Debezium, on Kafka Connect."""

import subprocess
import sys
from contextlib import closing

import pytest

from examples.cdc.comparison import differences
from examples.cdc.source import Shop
from integration_tests.harness import ROOT
from tests.support import Store, catch_up, soon
from tests.support.servers.connect import JSON_CONVERTER, Connect, LogicalPostgres, postgres_connector
from tests.support.servers.mysql import MySql

UNWRAPPED = {"transforms": "u", "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState"}
FORMS = {
    "unwrapped": UNWRAPPED,
    "rewritten": UNWRAPPED
    | {
        "transforms.u.delete.tombstone.handling.mode": "rewrite",
        "transforms.u.add.fields": "op,lsn,table,source.ts_ms",
    },
    "spelled": {
        "decimal.handling.mode": "string",
        "column.propagate.source.type": ".*",
        "hstore.handling.mode": "map",
    },
}


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["--rounds=1", "--accounts=2000", "--rate=20", "--pipelines=1"], id="short"),
        pytest.param(["--rounds=1", "--accounts=2000", "--avro"], id="Avro", marks=pytest.mark.long),
        pytest.param([], id="in full", marks=pytest.mark.long),
    ],
)
def test_the_replicas_equal_their_source_after_kills(arguments):
    demo = subprocess.run(
        [sys.executable, "-m", "examples.cdc", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert demo.stdout.count("equals its source, value for value") == 2


@pytest.mark.long
async def test_the_connectors_other_settings(kafka, tmp_path):
    with LogicalPostgres() as postgres, closing(Shop(postgres.create_database(), accounts=9, seed=1)) as shop:
        shop.sql("DROP TABLE pgbench_history")
        connectors = {
            name: postgres_connector(shop.url, name, partitions=1) | more for name, more in FORMS.items()
        }
        with Connect(kafka, connectors, flush_interval_ms=1000):
            await soon(
                lambda: (
                    shop.sql("SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'") == [(3,)]
                ),
                300,
            )
            for _ in range(30):
                shop.change(needs_envelope=False)
            position = shop.position()
            await soon(lambda: shop.is_captured(position), 300)
        for name in FORMS:
            for url in (postgres.create_database(), f"sqlite:///{tmp_path}/{name}.db"):
                await catch_up(
                    f"kafka://{kafka.address}/{name}.public.*", url, format="debezium", name="shop"
                )
                assert Store(url).dead_letters("shop") == []
                assert {table: wrong for table, _, wrong in differences(shop.url, url) if wrong} == {}


# Each type, a value, and the type and the text that PostgreSQL then has.
MYSQL = [
    ("tinyint", "-5", "smallint", "-5"),
    ("int unsigned", "4294967295", "bigint", "4294967295"),
    ("bigint unsigned", "18446744073709551615", "numeric(20,0)", "18446744073709551615"),
    ("decimal(12,2)", "-12.50", "numeric(12,2)", "-12.50"),
    ("float", "0.1", "real", "0.1"),
    ("double", "0.1", "double precision", "0.1"),
    ("bit(9)", "b'000000110'", "bit varying", "000000110"),
    ("date", "'1000-01-01'", "date", "1000-01-01"),
    ("time(6)", "'-838:59:58.5'", "interval", "-838:59:58.5"),
    ("datetime", "'2026-01-31 09:00:00'", "timestamp without time zone", "2026-01-31 09:00:00"),
    (
        "datetime(6)",
        "'9999-12-31 23:59:59.999999'",
        "timestamp without time zone",
        "9999-12-31 23:59:59.999999",
    ),
    ("timestamp(3)", "'2026-01-31 09:00:00.001'", "timestamp with time zone", "2026-01-31 09:00:00.001+00"),
    ("year", "2026", "integer", "2026"),
    ("varchar(9)", "'żółć 🐟'", "text", "żółć 🐟"),
    ("blob", "x'00ff'", "bytea", "\\x00ff"),
    ("json", "'{\"a\": [1, null]}'", "jsonb", '{"a": [1, null]}'),
    ("enum('a','b')", "'b'", "text", "b"),
    ("set('a','b')", "'a,b'", "text", "a,b"),
]


@pytest.mark.long
async def test_the_mysql_connector(kafka, postgres_store):
    columns = ", ".join(f"c{n} {case[0]}" for n, case in enumerate(MYSQL))
    values = ", ".join(case[1] for case in MYSQL)
    with MySql() as mysql:
        mysql.sql(
            f"""SET GLOBAL time_zone = '+00:00'; SET time_zone = '+00:00'; CREATE DATABASE shop; USE shop;
            CREATE TABLE kinds (id int PRIMARY KEY, {columns}); INSERT INTO kinds VALUES (1, {values});
            CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (9, 9)"""
        )
        settings = {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": mysql.host,
            "database.port": mysql.port,
            "database.user": "root",
            "database.server.id": 7,
            "database.include.list": "shop",
            "topic.prefix": "my",
            "topic.creation.default.partitions": 3,
            "topic.creation.default.replication.factor": 1,
            "schema.history.internal.kafka.bootstrap.servers": kafka.address,
            "schema.history.internal.kafka.topic": "history-of-my",
            "skipped.operations": "none",
            "bigint.unsigned.handling.mode": "precise",
            "value.converter": JSON_CONVERTER,
            "value.converter.replace.null.with.default": "false",
        }
        with Connect(kafka, {"my": settings}, plugins=("mysql",)) as connect:
            await soon(lambda: "Binlog Dump" in mysql.sql("SHOW PROCESSLIST") or connect.failures(), 300)
            mysql.sql(
                f"""USE shop; INSERT INTO kinds VALUES (2, {values}); INSERT INTO items VALUES (8, 8);
                TRUNCATE items; INSERT INTO items VALUES (1, 1), (2, 2), (3, 3);
                DELETE FROM items WHERE id = 2; UPDATE items SET id = 4 WHERE id = 3;
                ALTER TABLE items ADD note text; UPDATE items SET note = 'a' WHERE id = 1;
                CREATE TABLE done (id int); INSERT INTO done VALUES (1)"""
            )
            await soon(lambda: "my.shop.done" in kafka.topics() or connect.failures(), 300)
            assert connect.failures() == []
    await catch_up(f"kafka://{kafka.address}/my*", postgres_store.url, format="debezium", name="shop")
    assert postgres_store.dead_letters("shop") == []
    assert postgres_store.execute("SELECT * FROM items ORDER BY id") == [(1, 1, "a"), (4, 3, None)]
    texts = ", ".join(f"c{n}::text" for n in range(len(MYSQL)))
    with closing(postgres_store.connect()) as replica:
        replica.execute("SET TimeZone = 'UTC'")
        assert (
            replica.execute(f"SELECT {texts} FROM kinds").fetchall() == [tuple(case[3] for case in MYSQL)] * 2
        )
    query = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'kinds'::regclass"
    assert postgres_store.execute(f"{query} AND attnum > 1 ORDER BY attnum") == [(case[2],) for case in MYSQL]
