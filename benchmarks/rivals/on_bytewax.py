"""Bytewax, from Kafka, with recovery on. It has no PostgreSQL sink, and so gets the loop's."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from bytewax import operators  # type: ignore[import-not-found]
from bytewax.connectors.kafka import KafkaSource  # type: ignore[import-not-found]
from bytewax.dataflow import Dataflow  # type: ignore[import-not-found]
from bytewax.outputs import DynamicSink, StatelessSinkPartition  # type: ignore[import-not-found]
from bytewax.recovery import RecoveryConfig, init_db_dir  # type: ignore[import-not-found]
from bytewax.run import cli_main  # type: ignore[import-not-found]

from benchmarks.rivals.sinks import open_sink
from benchmarks.rivals.task import Task


class Writer(StatelessSinkPartition):  # type: ignore[misc]
    def __init__(self, task: Task) -> None:
        self._sink = open_sink(task)

    def write_batch(self, items: list[Any]) -> None:
        self._sink.store([message.value for message in items])

    def close(self) -> None:
        self._sink.close()


class Output(DynamicSink):  # type: ignore[misc]
    def __init__(self, task: Task) -> None:
        self._task = task

    def build(self, step_id: str, worker_index: int, worker_count: int) -> Writer:
        return Writer(self._task)


def main(task: Task) -> None:
    source = KafkaSource(
        [task.address],
        [task.topic],
        tail=not task.records,
        # It reads each partition with a consumer of its own, and writes what they all have read at once.
        batch_size=task.batch // 4,
        add_config=task.librdkafka(),
    )
    flow = Dataflow("ingest")
    operators.output("store", operators.input("read", flow, source), Output(task))
    if not (recovery := Path("recovery")).exists():
        recovery.mkdir()
        init_db_dir(recovery, 1)
    # A kill replays all since the last snapshot. They are 10 s apart by default, and cost next to nothing.
    cli_main(flow, epoch_interval=timedelta(milliseconds=100), recovery_config=RecoveryConfig(recovery))


if __name__ == "__main__":
    main(Task.given())
