"""`start` and `end` on the in-memory broker. `integration_tests/test_ranges.py` has the real ones."""

import asyncio
import time
from datetime import UTC, date, datetime, timedelta

import pytest

import headrace
from headrace import ConfigError, Envelope
from headrace.contracts.options import spell
from headrace.contracts.source import END, START
from headrace.ingest import plan_of
from headrace.testing import MemoryBroker
from headrace.testing.memory.broker import Stored
from tests.support import catch_up, ids, operate, reset, soon, stops
from tests.support.manual import examples

JANUARY_30 = datetime(2026, 1, 30, tzinfo=UTC)
DAY = {"start": "2026-01-31", "end": "2026-02-01"}


def send_hourly(memory, numbers, *, since=JANUARY_30):
    """Record n has the time of n hours after `since`."""
    logs = memory.stored["events"].logs
    for number in numbers:
        at_ms = round((since + timedelta(hours=number)).timestamp() * 1000)
        logs[number % len(logs)].records.append(Stored(b'{"id": %d}' % number, Envelope(None, at_ms)))
    memory.notify()


@pytest.fixture(params=["ordered", "shared"])
def memory(request):
    with MemoryBroker(shared=request.param == "shared") as broker:
        broker.create_topic("events", partitions=2)
        yield broker


@pytest.fixture
def source(memory):
    """Three days, of which January 31 has the records 24 to 47."""
    send_hourly(memory, range(72))
    return memory.url("events")


async def backfill(source, sink, **options):
    ingest = headrace.Ingest(source, sink if isinstance(sink, str) else sink.sink(), **options)
    async with headrace.Service([ingest]) as service:
        await service.wait()
    return service.status()[ingest.name]


@pytest.mark.parametrize(
    ("written", "spelled"),
    [
        *[(w, "2026-01-31T00:00:00+00:00") for w in ("2026-01-31", date(2026, 1, 31), "2026-01-31 00:00Z")],
        *[(w, "-1h") for w in ("-1h", " -60 min", "1 hour ago", "\N{MINUS SIGN}1H", timedelta(hours=-1))],
        ("-1h30m", "-90m"),
        ("-1.5s", "-1.5s"),
        ("now", "now"),
    ],
)
def test_times_as_people_write_them(written, spelled):
    assert spell(START.read(written)) == spell(END.read(written)) == spelled


@pytest.mark.parametrize(
    "written", ["1h", "-100", "-1 fortnight", "31/01/2026", "2026-02-30", "2026-01-31T09:00", "-9999999d", 5]
)
def test_times_that_could_be_misread_are_refused(written):
    for option in (START, END):
        with pytest.raises(ConfigError, match=f"option {option.name}: .* expected .*a time"):
            option.read(written)


def test_a_timedelta_must_say_that_it_is_past():
    with pytest.raises(ConfigError, match=r"timedelta\(hours=-1\)"):
        START.read(timedelta(hours=1))


async def test_a_relative_start_is_no_news_on_a_restart_or_a_reload(memory, store, caplog):
    send_hourly(memory, range(5), since=datetime.now(UTC) - timedelta(hours=4.5))
    source = memory.url("events")
    for start in ("-2h", timedelta(hours=-2)):
        await catch_up(source, store, start=start)
    assert (ids(store), "has no effect" in caplog.text) == ([3, 4], False)
    one, other = (plan_of(headrace.Ingest(source, store.sink(), start="-2h", end="-1h")) for _ in range(2))
    assert one.fingerprint == other.fingerprint


@pytest.mark.parametrize("pipelines", [1, 3])
async def test_it_stores_and_acknowledges_only_the_range(memory, source, store, pipelines):
    for _ in range(2):
        status = await backfill(source, store, pipelines=pipelines, batch_size=1000, **DAY)
        assert (status.state, status.lag, ids(store)) == ("stopped", 0, list(range(24, 48)))
        assert memory.backlog("events", f"headrace-events-{store.checkpoint().epoch}") == 24


async def test_a_sink_that_holds_batches_does_not_wait_for_its_interval(source, tmp_path):
    status = await backfill(source, f"parquet:///{tmp_path}/lake", commit_interval="1h", **DAY)
    assert status.rows == 24


async def test_a_later_end_or_none_goes_on(source, store):
    await backfill(source, store, end="2026-01-31")
    await backfill(source, store, end="2026-02-01")
    assert ids(store) == list(range(48))
    await stops(source, store, ConfigError, "already gone past end=2026-01-31", end="2026-01-31")
    await catch_up(source, store)
    assert ids(store) == list(range(72))


