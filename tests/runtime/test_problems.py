"""Status, readiness and the log say when an ingest is stuck, retries, or rejects most of its records."""

import asyncio
import logging
import threading

import pytest

import headrace
from headrace import Ingest, Service
from headrace.pipeline import watchdog
from headrace.pipeline.batching import LONGEST_PUBLISH_S, PublishBudget
from headrace.pipeline.retry import Backoff
from headrace.runtime import start_retry as patience
from tests.support import catch_up, operate, send, soon, stops


@pytest.fixture
def source(memory):
    return memory.url(memory.create_topic("events"))


def problems(service):
    return service.status()["events"].problems


@pytest.mark.parametrize("kind", ["transform", "handler", "async handler"])
async def test_code_that_hangs_is_named(memory, source, store, kind, monkeypatch, caplog, capsys):
    monkeypatch.setattr(watchdog, "STUCK_AFTER_S", 2)
    released = threading.Event()

    def hang(value, *_):
        released.wait(60)

    async def hang_async(batch, tx):
        await asyncio.to_thread(released.wait, 60)

    options = {"transform": hang} if kind == "transform" else {"name": "events", "metastore": store.url}
    sink = {"transform": store.sink(), "handler": hang, "async handler": hang_async}[kind]
    send(memory, [1])
    async with Service([Ingest(source, sink, **options)]) as service:
        try:
            assert "test_problems.py" in await soon(lambda: problems(service).get("stuck"))
            assert "stuck: no progress" in caplog.text
            # A handler holds SQLite's only write lock, so no heartbeat gets through meanwhile.
            while kind == "transform" and "test_problems.py" not in capsys.readouterr().out:
                await operate("status", store.url)
        finally:
            released.set()
        await soon(lambda: not problems(service))


async def test_a_retry_carries_its_cause_and_back_means_a_publish(memory, source, store, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "headrace")
    monkeypatch.setattr(Backoff, "next_s", lambda _: 0.01)
    monkeypatch.setattr("headrace.pipeline.pipeline._RELOAD_INTERVAL_S", 0.01)
    calls, is_down = [], [True]

    def handler(batch, connection):
        calls.append(1)
        if is_down:
            raise headrace.Unavailable("the tax service is down")

    send(memory, [1])
    async with Service([Ingest(source, handler, name="events", metastore=store.url)]) as service:
        assert "the tax service is down" in await soon(
            lambda: len(calls) > 20 and problems(service).get("retrying")
        )
        assert (
            len([line for line in caplog.messages if "is back" in line]) == 1
        )  # "retrying until ... is back"
        is_down.clear()
        await soon(lambda: service.status()["events"].records and not problems(service))
    assert len([line for line in caplog.messages if "is back" in line]) == 2


@pytest.mark.parametrize(
    ("good", "bad", "fails"), [(0, 99, False), (0, 100, True), (200, 200, False), (200, 201, True)]
)
async def test_a_run_of_mostly_dead_letters_fails(memory, source, store, good, bad, fails):
    send(memory, range(good))
    memory.produce("events", [b"junk"] * bad)
    await operate("run", source, store.sink(), "--until-caught-up", "--executor=tasks", status=int(fails))
    assert (store.count(), len(store.dead_letters())) == (good, bad)


async def test_a_running_ingest_shows_that_it_rejects_most(memory, source, store):
    memory.produce("events", [b"junk"] * 150)
    async with Service([Ingest(source, store.sink())]) as service:
        assert "of 150 records" in await soon(
            lambda: service.status()["events"].records == 150 and problems(service).get("rejecting")
        )
        send(memory, range(1000))
        await soon(lambda: not problems(service))


async def test_tombstones_are_counted_by_name(memory, source, store, capsys):
    memory.produce("events", [b'{"id": 1}', None, b""], keys=[b"a", b"b", b"c"])
    await operate("run", source, store.sink(), "--until-caught-up", "--executor=tasks")
    assert "2 tombstones" in "".join(capsys.readouterr())


def test_one_cancelled_statement_changes_nothing_and_repeated_ones_only_for_a_while():
    budget = PublishBudget()
    budget.note_cancelled(1000, 0.3)
    assert budget.longest_s(1001) == LONGEST_PUBLISH_S
    budget.note_cancelled(1010, 0.3)
    assert budget.longest_s(1011) == pytest.approx(0.1)
    assert budget.longest_s(1100) == LONGEST_PUBLISH_S


async def test_a_start_waits_for_a_server_that_answers_other_ingests(memory, source, store, monkeypatch):
    monkeypatch.setattr(patience, "_REFUSED_FOR_S", 0)
    slow, quick = patience.StartRetry(0), patience.StartRetry(0)
    failures = [headrace.Unavailable("timed out")] * 3

    async def describe():
        await quick.ask("the broker", asyncio.sleep(0))
        if failures:
            raise failures.pop()

    await slow.retry(lambda: slow.ask("the broker", describe()))
    assert not failures
    memory.kill()
    await stops(source, store, headrace.Unavailable, "is down")


async def test_a_bad_sample_of_the_stack_stops_neither_reports_nor_the_drain(
    memory, source, store, monkeypatch, caplog
):
    monkeypatch.setattr(watchdog.Watchdog, "look", lambda *_: None.f_code)
    send(memory, range(3))
    assert (await catch_up(source, store)).rows == 3
    assert "could not sample its stack" in caplog.text
