"""The public sink contracts: our own sinks keep them, wrong ones are caught, and objects can be passed."""

import copy
import json
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from headrace_ndjson import NdjsonSource

import headrace
from headrace import ConfigError, Ingest, Option, StagedSink, TransactionalSink
from headrace.ingest import plan_of
from headrace.testing import Destination, SinkConformance
from headrace.writing.staging import Staging
from headrace_checkpoint import HeadraceError
from headrace_kafka import KafkaSource
from tests.support import catch_up, ids, resolve, send, stops


class Inserting(TransactionalSink):
    def write(self, changes, connection):
        for record in changes.records:
            connection.execute("INSERT INTO events VALUES (:id, :note)", {"note": None, **record.value})
            if record.value["id"] < 0:
                raise headrace.Reject("negative")


class Appending(StagedSink):
    """A log that cannot repeat an append, and so keeps the number of the last one."""

    label = "log://appending"

    def __init__(self):
        self.staged, self.log = {}, []

    def stage(self, name, buffer):
        self.staged[name] = [record.value for record in buffer.records]

    def commit(self, stage):
        if stage.number == len(self.log) + 1:
            self.log.append(self.staged.pop(stage.name))

    def discard(self, name):
        self.staged.pop(name, None)

    def last_committed(self):
        return len(self.log)

    def rows(self):
        return [row for rows in self.log for row in rows]


class Repeating(Appending):
    def commit(self, stage):
        self.log.append(self.staged[stage.name])

    def last_committed(self):
        return None


class Early(Appending):
    def rows(self):
        return super().rows() + [row for rows in self.staged.values() for row in rows]


class TestTable(SinkConformance):
    @pytest.fixture
    def destination(self, store):
        return Destination(store.sink(), lambda: store.dicts("SELECT * FROM events"))


class TestParquet(SinkConformance):
    @pytest.fixture
    def destination(self, tmp_path):
        return Destination(f"parquet:///{tmp_path}/out", lambda: pq.read_table(tmp_path / "out").to_pylist())


class TestTransactionalObject(SinkConformance):
    @pytest.fixture
    def destination(self, store):
        store.execute("CREATE TABLE events (id INTEGER, note TEXT)")
        return Destination(Inserting(), lambda: store.dicts("SELECT * FROM events"), store.url)


class TestStagedObject(SinkConformance):
    @pytest.fixture
    def destination(self, store):
        return Destination(sink := Appending(), sink.rows, store.url)


@pytest.mark.parametrize(
    ("wrong", "words"), [(Repeating, "[1-9]\\d* duplicated"), (Early, "[1-9]\\d* unexpected")]
)
def test_the_suite_catches_a_wrong_sink(store, wrong, words):
    with pytest.raises(AssertionError, match=words):
        destination = Destination(sink := wrong(), sink.rows, store.url)
        SinkConformance().test_a_kill_between_any_two_steps_loses_and_doubles_nothing(destination)


async def test_the_core_finds_the_records_that_a_sink_rejects(memory, store):
    store.execute("CREATE TABLE events (id INTEGER, note TEXT)")
    send(memory, [1, -2, 3, 4, -5, 6], memory.create_topic("events"))
    status = await catch_up(memory.url("events"), Inserting(), name="events", metastore=store.url)
    assert (ids(store), status.rows) == ([1, 3, 4, 6], 4)
    assert [json.loads(letter.payload)["id"] for letter in store.dead_letters()] == [-2, -5]


async def test_a_store_that_was_rolled_back_stops_it(memory, store):
    source, sink = memory.url(memory.create_topic("events")), Appending()
    options = {"name": "events", "metastore": store.url, "commit_interval": "10ms"}
    for first in (0, 10):
        send(memory, range(first, first + 10))
        await catch_up(source, sink, **options)
    sink.log.clear()
    await resolve(await stops(source, sink, headrace.DestinationChanged, "restored or replaced", **options))
    await catch_up(source, sink, **options)
    assert [row["id"] for row in sink.rows()] == list(range(20))


def test_a_staged_sink_must_say_which_destination_it_is():
    methods = dict.fromkeys(["stage", "commit", "discard"])
    with pytest.raises(TypeError, match="label"):
        type("Nameless", (StagedSink,), methods)()


def publish(staging, metastore, *rows):
    buffer = headrace.Buffer()
    buffer.add([headrace.Changes(rows=[SimpleNamespace(value=row) for row in rows])], 0)
    staging.stage(buffer)
    with metastore.database.transaction():
        assert staging.publish()
    staging.release()


def test_two_pipelines_that_adopt_a_store_at_once_number_their_stages_apart(store, monkeypatch):
    sink = Appending()
    sink.log += [["old"]] * 5
    with store.metastore() as metastore:
        metastore.install()
        slow, quick = (Staging(sink, metastore, "events") for _ in range(2))
        seen = slow.check_numbers()
        publish(quick, metastore, "quick")
        quick.finish()
        monkeypatch.setattr(slow, "check_numbers", lambda: seen)
        publish(slow, metastore, "slow")
        slow.finish()
    assert sink.rows()[5:] == ["quick", "slow"]


def test_a_commit_that_another_pipeline_overtakes_is_no_failure(store):
    class Refusing(Appending):
        def commit(self, stage):
            if overtaking:
                overtaking.pop().finish()
            if stage.number != len(self.log) + 1:
                raise HeadraceError("not the next")
            super().commit(stage)

    with store.metastore() as metastore:
        metastore.install()
        owner, *overtaking = (Staging(sink, metastore, "events") for sink in [Refusing()] * 2)
        publish(owner, metastore, "once")
        owner.finish()
    assert owner._sink.rows() == ["once"]


async def test_a_source_is_passed_as_an_object(tmp_path, store):
    (tmp_path / "events").mkdir()
    (tmp_path / "events/a.ndjson").write_text('{"id": 1}\n')
    await catch_up(
        NdjsonSource(headrace.Url.parse(f"ndjson:///{tmp_path}/events"), {}), store, start="earliest"
    )
    assert ids(store) == [1]
    kafka = KafkaSource("kafka://localhost/t", {"group": "mine"})
    assert copy.copy(kafka)._cluster is not kafka._cluster
    settings = plan_of(Ingest(kafka, store.sink(), start="latest")).source().settings
    assert (settings["group"], settings["start"]) == ("mine", "latest")


def test_both_ends_can_have_a_password(monkeypatch):
    class Guarded(Appending):
        options = (Option("password", "", secret=True),)
        __init__ = StagedSink.__init__

    monkeypatch.setattr("headrace.ingest.plan.sink_class", lambda scheme: Guarded)
    options = {"name": "n", "metastore": "sqlite:///m.db", "username": "me", "password": "theirs"}
    plan = plan_of(Ingest("kafka://localhost/t", "guarded://x", sink_options={"password": "ours"}, **options))
    assert (plan.source().settings["password"], plan.sink.settings["password"]) == ("theirs", "ours")
    assert plan_of(Ingest("kafka://localhost/t", "guarded://x", **options)).sink.settings["password"] is None
    with pytest.raises(ConfigError, match="no option 'pasword'"):
        Ingest("kafka://localhost/t", "guarded://x", sink_options="pasword=ours", **options)