async def test_a_relative_end_does_not_move(memory, source, store):
    await backfill(source, store, end="now")
    sent_ms = time.time_ns() // 1_000_000 + 1
    memory.add_partitions("events", 3)
    for log in memory.stored["events"].logs:
        log.records.append(Stored(b'{"id": 99}', Envelope(None, sent_ms)))
    await soon(lambda: time.time() * 1000 > sent_ms + 1)
    await backfill(source, store, end="now")
    assert ids(store) == list(range(72))
    store.execute("DELETE FROM events")
    await reset(source, store, "2026-02-01T00:00Z")
    await backfill(source, store, end="now")
    assert ids(store) == list(range(48, 72))
    await operate("checkpoint", "delete", store.url, "--name=events", f"--source={source}", "--yes")
    await backfill(source, store, end="now")
    assert 99 in ids(store)


async def test_runners_that_start_together_agree_on_the_end(source, store):
    await asyncio.gather(*(backfill(source, store, end="now") for _ in range(3)))
    with store.metastore() as metastore:
        assert (len(metastore.history.details("bound")), ids(store)) == (1, list(range(72)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"end": "2999-01-01"}, "is in the future"),
        ({"start": "2026-01-31", "end": "2026-01-31"}, "give the next day as the end"),
        ({"start": "-1h", "end": "-2h"}, "is not after start=-1h"),
        ({"start": "latest", "end": "now"}, "is not after start=latest"),
    ],
)
async def test_an_end_that_cannot_be_kept_to_makes_no_checkpoint(source, store, options, words):
    await stops(source, store, ConfigError, words, **options)
    with store.metastore() as metastore:
        assert metastore.ingests() == []


async def test_a_range_that_the_broker_has_lost_is_no_silent_success(memory, source, store, caplog):
    for partition, log in enumerate(memory.stored["events"].logs):
        memory.delete_records("events", partition, before=len(log.records) - 2)
    assert (await backfill(source, store, **DAY)).records == 0
    assert "the first of the range may be gone" in caplog.text
    assert "no record between start and end" in caplog.text


@pytest.mark.parametrize("first", ["past", "live"])
async def test_ranges_that_meet_share_a_table(source, store, first):
    ranges = {"past": {"end": "2026-01-31"}, "live": {"start": "2026-01-31"}}
    for name in (first, *ranges):
        await catch_up(source, store, name=name, **ranges[name])
    for wider in ({}, {"end": "2026-02-01"}):
        await stops(source, store, ConfigError, "would store again", name="past", **wider)
    assert ids(store) == list(range(72))


async def test_a_reload_is_refused_where_it_would_double_records(memory, store):
    source, again = memory.url("events"), {"name": "again", "allow_repeat": True}
    send_hourly(memory, range(30))
    await catch_up(source, store)
    send_hourly(memory, range(30, 72))
    await stops(source, store, ConfigError, "has not yet passed this range", **again, **DAY)
    await catch_up(source, store)
    await stops(source, store, ConfigError, "delete its rows and set allow_repeat", name="again", **DAY)
    store.execute("DELETE FROM events WHERE id BETWEEN 24 AND 47")
    await backfill(source, store, **again, **DAY)
    await stops(source, store, ConfigError, "Give it its end again", **again, start=DAY["start"])
    assert ids(store) == list(range(72))


async def test_a_config_file_takes_dates(source, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEADRACE_EXECUTOR", "tasks")
    keys = f'source = "{source}"\nsink = "{store.sink()}"\nstart = 2026-01-31\nend = 2026-02-01T00:00:00Z\n'
    (tmp_path / "headrace.toml").write_text(f"[ingests.events]\n{keys}")
    await operate("run", "--config", "headrace.toml")
    assert ids(store) == list(range(24, 48))


async def test_the_manual_reloads_a_day_beside_the_live_ingest(memory, source, store, monkeypatch, capsys):
    monkeypatch.setenv("HEADRACE_EXECUTOR", "tasks")
    ours = {"kafka://localhost:9092/orders": source, "sqlite:///shop.db": store.url}
    faulty = headrace.Ingest(
        source,
        store.sink("orders"),
        metadata_columns="timestamp",
        transform=lambda row: {"id": -1} if 24 <= row["id"] < 48 else row,
    )
    async with headrace.Service([faulty]):
        await soon(lambda: store.count("orders") == 72)
        ends = {log.name: (len(log.records) - 1,) for log in memory.stored["events"].logs}
        await soon(lambda: store.checkpoint("orders").positions == ends)
        for example in examples("docs/guides/backfills.md"):
            if example.language == "sql":
                await asyncio.to_thread(store.execute, example.text)
                continue
            for words in example.commands():
                for theirs, url in ours.items():
                    words = [word.replace(theirs, url) for word in words]
                await operate(*words[1:])
        send_hourly(memory, [72])
        await soon(lambda: 72 in ids(store, "orders"))
    assert (ids(store, "orders"), ids(store, "january")) == (list(range(73)), [*range(48)])
    assert memory.shared or "reads events-1 after 11 through 23" in capsys.readouterr().out
