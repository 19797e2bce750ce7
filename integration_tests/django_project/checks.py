"""Run as a program, since Django's settings belong to a whole process. It fails on an assertion."""

import asyncio
import contextlib
import os
from functools import partial

import django
import pytest
from django.db import transaction

import headrace
from headrace.testing import MemoryBroker
from tests.support import Store, send

django.setup()
from integration_tests.django_project.models import Event  # noqa: E402

store, committed = Store(os.environ["DATABASE"]), []
store.execute("CREATE UNIQUE INDEX once ON events (id)")


def keep(batch, connection):
    for record in batch:
        Event.objects.create(id=record.value["id"])
        transaction.on_commit(lambda record=record: committed.append(record.value["id"]))


def swallow(connection):
    with contextlib.suppress(Exception):
        Event.objects.create(id=1)


def ended_by(ending, batch, connection):
    keep(batch, connection)
    ending(connection)


def in_sql(statement):
    return lambda connection: connection.cursor().execute(statement)


def consume(name, handler, ids):
    with MemoryBroker() as memory:
        memory.create_topic("events")
        send(memory, ids)
        options = {"metastore": "django://default", "on_error": "dead_letter", "until_caught_up": True}
        return asyncio.run(headrace.consume(memory.url("events"), handler, name=name, **options))


assert consume("good", keep, [1, 2, 1, 3]).dead_letters == 1
assert store.execute("SELECT id FROM events ORDER BY arrival") == [(1,), (2,), (3,)]
assert committed == [1, 2, 3], committed

ENDINGS = {
    "commit": lambda connection: transaction.commit(),
    "rollback": lambda connection: transaction.rollback(),
    "set_rollback": lambda connection: transaction.set_rollback(True),
    "COMMIT": in_sql("COMMIT"),
    "ROLLBACK": in_sql("ROLLBACK"),
    "swallow": swallow,
}
for name, ending in ENDINGS.items():
    print(name)
    with pytest.raises(headrace.HeadraceError, match="tried to end its transaction"):
        consume(
            name,
            partial(ended_by, ending),
            [9],
        )
    assert (store.count(), store.checkpoint(name).positions, committed) == (3, {}, [1, 2, 3])


def cut_off_once(batch, connection):
    keep(batch, connection)
    calls.append(len(batch))
    if len(calls) == 1:
        in_sql("SELECT pg_terminate_backend(pg_backend_pid())")(connection)


if store.dialect == "postgresql":
    calls = []
    assert consume("cut off", cut_off_once, [4, 5]).dead_letters == 0
    assert (calls, committed) == ([2, 2], [1, 2, 3, 4, 5])


async def on_another_connection(batch, connection):
    pass


with pytest.raises(headrace.ConfigError, match="plain `def`"):
    consume("async", on_another_connection, [])
