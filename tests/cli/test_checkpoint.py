"""The commands that get an ingest out of trouble."""

import asyncio
import os
import pty
import shlex
import sys

import pytest

import headrace
from headrace.testing import MemoryBroker
from tests.cli.support import append, section
from tests.support import soon


@pytest.fixture
def ran(cli, source, store):
    """The arguments that name an ingest which has caught up."""
    cli("run", source, store.url, "--until-caught-up")
    return [store.url, "--name=events", "--source", source]


def test_a_reset_says_what_it_does_and_is_recorded(cli, ran, source, store):
    [done] = cli("checkpoint", "reset", *ran, "--partition=events-1", "--to=2", "--yes", "--json").objects
    assert done == {
        "ingest": "events",
        "partitions": [{"partition": "events-1", "from": "4", "to": "2", "effect": "repeat"}],
        "replaced_topics": [],
        "deleted_topics": [],
        "done": True,
        "epoch": store.checkpoint().epoch,
    }
    [shown] = cli("checkpoint", "show", store.url, "--json").objects
    assert [(p["partition"], p["position"]) for p in shown["partitions"]] == [
        ("events-0", "4"),
        ("events-1", "2"),
    ]
    assert [act["act"] for act in shown["history"]] == ["create", "reset"]
    assert "reset events-1 from 4 to 2" in cli("checkpoint", "show", store.url).out
    cli("run", source, store.url, "--until-caught-up")
    assert store.count() == 12


@pytest.mark.parametrize(
    ("to", "rows"),
    [("earliest", 24), ("latest", 10), ("2001-01-01T00:00:00Z", 24), ("2999-01-01T00:00+01:00", 10)],
)
def test_a_reset_of_all_partitions(cli, ran, memory, source, store, to, rows):
    memory.produce("events", [b'{"id": 1}'] * 4)
    cli("checkpoint", "reset", *ran, "--to", to, "--yes")
    cli("run", source, store.url, "--until-caught-up")
    assert store.count() == rows
    assert list(memory.groups) == [f"headrace-events-{store.checkpoint().epoch}"]


REFUSALS = {
    "no terminal": (["reset", "--to=earliest"], "Add --yes"),
    "no terminal for delete": (["delete"], "Add --yes"),
    "a position for all": (["reset", "--to=1", "--yes"], "name it with --partition"),
    "beyond the end": (["reset", "--to=5", "--partition=events-0", "--yes"], "events-0 ends at 4"),
    "a partition": (["reset", "--to=1", "--partition=event-0", "--yes"], "Did you mean 'events-0'"),
    "a time with no zone": (["reset", "--to=2026-01-31", "--yes"], "a time with its zone"),
    "a name": (["delete", "--name=other", "--yes"], "no ingest named 'other'"),
}


