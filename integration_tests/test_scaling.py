"""Growing, shrinking and rolling over on real brokers, with nothing lost or repeated on the way."""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import threading
import time
from datetime import datetime

import pytest

import headrace
from benchmarks.scaling.cases import controller
from headrace.cli.commands.topic_trace import read_topic
from headrace.scaling.simulator import Model, Trace, simulate
from headrace.testing import audit
from headrace_kafka.assignor import LoadAssignor
from integration_tests.harness import Feed, create_table, running
from tests.scaling.support import RATE, paced
from tests.support import soon

PARTITIONS = 8
CAUGHT_UP = ("balanced", "cooldown")
PACED = ("--transform", "tests.scaling.support:paced")


@pytest.fixture
def store(postgres_store):
    """Not SQLite, whose one writer could make the sink the limit."""
    create_table(postgres_store)
    return postgres_store


@contextlib.contextmanager
def sending(feed, per_s, sent_at=None):
    """By the clock, so that the load is the same however long a send takes."""
    stop, errors = threading.Event(), []

    def keep_sending():
        started, sent = time.monotonic(), 0
        try:
            while not stop.wait(0.05):
                due = int((time.monotonic() - started) * per_s) - sent
                if due := due - due % feed.partitions:
                    began = time.time()
                    sent += len(records := feed.send(due))
                    if sent_at is not None:
                        sent_at.update((each["id"], began) for each in records)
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


# In pipelines' worth, each for `PHASE_S`.
CHANGING_LOAD, PHASE_S, MAX_DELAY_S = (0.5, 2.5, 1.2), 50, 30


@pytest.mark.long
def test_max_delay_follows_a_changing_load_from_zero_and_back(command, broker, store):
    feed, sent_at = Feed(broker, partitions=PARTITIONS), {}
    store.execute("ALTER TABLE events ADD stored_at timestamptz DEFAULT clock_timestamp()")
    flags = ("--pipelines=0..8", f"--max-delay={MAX_DELAY_S}s", "--scale-down-delay=10s")
    runner = command("run", feed.url(), store.sink(), *flags, *PACED)
    runner.until_logged("holding at 0")
    for worth in CHANGING_LOAD:
        with sending(feed, worth * RATE, sent_at):
            goal = len(feed.sent) + worth * RATE * PHASE_S
            runner.until(lambda goal=goal: len(feed.sent) >= goal, timeout_s=300)
    runner.until(lambda: "to 0 pipelines" in runner.output and not runner.pipelines(), timeout_s=300)
    finish(feed, store, runner)

    counts = [each["target"] for each in resizes(store)]
    assert counts[0] == 1 and max(counts) >= 3 and counts[-1] == 0
    stored = store.execute("SELECT id, extract(epoch FROM stored_at)::float FROM events")
    delays = {number: at - sent_at[number] for number, at in stored}
    p99_s = statistics.quantiles(delays.values(), n=100)[-1]
    print(f"{broker.scheme}: {counts}, p99 {p99_s:.1f} s, longest {max(delays.values()):.1f} s")
    print(f"the first record after {delays[0]:.1f} s; {len(feed.sent)} records, each stored once")

    model = Model(pipeline_rate=RATE, partitions=PARTITIONS, noise=0, counts_lag=broker.scheme != "pulsar")
    trace = Trace([(index * PHASE_S, worth * RATE) for index, worth in enumerate((*CHANGING_LOAD, 0, 0))])
    outcome = simulate(trace, model, controller(0, 8, max_delay=MAX_DELAY_S, scale_down_delay=10))
    print(f"simulated: {[each.target for _, each in outcome.resizes]}, p99 {outcome.p99_delay_s} s")


def until_idle(service):
    def is_idle():
        status = service.status()["events"]
        return status.pipelines == 0 and "(idle)" in (status.decision or "")

    return soon(is_idle)


@pytest.mark.parametrize(
    "broker",
    ["nats", pytest.param("kafka", marks=pytest.mark.long), pytest.param("pulsar", marks=pytest.mark.long)],
    indirect=True,
)
async def test_wakes_from_zero_for_a_record_and_for_a_deleted_topic(broker, sqlite_store):
    feed = await asyncio.to_thread(Feed, broker, partitions=2)
    create_table(sqlite_store)
    with pytest.raises((headrace.TopicReplaced, headrace.ConfigError)):
        async with running(feed.url(), sqlite_store, pipelines="0..2", scale_down_delay=1) as service:
            for count in (1, 2):
                await until_idle(service)
                await asyncio.to_thread(feed.send, 1, partition=0)
                await soon(lambda count=count: sqlite_store.count() == count)
            await until_idle(service)
            await asyncio.to_thread(broker.delete_topic, feed.topic)
            await asyncio.wait_for(service.wait(), 120)
    feed.audit(sqlite_store).check()


@pytest.mark.parametrize(
    "broker",
    ["nats", pytest.param("kafka", marks=pytest.mark.long), pytest.param("pulsar", marks=pytest.mark.long)],
    indirect=True,
)
def test_a_trace_counts_each_of_a_topics_records_once(broker):
    feed = Feed(broker, partitions=2)
    feed.send(2500, partition=0)
    trace, partitions, skew = asyncio.run(read_topic(feed.url(), 3600))
    assert sum(trace.each_second()) == pytest.approx(2500)
    assert (partitions, skew) == ((None, 0) if broker.scheme == "nats" else (2, 0.99))


@pytest.mark.long
async def test_kafka_gives_a_partition_that_turns_hot_a_pipeline_of_its_own(kafka, store, monkeypatch):
    owned, on_assignment = {}, LoadAssignor.on_assignment

    def note(assignor, assignment):
        owned[assignor] = sorted(each.partition for each in assignment.partitions())
        on_assignment(assignor, assignment)

    monkeypatch.setattr(LoadAssignor, "on_assignment", note)
    feed = await asyncio.to_thread(Feed, kafka, partitions=6)
    async with running(feed.url(), store, pipelines=3, transform=paced, batch_size="8KiB"):
        await soon(lambda: sorted(map(len, owned.values())) == [2, 2, 2])
        [hot_owner] = (assignor for assignor, partitions in owned.items() if 0 in partitions)
        with sending(feed, 0.6 * RATE):
            await asyncio.to_thread(feed.send, 40 * RATE, partition=0)
            await soon(lambda: owned[hot_owner] == [0], timeout_s=120)
        await soon(lambda: store.count() >= len(feed.sent), timeout_s=120)
    assert sorted(map(len, owned.values())) == [1, 2, 3]
    # Two threads sent, so the order of their records is unknown.
    audit(feed.sent, store.dicts("SELECT id, part, big, ratio, note FROM events")).check()
