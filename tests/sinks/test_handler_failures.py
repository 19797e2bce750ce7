"""Models, bad records, retries and time-outs. The integration tests run the same class on PostgreSQL."""

import asyncio
import dataclasses
import json
import threading
from datetime import date

import msgspec
import pydantic
import pytest

import headrace
from headrace import Retry
from tests.support import operate, resolve, soon

TEN = list(range(10))


class PydanticOrder(pydantic.BaseModel):
    n: int
    day: date


@dataclasses.dataclass
class DataclassOrder:
    n: int
    day: date


class StructOrder(msgspec.Struct):
    n: int
    day: date


def numbers(batch):
    return [record.value["n"] for record in batch]


class TestFailures:
    @pytest.fixture(autouse=True)
    def _shop(self, memory, store):
        self.memory, self.store = memory, store
        arrival = "INTEGER PRIMARY KEY" if store.dialect == "sqlite" else "BIGSERIAL"
        store.execute(f"CREATE TABLE bills (arrival {arrival}, n INTEGER CHECK (n >= 0))")
        memory.create_topic("orders")

    def send(self, values):
        values = (value if isinstance(value, dict) else {"n": value} for value in values)
        self.memory.produce("orders", [json.dumps(value).encode() for value in values])

    def ingest(self, handler, **options):
        return headrace.Ingest(
            self.memory.url("orders"), handler, name="billing", metastore=self.store.url, **options
        )

    async def consume(self, handler, **options):
        async with headrace.Service([self.ingest(handler, until_caught_up=True, **options)]) as service:
            await service.wait()
        return service.status()["billing"]

    async def bill(self, batch, tx):
        await tx.executemany(f"INSERT INTO bills (n) VALUES ({self.store.mark})", list(zip(numbers(batch))))

    def failing(self, *bad, error=KeyError):
        async def handler(batch, tx):
            for record in batch:
                await self.bill([record], tx)
                if record.value["n"] in bad:
                    raise error("price")

        return handler

    def bills(self):
        return [n for (n,) in self.store.execute("SELECT n FROM bills ORDER BY arrival")]

    def letters(self):
        return {
            json.loads(letter.payload)["n"]: letter.cause for letter in self.store.dead_letters("billing")
        }

    @pytest.mark.parametrize("model", [PydanticOrder, DataclassOrder, StructOrder])
    async def test_a_value_that_does_not_validate_is_a_letter_with_its_field(self, model):
        self.send([{"n": 1, "day": "2026-01-31"}, {"n": 2, "day": "soon"}])
        seen = []
        await self.consume(lambda batch, connection: seen.extend(batch), model=model)
        assert [record.value for record in seen] == [model(n=1, day=date(2026, 1, 31))]
        assert f"not a valid {model.__name__}" in self.letters()[2]
        assert "day" in self.letters()[2]

    @pytest.mark.parametrize(("model", "values"), [(StructOrder, []), (StructOrder | None, [None])])
    async def test_a_tombstone_needs_a_model_that_may_be_none(self, model, values):
        self.memory.produce("orders", [None], keys=[b"7"])
        seen = []
        status = await self.consume(lambda batch, connection: seen.extend(batch), model=model)
        assert ([record.value for record in seen], status.dead_letters) == (values, 1 - len(values))

    async def test_a_rejected_record_is_a_letter_in_the_same_transaction(self):
        async def handler(batch, tx):
            batch.reject(batch[3], "unlucky")
            await self.bill([record for record in batch if record is not batch[3]], tx)
            if not calls:
                calls.append(1)
                raise headrace.Unavailable

        calls = []
        self.send(TEN)
        status = await self.consume(handler)
        assert (status.rows, status.dead_letters, status.skipped) == (9, 1, 0)
        assert (self.letters(), self.bills()) == ({3: "unlucky"}, [0, 1, 2, 4, 5, 6, 7, 8, 9])

    async def test_rejecting_one_value_of_a_record_stores_none_of_its_values(self):
        async def handler(batch, tx):
            for record in batch:
                batch.reject(record, "unlucky") if record.value["n"] == 101 else await self.bill([record], tx)

        self.send([0, 1, 2])
        await self.consume(handler, transform=lambda value: [value, {"n": value["n"] + 100}])
        assert (self.letters(), self.bills()) == ({1: "unlucky"}, [0, 100, 2, 102])

    async def test_records_that_raise_are_set_aside_and_the_rest_stored_in_order(self):
        self.send(range(600))
        await self.consume(self.failing(0, 77, 78, 599), on_error="dead_letter")
        assert self.letters() == dict.fromkeys((0, 77, 78, 599), "the handler raised KeyError: 'price'")
        assert self.bills() == [n for n in range(600) if n not in (0, 77, 78, 599)]

    async def test_so_are_those_that_the_database_refuses(self):
        self.send([1, -1, 2, 3, -2, 4])
        await self.consume(self.bill, on_error="dead_letter")
        assert (list(self.letters()), self.bills()) == ([-1, -2], [1, 2, 3, 4])

    async def test_so_are_those_whose_refusal_ends_the_transaction_or_waits_for_its_commit(self):
        if self.store.dialect == "sqlite":
            self.store.execute("CREATE TABLE once (n INTEGER UNIQUE ON CONFLICT ROLLBACK)")
        else:
            self.store.execute("CREATE TABLE once (n INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)")

        async def handler(batch, tx):
            await self.bill(batch, tx)
            await tx.executemany(
                f"INSERT INTO once VALUES ({self.store.mark})", [(n % 7,) for n in numbers(batch)]
            )

        self.send(range(9))
        await self.consume(handler, on_error="dead_letter")
        assert (list(self.letters()), self.bills()) == ([7, 8], list(range(7)))

    async def test_the_search_is_not_misled_by_a_handler_that_changes_its_values(self):
        async def handler(batch, tx):
            for record in batch:
                record.value["n"] *= 10
            await self.failing(50)(batch, tx)

        self.send(TEN)
        await self.consume(handler, on_error="dead_letter")
        assert self.bills() == [10 * n for n in TEN if n != 5]

    @pytest.mark.parametrize(("bad", "stops"), [(99, False), (100, True)])
    async def test_a_hundred_failures_in_a_row_stop_it(self, bad, stops):
        self.send(range(300))
        consuming = self.consume(self.failing(*range(bad)), on_error="dead_letter", max_batch_records=30)
        if stops:
            with pytest.raises(headrace.UserCodeError, match="100 records in a row failed"):
                await consuming
        else:
            assert (await consuming).dead_letters == bad

    async def test_a_stop_names_the_record_and_its_command_sets_only_that_aside(self, monkeypatch):
        monkeypatch.setenv("PGPASSWORD", headrace.Url.parse(self.store.url).password or "")  # It prints none.
        self.send(TEN)
        with pytest.raises(
            headrace.UserCodeError, match="KeyError: 'price', on the record at orders-0 6"
        ) as caught:
            await self.consume(self.failing(6))
        assert self.bills() == []
        await resolve(caught.value)
        status = await self.consume(self.failing(6))
        assert (list(self.letters()), self.bills()) == ([6], [n for n in TEN if n != 6])
        assert (status.records, status.dead_letters) == (10, 1)
        await operate("checkpoint", "show", self.store.url)
        await operate(
            "dead-letters",
            "add",
            self.store.url,
            "--name=billing",
            "--partition=orders-0",
            "--position=2",
            "--yes",
            status=2,
        )

    async def test_an_error_of_no_single_record_still_stops_it(self):
        async def handler(batch, tx):
            await self.bill(batch, tx)
            assert len(batch) < 10

        self.send(TEN)
        with pytest.raises(headrace.UserCodeError, match="no single record"):
            await self.consume(handler)
        assert self.bills() == []

    @pytest.mark.parametrize(
        "error",
        [TimeoutError(), ExceptionGroup("", [TimeoutError(), ExceptionGroup("", [headrace.Unavailable()])])],
    )
    async def test_a_passing_error_is_retried(self, error):
        async def handler(batch, tx):
            await self.bill(batch, tx)
            calls.append(len(batch))
            if len(calls) < 3:
                raise error

        calls = []
        self.send(TEN)
        await self.consume(handler, retry=Retry(TimeoutError, attempts=3, delay="1ms"))
        assert (calls, self.bills()) == ([10, 10, 10], TEN)

    async def test_a_group_with_another_error_in_it_is_not_passing(self):
        self.send(TEN)
        handler = self.failing(4, error=lambda text: ExceptionGroup(text, [KeyError(text), TimeoutError()]))
        await self.consume(handler, on_error="dead_letter", retry=Retry(TimeoutError, attempts="unlimited"))
        assert self.letters() == {4: "the handler raised KeyError: 'price'"}

    async def test_after_its_attempts_it_stops_even_if_other_errors_are_set_aside(self):
        self.send(TEN)
        with pytest.raises(headrace.UserCodeError, match="TimeoutError: price, in 2 attempts"):
            await self.consume(
                self.failing(4, error=TimeoutError),
                on_error="dead_letter",
                retry="on=TimeoutError,attempts=2,delay=1ms",
            )
        assert (self.letters(), self.bills()) == ({}, [])

    async def test_or_sets_aside_the_records_that_still_fail(self):
        self.send(TEN)
        retry = Retry(TimeoutError, attempts=2, delay="1ms", then="dead_letter")
        await self.consume(self.failing(4, 8, error=TimeoutError), retry=retry)
        assert self.letters() == dict.fromkeys(
            (4, 8), "the handler raised TimeoutError: price, in 2 attempts"
        )
        assert self.bills() == [0, 1, 2, 3, 5, 6, 7, 9]

    async def test_the_policy_holds_in_a_transform(self):
        errors = {
            1: [TimeoutError()],
            2: [TimeoutError()] * 9,
            3: [KeyError("x")] * 9,
            4: [headrace.Unavailable()] * 4,
        }

        def transform(value):
            if left := errors.get(n := value.pop("n")):
                raise left.pop()
            return {"n": n}

        self.send(range(6))
        errors[2] *= 3
        retry = Retry(TimeoutError, attempts=2, delay="1ms", then="dead_letter")
        await self.consume(self.bill, transform=transform, retry=retry, on_error="dead_letter")
        assert self.bills() == [0, 1, 4, 5]
        assert self.letters() == {
            2: "the transform raised TimeoutError, in 2 attempts",
            3: "the transform raised KeyError: 'x'",
        }

    async def test_a_transform_that_always_fails_stops_it(self):
        self.send(TEN)
        with pytest.raises(headrace.UserCodeError, match="5 in a row, the last KeyError"):
            await self.consume(
                self.bill, transform=lambda value: value["x"], on_error="dead_letter", max_failures=5
            )

    async def test_a_statement_that_hangs_is_cut_short(self):
        async def handler(batch, tx):
            await tx.fetch(
                "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT max(n) FROM up"
                if self.store.dialect == "sqlite"
                else "SELECT pg_sleep(600)"
            )

        self.send([1])
        await self.consume(handler, handler_timeout="200ms", on_error="dead_letter")
        assert "handler_timeout" in self.letters()[1]

    async def test_a_record_that_hangs_the_handler_is_set_aside(self):
        async def handler(batch, tx):
            await self.bill(batch, tx)
            if 1 in numbers(batch):
                await asyncio.Future()

        self.send(range(3))
        await self.consume(handler, handler_timeout="1s", on_error="dead_letter")
        assert self.bills() == [0, 2]
        assert "handler_timeout" in self.letters()[1]

    async def test_a_plain_handler_that_hangs_stops_the_ingest(self):
        released = threading.Event()
        self.send(TEN)
        try:
            with pytest.raises(headrace.UserCodeError, match="cannot be cancelled"):
                await self.consume(lambda batch, connection: released.wait(), handler_timeout="10ms")
        finally:
            released.set()
        assert self.store.checkpoint("billing").positions == {}

    async def test_max_batch_records_bounds_each_transaction(self):
        self.send(TEN)
        with pytest.raises(headrace.UserCodeError):
            await self.consume(self.failing(9), max_batch_records=4)
        assert self.bills() == TEN[:8]

    async def test_in_a_replay_one_that_raises_blocks_no_other(self):
        self.send(TEN)
        await self.consume(self.failing(2, 4, 6), on_error="dead_letter")
        ingest = self.ingest(self.failing(2, error=ValueError))
        two, four, six = await headrace.dead_letters(ingest)
        assert (two.position, two.payload) == ((2,), b'{"n": 2}')
        assert await headrace.dead_letters(ingest, after=two.id, limit=1) == [four]
        assert await headrace.replay(ingest, ids=[two.id, six.id]) == headrace.Replayed(cleared=1, rejected=1)
        assert self.letters() == {
            2: "the handler raised ValueError: price",
            4: "the handler raised KeyError: 'price'",
        }
        assert self.bills() == [0, 1, 3, 5, 7, 8, 9, 6]

    async def test_a_paused_ingest_reads_nothing_until_it_is_resumed(self):
        async with headrace.Service([self.ingest(self.bill)]) as service:
            waiting = asyncio.create_task(service.wait())
            self.send([1])
            await soon(self.bills)
            await service.pause("billing")
            self.send([2])
            status = service.status()["billing"]
            assert (status.state, status.pipelines, service.health().is_ready) == ("paused", 0, True)
            await service.resume("billing")
            await soon(lambda: self.bills() == [1, 2])
            await service.pause("billing")
            assert not waiting.done()
        await waiting
        assert service.status()["billing"].records == 2
