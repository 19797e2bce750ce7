"""A connection that stays open and passes nothing on, as against a statement that is only slow."""

import contextlib

import pytest

from headrace_checkpoint import Unavailable, client_name, open_database
from headrace_checkpoint.databases import postgres_stalls
from integration_tests.harness import proxied
from tests.support import eventually
from tests.support.servers.secured_postgres import PgBouncer

SILENCE_S = 1


@pytest.fixture
def store(postgres_store, monkeypatch):
    monkeypatch.setattr(postgres_stalls, "SILENCE_S", SILENCE_S)
    postgres_store.execute("CREATE TABLE keys (id INT PRIMARY KEY)")
    return postgres_store


@pytest.fixture
def link(store, postgres):
    with proxied(store, postgres) as (proxy, behind), connect(behind.url) as database:
        yield proxy, database


def connect(url):
    return contextlib.closing(open_database(url, client=client_name("events", "one-000")))


def insert(database):
    database.run("INSERT INTO keys VALUES (1)")


def copy_much(database):
    with database.connection.cursor().copy("COPY keys FROM STDIN") as copy:
        copy.write(b"2\n")
        yield
        for _ in range(32):
            copy.write(b"0" * (1 << 20))


@pytest.mark.parametrize("where", ["in a statement", "in COPY"])
def test_a_stall_is_an_outage_and_leaves_no_lock(link, store, where):
    proxy, database = link
    with pytest.raises(Unavailable, match="had stalled"), database.transaction():
        insert(database)
        for _ in copy_much(database) if where == "in COPY" else [None]:
            proxy.stall(new=False)
        database.rows("SELECT 1")
    with database.transaction():
        insert(database)
    assert store.count("keys") == 1


def test_a_stalled_commit_is_an_outage_and_may_have_happened(link, store):
    proxy, database = link
    proxy.stall_after_commit("INSERT")
    with pytest.raises(Unavailable, match="had stalled"), database.transaction():
        insert(database)
    eventually(lambda: store.count("keys") == 1)


def test_a_server_that_answers_nobody_is_an_outage(link):
    proxy, database = link
    with pytest.raises(Unavailable, match="had stalled"), database.transaction():
        proxy.stall()
        insert(database)


def test_a_role_that_may_end_no_session_still_reconnects(store, postgres):
    role = f"role_{store.url.rpartition('_')[2]}"
    store.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}'")
    store.execute("REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC")
    with connect(store.url.replace(f"//{postgres.user}:", f"//{role}:")) as database:
        with pytest.raises(Unavailable), database.transaction():
            database.interrupt()
            database.rows("SELECT 1")
        with database.transaction():
            assert database.rows("SELECT 1") == [(1,)]


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "through a pooler"])
def test_a_slow_statement_is_left_alone(store, postgres, pooled):
    with PgBouncer(postgres, {}) if pooled else contextlib.nullcontext(postgres) as server:
        url = store.url.replace(postgres.address, server.address)
        with connect(url) as database, database.transaction():
            database.rows("SELECT pg_sleep(?)", (3 * SILENCE_S,))
            insert(database)
    assert store.count("keys") == 1
