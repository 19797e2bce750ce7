"""Streams in a cluster of three servers, which go down in turn."""

import contextlib

import pytest

import headrace
from chaos.brokers.nats import ask, start_cluster
from integration_tests.harness import Feed, create_table
from tests.support import catch_up, eventually, resolve, stops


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


async def test_a_restart_under_a_memory_stream_with_one_replica_is_loud(nodes, sqlite_store):
    """The cluster remembers the stream and its time of creation, and its sequences start again."""
    create_table(store := sqlite_store)
    feed = Feed(first := next(iter(nodes.values())), storage="memory", num_replicas=1)
    stream = f"STREAM.INFO.{feed.topic}"
    host = nodes[leader(first, stream)]
    feed.broker = witness = next(node for node in nodes.values() if node is not host)
    feed.send(100)
    await catch_up(feed.url(), store)
    host.restart()
    eventually(lambda: ask(witness, stream).get("state", {}).get("last_seq") == 0)
    feed.send(150)
    await resolve(await stops(feed.url(), store, headrace.RecordsLost, f"{feed.topic} was rewound"))
    await catch_up(feed.url(), store)
    feed.audit(store).check()
