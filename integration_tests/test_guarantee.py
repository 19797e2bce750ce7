"""Exactly once, whatever is killed, frozen or rescaled: real servers, every value compared."""

import os
import random
import signal

import pytest

from integration_tests.harness import Feed, create_table, is_alive, proxied
from tests.support import catch_up, eventually, process_state


@pytest.fixture
def feed(broker, store):
    create_table(store)
    return Feed(broker)


def run(command, feed, store, *flags, fault=None):
    flags += ("--transform", f"integration_tests.faults:{fault}") if fault else ()
    return command("run", feed.url(), store.sink(), *flags)


def progress(runner, store):
    before = store.count()
    runner.until(lambda: store.count() > before)


def finish(feed, store, *runners):
    """Everything arrives, every runner drains, and nothing is left unacknowledged."""
    runners[0].until(lambda: store.execute("SELECT count(DISTINCT id) FROM events")[0][0] >= len(feed.sent))
    for runner in runners:
        runner.drain()
    feed.audit(store).check()
    assert store.dead_letters() == []
    assert feed.backlog(store) == 0


def strike(runner, folder):
    (folder / "strike").touch()
    runner.until((folder / "struck").exists)


def test_ten_kills_under_load(command, feed, store):
    chance = random.Random(7)
    runner = run(command, feed, store, "--pipelines=2")
    with feed.live(per_s=4000):
        for kill in range(10):
            for _ in range(chance.randint(1, 3)):
                progress(runner, store)
            if kill % 2:
                os.kill(chance.choice(runner.until(runner.pipelines)), signal.SIGKILL)
                runner.until(lambda runner=runner: "replacing it" in runner.output)
            else:
                runner.kill()
                runner = run(command, feed, store, "--pipelines=2")
    finish(feed, store, runner)


def test_pipelines_join_and_leave(command, feed, store):
    def join(count):
        runner = run(command, feed, store, f"--pipelines={count}", "--log-level=debug")
        runner.until(lambda: runner.output.count("opened the consumer") >= count)
        for _ in range(5):
            progress(runner, store)
        return runner

    with feed.live():
        first, second = join(1), join(2)
        first.drain()
        third = join(1)
        second.drain()
        fourth = join(2)
    finish(feed, store, third, fourth)


def outlive_a_frozen_runner(command, feed, store, folder, fault, *, while_frozen=lambda: None):
    """A runner freezes with a batch in hand. Another publishes that batch, and then the first wakes up."""
    feed.send(100)
    sleeper = run(
        command, feed, store, "--log-level=debug", "--batch-size=4MiB", "--batch-interval=1s", fault=fault
    )
    sleeper.until(lambda: store.count() == 100)
    (folder / "strike").touch()
    feed.send(8000)
    sleeper.until(lambda: process_state(*sleeper.pipelines()) == "T")
    while_frozen()
    other = run(command, feed, store)
    other.until(lambda: store.count() == 8100)
    sleeper.signal_all(signal.SIGCONT)
    return sleeper, other


def test_a_runner_frozen_past_its_session_repeats_nothing(command, feed, store, tmp_path):
    runners = outlive_a_frozen_runner(command, feed, store, tmp_path, "freeze_runner_before_publish")
    runners[0].until_logged("trimming it")
    feed.send(1000)
    finish(feed, store, *runners)


def test_the_audit_fails_without_rule_2(command, feed, store, tmp_path):
    runners = outlive_a_frozen_runner(
        command, feed, store, tmp_path, "freeze_runner_before_unchecked_publish"
    )
    for runner in runners:
        runner.drain()
    assert feed.audit(store).duplicated
    with pytest.raises(AssertionError, match="duplicated"):
        feed.audit(store).check()


WITHOUT = {"all rules": None, "without rule 1": "commit_rows_before_delta", "without rule 4": "never_trim"}


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
@pytest.mark.parametrize("fault", WITHOUT.values(), ids=list(WITHOUT))
def test_a_cut_after_commit_needs_rules_1_and_4(command, feed, store, postgres, fault):
    with proxied(store, postgres) as (proxy, behind):
        feed.send(100)
        runner = run(command, feed, behind, fault=fault)
        runner.until(lambda: store.count() == 100)
        struck = proxy.cut_after_commit("COPY")
        feed.send(100)
        runner.until(struck.is_set)
        runner.until_logged("the database is back\n")
        feed.send(100)
        runner.until(lambda: store.execute("SELECT count(DISTINCT id) FROM events") == [(300,)])
        runner.drain()
    audit = feed.audit(store)
    assert audit.duplicated if fault else audit.ok, audit


