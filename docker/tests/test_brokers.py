"""The connector contract, the fault controls and a short fault run, with every server in a container."""

import contextlib
import socket

import pytest

import docker
from headrace.testing import Nats, ServerUnavailable
from integration_tests import test_conformance
from integration_tests.harness import Feed, create_table
from tests.support import Store


class TestBrokers(test_conformance.TestBrokers):
    pass


def test_faults_lose_and_repeat_nothing(broker, headrace_postgres, headrace_postgres_url, command):
    feed, store = Feed(broker), Store(headrace_postgres_url)
    create_table(store)

    def start():
        return command("run", feed.url(), store.sink(), "--pipelines", 2, "--executor", "tasks")

    runner = start()
    for server, fault in [
        (broker, "kill"),
        (headrace_postgres, "kill"),
        (broker, "pause"),
        (headrace_postgres, "pause"),
    ]:
        feed.send(1000)
        runner.until(lambda: store.count() >= len(feed.sent))
        feed.send(5000)  # On their way when it strikes.
        getattr(server, fault)()
        if server is not broker:
            feed.send(1000)
        server.heal()
    feed.send(5000)
    runner.kill()
    feed.send(1000)  # The dead runner may have stored all the rest, and the next must prove itself.
    runner = start()
    runner.until(lambda: store.count() >= len(feed.sent) and feed.backlog(store) == 0, timeout_s=120)
    runner.drain()
    feed.audit(store).check()


@pytest.fixture
def engine():
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.mark.xdist_group("nats")
def test_the_controls_act_on_the_container_and_keep_its_data(engine):
    def containers():
        every = engine.api.containers(all=True)
        return [each["Id"] for each in every if f"--port {nats.port}" in each["Command"]]

    def state():
        container.reload()
        return container.status, container.attrs["State"]["ExitCode"]

    with Nats() as nats:
        (container,) = map(engine.containers.get, containers())
        assert container.ports[f"{nats.port}/tcp"] == [{"HostIp": "127.0.0.1", "HostPort": str(nats.port)}]
        nats.produce(topic := nats.create_topic(), [b"a", b"b"])

        nats.pause()
        with socket.create_connection((nats.host, nats.port), timeout=0.5) as connection:
            with pytest.raises(TimeoutError):
                connection.recv(4)
            nats.resume()
            connection.settimeout(30)
            assert connection.recv(4) == b"INFO"

        nats.pause()
        nats.kill()
        assert state() == ("exited", 137)
        nats.heal()
        assert nats.backlog(topic, "nobody") == 2

        nats.pause()
        nats.restart()
        assert b"Initiating Shutdown" in container.logs()
        assert nats.backlog(topic, "nobody") == 2
    assert containers() == []


@pytest.mark.xdist_group("nats")
def test_an_image_that_lacks_the_server_shows_its_log(monkeypatch, python_image):
    monkeypatch.setenv("HEADRACE_TEST_NATS_IMAGE", python_image)
    with pytest.raises(ServerUnavailable, match=r"(?s)exited while starting.*nats-server: not found"):
        Nats().start()
