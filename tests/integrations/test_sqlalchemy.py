"""A session's flush commits with the checkpoint. The integration tests run the same class on PostgreSQL."""

import asyncio
import contextlib
import json

import pytest
from sqlalchemy import CheckConstraint, create_engine, text
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import headrace
from headrace.testing import run_handler


class Base(DeclarativeBase):
    pass


class Bill(Base):
    __tablename__ = "bills"
    __table_args__ = (CheckConstraint("n >= 0"),)

    arrival: Mapped[int] = mapped_column(primary_key=True)
    n: Mapped[int]


def bill(batch, session):
    session.add_all(Bill(n=record.value["n"]) for record in batch)


def swallow(session):
    with contextlib.suppress(Exception):
        session.add(Bill(n=-1))
        session.flush()


def swallow_and_roll_back(session):
    swallow(session)
    session.rollback()


def end_in_sql(session):
    session.execute(text("ROLLBACK"))
    session.execute(text("INSERT INTO bills (n) VALUES (5)"))


ENDINGS = {
    "commit": lambda session: session.commit(),
    "rollback": lambda session: session.rollback(),
    "close": lambda session: session.close(),
    "begin": lambda session: session.begin(),
    "the connection's commit": lambda session: session.connection().commit(),
    "the connection's rollback": lambda session: session.connection().rollback(),
    "COMMIT": lambda session: session.execute(text("COMMIT")),
    "ROLLBACK": end_in_sql,
    "a swallowed error": swallow,
    "a swallowed error and a rollback": swallow_and_roll_back,
}


class TestSqlAlchemy:
    @pytest.fixture(params=["pysqlite", "aiosqlite"])
    def driver(self, request):
        return request.param

    @pytest.fixture(autouse=True)
    async def _shop(self, memory, store, driver):
        self.memory, self.store = memory, store
        self.url = store.url.replace(":", f"+{driver}:", 1)
        self.is_async = driver not in ("pysqlite", "psycopg")
        self.engines = []
        self.engine = self.make_engine()
        arrival = "INTEGER" if store.dialect == "sqlite" else "SERIAL"
        store.execute(f"CREATE TABLE bills (arrival {arrival} PRIMARY KEY, n INTEGER CHECK (n >= 0))")
        memory.create_topic("orders")
        yield
        for engine in self.engines:
            await engine.dispose() if isinstance(engine, AsyncEngine) else engine.dispose()

    def make_engine(self, **settings):
        self.engines.append((create_async_engine if self.is_async else create_engine)(self.url, **settings))
        return self.engines[-1]

    def suited(self, handler):
        async def on_the_loop(batch, session):
            await session.run_sync(lambda inner: handler(batch, inner))

        return on_the_loop if self.is_async else handler

    def ingest(self, handler, values=(), **options):
        self.memory.produce("orders", [json.dumps({"n": n}).encode() for n in values])
        options = {"name": "billing", "metastore": self.engine, "until_caught_up": True, **options}
        return headrace.Ingest(self.memory.url("orders"), handler, **options)

    async def consume(self, handler, values=(), **options):
        async with headrace.Service([self.ingest(handler, values, **options)]) as service:
            await service.wait()

    def bills(self):
        return [n for (n,) in self.store.execute("SELECT n FROM bills ORDER BY arrival")]

    async def test_the_flush_commits_with_the_checkpoint(self):
        await self.consume(self.suited(bill), range(5))
        await self.consume(self.suited(bill), [5], metastore=self.url)
        assert self.bills() == list(range(6))
        assert self.store.checkpoint("billing").positions == {"orders-0": (5,)}
        assert self.engine.pool.checkedout() == 0

    async def test_records_that_fail_at_the_flush_are_set_aside_and_can_be_replayed(self):
        await self.consume(self.suited(bill), [1, -1, 2, -2, 3], on_error="dead_letter")
        assert self.bills() == [1, 2, 3]
        ingest = self.ingest(self.suited(bill), transform=lambda value: {"n": value["n"] + 1})
        assert ["IntegrityError" in each.cause for each in await headrace.dead_letters(ingest)] == [
            True,
            True,
        ]
        assert await headrace.replay(ingest) == headrace.Replayed(cleared=1, rejected=1)
        assert self.bills() == [1, 2, 3, 0]

    @pytest.mark.parametrize("ending", ENDINGS.values(), ids=list(ENDINGS))
    async def test_it_cannot_end_the_transaction(self, ending):
        def handler(batch, session):
            bill(batch, session)
            session.flush()
            ending(session)

        with pytest.raises(headrace.HeadraceError, match="tried to end its transaction"):
            await self.consume(self.suited(handler), [1, 2], on_error="dead_letter")
        assert (self.bills(), self.store.checkpoint("billing").positions) == ([], {})

    async def test_it_can_go_on_after_an_error_in_a_savepoint(self):
        def handler(batch, session):
            for record in batch:
                with contextlib.suppress(Exception), session.begin_nested():
                    bill([record], session)

        await self.consume(self.suited(handler), [1, -1, 2])
        assert self.bills() == [1, 2]

    async def test_an_engine_in_autocommit_still_rolls_back(self):
        def handler(batch, session):
            bill(batch, session)
            session.flush()
            raise KeyError

        with pytest.raises(headrace.UserCodeError):
            await self.consume(
                self.suited(handler), [1], metastore=self.make_engine(isolation_level="AUTOCOMMIT")
            )
        assert self.bills() == []

    async def test_what_it_emits_is_relayed(self):
        def handler(batch, session):
            for record in batch:
                batch.emit(record.value)

        self.memory.create_topic("bills")
        await self.consume(self.suited(handler), [1, 2], emit=self.memory.url("bills"))
        assert [each.payload for each in self.memory.stored["bills"].logs[0].records] == [
            b'{"n":1}',
            b'{"n":2}',
        ]

    async def test_a_mistake_that_is_particular_to_its_kind_of_engine(self):
        async def forgetful(batch, session):
            session.execute(text("INSERT INTO bills (n) VALUES (1)"))

        error, match = (
            (headrace.UserCodeError, "missing `await`")
            if self.is_async
            else (headrace.ConfigError, "plain `def`")
        )
        with pytest.raises(error, match=match):
            await self.consume(forgetful, [1])

    async def test_an_engine_is_refused_for_other_processes(self):
        with pytest.raises(headrace.ConfigError, match="give its URL with the driver"):
            headrace.Service([self.ingest(self.suited(bill))], executor="processes")

    async def test_the_kit_runs_a_handler_on_the_engine(self):
        handled = await run_handler(
            self.suited(bill), [{"n": 1}, {"n": -1}], metastore=self.engine, on_error="dead_letter"
        )
        assert ([each.value for each in handled.rejected], self.bills()) == ([{"n": -1}], [1])


async def test_a_session_that_times_out_stores_nothing_of_that_call(memory, store):
    async def handler(batch, session):
        bill(batch, session)
        await session.flush()
        if any(record.value["n"] == 1 for record in batch):
            await asyncio.Future()

    store.execute("CREATE TABLE bills (arrival INTEGER PRIMARY KEY, n INTEGER)")
    memory.produce(topic := memory.create_topic(), [b'{"n": 0}', b'{"n": 1}'])
    metastore = store.url.replace(":", "+aiosqlite:", 1)
    options = {"handler_timeout": "1s", "on_error": "dead_letter", "until_caught_up": True}
    status = await headrace.consume(
        memory.url(topic), handler, name="billing", metastore=metastore, **options
    )
    assert (store.execute("SELECT n FROM bills"), status.dead_letters) == ([(0,)], 1)
