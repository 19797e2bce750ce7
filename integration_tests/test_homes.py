"""A copy of the database never harms the original, and a database that is swapped loses nothing."""

import shlex
import shutil
import subprocess

import pytest

import headrace
from headrace.testing import Postgres
from integration_tests.harness import Feed, create_table, data_of, running
from tests.support import Store, catch_up, operate, resolve, soon, stops


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


def copy_of(store, tmp_path):
    store.execute(f"VACUUM INTO '{tmp_path}/copy.db'")
    return Store(f"sqlite:///{tmp_path}/copy.db")


async def test_a_copy_runs_beside_the_original(broker, store, tmp_path, caplog):
    feed = Feed(broker)
    url = feed.url(subject=f"{feed.topic}.*") if broker.scheme == "nats" else feed.url()
    feed.send(100)
    await catch_up(url, store)
    copy, subscription = copy_of(store, tmp_path), feed.subscription(store)
    feed.send(100)
    await catch_up(url, copy)
    assert feed.backlog(store) > 0 and feed.subscription(copy) != subscription
    async with running(url, store), running(url, copy):
        feed.send(100)
        await soon(lambda: store.count() >= 300 <= copy.count())
    for each in (store, copy):
        feed.audit(each).check()
    removal = next(line for line in caplog.messages if "unsubscribe" in line).partition("with: headrace")[2]
    assert subscription in removal
    await operate(*shlex.split(removal), "--yes")
    assert feed.backlog(store) > 0  # As for a subscription that does not exist.


@pytest.mark.parametrize("act", [["reset", "--to=latest"], ["delete"]], ids=["reset", "delete"])
async def test_no_command_on_a_copy_touches_the_original_s_subscription(nats, store, tmp_path, act):
    feed = Feed(nats, retention="interest")
    await catch_up(feed.url(), store)
    copy = copy_of(store, tmp_path)
    feed.send(100)
    await operate("checkpoint", *act, copy.url, "--name=events", f"--source={feed.url()}", "--yes")
    await catch_up(feed.url(), store)
    feed.audit(store).check()


@pytest.mark.parametrize(("retention", "query"), [("workqueue", {}), ("limits", {"durable": "mine"})])
async def test_where_they_would_share_a_durable_it_stops_for_one_command(
    nats, store, tmp_path, retention, query
):
    feed = Feed(nats, retention=retention)
    feed.send(100)
    await catch_up(url := feed.url(**query), store)
    moved = copy_of(store, tmp_path)
    feed.send(100)
    error = await stops(url, moved, headrace.HeadraceError, "copied, restored or failed over")
    assert nats.backlog(feed.topic, query.get("durable") or feed.subscription(store)) == 100
    await resolve(error)
    await catch_up(url, moved)
    feed.audit(moved).check()


async def test_a_renamed_file_is_no_change_of_home(nats, store, tmp_path):
    feed = Feed(nats, retention="workqueue")
    feed.send(10)
    await catch_up(feed.url(), store)
    shutil.move(tmp_path / "store.db", tmp_path / "renamed.db")
    feed.send(10)
    await catch_up(feed.url(), renamed := Store(f"sqlite:///{tmp_path}/renamed.db"))
    feed.audit(renamed).check()


async def test_a_file_swapped_under_a_runner_stops_it_before_it_acknowledges(nats, store, tmp_path):
    feed = Feed(nats, retention="workqueue")
    feed.send(100)
    async with running(feed.url(), store) as service:
        await soon(lambda: store.count() == 100 and feed.backlog(store) == 0)
        copy_of(store, tmp_path)
        (tmp_path / "copy.db").replace(tmp_path / "store.db")
        feed.send(100)
        with pytest.raises(headrace.HeadraceError, match="replaced while it was in use"):
            await service.wait()
    await resolve(await stops(feed.url(), store, headrace.HeadraceError, "copied"))
    await catch_up(feed.url(), store)
    feed.audit(store).check()


async def test_postgres_goes_on_after_a_restart_a_dump_and_a_promotion(nats):
    feed = Feed(nats)

    async def goes_on(store):
        feed.send(10)
        await catch_up(feed.url(), store)
        feed.audit(store).check()
        return feed.subscription(store)

    with Postgres() as postgres:
        create_table(store := Store(postgres.create_database()))
        first = await goes_on(store)
        postgres.restart()
        assert await goes_on(store) == first

        restored = Store(postgres.create_database())
        dump = subprocess.check_output(["pg_dump", store.url])
        subprocess.run(["psql", "--quiet", restored.url], input=dump, check=True, capture_output=True)
        assert await goes_on(restored) != first
        assert await goes_on(store) == first

        postgres.kill()
        (data_of(postgres) / "standby.signal").touch()
        postgres.start()
        store.execute("SELECT pg_promote()")
        assert await goes_on(store) != first
