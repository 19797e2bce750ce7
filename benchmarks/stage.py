"""The servers and backlogs that the parts of one benchmark share. Each is set up when it is first used."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import duckdb
import psycopg

from benchmarks.contenders import Contender, Job
from benchmarks.registry import serving
from benchmarks.sinks import Folders, Tables, Target
from benchmarks.workload import Workload
from headrace.testing.servers import Broker, Kafka, Nats, Postgres, Pulsar

BROKERS: dict[str, Callable[..., Broker]] = {"kafka": Kafka, "pulsar": Pulsar, "nats": Nats}
PARTITIONS = 4


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


class Stage(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._brokers: dict[str, Broker] = {}
        self._backlogs: dict[tuple[str, Workload, int], str] = {}

    def broker(self, scheme: str) -> Broker:
        if scheme not in self._brokers:
            self._brokers[scheme] = self.enter_context(BROKERS[scheme](backend="process"))
        return self._brokers[scheme]

    @cached_property
    def tables(self) -> Tables:
        url = self.enter_context(Postgres(backend="process")).create_database()
        return Tables(url, self.enter_context(psycopg.connect(url, autocommit=True)))

    @cached_property
    def folders(self) -> Folders:
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="headrace-bench-"))
        return Folders(Path(folder), self.enter_context(duckdb.connect()))

    def target(self, sink: str) -> Target:
        return self.folders if sink == "parquet" else self.tables

    def backlog(self, scheme: str, workload: Workload, partitions: int = PARTITIONS) -> str:
        """Return a topic that holds the workload."""
        if (key := (scheme, workload, partitions)) not in self._backlogs:
            broker = self.broker(scheme)
            say(f"Loading {workload.count:,} records ({workload.shape.name}) into {scheme}")
            topic = broker.create_topic(partitions=partitions)
            broker.produce(topic, workload.sent())
            self._backlogs[key] = topic
        return self._backlogs[key]

    @contextmanager
    def job(
        self, contender: Contender, scheme: str, topic: str, workload: Workload, sink: str
    ) -> Iterator[Job]:
        """Give a contender an empty output and working directory, and remove them afterwards."""
        broker, target = self.broker(scheme), self.target(sink)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-bench-")))
            name = target.create(workload, contender.extra_columns)
            stack.callback(target.drop, name)
            if isinstance(broker, Nats):
                stack.callback(_delete_durables, broker, topic)
            registry = stack.enter_context(serving(workload.avro_schema)) if workload.shape.is_avro else None
            contender.prepare(job := Job(broker, topic, workload, target, name, folder, registry))
            os.sync()  # Or Linux would write out the backlog during somebody's run.
            yield job


def _delete_durables(nats: Nats, stream: str) -> None:
    # mq-bridge names its durable after the stream, so its next run would find nothing to read.
    for durable in nats.api(f"CONSUMER.NAMES.{stream}")["consumers"]:
        nats.api(f"CONSUMER.DELETE.{stream}.{durable}")
