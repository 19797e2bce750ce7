"""The lag that `headrace status` finds for an ingest without a runner."""

import pytest

from headrace.admin import lag
from headrace.testing.memory import MemorySource
from tests.cli.support import section


@pytest.fixture
def status(cli, memory, source, store):
    """Of an ingest that is 500 records behind."""
    cli("run", source, store.sink(), "--until-caught-up")
    memory.produce("events", [b'{"id": 1}'] * 500)
    return lambda url=source: cli("status", store.url, "--source", url, "--json").objects[0]


def reporting(monkeypatch, answer):
    async def reported(self, subscription):
        return answer

    monkeypatch.setattr(MemorySource, "lag", reported)


def test_it_takes_a_flag_or_the_config_file(cli, config, status, source, store):
    found = status()
    assert (found["lag"], found["lag_is_lower_bound"], found["no_lag_because"]) == (500, False, None)
    assert sum(each["lag"] for each in found["partitions"]) == 500
    path = config(section("events", source=source, sink=store.sink()))
    assert cli("status", "--config", path).out.startswith("events: stopped, lag 500, ")
    assert cli("status", store.url, "--json").objects[0]["lag"] is None


@pytest.mark.parametrize("answer", [None, {"events-0": 0, "events-1": 0}], ids=["no count", "ahead"])
def test_records_are_counted_where_the_subscription_does_not_tell(status, monkeypatch, answer):
    reporting(monkeypatch, answer)
    monkeypatch.setattr(lag, "_COUNT_FOR_S", 600)
    found = status()
    assert (found["lag"], found["lag_is_lower_bound"]) == (500, False)


def test_counting_has_a_bound(cli, status, source, store, monkeypatch):
    reporting(monkeypatch, None)
    monkeypatch.setattr(lag, "_MOST_COUNTED", 100)
    assert "lag at least 200," in cli("status", store.url, "--source", source).out


def test_a_source_that_cannot_tell_hides_nothing_else(status, memory):
    def cause(*url):
        found = status(*url)
        assert (found["state"], found["lag"]) == ("stopped", None)
        return found["no_lag_because"]

    assert "none of the topics" in cause(memory.url(memory.create_topic("other")))
    assert "another source" in cause("sample:///orders")
    memory.kill()
    assert cause()
    memory.restart()
    memory.delete_topic("events")
    memory.create_topic("events", partitions=2)
    assert "is not the one that the checkpoint was made for" in cause()


def test_a_mistyped_source_is_an_error(cli, status, store):
    assert "kafak" in cli("status", store.url, "--source=kafak://host/events", status=2).err


def test_what_follows_a_backfills_end_is_no_lag(cli, memory, source, store):
    cli("run", source, store.sink(), "--end=now")
    memory.produce("events", [b'{"id": 1}'] * 5)
    assert cli("status", store.url, "--source", source, "--json").objects[0]["lag"] == 0
