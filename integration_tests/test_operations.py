"""The commands for whoever is on call, on each real broker."""

import asyncio
import shlex

import headrace
from headrace_checkpoint import format_position
from integration_tests.harness import Feed
from tests.cli.conftest import cli, config, own_folder_and_environment
from tests.cli.support import section, tree
from tests.support import soon

__all__ = ["cli", "config", "own_folder_and_environment"]


def url_of(broker, topic):
    return broker.url(topic, **{"admin_url": broker.admin_url} if broker.scheme == "pulsar" else {})


def subscriptions(broker, topic):
    """By name, with their backlog."""
    if broker.scheme == "kafka":
        names = broker.groups()
    elif broker.scheme == "nats":
        names = broker.api(f"CONSUMER.NAMES.{topic}")["consumers"]
    else:
        names = broker.subscriptions(topic)
    return {name: broker.backlog(topic, name) for name in names}


def resolve(cli, *run):
    """Let it stop, and run the command that it prints."""
    remedy = shlex.split(cli(*run, status=1).err.splitlines()[-1])
    assert remedy[:4] == ["headrace", "checkpoint", "reset", "--config"]
    return cli(*remedy[1:], "--yes", "--json").objects[0]


def test_check_changes_nothing_on_the_broker(cli, broker, sqlite_store, tmp_path):
    feed = Feed(broker, partitions=2)
    feed.send(30)
    before = broker.topics(), subscriptions(broker, feed.topic)
    [found] = cli("check", url_of(broker, feed.topic), sqlite_store.sink(), "--json").objects
    assert 15 <= found["sampled"] <= 30
    assert [column["name"] for column in found["columns"]] == ["id", "part", "big", "ratio", "note"]
    assert "'typo'" in cli("check", url_of(broker, "typo"), sqlite_store.sink(), status=2).out
    assert (broker.topics(), subscriptions(broker, feed.topic), tree(tmp_path)) == (*before, {})


def test_status_shows_the_lag_of_a_stopped_ingest_and_changes_nothing(cli, broker, sqlite_store):
    def status(url):
        return cli("status", sqlite_store.url, "--source", url, "--json").objects[0]

    feed = Feed(broker, partitions=2)
    feed.send(30)
    cli("run", feed.url(), sqlite_store.sink(), "--until-caught-up")
    assert status(feed.url())["lag"] == 0
    feed.send(450)
    before = broker.topics(), subscriptions(broker, feed.topic)
    found = status(feed.url())
    assert (found["state"], found["no_lag_because"]) == ("stopped", None)
    # Without admin_url, Pulsar's records are counted by reading them, for a limited time.
    assert found["lag"] == 450 or (broker.scheme == "pulsar" and found["lag_is_lower_bound"])
    assert 0 < sum(each["lag"] or 0 for each in found["partitions"]) == found["lag"] <= 450
    assert status(url_of(broker, feed.topic))["lag"] > 0
    assert "'typo'" in status(url_of(broker, "typo"))["no_lag_because"]
    assert (broker.topics(), subscriptions(broker, feed.topic)) == before
    cli("run", feed.url(), sqlite_store.sink(), "--until-caught-up")
    assert sqlite_store.count() == 480


def test_check_changes_nothing_in_postgresql(cli, nats, postgres_store):
    relations = "SELECT count(*) FROM pg_class"
    feed = Feed(nats)
    feed.send(5)
    before = postgres_store.execute(relations)
    assert cli("check", feed.url(), postgres_store.sink(), "--json").objects[0]["sampled"] == 5
    assert postgres_store.execute(relations) == before


def test_check_samples_a_work_queue_and_leaves_its_messages(cli, nats, sqlite_store):
    feed = Feed(nats, retention="workqueue")
    feed.send(10)
    before = nats.api(f"STREAM.INFO.{feed.topic}")["state"]
    assert cli("check", feed.url(), sqlite_store.sink(), "--json").objects[0]["sampled"] == 10
    assert nats.api(f"STREAM.INFO.{feed.topic}")["state"] == before


