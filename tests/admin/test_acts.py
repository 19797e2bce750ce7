"""Seeded sequences of an operator's acts. Each run stores every record once, or stops and stores nothing.

The integration tests run the same class on PostgreSQL.
"""

import inspect
import itertools
import random

import pytest

import headrace
from headrace.testing import MemoryBroker
from tests.support import Store, catch_up, ids, operate, reset, resolve, send


def as_is(record):
    return record


def refuse_sevens(record):
    if record["id"] % 7 == 0:
        raise headrace.Reject("a seven")
    return record


class Operator:
    """Knows only what is true of any right outcome: each id is in the table or the dead letters, once."""

    def __init__(self, broker, store, clone, chance):
        self.broker, self.store, self.clone, self.chance = broker, store, clone, chance
        self.source = broker.url(broker.create_topic("events", partitions=1 if broker.shared else 2))
        self.table = self.spelling = self.name = "events"
        self.transform, self.sent, self.backup = refuse_sevens, 0, None
        self.numbers = itertools.count()

    def options(self):
        return {"name": self.name, "transform": self.transform}

    def held(self, store):
        with store.metastore() as metastore:
            letters = [
                f.letter
                for name in metastore.dead_letters.ingests()
                for f in metastore.dead_letters.each(name)
            ]
        rows = ids(store, self.table) if store.count(self.table) else []
        return sorted(rows + [int(letter.payload[7:-1]) for letter in letters])

    async def run(self, store=None):
        """A stop must end in a command, which a trusting operator runs."""
        store = store or self.store
        self.sent += len(send(self.broker, range(self.sent, self.sent + 10)))
        for _ in range(3):
            before = self.held(store) if store.count("headrace_version") else []
            try:
                await catch_up(self.source, store.sink(self.spelling), **self.options())
            except headrace.HeadraceError as error:
                assert self.held(store) == before
                await resolve(error)
            else:
                assert self.held(store) == list(range(self.sent))
                return
        pytest.fail("its commands do not get it going")

    async def run_a_copy(self):
        await self.run(self.clone(self.store))

    async def move(self):
        self.store = self.clone(self.store)

    async def back_up(self):
        self.backup = self.clone(self.store), self.table, self.name

    async def restore(self):
        if self.backup:
            backup, self.table, self.name = self.backup
            self.store, self.spelling = self.clone(backup), self.table

    async def rename_the_ingest(self):
        self.name = f"ingest{next(self.numbers)}"

    async def rename_the_table(self):
        old, self.table = self.table, f"table{next(self.numbers)}"
        self.store.execute(f"ALTER TABLE {old} RENAME TO {self.table}")
        self.spelling = self.table

    async def respell(self):
        self.spelling = self.table.upper() if self.store.dialect == "sqlite" else f"public.{self.table}"

    async def drop(self):
        self.store.execute(f"DROP TABLE {self.table}")

    async def empty_and_reset(self):
        self.store.execute(f"DELETE FROM {self.table}")
        await reset(self.source, self.store, "earliest", self.name)
        if self.chance.random() < 0.5:
            await self.replay()

    async def replay(self):
        sink = self.store.sink(self.spelling)
        await headrace.replay(headrace.Ingest(self.source, sink, name=self.name, transform=as_is))

    async def change_the_transform(self):
        self.transform = as_is if self.transform is refuse_sevens else refuse_sevens

    async def change_the_start(self):
        self.source = f"{self.source.partition('?')[0]}?start=earliest"

    async def look(self):
        await operate("check", self.source, self.store.sink(self.spelling), f"--name={self.name}")


ACTS = [act for name, act in vars(Operator).items() if inspect.iscoroutinefunction(act) and name != "run"]


class TestActs:
    seeds = range(12)

    @pytest.fixture
    def clone(self, tmp_path):
        numbers = itertools.count()

        def clone(store):
            store.execute(f"VACUUM INTO '{(path := tmp_path / f'{next(numbers)}.db')}'")
            return Store(f"sqlite:///{path}")

        return clone

    def pytest_generate_tests(self, metafunc):
        metafunc.parametrize("seed", self.seeds)

    async def test_every_sequence_ends_exactly_once(self, store, clone, seed):
        chance = random.Random(seed)
        with MemoryBroker(shared=seed % 3 == 0) as broker:
            operator = Operator(broker, store, clone, chance)
            await operator.run()
            for act in chance.sample(ACTS, 8):
                print(act.__name__)
                await act(operator)
                await operator.run()
