"""A stream replicated on three servers, which loses its leaders in turn."""

import contextlib

import pytest

from chaos.brokers.nats import ask, start_cluster
from integration_tests.harness import Feed, create_table
from tests.support import eventually


def leader(node, subject):
    """The leader's name, or None during an election."""
    return ask(node, subject).get("cluster", {}).get("leader")


@pytest.fixture
def nodes():
    with contextlib.ExitStack() as stack:
        yield {node.name: node for node in start_cluster(stack)}


@pytest.mark.parametrize("retention", ["limits", pytest.param("workqueue", marks=pytest.mark.long)])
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
