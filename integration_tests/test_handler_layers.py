"""What handlers do on SQLite, on PostgreSQL."""

import asyncio

import pytest
from sqlalchemy import text

import headrace
from headrace.testing import MemoryBroker
from tests.integrations import test_sqlalchemy as on_sqlite
from tests.sinks import test_handler_failures as failures
from tests.support import soon


@pytest.fixture
def store(postgres_store):
    return postgres_store


@pytest.fixture
def memory():
    with MemoryBroker() as broker:
        yield broker


class TestFailures(failures.TestFailures):
    pass


class TestSqlAlchemy(on_sqlite.TestSqlAlchemy):
    @pytest.fixture(
        params=[
            *(pytest.param(name, marks=pytest.mark.long) for name in ("psycopg", "psycopg_async")),
            "asyncpg",
        ]
    )
    def driver(self, request):
        return request.param

    async def test_a_lost_connection_is_retried_and_blames_no_record(self):
        def handler(batch, session):
            on_sqlite.bill(batch, session)
            session.flush()
            calls.append(len(batch))
            if len(calls) == 1:
                session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))

        calls = []
        await self.consume(self.suited(handler), [1, 2], on_error="dead_letter")
        assert (calls, self.bills()) == ([2, 2], [1, 2])

    async def test_a_statement_that_hangs_is_cut_short(self):
        self.is_async = True

        def handler(batch, session):
            session.execute(text("SELECT pg_sleep(600)"))

        options = {"metastore": self.make_engine(), "handler_timeout": "200ms", "on_error": "dead_letter"}
        await self.consume(self.suited(handler), [1], **options)
        assert "handler_timeout" in self.store.dead_letters("billing")[0].cause

    async def test_the_engines_stricter_isolation_holds(self):
        def handler(batch, session):
            levels.append(session.scalar(text("SHOW transaction_isolation")))

        levels = []
        await self.consume(
            self.suited(handler), [1], metastore=self.make_engine(isolation_level="SERIALIZABLE")
        )
        assert set(levels) == {"serializable"}

    @pytest.mark.long
    async def test_a_database_that_restarts_is_waited_for(self, postgres):
        def handler(batch, session):
            on_sqlite.bill(batch, session)
            loop.call_soon_threadsafe(called.set)

        loop, called = asyncio.get_running_loop(), asyncio.Event()
        ingest = self.ingest(self.suited(handler), [1], until_caught_up=False, on_error="dead_letter")
        async with headrace.Service([ingest]):
            await called.wait()
            await asyncio.to_thread(postgres.kill)
            self.memory.produce("orders", [b'{"n": 2}'])
            await asyncio.to_thread(postgres.restart)
            await soon(lambda: len(self.bills()) >= 2)
        assert self.bills() == [1, 2]
