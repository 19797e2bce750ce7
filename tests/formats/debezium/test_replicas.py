"""Debezium's changes into tables. The integration tests run the same class on PostgreSQL."""

import json

import pytest

from headrace import Ingest, SourceChanged, replay
from tests.support import catch_up, operate, resolve, stops
from tests.support.debezium import COMMITTED_MS, Table, field

ID = field("id", "int32")
UNAVAILABLE = "__debezium_unavailable_value"
DECIMAL = "org.apache.kafka.connect.data.Decimal"
ORDERS = Table("orders", ID, field("n", "int16"), field("body", "string"))
BARE = Table("orders", has_schemas=False)
# Each field, a value as it is sent, and its column and its text in PostgreSQL and in SQLite.
TYPES = [
    (field("small", "int16"), -5, ("smallint", "-5"), ("INTEGER", "-5")),
    (field("ratio", "float"), "NaN", ("real", "NaN"), ("REAL", "NaN")),
    (
        field("total", "bytes", DECIMAL, scale=2, precision=12),
        "BOI=",
        ("numeric(12,2)", "12.50"),
        ("DECIMAL_TEXT(12,2)", "12.50"),
    ),
    (
        field("day", "int32", "io.debezium.time.Date"),
        -735160,
        ("date", "0044-03-15 BC"),
        ("DATE_TEXT", "0044-03-15 BC"),
    ),
    (
        field("at", "string", "io.debezium.time.ZonedTimestamp"),
        "infinity",
        ("timestamp with time zone", "infinity"),
        ("TIMESTAMP_TEXT", "infinity"),
    ),
    (
        field("span", "string", "io.debezium.time.Interval"),
        "P0Y2M0DT0H0M0S",
        ("interval", "2 mons"),
        ("TEXT", "P0Y2M0DT0H0M0S"),
    ),
    (field("doc", "string", "io.debezium.data.Json"), "null", ("jsonb", "null"), ("JSON_TEXT", "null")),
    (
        field("days", "array") | {"items": field("", "int32", "io.debezium.time.Date")},
        [0, -2147472692],
        ("date[]", "{1970-01-01,infinity}"),
        ("JSON_TEXT", '["1970-01-01","infinity"]'),
    ),
]


class Feed:
    def __init__(self, memory, store):
        self.memory, self.store, self.topics = memory, store, set()

    def send(self, table, op, row, lsn, *, key=("id",), partition=0, headers=(), **more):
        known = table.key(**{name: row[name] for name in key}) if row and key else None
        self.raw(table, known, table.value(op, row, lsn, **more), partition=partition, headers=headers)

    def raw(self, table, key, value, *, partition=0, headers=()):
        if table.topic not in self.topics:
            self.topics.add(self.memory.create_topic(table.topic, partitions=2))
        self.memory.produce(table.topic, [value], keys=[key], partition=partition, headers=[dict(headers)])

    @property
    def url(self):
        return self.memory.url(*sorted(self.topics))

    async def run(self, **options):
        """Returns the causes of all dead letters."""
        await catch_up(self.url, self.store.url, format="debezium", name="shop", **options)
        return [letter.cause for letter in self.store.dead_letters("shop")]

    def rows(self, columns="*", table="orders"):
        return self.store.execute(f"SELECT {columns} FROM {table} ORDER BY 1")

    def types(self, table="orders"):
        if self.store.dialect == "sqlite":
            return dict(self.store.execute(f"SELECT name, type FROM pragma_table_info('{table}')"))
        query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attnum > 0"
        return dict(self.store.execute(f"{query} AND attrelid = '{table}'::regclass"))


def order(id, n=0, body="a"):
    return {"id": id, "n": n, "body": body}


def raise_n(row):
    return row | {"n": row["n"] + 100}


