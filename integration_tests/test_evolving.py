"""Types that change, in PostgreSQL."""

import pytest

from headrace.testing import MemoryBroker
from tests.sinks.evolving import *  # noqa: F403
from tests.sinks.evolving import Route


@pytest.fixture
def route(postgres, postgres_store, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)  # No command holds it.
    with MemoryBroker() as memory:
        yield Route(memory, store=postgres_store)


async def test_a_large_table_is_not_rewritten(route, postgres_store, large):
    await route.send_raw(b'{"id": 0, "v": 1, "later": null, "ratio": 12.5}')
    before = postgres_store.execute("SELECT pg_relation_filenode('events')")
    await route.send_raw(b'{"id": 1, "later": 7, "ratio": 647083212.57442331}', b'{"id": 2, "v": 0.5}')
    assert postgres_store.execute("SELECT pg_relation_filenode('events')") == before
    assert postgres_store.execute("SELECT later, ratio FROM events WHERE id = 1") == [(7, 647083212.5744233)]
    assert len(route.causes()) == 1
