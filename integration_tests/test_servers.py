import select
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from headrace.testing.servers import Kafka, ServerUnavailable
from headrace.testing.servers.cache import cached


@pytest.fixture(params=["kafka", "pulsar", "nats"])
def broker(request):
    return request.getfixturevalue(request.param)


def test_a_broker_keeps_its_data_across_a_kill(broker):
    topic = broker.create_topic(partitions=3)
    # One value a partition, since Pulsar counts a batch as one.
    broker.produce(topic, [b"a", b"b", None])
    broker.kill()
    try:
        assert not listening(broker.port)
    finally:
        broker.restart()
    assert broker.backlog(topic, "nobody") == 3
    broker.produce(topic, [b"d"], partition=2)
    assert broker.backlog(topic, "nobody") == 4


async def test_topics_come_and_go_while_an_event_loop_runs(broker):
    topic = broker.create_topic()
    broker.produce(topic, [b"a"])
    broker.add_partitions(topic, 2)
    broker.produce(topic, [b"b"], partition=1)
    assert topic in broker.topics()
    assert broker.backlog(topic, "nobody") == 2

    broker.delete_topic(topic)
    with pytest.raises(LookupError):
        broker.produce(topic, [b"c"])
    assert topic not in broker.topics()


def test_postgres_keeps_its_data_across_a_kill(postgres):
    url = postgres.create_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS value")
        postgres.kill()
        postgres.restart()
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT value, current_setting('fsync') FROM kept").fetchall() == [
            (7, "on")
        ]


def test_a_pause_freezes_open_connections_too(postgres):
    with psycopg.connect(postgres.create_database()) as connection:
        postgres.pause()
        try:
            connection.pgconn.send_query(b"SELECT 1")
            assert select.select([connection], [], [], 0.3)[0] == []
        finally:
            postgres.resume()
        assert select.select([connection], [], [], 30)[0] == [connection]
        connection.close()


def test_postgres_refuses_a_wrong_password(postgres):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres.create_database(), password="wrong")


LAUNCHER = """
import sys
from headrace.testing.servers import Postgres

with Postgres(backend="process") as server:
    print(server.create_database(), flush=True)
    sys.stdin.read()
"""


def test_a_server_does_not_outlive_a_killed_launcher():
    command = [sys.executable, "-c", LAUNCHER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as launcher:
        connection = psycopg.connect(launcher.stdout.readline().strip(), autocommit=True)
        port = connection.info.port
        data = Path(connection.execute("SHOW data_directory").fetchone()[0])
        launcher.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while data.parent.exists():
        assert time.monotonic() < deadline, "the server's directory was not removed"
        time.sleep(0.05)
    assert not listening(port)
    with connection, pytest.raises(psycopg.OperationalError):
        connection.execute("SELECT 1")


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ServerUnavailable, match="install Java"):
        Kafka(backend="process").start()


def test_a_failed_fetch_is_redone_once_however_many_ask(monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    fetches = []

    def fail(directory):
        (directory / "half").touch()
        raise ConnectionError

    def succeed(directory):
        fetches.append(directory)
        (directory / "whole").touch()

    with pytest.raises(ConnectionError):
        cached("thing", fail)
    with ThreadPoolExecutor(8) as pool:
        (directory,) = set(pool.map(cached, ["thing"] * 8, [succeed] * 8))
    assert [path.name for path in directory.iterdir()] == ["whole"]
    assert len(fetches) == 1


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
