"""`headrace status`, and the selection of ingests that it shares with the other commands that only look."""

import asyncio
import json
import os
import signal
import threading

import pytest

import headrace
from headrace.cli.commands import status as status_command
from tests.cli.support import append, section
from tests.support import soon

LOOKERS = [["status"], ["checkpoint", "show"], ["dead-letters", "list"]]


async def test_shows_every_runner_and_the_lag_of_each_partition(cli, memory, source, store):
    gate = threading.Event()

    def held(record):
        return record if record["id"] < 10 else gate.wait(60) and record

    def look():
        return cli("status", store.url, "--json").objects[0]

    memory.produce("events", [b"junk"])
    ingest = headrace.Ingest(source, store.url, transform=held)
    async with headrace.Service([ingest]), headrace.Service([ingest]):
        try:
            await soon(lambda: store.count() == 10 and store.dead_letters())
            memory.produce("events", [b'{"id": 10}'] * 7, partition=1)
            await soon(
                lambda: look()["lag"] == 7 and [r["state"] for r in look()["runners"]] == ["running"] * 2
            )
            found, text = look(), cli("status", store.url).out
        finally:
            gate.set()
    assert (found["state"], found["error"], found["dead_letters"]) == ("running", None, 1)
    assert found["subscription"] == f"headrace-events-{store.checkpoint().epoch}"
    assert [(p["partition"], p["position"], p["lag"]) for p in found["partitions"]] == [
        ("events-0", "5", 0),
        ("events-1", "4", 7),
    ]
    assert found["last_publish_age_s"] >= 0
    for runner in found["runners"]:
        assert (runner["pid"], sum(runner["pipelines"].values())) == (os.getpid(), 1)
        assert f"runner {runner['runner']} on" in text
        assert f"last decision: {runner['decision']}" in text
    assert "lag 7" in text
    assert (look()["state"], look()["runners"], look()["lag"]) == ("stopped", [], None)


async def test_a_heartbeat_stays_small_with_many_partitions(cli, memory, store):
    memory.create_topic("events", partitions=1000)
    # With its quote, or it would also match a subscription whose epoch starts with 1.
    query = """SELECT length(figures) FROM headrace_heartbeats WHERE figures LIKE '%"events-1%'"""
    async with headrace.Service([headrace.Ingest(memory.url("events"), store.url)]):
        [(size,)] = await soon(lambda: store.execute(query))
        assert "more, with no greater lag" in cli("status", store.url).out
    assert size < 4000


def test_keeps_the_last_failure_until_the_next_end(cli, source, store):
    for _ in range(2):
        cli("run", source, store.url, "--transform=builtins:float", status=1)
    [found] = cli("status", store.url, "--json").objects
    assert found["state"] == "failed"
    assert "the transform raised TypeError" in found["error"]
    assert store.execute("SELECT act FROM headrace_history") == [("create",), ("end",)]
    cli("run", source, store.url, "--until-caught-up")
    assert cli("status", store.url).out.startswith("events: stopped, last publish")


def test_a_killed_runner_is_silent_and_not_stopped(cli, command, store):
    append("events", 1)
    run = command("run", "ndjson:///events", store.url)
    run.until(lambda: store.count() == 1 and store.execute("SELECT 1 FROM headrace_heartbeats"))
    watch = command("status", store.url, "--watch", "--json")
    watch.until(lambda: watch.output.count("\n"))
    run.kill()
    store.execute("UPDATE headrace_heartbeats SET at = at - 60")
    watch.until_logged('"state": "silent"')
    watch.process.send_signal(signal.SIGINT)
    states = [json.loads(line)["state"] for line in watch.succeeds().output.splitlines()]
    assert states[0] in ("starting", "running")
    assert "has sent no heartbeat" in cli("status", store.url).out


def test_watching_sits_out_an_outage(cli, source, store, monkeypatch):
    cli("run", source, store.url, "--until-caught-up")
    steps = [headrace.Unavailable("it is down"), None, KeyboardInterrupt()]
    overview = status_command.overview

    def next_step(*arguments):
        if error := steps.pop(0):
            raise error
        return overview(*arguments)

    monkeypatch.setattr(status_command, "overview", next_step)
    monkeypatch.setattr(status_command, "HEARTBEAT_INTERVAL_S", 0)
    outcome = cli("status", store.url, "--watch", "--json")
    assert (len(outcome.objects), outcome.err) == (1, "headrace: it is down\n")


def test_all_select_alike_also_in_a_parquet_folder_and_need_no_broker(cli, config, monkeypatch):
    for name in "ab":
        append(name, 1, "junk")
    text = section("a", poll_interval="${ONLY_FOR_RUN}") + section("b", sink="parquet:///lake")
    path = config(text)
    with monkeypatch.context() as running:
        running.setenv("ONLY_FOR_RUN", "10ms")
        cli("run", "--config", path, "--until-caught-up")
    selections = {
        ("--config", path): ["a", "b"],
        ("--config", path, "--name=b"): ["b"],
        ("sqlite:///store.db",): ["a"],
        ("sqlite:///store.db?table=a", "--name=a"): ["a"],
        ("parquet:///lake",): ["b"],
    }
    for selection, names in selections.items():
        for looker in LOOKERS:
            assert [each["ingest"] for each in cli(*looker, *selection, "--json").objects] == names
        assert "No decisions" in cli("decisions", *selection).out

    config(section("never", sink="sqlite:///never.db") + text)
    outcome = cli("status", "--config", path, "--json", status=2)
    assert [each["ingest"] for each in outcome.objects] == ["a", "b"]
    assert "never.db holds no ingest" in outcome.err


@pytest.mark.parametrize("looker", [*LOOKERS, ["decisions"]], ids=" ".join)
def test_a_wrong_selection_creates_nothing(cli, looker, tmp_path):
    for url in ("sqlite:///typo.db", "parquet:///typo"):
        assert "holds no ingest" in cli(*looker, url, status=2).err
    assert "give METASTORE" in cli(*looker, status=2).err
    assert list(tmp_path.iterdir()) == []


def test_stored_text_cannot_steer_the_terminal(cli, memory, store):
    def broken(record):
        raise ValueError("\x1b[2J\nevents: running")

    async def fail():
        async with headrace.Service(
            [headrace.Ingest(memory.url("a\x1b[2J"), store.sink(), transform=broken)]
        ) as s:
            await s.wait()

    memory.produce(memory.create_topic("a\x1b[2J"), [b"{}"])
    with pytest.raises(headrace.UserCodeError):
        asyncio.run(fail())
    text = cli("status", store.url).out
    assert "\\x1b[2J" in text
    assert "\x1b" not in text
    assert "\nevents: running" not in text
