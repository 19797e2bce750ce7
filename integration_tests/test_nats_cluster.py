"""A stream replicated on three servers, which loses its leaders in turn."""

import contextlib
from dataclasses import replace

import pytest

from headrace.testing.servers import Nats
from headrace.testing.servers.server import HOST, free_port
from integration_tests.harness import Feed, create_table
from tests.support import eventually


class Node(Nats):
    def __init__(self, route, routes):
        super().__init__()
        self.name = f"node-{route}"
        self._flags = ["--name", self.name, "--cluster_name", "test", "--cluster", f"nats://{HOST}:{route}"]
        self._flags += ["--routes", ",".join(f"nats://{HOST}:{port}" for port in routes)]

    def _launch(self):
        launch = super()._launch()
        return replace(launch, command=[*launch.command, *self._flags])

    def _probe(self):
        self._loop.call(self._connect())  # JetStream answers only once most of the nodes run.


def leader(node, subject):
    """The leader's name, or None during an election."""
    with contextlib.suppress(Exception):
        return node.api(subject, timeout_s=1)["cluster"].get("leader")


@pytest.fixture
def nodes():
    routes = [free_port() for _ in range(3)]
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(Node(route, routes)) for route in routes]

        def places_three_replicas():
            with contextlib.suppress(Exception):
                return started[0].api("STREAM.CREATE.probe", timeout_s=1, name="probe", num_replicas=3)

        eventually(places_three_replicas)
        yield {node.name: node for node in started}


@pytest.mark.long
@pytest.mark.parametrize("retention", ["limits", "workqueue"])
def test_outlasts_killed_leaders(command, nodes, sqlite_store, retention):
    store = sqlite_store
    create_table(store)
    first = next(iter(nodes.values()))
    feed = Feed(first, num_replicas=3, retention=retention)
    url = f"nats://{','.join(node.address for node in nodes.values())}/{feed.topic}?durable=named"
    runner = command("run", url, store.sink(), "--pipelines=2", "--transform=integration_tests.faults:slow")
    stream, durable = f"STREAM.INFO.{feed.topic}", f"CONSUMER.INFO.{feed.topic}.named"
    for subject in (durable, stream, durable):
        before = store.count()
        eventually(lambda: leader(first, stream))
        feed.send(10_000)
        runner.until(lambda before=before: store.count() > before)
        victim = nodes[eventually(lambda subject=subject: leader(first, subject))]
        victim.kill()
        runner.until(lambda: store.count() >= len(feed.sent))
        victim.start()
    runner.until(lambda: store.checkpoint().floor(feed.topic) == len(feed.sent))
    runner.drain()
    feed.audit(store).check()