@pytest.mark.parametrize(("broker", "store"), [("pulsar", "sqlite")], indirect=True)
@pytest.mark.parametrize("without", [False, True], ids=["all rules", "without rule 3"])
async def test_a_cursor_that_runs_ahead_needs_rule_3(feed, store, broker, monkeypatch, without):
    if without:
        monkeypatch.setattr("headrace_pulsar.partition.follows", lambda earlier, position: True)
    feed.send(100)
    await catch_up(feed.url(), store)
    skipped = feed.send(100)
    broker.skip_backlog(feed.topic, feed.subscription(store))
    feed.send(100)
    await catch_up(feed.url(), store)
    audit = feed.audit(store)
    assert audit.lost == tuple(record["id"] for record in skipped) if without else audit.ok, audit


@pytest.mark.parametrize("without", [False, True], ids=["all rules", "without rule 5"])
def test_a_kill_before_the_publish_needs_rule_5(command, nats, sqlite_store, tmp_path, without):
    # A work queue deletes what is acknowledged. Any other stream would be read again from the checkpoint.
    feed, store = Feed(nats, retention="workqueue"), sqlite_store
    create_table(store)
    feed.send(100)
    fault = "freeze_runner_between_ack_and_publish" if without else "freeze_runner_before_publish"
    runner = run(command, feed, store, fault=fault)
    runner.until(lambda: store.checkpoint().floor(feed.topic) == 100 if store.count() else False)
    (tmp_path / "strike").touch()
    feed.send(100)
    runner.until(lambda: process_state(*runner.pipelines()) == "T")
    runner.kill()
    run(command, feed, store, "--until-caught-up").wait()
    audit = feed.audit(store)
    assert audit.lost if without else audit.ok, audit


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_a_runner_frozen_inside_copy_is_cut_off(command, feed, store, tmp_path):
    # The index makes the next owner wait for the frozen transaction.
    store.execute("CREATE UNIQUE INDEX ON events (id)")
    # With a volatile default, COPY inserts each row as it comes. Otherwise a small batch would lock nothing.
    store.execute("ALTER TABLE events ADD stored_at TIMESTAMPTZ DEFAULT clock_timestamp()")
    copying = """SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
        AND query ILIKE 'COPY%' AND state = 'active' AND wait_event = 'ClientRead'"""
    sleeper, other = outlive_a_frozen_runner(
        command,
        feed,
        store,
        tmp_path,
        "freeze_runner_inside_copy",
        while_frozen=lambda: eventually(lambda: store.execute(copying)),
    )
    assert "ended the transaction of pipeline" in other.output
    feed.send(1000)
    finish(feed, store, sleeper, other)


def test_a_pipeline_frozen_inside_its_transaction_is_killed_and_replaced(command, feed, store, tmp_path):
    runner = run(command, feed, store, "--silence-timeout=3s", fault="freeze_pipeline_inside_transaction")
    with feed.live():
        progress(runner, store)
        [sleeper] = runner.pipelines()
        strike(runner, tmp_path)
        runner.until_logged("had not reported")
        assert not is_alive(sleeper)
    finish(feed, store, runner)


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
@pytest.mark.parametrize(
    "broker", ["kafka", "nats", pytest.param("pulsar", marks=pytest.mark.long)], indirect=True
)
def test_outlasts_a_killed_database_and_a_killed_broker(command, feed, store, postgres, broker):
    runner = run(command, feed, store, fault="slow")
    feed.send(6000)
    progress(runner, store)
    postgres.kill()
    try:
        runner.until_logged("retrying until the database is back")
    finally:
        postgres.start()
    runner.until_logged("the database is back\n")

    feed.send(6000)
    broker.kill()
    try:
        runner.until_logged("retrying until the broker is back")
    finally:
        broker.start()
    feed.send(1000)
    finish(feed, store, runner)
    # One line as it goes, and one as it comes back.
    assert runner.output.count("the database is back") == 2
    assert runner.output.count("the broker is back") == 2
