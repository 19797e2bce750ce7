"""Stopping: what is in flight is published and acknowledged, or the exit status says that it was not."""

import contextlib
import logging
import os
import signal
import threading
import time

import pytest

import headrace
from integration_tests.harness import Feed, create_table, is_alive
from tests.support import eventually, soon

SLOW = "--transform=integration_tests.faults:slow"


@pytest.fixture
def feed(kafka, store):
    create_table(store)
    return Feed(kafka)


def offsets(feed, store):
    """The group's offsets, and those that the checkpoint implies."""
    checkpoint = store.checkpoint()
    implied = {(feed.topic, n): checkpoint.floor(f"{feed.topic}-{n}") + 1 for n in range(feed.partitions)}
    return feed.broker.committed(feed.subscription(store)), implied


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_mid_backlog_drains(command, feed, store, number):
    feed.send(40_000)
    runner = command("run", feed.url(), store.sink(), "--pipelines=2", "--batch-size=256KiB", SLOW)
    runner.until(lambda: store.count() > 2000)
    runner.process.send_signal(number)
    runner.succeeds()
    committed, implied = offsets(feed, store)
    assert committed == implied
    assert sum(implied.values()) == store.count() < 40_000
    assert f"{store.count():,} records published" in runner.output

    command("run", feed.url(), store.sink(), "--until-caught-up").succeeds()
    feed.audit(store).check()


async def test_a_batch_of_only_bad_records_is_acknowledged(feed, store):
    junk = [b"{", b"\xff\xfe", b'{"id": "seven"}', b'{"id": 2.7}']
    feed.broker.produce(feed.topic, junk)
    async with headrace.Service([headrace.Ingest(feed.url(), store.sink())]):
        await soon(lambda: feed.backlog(store) == 0)
    letters = sorted(store.dead_letters(), key=lambda letter: letter.partition)
    assert [(letter.payload, letter.position) for letter in letters] == [(payload, (0,)) for payload in junk]
    assert store.count() == 0


def test_a_sink_that_fails_until_the_deadline_moves_nothing(command, feed, store):
    feed.send(100)
    runner = command("run", feed.url(), store.sink(), env={"HEADRACE_DRAIN_TIMEOUT": "2"})
    runner.until(lambda: store.count() == 100 and feed.backlog(store) == 0)
    before = offsets(feed, store)
    with contextlib.closing(store.connect()) as blocker:
        blocker.execute("BEGIN IMMEDIATE" if store.dialect == "sqlite" else "BEGIN; LOCK events")
        feed.send(500)
        runner.until_logged("retrying until the database is back")
        runner.process.terminate()
        assert runner.wait() == 1
    assert "did not drain within 2 s" in runner.output
    assert "Traceback" not in runner.output
    assert (offsets(feed, store), store.count()) == (before, 100)

    command("run", feed.url(), store.sink(), "--until-caught-up").succeeds()
    feed.audit(store).check()


async def test_eight_pipelines_drain_at_once(kafka, store, record_property):
    create_table(store)
    feed = Feed(kafka, partitions=8)
    together, threads = threading.Barrier(8, timeout=60), set()

    def needs_a_second(record):
        # None gets past until all eight are draining, so drains that took turns would never end.
        threads.add(threading.get_ident())
        together.wait()
        time.sleep(1)
        return record

    ingest = headrace.Ingest(
        feed.url(), store.sink(), pipelines=8, batch_interval="1h", transform=needs_a_second
    )
    with Reads() as reads:
        async with headrace.Service([ingest]):
            await soon(lambda: reads.owners() == 8)
            feed.send(8)
            await soon(lambda: reads.records == 8)
            assert not threads
            started = time.monotonic()
    record_property("drain_s", time.monotonic() - started)
    assert len(threads) == 8
    feed.audit(store).check()
    assert feed.backlog(store) == 0


class Reads(contextlib.ExitStack):
    """Watches the Kafka readers of this process."""

    def __enter__(self):
        from headrace_kafka.reader import KafkaReader

        self.records, self._readers, read = 0, set(), KafkaReader.read

        async def watched(reader, *arguments):
            self._readers.add(reader)
            chunks = await read(reader, *arguments)
            self.records += sum(map(len, chunks))
            return chunks

        self.enter_context(pytest.MonkeyPatch.context()).setattr(KafkaReader, "read", watched)
        return self

    def owners(self):
        """How many have exactly one partition, and are ready to read it."""
        return sum(r._is_sought() and len(r._consumer.assignment()) == 1 for r in self._readers.copy())


async def test_a_conflict_trims_and_closes_no_consumer(feed, store, caplog):
    caplog.set_level(logging.DEBUG, "headrace")
    holding, go_on = threading.Event(), threading.Event()

    def hold(record):
        holding.set()
        assert go_on.wait(60)
        return record

    feed.send(40)
    async with headrace.Service(
        [headrace.Ingest(feed.url(consumer_name="held"), store.sink(), transform=hold)]
    ):
        await soon(holding.is_set)
        # In a group of its own, a rival publishes the same records without causing a rebalance.
        rival = headrace.Ingest(feed.url(group=feed.topic), store.sink(), until_caught_up=True)
        async with headrace.Service([rival]) as service:
            await service.wait()
        feed.send(40)
        go_on.set()
        await soon(lambda: store.count() >= 80)
        assert feed.broker.members(feed.subscription(store)) == ["held"]
    feed.audit(store).check()
    assert "trimming it" in caplog.text
    assert caplog.text.count("opened the consumer held") == 1


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
class TestProcesses:
    def test_a_second_signal_exits_at_once(self, command, feed, store, tmp_path):
        feed.send(10)
        runner = command("run", feed.url(), store.sink(), "--transform=integration_tests.faults:stuck")
        runner.until((tmp_path / "struck").exists)
        children = runner.pipelines()
        runner.process.terminate()
        runner.until_logged("signal again")
        runner.process.terminate()
        assert runner.wait() == 1
        assert "stopped without draining" in runner.output
        assert not any(map(is_alive, children))
        assert store.count() == 0

    def test_children_die_with_their_supervisor_even_when_frozen(self, command, feed, store):
        feed.send(10)
        runner = command("run", feed.url(), store.sink(), "--pipelines=2", "--log-level=debug")
        runner.until(lambda: runner.output.count("opened the consumer") == 2)
        children = runner.pipelines()
        assert len(children) == 2
        runner.signal_all(signal.SIGSTOP)
        runner.kill()
        eventually(lambda: not any(map(is_alive, children)))

    def test_a_dead_pipeline_is_evicted_rather_than_waited_for(self, command, feed, store):
        feed.send(10)
        runner = command("run", feed.url(session_timeout="25m"), store.sink())
        runner.until(lambda: store.count() == 10)
        os.kill(*runner.pipelines(), signal.SIGKILL)
        feed.send(10)
        runner.until(lambda: store.count() == 20)
        [member] = feed.broker.members(feed.subscription(store))
        assert member.endswith("-001")
