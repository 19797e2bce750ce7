"""The contracts of the metastore and of handlers on PostgreSQL, and what only it can do wrong."""

import contextlib
import subprocess

import pytest

import headrace
from headrace.testing import MemoryBroker
from headrace_checkpoint import Metastore, Unavailable, client_name
from tests.admin import test_acts, test_replay
from tests.checkpoint import test_metastore
from tests.formats.debezium import test_replicas
from tests.routing import test_tables as test_routed_tables
from tests.sinks import test_destinations, test_handlers
from tests.support import Store, catch_up, ids, send, soon, stops


@pytest.fixture
def store(postgres_store, postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)  # A printed command has none.
    return postgres_store


@pytest.fixture
def memory():
    with MemoryBroker() as broker:
        yield broker


class TestMetastore(test_metastore.TestMetastore):
    def test_commits_are_synchronous_whatever_the_database_says(self, store):
        store.execute(f"ALTER DATABASE {store.url.rpartition('/')[2]} SET synchronous_commit = off")
        with store.metastore() as metastore, metastore.database.transaction():
            assert metastore.database.rows("SHOW synchronous_commit") == [("on",)]


class TestActs(test_acts.TestActs):
    seeds = range(3)

    @pytest.fixture
    def clone(self, postgres):
        def clone(store):
            copy = Store(postgres.create_database())
            dump = subprocess.check_output(["pg_dump", store.url])
            subprocess.run(["psql", "--quiet", copy.url], input=dump, check=True, capture_output=True)
            return copy

        return clone


class TestReplicas(test_replicas.TestReplicas):
    pass


class TestRoutedTables(test_routed_tables.TestRoutedTables):
    async def test_only_the_template_chooses_a_schema(self, memory, source, store):
        store.execute("CREATE SCHEMA raw; CREATE SCHEMA secret; CREATE TYPE mood AS ENUM ('ok')")
        test_routed_tables.produce(memory, ["secret.users", "pg_class", "mood", "x" * 63])
        await catch_up(source, store.sink("{type}"))
        await catch_up(source, store.sink("raw.{type}"))
        query = "SELECT schemaname, count(*) FROM pg_tables WHERE tablename NOT LIKE 'headrace%' GROUP BY 1"
        counts = dict(store.execute(query))
        assert (counts["public"], counts["raw"], counts.get("secret")) == (4, 4, None)
        assert ids(store, f"raw.{'x' * 63}") == [3]


class TestTables(test_destinations.TestTables):
    async def test_a_schema_made_later_does_not_move_the_table(self, memory, source, store):
        await catch_up(source, store.sink("raw.orders"))
        store.execute("CREATE SCHEMA raw; CREATE TABLE raw.orders (id BIGINT)")
        send(memory, [20])
        await catch_up(source, store.sink("raw.orders"))
        assert (ids(store, '"raw.orders"'), ids(store, "raw.orders")) == (list(range(21)), [])

    async def test_an_unlogged_table_is_refused(self, source, store):
        store.execute("ALTER TABLE events SET UNLOGGED")
        await stops(source, store, headrace.ConfigError, "SET LOGGED")

    async def test_a_new_field_during_a_long_read_blocks_nobody_else(self, memory, source, store):
        with store.connect() as reader, store.connect() as other:
            reader.execute("BEGIN; SELECT * FROM events")
            memory.produce("events", [b'{"id": 20, "new": 1}'])
            async with headrace.Service([headrace.Ingest(source, store.sink())]) as service:
                # Behind a request that waits for the reader, it would never be answered.
                other.execute("SET lock_timeout = '3s'")

                def is_waiting():
                    other.execute("SELECT count(*) FROM events")
                    return "must be altered" in service.status()["events"].problems.get("retrying", "")

                await soon(is_waiting)
                reader.execute("COMMIT")
                await soon(lambda: store.count() == 21)

    async def test_text_that_the_encoding_lacks_is_a_dead_letter(self, memory, postgres, store):
        name = store.url.rpartition("/")[2]
        postgres.drop_database(store.url)
        postgres._execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
        source = memory.url(memory.create_topic("events"))
        payloads = ['{"id": "é"}', '{"id": "€"}', '{"€": 1}', '{"id": "a", "j": ["€"]}', "€", '{"id": "z"}']
        memory.produce("events", [payload.encode() for payload in payloads])
        status = await catch_up(source, store)
        assert {"z", "é"} <= {each for (each,) in store.execute("SELECT id FROM events")}
        assert status.rows + len(store.dead_letters()) == 6 and status.dead_letters >= 3