async def test_check_and_status_beside_a_runner_and_delete_after_it(cli, broker, postgres_store):
    store, feed = postgres_store, Feed(broker, partitions=2)
    url = url_of(broker, feed.topic)
    feed.send(20)

    def status():
        return cli("status", store.url, "--json").objects[0]

    def look():
        name, before = feed.subscription(store), subscriptions(broker, feed.topic)
        assert status()["subscription"] == name
        assert {partition["lag"] for partition in status()["partitions"]} == {0}
        members = broker.members(name) if broker.scheme == "kafka" else None
        assert cli("check", url, store.sink(), "--json").objects[0]["has_checkpoint"]
        assert subscriptions(broker, feed.topic) == before
        assert members is None or broker.members(name) == members
        return name

    async with headrace.Service([headrace.Ingest(url, store.sink())]) as service:
        await soon(lambda: store.count() == 20 and status()["lag"] == 0 and feed.backlog(store) == 0)
        # On a thread, or the runner's heartbeat would go stale while a slow broker is asked.
        name = await asyncio.to_thread(look)
        assert service._running["events"].metrics().totals.counts.opens == 1
    await asyncio.to_thread(cli, "checkpoint", "delete", store.url, "--name=events", "--source", url, "--yes")
    assert name not in subscriptions(broker, feed.topic)
    assert store.count() == 20


def test_a_topic_made_anew_is_resolved_by_the_command_with_the_config(cli, config, broker, sqlite_store):
    feed = Feed(broker, partitions=1)
    run = ["run", "--config", config(section("events", source=url_of(broker, feed.topic), table="events"))]
    feed.send(5)
    cli(*run, "--until-caught-up")
    broker.delete_topic(feed.topic)
    broker.create_topic(feed.topic)
    feed.send(10)
    assert resolve(cli, *run)["replaced_topics"] == [feed.topic]
    cli(*run, "--until-caught-up")
    assert sorted(sqlite_store.execute("SELECT id FROM events")) == [(number,) for number in range(15)]


def test_a_broker_that_ends_before_the_checkpoint_is_resolved_likewise(cli, config, broker, sqlite_store):
    feed = Feed(broker, partitions=1)
    run = ["run", "--config", config(section("events", source=url_of(broker, feed.topic), table="events"))]
    feed.send(5)
    cli(*run, "--until-caught-up")
    [(first, *rest)] = sqlite_store.checkpoint().positions.values()
    sqlite_store.execute(
        f"UPDATE headrace_positions SET position = '{format_position((first + 9999, *rest))}'"
    )
    assert resolve(cli, *run)["done"]
    sent = feed.send(5)
    cli(*run, "--until-caught-up")
    assert {record["id"] for record in sent} <= {
        row["id"] for row in sqlite_store.dicts("SELECT id FROM events")
    }


async def test_a_reset_refuses_beside_the_runner_of_a_work_queue(cli, nats, sqlite_store):
    feed = Feed(nats, retention="workqueue")
    reset = ["checkpoint", "reset", sqlite_store.url, "--name=events", "--source", feed.url(), "--to=latest"]
    async with headrace.Service([headrace.Ingest(feed.url(), sqlite_store.sink())]):
        await soon(lambda: sqlite_store.execute("SELECT 1 FROM headrace_heartbeats"))
        assert "Stop the runners first" in (await asyncio.to_thread(cli, *reset, "--yes", status=2)).err
    await asyncio.to_thread(cli, *reset, "--yes")
    assert list(subscriptions(nats, feed.topic)) == [feed.subscription(sqlite_store)]


def test_the_trimmed_rest_of_a_pulsar_entry_is_resolved_by_its_command(cli, config, pulsar, sqlite_store):
    tens = {"batching_max_messages": 10, "batching_max_publish_delay_ms": 60_000}
    feed = Feed(pulsar, partitions=0)
    run = ["run", "--config", config(section("events", source=feed.url(), table="events"))]
    feed.send(10, **tens)
    cli(*run, "--until-caught-up")
    ledger, entry, *_ = sqlite_store.checkpoint().position(feed.topic)
    sqlite_store.execute(f"UPDATE headrace_positions SET position = '{ledger}:{entry}:3:10'")
    pulsar.unload(feed.topic)
    pulsar.trim(feed.topic)
    feed.send(10, **tens)
    [move] = resolve(cli, *run)["partitions"]
    assert move["from"] == f"{ledger}:{entry}:3:10"
    cli(*run, "--until-caught-up")
    assert sorted(sqlite_store.execute("SELECT id FROM events")) == [(number,) for number in range(20)]


def test_check_finds_a_role_that_could_not_make_the_metastore(cli, nats, postgres, postgres_store):
    role = postgres_store.url.rpartition("/")[2]
    postgres_store.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}'")
    postgres_store.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    sink = postgres_store.sink().replace(f"//{postgres.user}:", f"//{role}:")
    assert "may not create the metastore's tables" in cli("check", Feed(nats).url(), sink, status=2).out
