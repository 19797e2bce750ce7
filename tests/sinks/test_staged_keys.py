"""What a staged sink with a key is given: each key once in a stage, and only changes that count."""

import random

import pytest

from headrace.contracts import StagedSink
from headrace.contracts.changes import key_digest
from headrace.contracts.columns import KEEP, Column, Kind, Schema, Type
from headrace.ingest import Plan
from headrace.schema import SCHEMA_OPTIONS, SchemaOptions, SchemaStore
from headrace.schema.keys import KEY_OPTIONS
from headrace.sinks.sql.sqlite import SqliteTable
from headrace_checkpoint import Busy, CheckpointDelta

from .sql.rig import Rig, chunk

KINDS = {"id": Kind.TEXT, "a": Kind.INTEGER, "b": Kind.INTEGER}


class Fixed(SchemaStore):
    def schema(self):
        return Schema(
            columns=tuple(Column(name=n, field=n, type=Type(kind=kind)) for n, kind in KINDS.items())
        )

    def alter(self, change):
        raise AssertionError("no record needs another column")


class InMemory(StagedSink):
    options = (*KEY_OPTIONS, *SCHEMA_OPTIONS)
    label = "memory://table"

    def __init__(self, rows, **options):
        super().__init__(None, {"key": "id", **options})
        self.key, self.rows, self.stages = self.settings["key"], rows, {}
        self.schema_store = Fixed()
        self.schema_store.options = SchemaOptions(self.settings, SqliteTable.capabilities, key=self.key)

    def stage(self, name, buffer):
        [self.stages[name]] = buffer.changes

    def commit(self, stage):
        changes = self.stages.pop(stage.name)
        assert len({key.values for key in changes.keys}) == len(changes)
        if changes.truncate is not None:
            for (key,) in [(key,) for key in self.rows if key_digest((key,)) not in changes.truncate]:
                del self.rows[key]
        for ((key,), *_), row in zip(changes.keys, changes.rows, strict=True):
            old = self.rows.get(key, (None, None))
            if row is None:
                self.rows.pop(key, None)
            elif changes.replaces or key not in self.rows:
                self.rows[key] = tuple(o if new is KEEP else new for o, new in zip(old, row[1:], strict=True))

    def discard(self, name):
        self.stages.pop(name, None)


@pytest.fixture
def rig(tmp_path):
    yield (rig := Rig(f"sqlite:///{tmp_path}/meta.db"))
    rig.close()


def writer(rig, rows, **options):
    plan = Plan(
        "pulsar://localhost/orders", InMemory(rows, **options), {"name": "test", "metastore": rig.url}
    )
    return plan.open_writer(rig.metastore)


def commit(rig, writer):
    with rig.metastore.publishing("test", CheckpointDelta(epoch=rig.metastore.load("test").epoch)):
        writer.write(None)
    writer.release()
    writer.finish_commits()


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("on_conflict", ["update", "ignore"])
def test_the_rows_end_as_if_the_changes_had_come_one_at_a_time(rig, on_conflict, seed):
    chance, rows, expected = random.Random(seed), {}, {}
    stream = [(n, chance.choice("wxyz"), chance.choice([None, {"a": n}, {"b": n}])) for n in range(48)]
    for _, key, patch in stream:
        if patch is None:
            expected.pop(key, None)
        elif on_conflict == "update" or key not in expected:
            expected[key] = {**expected.get(key, {}), **patch}
    if on_conflict == "update":
        chance.shuffle(stream)
    sink = writer(rig, rows, missing_fields="keep", on_conflict=on_conflict)
    for start in range(0, len(stream), 6):
        chunks = [chunk([patch], at=at, keys=[key.encode()]) for at, key, patch in stream[start : start + 6]]
        sink.prepare(chunks, rig.metastore.load("test"))
        commit(rig, sink)
    assert rows == {key: (row.get("a"), row.get("b")) for key, row in expected.items()}


def test_a_stage_that_a_newer_change_has_overtaken_is_made_again(rig):
    rows, checkpoint = {}, rig.metastore.load("test")
    slow, quick = writer(rig, rows), writer(rig, rows)
    slow.hold([chunk([{"a": 1}, {"a": 1}], keys=[b"x", b"y"])], checkpoint)
    slow.prepare((), checkpoint)
    quick.prepare([chunk([{"a": 2}], keys=[b"x"], at=5)], checkpoint)
    commit(rig, quick)
    with pytest.raises(Busy, match="changed some keys"):
        commit(rig, slow)
    slow.prepare((), checkpoint)
    commit(rig, slow)
    assert rows == {"x": (2, None), "y": (1, None)}