class TestReplay(test_replay.TestReplay):
    pass


class TestHandlers(test_handlers.TestHandlers):
    async def test_a_lost_connection_is_retried(self, consume, bill, store):
        calls = []

        async def handler(batch, tx):
            calls.append(len(batch))
            await bill(batch, tx)
            if len(calls) == 1:
                await tx.execute("SELECT pg_terminate_backend(pg_backend_pid())")

        await consume(handler)
        assert (calls, store.count("bills")) == ([10, 10], 10)

    async def test_batches_shrink_to_fit_a_statement_timeout(self, consume, bill, store, memory):
        store.execute(f"ALTER DATABASE {store.url.rpartition('/')[2]} SET statement_timeout = '1s'")
        memory.produce("orders", [b'{"n": %d}' % n for n in range(10, 3000)])
        sizes = []

        async def handler(batch, tx):
            sizes.append(len(batch))
            await tx.execute("SELECT pg_sleep(%s)", [len(batch) / 1500])
            await bill(batch, tx)

        await consume(handler)
        assert sum(sizes) > store.count("bills") == 3000

    async def test_a_savepoint_lets_it_go_on_after_an_error(self, consume, store):
        def handler(batch, connection):
            connection.execute("INSERT INTO bills VALUES (1)")
            with pytest.raises(Exception, match="unique"), connection.transaction():
                connection.execute("INSERT INTO bills VALUES (1)")

        await consume(handler)
        assert store.count("bills") == 1


async def test_a_commit_whose_answer_is_lost_is_not_repeated(store, memory, monkeypatch):
    publishing, lost = Metastore.publishing, []

    @contextlib.contextmanager
    def forgetful(metastore, *arguments):
        with publishing(metastore, *arguments):
            yield
        if not lost:
            lost.append(True)
            raise Unavailable("the connection broke after COMMIT was sent")

    monkeypatch.setattr(Metastore, "publishing", forgetful)
    memory.produce(memory.create_topic("events"), [b'{"id": 1}', b'{"id": 2}'])
    async with headrace.Service(
        [headrace.Ingest(memory.url("events"), store.url, until_caught_up=True)]
    ) as service:
        await service.wait()
    assert lost
    assert store.execute("SELECT id FROM events") == [(1,), (2,)]


async def test_a_drain_ends_though_the_database_hangs(store, memory, postgres):
    memory.produce(memory.create_topic("events"), [b'{"id": 1}'])
    try:
        async with headrace.Service([headrace.Ingest(memory.url("events"), store.url)]) as service:
            await soon(lambda: service.status()["events"].records == 1)
            postgres.pause()
    finally:
        postgres.resume()
    assert service.status()["events"].state == "stopped"


async def test_a_sink_that_holds_cuts_off_a_frozen_pipeline_too(store, memory, tmp_path, caplog):
    memory.produce(memory.create_topic("events"), [b'{"id": 1}'])
    ingest = headrace.Ingest(
        memory.url("events"), f"parquet:///{tmp_path}/events", metastore=store.url, until_caught_up=True
    )
    with contextlib.closing(Metastore(store.url, client=client_name("events", "frozen-000"))) as frozen:
        frozen.install()
        frozen.database.run("LOCK headrace_staged_files IN EXCLUSIVE MODE")
        async with headrace.Service([ingest]) as service:
            await service.wait()
    assert service.status()["events"].rows == 1
    assert "ended the transaction of pipeline frozen-000" in caplog.text
