"""A handler's writes commit with the checkpoint. The integration tests run the same class on PostgreSQL."""

import asyncio
import contextlib

import pytest

import headrace
from tests.support import soon


def ended_by(statement):
    def handler(batch, connection):
        connection.execute("INSERT INTO bills VALUES (1)")
        statement(connection)
        connection.execute("INSERT INTO bills VALUES (2)")

    return handler


def in_with_block(connection):
    with connection:
        pass


ENDINGS = {
    "commit()": lambda connection: connection.commit(),
    "rollback()": lambda connection: connection.rollback(),
    "COMMIT": lambda connection: connection.execute("COMMIT"),
    "ROLLBACK": lambda connection: connection.execute("ROLLBACK"),
    "a script": lambda connection: getattr(connection, "executescript", connection.execute)("SELECT 1; END"),
    "with": in_with_block,
}


class TestHandlers:
    @pytest.fixture
    def consume(self, memory, store):
        store.execute("CREATE TABLE bills (n INTEGER UNIQUE)")
        memory.create_topic("orders")
        memory.produce("orders", [b'{"n": %d}' % n for n in range(10)])

        def consume(handler, **options):
            options = {"name": "billing", "metastore": store.url, "until_caught_up": True, **options}
            return headrace.consume(memory.url("orders"), handler, **options)

        return consume

    @pytest.fixture
    def bill(self, store):
        async def bill(batch, tx):
            rows = [(record.value["n"],) for record in batch]
            assert await tx.executemany(f"INSERT INTO bills VALUES ({store.mark})", rows) == len(rows)

        return bill

    def assert_untouched(self, store):
        assert (store.count("bills"), store.checkpoint("billing").positions) == (0, {})

    async def test_an_async_handler_reads_and_writes(self, consume, bill, store):
        async def handler(batch, tx):
            await bill(batch, tx)
            assert await tx.execute("DELETE FROM bills WHERE n % 2 = 1 AND n < 9") == 4
            assert await tx.fetch(f"SELECT count(*) FROM bills WHERE n > {store.mark}", [0]) == [(5,)]

        assert (await consume(handler)).records == 10
        assert store.execute("SELECT n FROM bills ORDER BY n") == [(0,), (2,), (4,), (6,), (8,), (9,)]
        assert (await consume(handler)).records == 0

    @pytest.mark.parametrize("how", ["never awaited", "left to a task"])
    async def test_a_forgotten_await_commits_nothing(self, consume, bill, store, how):
        async def handler(batch, tx):
            if how == "never awaited":
                tx.executemany(f"INSERT INTO bills VALUES ({store.mark})", [(1,)])
            else:
                asyncio.ensure_future(bill(batch, tx))  # noqa: RUF006

        with pytest.raises(headrace.UserCodeError, match="missing `await`"):
            await consume(handler)
        self.assert_untouched(store)

    async def test_a_mistake_that_the_driver_finds_is_no_outage(self, consume, store):
        def handler(batch, connection):
            connection.execute(f"INSERT INTO bills VALUES ({store.mark})", [object()])

        with pytest.raises(headrace.UserCodeError, match="ProgrammingError"):
            await consume(handler)

    async def test_a_plain_handler_gets_the_connection(self, consume, store):
        def handler(batch, connection):
            connection.execute(f"INSERT INTO bills VALUES ({store.mark})", [len(batch)])

        await consume(handler)
        assert store.execute("SELECT n FROM bills") == [(10,)]

    async def test_raising_rolls_back_and_stops(self, consume, bill, store, memory):
        async def handler(batch, tx):
            await bill(batch, tx)
            raise KeyError("price")

        with pytest.raises(headrace.UserCodeError, match=r"KeyError: 'price'.*orders-0 0") as caught:
            await consume(handler)
        assert isinstance(caught.value.__cause__, KeyError)
        self.assert_untouched(store)
        assert memory.backlog("orders", f"headrace-billing-{store.checkpoint('billing').epoch}") == 10

    @pytest.mark.parametrize("ending", ENDINGS.values(), ids=list(ENDINGS))
    async def test_it_cannot_end_the_transaction(self, consume, store, ending):
        with pytest.raises(headrace.HeadraceError, match="tried to end its transaction"):
            await consume(ended_by(ending))
        self.assert_untouched(store)

    async def test_a_swallowed_error_does_not_pass_for_a_commit(self, consume, bill, store):
        async def handler(batch, tx):
            await bill(batch, tx)
            with contextlib.suppress(Exception):
                await tx.execute(
                    f"INSERT {'OR ROLLBACK' * (store.dialect == 'sqlite')} INTO bills VALUES (1)"
                )
            with contextlib.suppress(Exception):
                await tx.execute("INSERT INTO bills VALUES (99)")

        with pytest.raises(headrace.HeadraceError, match="went on after"):
            await consume(handler)
        self.assert_untouched(store)

    async def test_one_that_only_returns_a_coroutine_is_refused(self, consume, bill, store):
        with pytest.raises(headrace.UserCodeError, match="returned a coroutine"):
            await consume(lambda batch, tx: bill(batch, tx))
        self.assert_untouched(store)

    async def test_tx_is_dead_after_its_handler(self, consume):
        kept = []

        async def handler(batch, tx):
            kept.append(tx)

        await consume(handler)
        with pytest.raises(headrace.HeadraceError, match="after its handler had returned"):
            await kept[0].execute("INSERT INTO bills VALUES (1)")

    async def test_unavailable_is_retried_with_the_same_ids(self, consume, bill, store):
        calls = []

        async def handler(batch, tx):
            calls.append([record.id for record in batch])
            await bill(batch, tx)
            if len(calls) < 3:
                raise headrace.Unavailable("the tax service is down")

        await consume(handler)
        assert calls[0] == calls[1] == calls[2]
        assert len(set(calls[0])) == store.count("bills") == 10

    async def test_a_unique_violation_from_an_overlap_gets_it_called_with_what_is_left(
        self, consume, bill, store, memory
    ):
        loop, calls = asyncio.get_running_loop(), []

        async def rival(batch, tx):
            await bill(batch, tx)

        def overtake(value):
            if not calls:
                calls.append("overtaken")
                asyncio.run_coroutine_threadsafe(consume(rival, subscription="rival"), loop).result()
                memory.produce("orders", [b'{"n": 10}'])
            return value

        async def handler(batch, tx):
            calls.append([record.value["n"] for record in batch])
            await bill(batch, tx)

        consuming = asyncio.create_task(consume(handler, transform=overtake, until_caught_up=False))
        await soon(lambda: store.count("bills") == 11)
        consuming.cancel()
        with pytest.raises(asyncio.CancelledError):
            await consuming
        assert calls == ["overtaken", list(range(10)), [10]]

    async def test_transforms_drop_split_and_reject(self, consume, store):
        seen = []

        def transform(value):
            if value["n"] == 3:
                raise headrace.Reject("three is unlucky")
            return {0: value, 1: [value, {"n": -1}]}.get(value["n"])

        status = await consume(lambda batch, tx: seen.extend(batch), transform=transform)
        assert [record.value["n"] for record in seen] == [0, 1, -1]
        assert len({record.id for record in seen}) == 3
        assert (status.records, status.rows, status.skipped, status.dead_letters) == (10, 3, 7, 1)
        [letter] = store.dead_letters("billing")
        assert (letter.payload, letter.position) == (b'{"n": 3}', (3,))
        assert "three is unlucky" in letter.cause

    async def test_one_that_outlasts_the_drain_is_cancelled_and_rolled_back(
        self, bill, consume, store, memory
    ):
        entered, cancelled = asyncio.Event(), asyncio.Event()

        async def handler(batch, tx):
            await bill(batch, tx)
            entered.set()
            try:
                await asyncio.Future()
            finally:
                cancelled.set()

        ingest = headrace.Ingest(
            memory.url("orders"), handler, name="billing", metastore=store.url, drain_timeout="50ms"
        )
        with pytest.raises(headrace.DrainFailed, match="still at work"):
            async with headrace.Service([ingest]):
                await entered.wait()
        assert cancelled.is_set()
        self.assert_untouched(store)
