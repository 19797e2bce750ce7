"""`end` and `headrace peek` on real brokers."""

import json
import signal
import time
from datetime import UTC, datetime

import pytest

from headrace.cli import main
from integration_tests.harness import Feed, create_table
from tests.support import catch_up, eventually, ids


def a_moment_between():
    """Later than all that has been sent, and earlier than all that will be."""
    at_ms = time.time_ns() // 1_000_000 + 2
    eventually(lambda: time.time() * 1000 > at_ms + 1)
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat()


def test_a_backfill_that_is_killed_stores_exactly_its_range(broker, sqlite_store, command, tmp_path):
    store, feed = sqlite_store, Feed(broker, partitions=2)
    create_table(store)
    feed.send(100)
    start = a_moment_between()
    wanted = feed.send(3000)
    (tmp_path / "gate.py").write_text(
        "import os, time\n"
        "def hold(row):\n"
        "    while row['id'] > 2000 and not os.path.exists('open'):\n"
        "        time.sleep(0.05)\n"
        "    return row\n"
    )
    source = feed.url(**{"ack_wait": "1s"} if broker.scheme == "nats" else {})
    flags = ("--start", start, "--end", "now", "--pipelines=2", "--batch-size=64KiB", "--transform=gate:hold")
    first = command("run", source, store.sink(), *flags)
    first.until(store.count)
    first.signal_all(signal.SIGKILL)
    later = feed.send(3000)
    (tmp_path / "open").touch()
    command("run", source, store.sink(), *flags).succeeds()
    assert ids(store) == [record["id"] for record in wanted]
    # Pulsar counts entries, and each holds many records.
    assert feed.backlog(store) == len(later) or (broker.scheme == "pulsar" and feed.backlog(store))
    command("run", source, store.sink(), "--until-caught-up").succeeds()
    assert ids(store) == [record["id"] for record in (*wanted, *later)]


@pytest.mark.parametrize("retention", ["limits", "workqueue"])
async def test_an_end_that_lies_among_other_subjects(nats, sqlite_store, retention):
    feed = Feed(nats, partitions=2, retention=retention)
    wanted = feed.send(5, partition=0)
    source = feed.url(subject=f"{feed.topic}.0")
    await catch_up(source, sqlite_store, end=a_moment_between())
    feed.send(5, partition=1)
    end = a_moment_between()
    feed.send(5, partition=0)
    await catch_up(source, sqlite_store, end=end)
    assert ids(sqlite_store) == [record["id"] for record in wanted]
    assert feed.backlog(sqlite_store) == 5


def subscriptions(broker, topic):
    if broker.scheme == "nats":
        return set(broker.api(f"CONSUMER.NAMES.{topic}")["consumers"] or ())
    return broker.groups() if broker.scheme == "kafka" else set(broker.subscriptions(topic))


def test_peek_starts_anywhere_and_leaves_no_trace(broker, capsys):
    feed = Feed(broker, partitions=1)
    before = subscriptions(broker, feed.topic)

    def peek(*flags):
        assert main(["peek", feed.url(), "--json", *flags]) == 0
        shown = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        return [each["values"][0]["id"] for each in shown], shown

    assert peek()[0] == peek("--start=latest")[0] == []
    feed.send(40)
    between = a_moment_between()
    feed.send(2)
    first, shown = peek("--limit=30")
    assert first == list(range(30))
    assert peek("--start=latest", "--limit=5")[0] == list(range(37, 42))
    assert peek("--start=latest", "--limit=2", "--end", between)[0] == [38, 39]
    assert peek("--start", between)[0] == [40, 41]
    assert peek("--start", "-1h", "--limit=1")[0] == [0]
    assert peek("--position", shown[25]["position"], "--limit=2")[0] == [25, 26]
    assert subscriptions(broker, feed.topic) <= before
