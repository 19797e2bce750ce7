"""The plugin on real servers, in a pytest of its own, and the back end for a given URL."""

import threading
import time

import psycopg
import pytest

from headrace.testing import Postgres, Pulsar, ServerUnavailable, Topic
from headrace.testing.servers.cache import cache_dir
from integration_tests.harness import record
from tests.support import catch_up

pytest_plugins = ["pytester"]

# Before pytester moves the home directory.
CACHE = cache_dir()
FAULTS = """
import psycopg
import pytest

@pytest.fixture
def service(headrace_nats_topic, headrace_postgres_url):
    yield
    # As a drain would need them.
    headrace_nats_topic.send([{"id": "last"}])
    psycopg.connect(headrace_postgres_url, connect_timeout=30).close()

@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_that_fails_with_its_servers_down(fault, service, headrace_nats_topic, headrace_postgres):
    assert headrace_nats_topic.broker.topics() == {headrace_nats_topic.name}
    getattr(headrace_nats_topic.broker, fault)()
    getattr(headrace_postgres, fault)()
    pytest.xfail()

@pytest.fixture
def broken(headrace_nats):
    headrace_nats.pause()
    pytest.skip()

def test_whose_fixture_leaves_a_fault(broken):
    pass

def test_that_stops_its_server(headrace_nats_topic):
    headrace_nats_topic.broker.stop()

def test_that_comes_after(headrace_nats, headrace_postgres_url):
    assert headrace_nats.topics() == set()
    with psycopg.connect(headrace_postgres_url) as connection:
        assert connection.execute("SELECT FROM pg_database WHERE datname ~ '^db_'").rowcount == 1
"""


def test_faults_are_healed_and_the_servers_are_reported_from_a_worker(pytester, monkeypatch):
    monkeypatch.setenv("HEADRACE_TEST_BACKEND", "process")
    monkeypatch.setenv("HEADRACE_CACHE", str(CACHE))
    pytester.makepyfile(FAULTS)
    result = pytester.runpytest_subprocess("-q", "--numprocesses=1")
    result.assert_outcomes(passed=2, xfailed=2, skipped=1)
    result.stdout.fnmatch_lines(
        ["headrace: Nats as a local process*", "headrace: Postgres as a local process*"]
    )


async def test_a_given_broker_is_used_and_never_disturbed(broker, sqlite_store, monkeypatch):
    variable = f"HEADRACE_TEST_{broker.scheme.upper()}_URL"
    options = {"admin_url": broker.admin_url} if broker.scheme == "pulsar" else {}
    monkeypatch.setenv(variable, broker.url(**options))
    with type(broker)(backend="url") as given:
        for fault in (given.kill, given.pause, given.restart):
            with pytest.raises(ServerUnavailable, match=f"{variable} names cannot be killed"):
                fault()
        topic = Topic(given)
        topic.send(record(n, 0) for n in range(50))
        await catch_up(topic.url, sqlite_store)
        topic.assert_exactly_once(lambda: sqlite_store.dicts("SELECT * FROM events"), timeout_s=0)
    assert topic.name in broker.topics()


def test_no_thread_of_pulsars_client_is_left_in_python_to_abort_the_exit(pulsar, monkeypatch):
    entered, left = threading.Event(), threading.Event()

    def linger(result, message_id):
        entered.set()
        for _ in range(20):  # Each time it needs the interpreter lock again.
            time.sleep(0.01)
        left.set()

    monkeypatch.setenv("HEADRACE_TEST_PULSAR_URL", pulsar.url(admin_url=pulsar.admin_url))
    with Pulsar(backend="url") as given:
        given.producer(given.create_topic(partitions=0)).send_async(b"last", linger)
        assert entered.wait(30)
    assert left.is_set()


def test_a_given_postgres_keeps_its_login_and_options(postgres, postgres_store, monkeypatch):
    role = f"role_{postgres.port}"
    postgres_store.execute(f"CREATE ROLE {role} LOGIN CREATEDB PASSWORD 'a/b@c d'")
    url = f"postgresql://{role}:a%2Fb%40c%20d@{postgres.address}/postgres?application_name=a%20b"
    monkeypatch.setenv("HEADRACE_TEST_POSTGRES_URL", url)
    with Postgres(backend="url") as given, psycopg.connect(fresh := given.create_database()) as connection:
        asked = connection.execute("SELECT current_user, current_setting('application_name')")
        assert asked.fetchone() == (role, "a b")
        connection.commit()
        given.drop_database(fresh)
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        psycopg.connect(fresh)
