"""`headrace check` on the in-memory broker. The real ones are in integration_tests/test_operations.py."""

from pathlib import Path

import pytest

from tests.cli.support import append, section, tree

SINKS = ["sqlite:///store.db", "parquet:///lake/events"]


@pytest.mark.parametrize("sink", SINKS)
def test_shows_the_columns_and_leaves_nothing_behind(cli, memory, source, sink, tmp_path):
    memory.produce("events", [b'{"id": 1, "tags": ["a"], "note": "x"}', b"\x1b[2J"])
    [found] = cli("check", source, sink, "--columns=at:timestamp", "--json").objects
    columns = {column["name"]: column["type"] for column in found["columns"]}
    assert columns == {"at": "timestamp", "id": "integer", "tags": "json", "note": "text"}
    assert (found["ok"], found["partitions"], found["sampled"], found["has_checkpoint"]) == (
        True,
        2,
        12,
        False,
    )
    assert [(each["partition"], each["position"]) for each in found["rejected"]] == [("events-1", "5")]
    text = cli("check", source, sink).out
    assert "a sample of 12 records would give 1 dead letter" in text
    assert "\x1b" not in text
    assert (tree(tmp_path), memory.groups) == ({}, {})


@pytest.mark.parametrize("sink", SINKS)
def test_samples_what_a_stopped_ingest_would_read_next_and_changes_no_byte(
    cli, memory, source, sink, tmp_path
):
    cli("run", source, sink, "--until-caught-up")
    before = tree(tmp_path)
    assert cli("check", source, sink, "--json").objects[0]["sampled"] == 10
    memory.produce("events", [b'{"id": 1, "more": true}'])
    [found] = cli("check", source, sink, "--json").objects
    assert (found["has_checkpoint"], found["sampled"]) == (True, 1)
    assert [(column["name"], column["exists"]) for column in found["columns"]] == [
        ("id", True),
        ("more", False),
    ]
    assert tree(tmp_path) == before


def test_leaves_a_users_own_database_in_its_journal_mode(cli, source, store, tmp_path):
    store.execute("CREATE TABLE events (id INTEGER, note TEXT)")
    before = tree(tmp_path)
    assert len(cli("check", source, store.url, "--json").objects[0]["columns"]) == 2
    cli("status", store.url, status=2)
    assert tree(tmp_path) == before


def test_fails_where_a_run_would(cli, memory, source, store):
    def error(*arguments, status=2):
        [found] = cli("check", *arguments, "--json", status=status).objects
        assert not found["ok"]
        return found["error"]

    assert "no topic 'typo'" in error(memory.url("typo"), store.url)
    assert "there is no folder" in error(source, "sqlite:///gone/store.db")
    assert "every sampled record" in error(source, store.url, "--max-record-bytes=1")
    cli("run", source, store.url, "--until-caught-up")
    assert "another destination" in error(source, store.sink("other"), "--name=events")
    memory.produce("events", [b"{}"] * 3, partition=1)
    memory.delete_records("events", 1, 7)
    assert error(source, store.url, status=1).endswith("--partition events-1 --to 6")
    memory.kill()
    assert "is down" in error(source, store.url, status=1)


def test_says_why_there_is_no_sample_and_what_cannot_be_detected(cli, memory, store):
    assert (
        "no sample: the source holds no records"
        in cli("check", memory.url(memory.create_topic()), store.url).out
    )
    append("logs", 1)
    text = cli("check", "ndjson:///logs", store.url).out
    assert "no sample: this connector cannot read without joining" in text
    assert "cannot detect: a file that is replaced" in text


def test_one_failing_ingest_hides_no_other(cli, config, memory, source):
    path = config(section("a", source=memory.url("typo")) + section("b", source=source))
    found = cli("check", "--config", path, "--json", status=2).objects
    assert [(each["ingest"], each["ok"]) for each in found] == [("a", False), ("b", True)]
    assert not Path("store.db").exists()