class TestReplicas:
    @pytest.fixture
    def feed(self, memory, store):
        return Feed(memory, store)

    @pytest.mark.parametrize("count", [1, 250], ids=["inserted", "copied"])
    async def test_columns_have_their_types_before_any_value(self, feed, store, count):
        table = Table("orders", ID, *(case[0] for case in TYPES))
        row = {schema["field"]: sent for schema, sent, *_ in TYPES}
        wanted = {case[0]["field"]: case[3 if store.dialect == "sqlite" else 2] for case in TYPES}
        feed.send(table, "r", {"id": 0, **dict.fromkeys(row)}, 1)
        assert await feed.run() == []
        assert {name: feed.types()[name] for name in row} == {name: to for name, (to, _) in wanted.items()}
        for number in range(1, count + 1):
            feed.send(table, "c", {"id": number, **row}, 1 + number)
        assert await feed.run() == []
        texts = ", ".join(f'CAST("{name}" AS text)' for name in row)
        assert store.execute(f"SELECT DISTINCT {texts} FROM orders WHERE id > 0") == [
            tuple(text for _, text in wanted.values())
        ]

    async def test_bytes_and_a_key_of_bytes(self, feed):
        table = Table("orders", field("id", "bytes"), field("scan", "bytes"))
        for lsn, (op, id) in enumerate((("c", "AA=="), ("c", "/w=="), ("d", "AA==")), 1):
            feed.send(table, op, {"id": id, "scan": "AP8="}, lsn)
            assert await feed.run() == []
        assert feed.rows() == [(b"\xff", b"\0\xff")]

    async def test_a_row_that_moves_twice_ahead_of_its_first_partition_waits_for_a_replay(self, feed, store):
        def move(op, id, other, lsn, partition):
            header = "__debezium.newkey" if op == "d" else "__debezium.oldkey"
            headers = [(header, b'{"id":%d}' % other)]
            feed.send(ORDERS, op, order(id, lsn, UNAVAILABLE), lsn, partition=partition, headers=headers)

        feed.send(ORDERS, "c", order(1, body="stale"), 1)
        await feed.run()
        for half in (("c", 2, 1, 3), ("d", 2, 3, 4), ("c", 3, 2, 4)):
            move(*half, partition=1)
        await feed.run()
        feed.send(ORDERS, "u", order(1, body="fresh"), 2)
        move("d", 1, 2, 3, partition=0)
        [cause] = await feed.run()
        assert "Replay it" in cause
        await replay(Ingest(feed.url, store.url, format="debezium", name="shop"))
        assert (store.dead_letters("shop"), feed.rows()) == ([], [(3, 4, "fresh")])

    async def test_a_column_is_added_and_one_is_widened(self, feed):
        feed.send(ORDERS, "c", order(1), 1)
        await feed.run()
        altered = Table("orders", field("id", "int64"), field("n", "int32"), field("more", "boolean"))
        feed.send(altered, "c", {"id": 2**40, "n": 70_000, "more": True}, 2)
        assert await feed.run() == []
        assert feed.rows() == [(1, 0, "a", None), (2**40, 70_000, None, True)]
        assert feed.types()["n"].lower() == "integer"

    async def test_namesakes_in_two_schemas_have_their_own_tables_types_and_keys(self, feed):
        other = Table("orders", field("id", "string"), field("n", "int64"), schema="sales")
        feed.send(ORDERS, "c", order(1), 1)
        for n in (1, 2):
            feed.send(other, "c", {"id": "x", "n": n}, 1 + n, key=("id", "n"))
        assert await feed.run() == []
        assert (feed.rows(), feed.rows("n, id", "sales_orders")) == ([(1, 0, "a")], [(1, "x"), (2, "x")])

    @pytest.mark.parametrize("entry", ["orders", "public.orders", "shop.public.orders", "raw_public_orders"])
    async def test_a_route_is_known_by_its_source_tables_name_too(self, feed, entry):
        feed.send(ORDERS, "c", order(1), 1)
        assert await feed.run(table="raw_{schema}_{table}", routes=f"{entry}?drop=body") == []
        assert feed.rows(table="raw_public_orders") == [(1, 0)]

    async def test_repeats_and_their_tombstones_take_no_row_back(self, feed):
        def send(first):
            for lsn, op in list(enumerate("cudc", 1))[first:]:
                feed.send(ORDERS, op, order(1, lsn), lsn)
                if op == "d":
                    feed.raw(ORDERS, ORDERS.key(id=1), None)

        send(0)
        feed.send(ORDERS, "u", order(1, 5, UNAVAILABLE), 5)
        await feed.run()
        send(1)
        assert (await feed.run(), feed.rows()) == ([], [(1, 5, "a")])

    async def test_a_run_that_starts_at_a_repeated_tombstone_ignores_it(self, feed):
        for lsn, op in ((1, "c"), (2, "d"), (3, "c"), (2, "d")):
            feed.send(ORDERS, op, order(1, lsn), lsn)
        await feed.run()
        feed.raw(ORDERS, ORDERS.key(id=1), None)
        assert (await feed.run(), feed.rows()) == ([], [(1, 3, "a")])

    async def test_a_streamed_change_wins_over_the_snapshot_and_a_later_snapshot_over_it(self, feed):
        feed.send(ORDERS, "r", order(1), 100)
        feed.send(ORDERS, "u", order(1, 1), 90, ts_ms=COMMITTED_MS + 99)
        feed.send(ORDERS, "r", order(1), 100)
        assert (await feed.run(), feed.rows()) == ([], [(1, 1, "a")])
        feed.send(ORDERS, "r", order(1, 2), 60_000)
        feed.send(ORDERS, "u", order(1, 1), 90)
        assert (await feed.run(), feed.rows()) == ([], [(1, 2, "a")])

    @pytest.mark.parametrize(("op", "id"), [("u", 1), ("c", 2), ("r", 1), ("r", 2)])
    async def test_a_log_that_starts_again_is_a_stop_until_a_reset(self, feed, store, op, id):
        feed.send(ORDERS, "c", order(1), 500)
        await feed.run()
        feed.send(ORDERS, op, order(id, 7), 5, ts_ms=COMMITTED_MS + 3_600_000)
        error = await stops(
            feed.url, store.url, SourceChanged, "started again", format="debezium", name="shop"
        )
        assert feed.rows() == [(1, 0, "a")]
        await resolve(error)
        assert (await feed.run(), feed.rows()[-1]) == ([], (id, 7, "a"))

    @pytest.mark.parametrize("has_streamed", [False, True], ids=["interrupted", "taken again"])
    async def test_a_second_snapshot_replaces_a_table_without_a_key(self, feed, has_streamed):
        def snapshot(lsn, *numbers):
            for number, marker in zip(numbers, ["first", "true", "true", "last"], strict=False):
                feed.send(ORDERS, "r", order(number), lsn, key=(), partition=number % 2, snapshot=marker)

        snapshot(100, 1, 2)
        if has_streamed:
            feed.send(ORDERS, "c", order(3), 90, key=(), sequence='[null,"90"]')
            feed.send(ORDERS, "c", order(4), 110, key=())
        assert (await feed.run(), len(feed.rows())) == ([], 4 if has_streamed else 2)
        snapshot(60_000, 1, 2, 3, 4)
        # Its transaction was open during the snapshot.
        feed.send(ORDERS, "c", order(5), 59_000, key=(), ts_ms=COMMITTED_MS + 59_990)
        assert (await feed.run(), feed.rows("id")) == ([], [(1,), (2,), (3,), (4,), (5,)])

    async def test_a_changed_key_keeps_its_unchanged_value(self, feed):
        feed.send(ORDERS, "c", order(1), 1)
        feed.send(ORDERS, "d", order(1), 2, headers=[("__debezium.newkey", b'{"id":2}')])
        moved = order(2, 7, UNAVAILABLE)
        feed.send(ORDERS, "c", moved, 2, partition=1, headers=[("__debezium.oldkey", b'{"id":1}')])
        assert (await feed.run(), feed.rows()) == ([], [(2, 7, "a")])

    @pytest.mark.parametrize("is_alone", [True, False], ids=["alone", "in the batch of the rows"])
    async def test_a_truncate_that_comes_before_any_row_still_counts(self, feed, is_alone):
        feed.send(ORDERS, "t", None, 5)
        if is_alone:
            assert await feed.run() == []
        for id, lsn in ((1, 4), (2, 6), (2, 7)):
            feed.send(ORDERS, "u", order(id, lsn), lsn, partition=1)
        assert (await feed.run(), feed.rows()) == ([], [(2, 7, "a")])

    async def test_one_for_a_table_that_exists_waits_for_its_key(self, feed, store):
        store.execute("CREATE TABLE orders (id integer PRIMARY KEY, n integer, body text)")
        store.execute("INSERT INTO orders (id) VALUES (1)")
        feed.send(ORDERS, "t", None, 5)
        [cause] = await feed.run()
        assert "Replay it once a row has come" in cause
        feed.send(ORDERS, "c", order(2), 6)
        await feed.run()
        await operate(
            "dead-letters", "replay", store.url, "--name=shop", f"--source={feed.url}", "--format=debezium"
        )
        assert (store.dead_letters("shop"), feed.rows()) == ([], [(2, 0, "a")])

    async def test_a_table_without_a_key_takes_inserts_once(self, feed):
        for op, lsn, sent_us in (
            ("r", 1, 0),
            ("r", 1, 0),
            ("c", 2, 0),
            ("c", 2, 40),
            ("c", 2, 9**8),
            ("d", 3, 0),
        ):
            feed.send(ORDERS, op, order(lsn), lsn, key=(), sent_us=sent_us)
        [cause] = await feed.run()
        assert ("routes=orders?key=id" in cause, feed.rows("id")) == (True, [(1,), (1,), (2,), (2,)])

    async def test_a_route_can_give_it_one(self, feed):
        for lsn, (op, id) in enumerate((("c", 1), ("c", 2), ("u", 1), ("d", 2)), 1):
            feed.send(ORDERS, op, order(id, lsn), lsn, key=())
        feed.send(ORDERS, "u", order(3), 5, key=(), before=order(1))
        [cause] = await feed.run(routes="orders?key=id")
        assert ("message.key.columns" in cause, feed.rows()) == (True, [(1, 3, "a")])

    @pytest.mark.parametrize("key", [("id", "n"), ("n",)])
    async def test_a_source_table_that_gets_another_key_merges_no_rows(self, feed, key):
        feed.send(ORDERS, "c", order(1, 1), 1)
        feed.send(ORDERS, "c", order(1, 2), 2, key=key)
        [cause] = await feed.run()
        assert (f"key is now {','.join(key)}" in cause, feed.rows()) == (True, [(1, 1, "a")])

    async def test_the_unwrapped_form(self, feed):
        for id in (1, 2):
            feed.raw(ORDERS, ORDERS.key(id=id), ORDERS.unwrapped(order(id)))
        await feed.run()
        feed.raw(ORDERS, ORDERS.key(id=1), None)
        assert (await feed.run(), feed.rows()) == ([], [(2, 0, "a")])

    async def test_unwrapped_repeats_without_the_time_of_their_commit_take_no_row_back(self, feed, store):
        flat = Table("orders", ID, field("n", "int16"), field("__op", "string"), field("__lsn", "int64"))

        def send(op, *lsns):
            for lsn in lsns:
                feed.raw(flat, flat.key(id=1), flat.unwrapped({"id": 1, "n": lsn, "__op": op, "__lsn": lsn}))

        for lsns in ((10, 20, 30), (20,)):
            send("u", *lsns)
            assert (await feed.run(), feed.rows()) == ([], [(1, 30)])
        send("r", 5)
        await stops(feed.url, store.url, SourceChanged, "started again", format="debezium", name="shop")

    async def test_without_schemas_it_needs_types(self, feed):
        feed.send(BARE, "c", {"id": 1, "day": 18263}, 1)
        [cause] = await feed.run()
        assert "value.converter.schemas.enable=true" in cause

    async def test_without_schemas_columns_give_them_and_doubts_are_refused(self, feed, store):
        columns = "id:integer,day:date,scan:bytes,total:decimal(12,2),at:local_timestamp"
        good = {"id": 1, "day": 18263, "scan": "AP8=", "total": "12.50", "at": "2020-01-02T03:04:05Z"}
        doubts = [
            {"total": "BOI=", "at": 1577934245000},
            {"total": "1250"},
            {"at": 1577934245678},
            {"new": "BOI="},
        ]
        for lsn, more in enumerate([{}, *doubts], 1):
            feed.send(BARE, "c", good | more | {"id": lsn}, lsn)
        settings = ["decimal.handling.mode", "from text", "time.precision.mode", "type of new"]
        causes = await feed.run(columns=columns)
        assert [setting in cause for setting, cause in zip(settings, causes, strict=True)] == [True] * 4
        [(first,)] = store.execute("SELECT id FROM headrace_dead_letters WHERE cause LIKE '%total%BOI=%'")
        columns = columns.replace("(12,2)", "(12,2) from base64") + " from epoch_ms"
        await operate(
            *("dead-letters", "replay", store.url, "--name=shop", f"--source={feed.url}", f"--id={first}"),
            *("--format=debezium", f"--columns={columns}"),
        )
        assert len(store.execute("SELECT DISTINCT CAST(at AS text) FROM orders")) == 1
        found = [
            (id, str(day), scan, str(total)) for id, day, scan, total in feed.rows("id, day, scan, total")
        ]
        assert found == [(id, "2020-01-02", b"\0\xff", "12.50") for id in (1, 2)]

    async def test_drop_reaches_into_a_document_and_where_follows_the_row(self, feed):
        table = Table("orders", ID, field("n", "int32"), field("doc", "string", "io.debezium.data.Json"))
        for lsn, (id, n) in enumerate(((1, 1), (2, 1), (2, 0)), 1):
            feed.send(table, "u", {"id": id, "n": n, "doc": '{"card": 4, "price": 1.5}'}, lsn)
        assert await feed.run(drop="doc.card", where="n > `0`") == []
        feed.send(table, "u", {"id": 1, "n": 1, "doc": UNAVAILABLE}, 4)
        [cause] = await feed.run(select="id,price=doc.price")
        assert "select needs field 'doc'" in cause
        assert [json.loads(text) for (text,) in feed.rows("CAST(doc AS text)")] == [{"price": 1.5}]

    async def test_a_transform_changes_the_rows_and_keeps_what_is_unchanged(self, feed):
        for lsn, (op, row) in enumerate(
            (("c", order(1)), ("u", order(1, 1, UNAVAILABLE)), ("c", order(2)), ("d", order(2))), 1
        ):
            feed.send(ORDERS, op, row, lsn)
        assert (await feed.run(transform=raise_n), feed.rows()) == ([], [(1, 101, "a")])

    async def test_a_history_has_each_change_once(self, feed):
        send_history(feed)
        feed.send(ORDERS, "d", order(1), 3)
        assert await feed.run(cdc="history") == []
        assert feed.rows("_lsn, _op, id, n, body, _unchanged IS NOT NULL") == [
            (1, "snapshot", 1, 0, "a", False),
            (2, "update", 1, 1, None, True),
            (3, "delete", 1, None, None, False),
            (4, "truncate", None, None, None, False),
        ]


def send_history(feed):
    for lsn, (op, row) in enumerate((("r", order(1)), ("u", order(1, 1, UNAVAILABLE)), ("d", order(1))), 1):
        feed.send(ORDERS, op, row, lsn)
    feed.raw(ORDERS, ORDERS.key(id=1), None)
    feed.send(ORDERS, "t", None, 4)
