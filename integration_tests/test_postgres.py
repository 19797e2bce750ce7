"""The contracts of the metastore and of handlers on PostgreSQL, and what only it can do wrong."""

import contextlib

import pytest

import headrace
from headrace.testing import MemoryBroker
from headrace_checkpoint import Metastore, Unavailable
from tests import test_handlers, test_metastore, test_replay


@pytest.fixture
def store(postgres_store):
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
