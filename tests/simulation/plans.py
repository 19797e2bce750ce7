"""The ingest of a run: its settings from the seed, and its parts joined to the simulated world."""

import functools
from dataclasses import replace

from headrace.ingest import Plan
from headrace.writing.writer import BufferLost

from .broker import TOPIC, Source
from .database import INGEST, WatchedMetastore
from .thread import SimulatedThread

DRAIN_TIMEOUT_S = 1
_DATABASE = "sqlite:///never-opened.db"
_SIZES = (
    {"pipelines": 1},
    {"pipelines": 1},
    {"pipelines": 2},
    {"pipelines": 3},
    {"pipelines": 2, "pipeline_lifetime": "1s"},
    {"pipelines": (1, 3), "pipeline_capacity": 10, "scale_window": "3s", "scale_down_delay": "1s"},
)


def _insert(batch, connection):
    connection.executemany("INSERT INTO events VALUES (?)", [(record.value["id"],) for record in batch])


@functools.cache
def _checked(to_table, size, batch_size, batch_interval):
    return Plan(
        f"memory://simulated/{TOPIC}",
        _DATABASE if to_table else _insert,
        {
            "name": INGEST,
            "metastore": _DATABASE,
            "format": "json",
            "batch_size": batch_size,
            "batch_interval": batch_interval,
            "drain_timeout": DRAIN_TIMEOUT_S,
            "silence_timeout": 1.5,
            **_SIZES[size],
        },
    )


class SimulatedPlan(Plan):
    def __init__(self, world, judge, sink, *, scales=False):
        """`sink` is "table", "handler" or "holding"."""
        choose = world.random.choice
        size = len(_SIZES) - 1 if scales else world.random.randrange(len(_SIZES))
        vars(self).update(vars(_checked(sink == "table", size, choose([900, 4000]), choose([0.02, 0.2]))))
        self.fingerprint = object()
        self._world = world
        self._judge = judge
        self._hold_s = choose([0.1, 0.7]) if sink == "holding" else 0

    def source(self):
        return Source(self.url, self._judge)

    def metastore(self, client):
        return WatchedMetastore(_DATABASE, client=client)

    def metastore_thread(self, client):
        return SimulatedThread(self._world, self.metastore(client))

    def open_writer(self, metastore):
        writer = super().open_writer(metastore)
        return HoldingWriter(self._world, writer, self._hold_s) if self._hold_s else writer


class HoldingWriter:
    """Holds batches as for a staged sink, without the files, and gives them to another at the publish."""

    def __init__(self, world, inner, hold_s):
        self.hold_s = hold_s
        self._world = world
        self._inner = inner
        self._held, self._trimmed = [], 0

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def hold(self, chunks, checkpoint):
        if self._world.happens("spoiled hold"):
            self.release()
            raise BufferLost("the disk is full")
        self._held += chunks
        return ()

    def is_full(self):
        return sum(map(len, self._held)) >= 8

    def prepare(self, chunks, checkpoint, may_stream=False):
        rest = [
            chunk.select(
                [n for n, at in enumerate(chunk.positions) if not checkpoint.covers(chunk.partition, at)]
            )
            for chunk in self._held
        ]
        self._trimmed = sum(map(len, self._held)) - sum(map(len, rest))
        if self._trimmed:
            self._world.note("trim of held records")
        self._inner.prepare(rest, checkpoint)

    def write(self, delta):
        return replace(self._inner.write(delta), trimmed=self._trimmed)

    def release(self):
        self._held = []
