"""Growing, shrinking and rolling over on real brokers, with nothing lost or repeated on the way."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from datetime import datetime

import pytest

from benchmarks.scaling.cases import controller
from headrace.scaling.simulator import Model, Trace, simulate
from integration_tests.harness import Feed, create_table
from tests.scaling.support import RATE

PARTITIONS = 8
CAUGHT_UP = ("balanced", "cooldown")
PACED = ("--transform", "tests.scaling.support:paced")


@pytest.fixture
def store(postgres_store):
    """Not SQLite, whose one writer could make the sink the limit."""
    create_table(postgres_store)
    return postgres_store


@contextlib.contextmanager
def sending(feed, per_s):
    """By the clock, so that the load is the same however long a send takes."""
    stop, errors = threading.Event(), []

    def keep_sending():
        started, sent = time.monotonic(), 0
        try:
            while not stop.wait(0.05):
                due = int((time.monotonic() - started) * per_s) - sent
                if due := due - due % feed.partitions:
                    sent += len(feed.send(due))
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=keep_sending)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    if errors:
        raise errors[0]


def decisions(store):
    command = [sys.executable, "-m", "headrace", "decisions", store.url, "--json"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def resizes(store):
    return [decision for decision in decisions(store) if decision["target"] != decision["current"]]


def after_growing(runner):
    return runner.output.partition("growing from")[2]


def finish(feed, store, runner):
    runner.until(lambda: store.count() >= len(feed.sent))
    runner.drain()
    feed.audit(store).check()
    assert feed.backlog(store) == 0


@pytest.mark.parametrize(
    "broker",
    ["kafka", pytest.param("nats", marks=pytest.mark.long), pytest.param("pulsar", marks=pytest.mark.long)],
    indirect=True,
)
def test_grows_under_load_and_shrinks_when_it_ends(command, broker, store):
    feed = Feed(broker, partitions=PARTITIONS)
    timers = ("--scale-window=4s", "--scale-down-delay=2s", "--batch-size=8KiB")
    runner = command("run", feed.url(), store.sink(), "--pipelines=1..8", *timers, *PACED)
    runner.until_logged("holding at 1")
    with sending(feed, 2.5 * RATE):
        runner.until(lambda: "publishing" in after_growing(runner).partition("\n")[2])
    runner.until(lambda: "to 1 pipeline " in runner.output and len(runner.pipelines()) == 1)
    finish(feed, store, runner)

    first, *_, last = resizes(store)
    assert first["current"] == 1 and first["target"] > 1
    assert set(first["reasons"]) <= {"backlog", "input_spike", "high_load"}
    assert (last["target"], last["reasons"]) == (1, ["low_util"])
    print(f"{broker.scheme}: {[each['target'] for each in resizes(store)]}, {len(feed.sent)} records")


@pytest.mark.parametrize(
    "broker",
    ["kafka", pytest.param("nats", marks=pytest.mark.long), pytest.param("pulsar", marks=pytest.mark.long)],
    indirect=True,
)
def test_a_rollover_replaces_every_pipeline(command, broker, store):
    feed = Feed(broker, partitions=PARTITIONS)
    flags = ("--pipelines=3", "--pipeline-lifetime=4s", "--max-stops=2")
    runner = command("run", feed.url(), store.sink(), *flags)
    with sending(feed, 400):
        old = runner.until(lambda: len(found := runner.pipelines()) == 3 and set(found))
        runner.until(lambda: len(found := runner.pipelines()) == 3 and old.isdisjoint(found))
    finish(feed, store, runner)
    assert decisions(store)[0]["reasons"] == ["rollover"]
    assert resizes(store) == []


@pytest.mark.long
def test_default_settings_meet_a_load_of_two_and_a_half_pipelines(command, broker, store):
    feed = Feed(broker, partitions=PARTITIONS)
    with sending(feed, 2.5 * RATE):
        started = time.time()
        runner = command("run", feed.url(), store.sink(), "--pipelines=1..8", *PACED)
        runner.until(
            lambda: any(f"({reason}" in after_growing(runner) for reason in CAUGHT_UP), timeout_s=300
        )
    finish(feed, store, runner)

    [growth] = resizes(store)
    assert growth["current"] == 1 and growth["target"] in (3, 4)

    figures = growth["figures"]
    model = Model(pipeline_rate=RATE, partitions=PARTITIONS, noise=0, counts_lag=broker.scheme != "pulsar")
    outcome = simulate(Trace([(0, 2.5 * RATE), (150, 2.5 * RATE)]), model, controller(1, 8))
    [(second, simulated)] = outcome.resizes
    assert abs(simulated.target - growth["target"]) <= 1

    caught_up = next(each for each in decisions(store) if each["reasons"][0] in CAUGHT_UP)
    grew_s, caught_up_s = (
        datetime.fromisoformat(each["at"]).timestamp() - started for each in (growth, caught_up)
    )
    print(f"{broker.scheme}: to {growth['target']} after {grew_s:.0f} s on {figures}")
    print(f"caught up after {caught_up_s:.0f} s; {len(feed.sent)} records, each stored once")
    print(f"simulated: to {simulated.target} after {second} s on {simulated.figures}")
    print(f"caught up after {next(at for at, each in outcome.decisions if each.reasons[0] in CAUGHT_UP)} s")
