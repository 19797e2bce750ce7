"""One ingest into many tables. The integration tests run the same class on PostgreSQL."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

import headrace
from headrace import ConfigError, DestinationChanged
from headrace.contracts import Chunk
from headrace.ingest import plan_of
from headrace.monitoring.overview import overview
from headrace.pipeline.publisher import Publisher
from headrace_checkpoint import Busy
from tests.support import catch_up, ids, operate, resolve, send, stops

AWKWARD = [
    *("a", "A", "a.b", "a_b", "a/b", "..", "é", "e\u0301", "日本", 1, "1", True, "true", "a\0", " "),
    *('x"; DROP TABLE a; --', "%s", "{topic}", "x" * 70 + "1", "x" * 70 + "2", "ü" * 300),
    *("headrace_ingests", "sqlite_master", "pg_class", "a_pkey", "_headrace", ".headrace"),
]


def produce(memory, types, *, first=0, topic="events", **more):
    records = [{"id": first + number, "type": each} for number, each in enumerate(types)]
    memory.produce(topic, [json.dumps(record).encode() for record in records], **more)


def routes(store, name="events"):
    """The names, by the JSON of their values."""
    with store.metastore() as metastore:
        return {json.dumps(each["values"]): each["name"] for each in overview(metastore, name)["routes"]}


def chunk(records, partition="events-0", first=0):
    payloads = [json.dumps(record).encode() for record in records]
    positions = Chunk.consecutive(first, len(payloads))
    return Chunk(topic="events", partition=partition, positions=positions, payloads=payloads)


def command_in(letter):
    return shlex.split(letter.cause.partition("run: headrace ")[2])


def with_lines(order):
    return [{"type": "orders", "id": order["id"]}, *({"type": "lines", "id": n} for n in order["lines"])]


class TestRoutedTables:
    @pytest.fixture
    def source(self, memory):
        return memory.url(memory.create_topic("events"))

    async def test_each_topic_has_a_table_with_its_own_columns(self, memory, source, store):
        send(memory, range(3))
        memory.produce(memory.create_topic("shop.users"), [b'{"id": "ada", "age": 36}'])
        status = await catch_up(memory.url("events", "shop.users"), store.sink("{topic}"))
        assert (status.name, status.rows, ids(store)) == ("{topic}", 4, [0, 1, 2])
        assert store.dicts("SELECT * FROM shop_users") == [{"id": "ada", "age": 36}]

    async def test_no_two_values_share_a_table_even_after_the_checkpoint_is_deleted(
        self, memory, source, store
    ):
        options = {"name": "events", "drop": "type"}
        produce(memory, AWKWARD)
        await catch_up(source, store.sink("{type}"), **options)
        names = routes(store)
        await operate("checkpoint", "delete", store.url, "--name=events", f"--source={source}", "--yes")
        memory.delete_topic("events")
        produce(memory, reversed(AWKWARD), first=100, topic=memory.create_topic("events"))
        await catch_up(source, store.sink("{type}"), **options)
        assert (routes(store), names['["a"]'], names['["a.b"]']) == (names, "a", "a_b")
        for number, value in enumerate(AWKWARD):
            assert ids(store, f'"{names[json.dumps([value])]}"') == [number, 99 + len(AWKWARD) - number]

    async def test_placeholders_that_join_to_one_name_stay_apart(self, memory, source, store):
        memory.produce("events", [b'{"id":0,"a":"x_y","b":{"c":"z"}}', b'{"id":1,"a":"x","b":{"c":"y_z"}}'])
        await catch_up(source, store.sink("{a}_{b.c}"), name="events")
        assert [ids(store, name) for name in routes(store).values()] == [[0], [1]]

    async def test_a_record_without_a_route_is_a_dead_letter(self, memory, source, store):
        produce(memory, ["ok", None, "", 1.5, ["a"], "x" * 1001])
        memory.produce("events", [b"{}", b"[1]", b"{", None, b'{"type": "skipped", "id": -1}'])
        status = await catch_up(source, store.sink("ev_{type}"), name="events", where="id != `-1`")
        assert (status.rows, status.dead_letters, status.skipped) == (1, 9, 1)
        assert list(routes(store).values()) == ["ev_ok"]
        assert store.dead_letters()[0].cause == "it has no route: {type} is missing or null"

    async def test_max_tables_holds_across_restarts_and_a_replay_adds_the_rest(self, memory, source, store):
        for first, types in ((0, "ab"), (2, "cad")):
            produce(memory, types, first=first)
            await catch_up(source, store.sink("ev_{type}"), name="events", max_tables=2)
        assert (len(routes(store)), ids(store, "ev_a")) == (2, [0, 3])
        assert ["max_tables is 2" in letter.cause for letter in store.dead_letters()] == [True, True]
        await operate(*command_in(store.dead_letters()[0]), "--id=1")
        await operate("dead-letters", "replay", store.url, "--name=events", f"--source={source}")
        assert (ids(store, "ev_c"), ids(store, "ev_d"), store.dead_letters()) == ([2], [4], [])

    async def test_racing_pipelines_agree_on_names_and_store_each_record_once(self, memory, source, store):
        options = {"name": "events", "max_tables": 12}
        await catch_up(source, store.sink("ev_{type}"), **options)
        plan = plan_of(headrace.Ingest(source, store.sink("ev_{type}"), **options))
        types = [f"t{separator}{n}" for n in range(5) for separator in "._/"]

        def publish(number):
            with (
                closing(plan.metastore(f"p{number}")) as metastore,
                closing(plan.open_writer(metastore)) as w,
            ):
                (publisher := Publisher("events", metastore, w, ordered=True)).restart()
                # Two read the same partition, and the third meets the values in the opposite order.
                part, order = (0, types) if number < 2 else (1, types[::-1])
                for turn in range(3):
                    first = len(types) * turn
                    records = [{"id": 100 * part + first + n, "type": t} for n, t in enumerate(order)]
                    while True:
                        with suppress(Busy):
                            publisher.publish([chunk(records, f"events-{part}", first)])
                            break

        with ThreadPoolExecutor() as pool:
            list(pool.map(publish, range(3)))
        names = routes(store)
        assert len(names) == 12
        for values, name in names.items():
            query = f"SELECT type, count(*), count(DISTINCT id) FROM {name} GROUP BY 1"
            assert store.execute(query) == [(*json.loads(values), 6, 6)]
        assert len(store.dead_letters()) == 3 * 6

    async def test_a_table_that_fails_takes_the_others_rows_with_it(self, source, store):
        await catch_up(source, store.sink("{type}"), name="events")
        plan = plan_of(headrace.Ingest(source, store.sink("{type}"), name="events"))
        with closing(plan.metastore("p")) as metastore, closing(plan.open_writer(metastore)) as writer:
            (publisher := Publisher("events", metastore, writer, ordered=True)).restart()
            records = [{"id": 0, "type": "a"}, {"id": 1, "type": "b"}]
            publisher.publish([chunk(records)])
            store.execute("DROP TABLE b")
            with pytest.raises(DestinationChanged, match="'b'"):
                for _ in range(2):
                    with suppress(Busy):
                        publisher.publish([chunk(records, first=2)])
        assert (ids(store, "a"), store.checkpoint().position("events-0")) == ([0], (1,))

    async def test_a_record_for_several_tables_is_in_all_or_none(self, memory, source, store):
        store.execute("CREATE TABLE lines (type TEXT, id BIGINT CHECK (id > 0))")
        orders = [{"id": 1, "lines": [10, 11]}, {"id": 2, "lines": [20, -1]}, {"id": 3, "lines": [30]}]
        memory.produce("events", [json.dumps(order).encode() for order in orders])
        calls = []

        def transform(order):
            calls.append(order["id"])
            return with_lines(order)

        status = await catch_up(source, store.sink("{type}"), transform=transform, routes={"lines": {}})
        assert (ids(store, "orders"), ids(store, "lines")) == ([1, 3], [10, 11, 30])
        assert (calls, status.dead_letters) == ([1, 2, 3], 1)

    async def test_a_bare_field_names_an_existing_table_only_with_consent(self, memory, source, store):
        for table in ("users", "ev_users"):
            store.execute(f"CREATE TABLE {table} (id BIGINT, type TEXT)")
        produce(memory, ["users", "new"])
        await catch_up(source, store.sink("ev_{type}"))
        await catch_up(source, store.sink("{type}"), name="events")
        assert [ids(store, table) for table in ("ev_users", "users", "new")] == [[0], [], [1]]
        await operate(*command_in(*store.dead_letters()))
        assert ids(store, "users") == [0]

    async def test_an_array_is_taken_apart(self, memory, source, store):
        memory.produce("events", [b'{"type":"a","id":0}', b'[{"type":"a","id":1},{"type":"b","id":2}]'])
        await catch_up(source, store.sink("{type}"))
        assert (ids(store, "a"), ids(store, "b")) == ([0, 1], [2])

    async def test_a_tombstone_finds_its_keyed_table(self, memory, source, store):
        options = {"name": "events", "routes": {"*": {"key": "id"}, "word": {"key": "word"}}}
        produce(memory, ["a", "b", "b", "word"], keys=[b"0", b"1", b"2", b"w"])
        await catch_up(source, store.sink("{type}"), **options)
        memory.produce("events", [None] * 3, keys=[b"1", b"w", b"0"])
        produce(memory, ["a"], keys=[b"0"])
        status = await catch_up(source, store.sink("{type}"), **options)
        assert [ids(store, name) for name in ("a", "b", "word")] == [[0], [2], []]
        assert (status.tombstones, status.dead_letters) == (3, 0)
        await stops(source, store.sink("{type}"), ConfigError, "the route 'a'", name="events")

    async def test_the_command_in_a_dead_letter_widens_only_its_route(self, memory, source, store):
        memory.produce("events", [b'{"type":"a","n":1,"x":1}', b'{"type":"b","m":1}'] * 2)
        memory.produce("events", [b'{"type":"a","n":{"k":1},"x":1}', b'{"type":"b","m":{"k":1}}'])
        flags = ["--routes=a?drop=x", '--routes={"b": {"columns": {"z": "text"}}}', "--columns=type:text"]
        await operate(
            "run",
            source,
            store.sink("{type}"),
            "--name=events",
            "--until-caught-up",
            "--executor=tasks",
            *flags,
        )
        for letter in store.dead_letters():
            await operate(*command_in(letter))
        assert [sorted(row) for row in store.dicts("SELECT * FROM a")] == [["n", "type"]] * 3
        assert [sorted(row) for row in store.dicts("SELECT * FROM b")] == [["m", "type", "z"]] * 3

    @pytest.mark.parametrize("choice", ["go on", "fill again"])
    async def test_a_dropped_table_stops_it_though_it_gets_no_records(self, memory, source, store, choice):
        produce(memory, "ab")
        await catch_up(source, store.sink("{type}"))
        store.execute("DROP TABLE b")
        produce(memory, "a", first=2)
        error = await stops(source, store.sink("{type}"), DestinationChanged, "'b' .* dropped or renamed")
        await resolve(error if choice == "fill again" else str(error).splitlines()[-3])
        await catch_up(source, store.sink("{type}"))
        produce(memory, "b", first=3)
        await catch_up(source, store.sink("{type}"))
        assert ids(store, "b") == ([1, 3] if choice == "fill again" else [3])

    async def test_no_other_ingest_repeats_a_routes_records(self, memory, source, store):
        send(memory, range(2))
        await catch_up(source, store.sink("{topic}"), name="all")
        await stops(source, store.sink("{topic}"), ConfigError, "what the ingest 'all' has put", name="again")
        await stops(source, store, ConfigError, "what the ingest 'all' has put")
        await stops(source, store, ConfigError, "another destination", name="all")
        await catch_up(source, store.sink("old_events"))
        await stops(source, store.sink("old_{topic}"), ConfigError, "what the ingest 'old_events' has put")
        assert ids(store) == ids(store, "old_events") == [0, 1]

    async def test_check_and_peek_show_routes_and_make_none(self, memory, source, store, capsys):
        produce(memory, ["a.b", "a_b", None])
        await operate("check", source, store.sink("ev_{type}"), "--json")
        found = json.loads(capsys.readouterr().out)
        await operate("peek", source, store.sink("ev_{type}"), "--json")
        peeked = [json.loads(line).get("routes") for line in capsys.readouterr().out.splitlines()]
        with store.metastore() as metastore:
            assert not metastore.is_installed()
        await catch_up(source, store.sink("ev_{type}"), name="events")
        names = list(routes(store).values())
        assert peeked == [names[:1], names[1:], None]
        assert [c["name"] for c in found["columns"]] == [f"{n}.{c}" for n in names for c in ("id", "type")]
        assert len(found["rejected"]) == 1
        await operate("status", store.url)
        assert '"a.b"' in capsys.readouterr().out
