"""Publishers on a real folder and metastore, and the readers' calls exactly as the manual shows them."""

import contextlib
import json
import re
from pathlib import Path

import pyarrow.parquet as pq

from headrace import Chunk, Envelope, Ingest
from headrace.ingest import plan_of
from headrace.pipeline.holding import Holding
from headrace.pipeline.publisher import Publisher

MANUAL = (Path(__file__).parents[3] / "docs/reference/parquet.md").read_text()
CALLS = dict(
    zip(("duckdb", "polars", "pyarrow"), re.findall(r"```python\n(.*?)```", MANUAL, re.S), strict=True)
)
TO_ARROW = {
    "duckdb": lambda orders: orders.to_arrow_table(),
    "polars": lambda orders: orders.collect().to_arrow(),
    "pyarrow": lambda orders: orders.to_table(),
}
# The argument of each call that the manual's advice on the types of partitions adds to, or replaces.
TYPED = {
    "duckdb": ("union_by_name = true", "union_by_name = true, {}"),
    "polars": ("hive_partitioning=True", "hive_partitioning=True, {}"),
    "pyarrow": ('partitioning="hive"', "{}"),
}


def read(folder, reader="pyarrow", *, text_key=None):
    """The rows, by id."""
    code = CALLS[reader].replace("lake/orders", str(folder))
    if text_key:
        advice = re.search(rf"\| {reader} \| `(.*)` \|", MANUAL, re.I)[1].replace("country", text_key)
        code = code.replace(TYPED[reader][0], TYPED[reader][1].format(advice))
    exec(code, scope := {})
    return sorted(TO_ARROW[reader](scope["orders"]).to_pylist(), key=lambda row: row.get("id", 0))


def chunk(payloads, at=0, *, partition="orders-0", step=1):
    payloads = [json.dumps(p).encode() if isinstance(p, dict | list) else p for p in payloads]
    return Chunk(
        topic="orders",
        partition=partition,
        positions=[(at + index * step,) for index in range(len(payloads))],
        payloads=payloads,
        messages=[Envelope(b"k", 1_769_850_000_000)] * len(payloads),
    )


def numbered(start, stop, step=1, **where):
    return chunk([{"id": number} for number in range(start, stop, step)], start, step=step, **where)


class Rig:
    def __init__(self, folder, memory, metastore=None):
        self.folder = folder
        self._source, self._metastore_url = memory.url("orders"), metastore
        self._stack = contextlib.ExitStack()
        self.plan().sink.create()
        self.metastore = self._stack.enter_context(contextlib.closing(self.plan().metastore("test")))
        self.metastore.install()
        identity = {"destination": self.plan().sink.label}
        self.metastore.create(folder.name, identity=identity, topics={"orders": ""}, positions={})

    def close(self):
        self._stack.close()

    def ingest(self, **options):
        return Ingest(self._source, f"parquet:///{self.folder}", metastore=self._metastore_url, **options)

    def plan(self, **options):
        return plan_of(self.ingest(**options))

    def pipeline(self, name="one", *, ordered=True, **options):
        pipeline = Pipeline(self.plan(**options), name, ordered)
        self._stack.callback(pipeline.metastore.close)
        self._stack.callback(pipeline.writer.release)
        return pipeline

    def files(self):
        return sorted(self.folder.rglob("*.parquet"))

    def ids(self):
        return [id for file in self.files() for id in pq.ParquetFile(file).read()["id"].to_pylist()]

    def causes(self):
        return [filed.letter.cause for filed in self.metastore.dead_letters.each(self.folder.name)]

    def sql(self, statement):
        with self.metastore.database.transaction():
            cursor = self.metastore.database.connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def states(self):
        return [state for (state,) in self.sql("SELECT state FROM headrace_staged_files")]

    def staged(self):
        return list((self.folder / ".headrace/staged").iterdir())

    def pass_time(self, seconds):
        self.sql(f"UPDATE headrace_staged_files SET at = at - {seconds}")


class Pipeline:
    """The calls that a pipeline makes, one at a time."""

    def __init__(self, plan, name, ordered):
        self.metastore = plan.metastore(name)
        self.writer = plan.open_writer(self.metastore)
        self.writer.check()
        self.publisher = Publisher(plan.name, self.metastore, self.writer, ordered=ordered)
        self.publisher.restart()
        self.held = Holding(ordered=ordered, hold_s=60, most_records=None, ends={})

    def hold(self, *chunks):
        self.publisher.hold(chunks)
        self.held.add(chunks, 0)
        return self

    def publish(self):
        written = self.publisher.publish(self.held.chunks)
        self.writer.finish_commits()
        self.held.clear()
        return written

    def send(self, *payloads):
        """Publish them after all that is published, and return the causes of the dead letters."""
        self.hold(chunk(payloads, self.publisher.reload().floor("orders-0") + 1))
        return [letter.cause for letter in self.publish().dead_letters]
