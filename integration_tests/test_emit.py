"""Emitted records reach each real broker once and in order, through kills and freezes of the relay."""

import os
import signal

import pytest

import headrace
from headrace.testing import audit
from integration_tests.harness import Feed
from tests.support import Store

BROKERS = [
    "nats",
    pytest.param("kafka", marks=pytest.mark.long),
    pytest.param("pulsar", marks=pytest.mark.long),
]
pytestmark = pytest.mark.parametrize("broker", BROKERS, indirect=True)


@pytest.fixture(autouse=True)
def _leave_pulsar_as_it_was(broker):
    yield
    if broker.scheme == "pulsar":
        broker.deduplicate(False)


class Out:
    """A topic to emit to."""

    def __init__(self, broker, tmp_path, *, deduplicates=True, window_s=120):
        self.broker, self._reader = broker, Store(f"sqlite:///{tmp_path}/reader.db")
        if broker.scheme == "pulsar":
            broker.deduplicate(deduplicates)
        is_nats = broker.scheme == "nats"
        self.topic = broker.create_topic(partitions=2, **({"duplicate_window": window_s} if is_nats else {}))
        self.url = broker.url(self.topic, **({"subject": f"{self.topic}.out"} if is_nats else {}))

    async def read(self):
        records = []
        await headrace.consume(
            self.broker.url(self.topic),
            lambda batch, connection: records.extend(batch),
            name="reader",
            metastore=self._reader.url,
            until_caught_up=True,
        )
        return records


@pytest.fixture
def start(nats, command, postgres_store):
    """On PostgreSQL, since a frozen process may hold SQLite's only write lock."""

    def start(feed, out, *flags):
        arguments = [feed.url(), "integration_tests.consumers:forward", "--name=events", "--executor=tasks"]
        settings = [f"--metastore={postgres_store.url}", f"--emit={out.url}", *flags]
        return command("run", *arguments, *settings, env={"STRIKE_EMITTER": out.broker.scheme})

    return start


def check(feed, records):
    audit(feed.sent, [record.value for record in records], partition=lambda sent: sent["part"]).check()
    assert all(("from", b"a test") in record.headers for record in records)


async def test_a_kill_between_sending_and_forgetting_repeats_nothing(
    broker, nats, start, postgres_store, tmp_path
):
    # On NATS the window has passed by the restart, so only the search of the stream can tell.
    feed, out = Feed(nats), Out(broker, tmp_path, window_s=0.1)
    feed.send(700)
    (tmp_path / "after-send").write_text("SIGKILL")
    assert start(feed, out).wait() == -signal.SIGKILL
    assert postgres_store.execute("SELECT relayed FROM headrace_relays") == [(0,)]
    first = await out.read()
    assert first
    start(feed, out, "--until-caught-up").succeeds()
    audit(feed.sent, [record.value for record in [*first, *await out.read()]]).check()


@pytest.mark.long
async def test_a_relay_that_wakes_after_another_has_taken_over_repeats_nothing(
    broker, nats, start, postgres_store, tmp_path
):
    feed, out = Feed(nats), Out(broker, tmp_path)
    feed.send(200)
    (tmp_path / "before-send").write_text("SIGSTOP")
    frozen = start(feed, out)
    _, status = os.waitpid(frozen.pid, os.WUNTRACED)
    assert os.WIFSTOPPED(status), frozen.output
    other = start(feed, out)

    def is_relayed():
        return postgres_store.execute("SELECT relayed FROM headrace_relays") == [(len(feed.sent),)]

    other.until(is_relayed, timeout_s=180)
    frozen.signal_all(signal.SIGCONT)
    other.drain()
    feed.send(200)
    frozen.until(is_relayed)
    frozen.drain()
    check(feed, await out.read())


async def test_a_record_that_the_broker_refuses_is_a_letter_and_blocks_nothing(
    broker, nats, sqlite_store, tmp_path
):
    def handler(batch, connection):
        for record in batch:
            batch.emit(record.value, key=str(record.value["part"]), headers={"from": "a test"})
            if record.value["id"] == 4:
                batch.emit(b"x" * (6 << 20))

    feed, out = Feed(nats), Out(broker, tmp_path)
    feed.send(10)
    await headrace.consume(
        feed.url(), handler, name="events", metastore=sqlite_store.url, emit=out.url, until_caught_up=True
    )
    [letter] = sqlite_store.dead_letters()
    assert (len(letter.payload), "refused this emitted record" in letter.cause) == (6 << 20, True)
    check(feed, await out.read())


async def test_a_topic_that_cannot_keep_the_guarantee_is_an_error(broker, nats, sqlite_store, tmp_path):
    feed, out = Feed(nats), Out(broker, tmp_path, deduplicates=False)
    feed.send(1)
    wrong = {out.url.replace(out.topic, "missing"): "has no"}
    if broker.scheme == "pulsar":
        wrong[out.url] = "no deduplication"
    for url, match in wrong.items():
        with pytest.raises(headrace.ConfigError, match=match):
            await headrace.consume(
                feed.url(),
                lambda batch, connection: batch.emit(1),
                name="events",
                metastore=sqlite_store.url,
                emit=url,
                until_caught_up=True,
            )
    assert "missing" not in broker.topics()


async def test_the_kit_produces_headers(broker, tmp_path):
    out = Out(broker, tmp_path)
    broker.produce(out.topic, [b"1", b"2"], headers=[{"trace": "a"}, {}], partition=0)
    assert [list(record.headers) for record in await out.read()] == [[("trace", b"a")], []]
