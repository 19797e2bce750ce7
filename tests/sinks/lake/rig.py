"""An ingest into a lake table, whose pipelines and compactions a test drives one call at a time."""

import contextlib
import time

from headrace import Ingest
from headrace.admin.identity import attach
from headrace.ingest import plan_of
from headrace.sinks.lake import retention
from headrace.writing.compacting import compact
from tests.sinks.parquet.rig import Pipeline, chunk


class Rig:
    def __init__(self, lake, memory, store, name="events"):
        self.lake, self.store, self.name = lake, store, name
        self.source = memory.url("orders")
        self._stack = contextlib.ExitStack()
        self._count = 0
        with store.metastore() as metastore:
            metastore.install()
            metastore.create(
                name, identity={"destination": self.plan().sink.label}, topics={"orders": ""}, positions={}
            )

    def close(self):
        self._stack.close()

    def plan(self, **options):
        return plan_of(
            Ingest(self.source, self.lake.url, name=self.name, metastore=self.store.url, **options)
        )

    def pipeline(self, **options):
        self._count += 1
        pipeline = LakePipeline(plan := self.plan(**options), f"pipeline-{self._count}", True)
        self._stack.callback(pipeline.metastore.close)
        self._stack.callback(pipeline.writer.close)
        attach(plan, pipeline.metastore, pipeline.writer.sink)
        return pipeline

    def let_others_seem_dead(self):
        self.store.execute("UPDATE headrace_staged_files SET at = at - 60")
        self.store.execute("UPDATE headrace_schemas SET compacting_at = compacting_at - 60")

    def on_disk(self, pattern="*.parquet"):
        return [path for path in self.lake.folder.rglob(pattern) if "_delta_log" not in path.parts]


class LakePipeline(Pipeline):
    @property
    def table(self):
        return self.writer.sink._table

    def publish_only(self, *payloads):
        """Leave the stage published and not committed."""
        self.hold(chunk(payloads, self.publisher.reload().floor("orders-0") + 1))
        self.publisher.publish(self.held.chunks)
        self.held.clear()

    def trickle(self, numbers, **fields):
        for number in numbers:
            assert self.send({"id": number, **fields}) == []

    def compact(self, occasion="request", has_time=lambda: True):
        return compact(self.writer.sink, self.metastore, occasion, has_time)


def before(owner, method, act):
    """Act just before the next call of a method, as if its caller had been frozen there."""
    original = getattr(owner, method)

    def interrupted(*arguments, **keywords):
        setattr(owner, method, original)
        act()
        return original(*arguments, **keywords)

    setattr(owner, method, interrupted)


class Later:
    """The clock of the retention, which a test moves on."""

    def __init__(self, monkeypatch):
        self.hours = 0
        monkeypatch.setattr(retention, "time", self)

    def time(self):
        return time.time() + 3600 * self.hours