@pytest.mark.parametrize(("arguments", "message"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_refusal_changes_nothing(cli, ran, memory, store, arguments, message):
    before = store.checkpoint(), set(memory.groups)
    assert message in cli("checkpoint", arguments[0], *ran, *arguments[1:], status=2).err
    assert (store.checkpoint(), set(memory.groups)) == before


@pytest.mark.parametrize(("typed", "done"), [(b"y\n", True), (b"\n", False), (b"\x04", False)])
def test_asks_on_a_terminal(cli, ran, store, monkeypatch, typed, done):
    keyboard, terminal = pty.openpty()
    with os.fdopen(terminal) as stdin, os.fdopen(keyboard, "wb", buffering=0) as keys:
        monkeypatch.setattr(sys, "stdin", stdin)
        keys.write(typed)
        outcome = cli("checkpoint", "reset", *ran, "--to=earliest", "--json", status=0 if done else 1)
    assert "is read again, and stored again\nReset the checkpoint? [y/N]" in outcome.err
    assert outcome.objects[0]["done"] == done
    assert store.checkpoint().position("events-0") == (() if done else (4,))


def test_delete_removes_the_subscription_and_keeps_rows_and_dead_letters(cli, memory, source, store):
    memory.produce("events", [b"junk"])
    cli("run", source, store.url, "--until-caught-up")
    [name] = memory.groups
    delete = ["checkpoint", "delete", store.url, "--name=events", "--yes", "--json", "--source"]
    with MemoryBroker() as other:
        assert "another broker" in cli(*delete, other.url(other.create_topic("events")), status=2).err
    assert cli(*delete, source).objects == [
        {"ingest": "events", "subscription": name, "dead_letters": 1, "done": True}
    ]
    assert (memory.groups, store.count()) == ({}, 10)
    assert len(cli("dead-letters", "list", store.url, "--json").objects) == 1
    cli("run", source, store.url, "--until-caught-up")
    [shown] = cli("checkpoint", "show", store.url, "--json").objects
    assert [act["act"] for act in shown["history"]] == ["create", "delete", "create"]


def test_delete_works_when_the_source_is_gone(cli, ran, memory, store):
    memory.delete_topic("events")
    assert "add --keep-subscription" in cli("checkpoint", "delete", *ran, "--yes", status=2).err
    assert "subscription stays" in cli("checkpoint", "delete", *ran[:2], "--keep-subscription", "--yes").out
    assert store.execute("SELECT * FROM headrace_ingests") == []


async def test_a_named_subscription_is_safe_from_both_while_it_runs_and_is_never_deleted(
    cli, memory, source, store
):
    async def refused(*arguments):
        # With a URL that lacks the name, as someone on call might type it.
        named = [store.url, "--name=events", "--source", source, "--yes"]
        return (await asyncio.to_thread(cli, "checkpoint", *arguments, *named, status=2)).err

    async with headrace.Service([headrace.Ingest(source, store.url, subscription="mine")]):
        await soon(lambda: store.count() == 10 and store.execute("SELECT 1 FROM headrace_heartbeats"))
        assert "'mine' was named by you" in await refused("reset", "--to=earliest")
        assert "is running, so nothing was changed" in await refused("delete")
    url = memory.url("events", subscription="mine")
    await asyncio.to_thread(cli, "checkpoint", "delete", store.url, "--name=events", "--source", url, "--yes")
    assert list(memory.groups) == ["mine"]


@pytest.mark.parametrize("with_config", [True, False], ids=["config", "flags"])
@pytest.mark.parametrize("sink", ["sqlite:///my store.db", "parquet:///events"])
def test_a_loud_stop_prints_the_command_that_resolves_it(cli, config, memory, source, sink, with_config):
    path = config(section("events", source=source, sink=sink))
    run = ["run", *(["--config", path] if with_config else [source, sink]), "--until-caught-up"]
    cli(*run)
    memory.delete_topic("events")
    memory.produce(memory.create_topic("events"), [b'{"id": 1}'] * 3)
    remedy = cli(*run, status=1).err.splitlines()[-1]
    assert (f"--config {path} --name events" in remedy) == with_config
    assert cli("status", sink, "--json").objects[0]["error"].endswith(remedy)
    assert (
        "events-0: goes on from the beginning of the new topic" in cli(*shlex.split(remedy)[1:], "--yes").out
    )
    assert "3 records published as 3 rows" in cli(*run).err


def test_replay_takes_the_config(cli, config, store):
    append("a", 1, '"one"')
    append("b", 1)
    path = config(section("a", columns="id:integer") + section("b"))
    cli("run", "--config", path, "--until-caught-up")
    assert "Choose one with --name: 'a', 'b'" in cli("dead-letters", "replay", "--config", path, status=2).err
    path.with_name("mending.py").write_text("def fix(record):\n    return {'id': 2}\n")
    config(section("a", transform="mending:fix") + section("b"))
    [totals] = cli("dead-letters", "replay", "--config", path, "--name=a", "--json").objects
    assert (totals["cleared"], store.execute("SELECT id FROM a")) == (1, [(1,), (2,)])
