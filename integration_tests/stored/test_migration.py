"""Bringing a metastore of format 1 to today's, beside what may be left of the first release."""

import shutil
import sqlite3
import time
from pathlib import Path

import psycopg
import pytest

from headrace_checkpoint.metastore.layout import VERSION
from tests.support import Store, operate

SAMPLE = Path(__file__).with_name("v1")
# What the first release runs in every publish, and whenever it loads a checkpoint.
OLD_STATEMENTS = ("UPDATE headrace_positions SET published_at = 1", "SELECT bits FROM headrace_sequences")


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return Store(f"sqlite:///{shutil.copy(SAMPLE / 'shop.db', tmp_path)}")
    return request.getfixturevalue("old_postgres")


@pytest.fixture
def old_postgres(postgres_store):
    postgres_store.execute((SAMPLE / "shop.sql").read_text())
    return postgres_store


def version(store):
    return store.execute("SELECT version FROM headrace_version")[0][0]


async def test_it_refuses_beside_a_live_runner_and_fences_a_frozen_one(store, capsys):
    for statement in OLD_STATEMENTS:
        store.execute(statement)
    store.execute(f"UPDATE headrace_heartbeats SET at = {time.time()}")
    await operate("status", store.url)
    await operate("migrate", store.url, status=2)
    assert "still runs 'orders'" in capsys.readouterr().err and version(store) == 1

    store.execute("UPDATE headrace_heartbeats SET at = at - 60")
    for _ in range(2):
        await operate("migrate", store.url)
    assert version(store) == VERSION
    for statement in OLD_STATEMENTS:
        with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedColumn)):
            store.execute(statement)


async def test_a_role_that_may_not_alter_tables_is_told_the_remedy_and_keeps_its_grants(old_postgres, capsys):
    store, role = old_postgres, f"clerk_{old_postgres.url.rpartition('/')[2]}"
    store.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'word'")
    store.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    url = f"postgresql://{role}:word@{store.url.partition('@')[2]}"
    await operate("migrate", url, status=2)
    assert "headrace migrate METASTORE` once as their owner" in capsys.readouterr().err
    await operate("migrate", store.url)
    await operate("migrate", url)
    await operate("checkpoint", "rename", url, "--name=orders", "--to=sales", "--yes")
