"""Flights from Kafka into Delta Lake and Iceberg: Headrace, its Parquet sink, Spark and Kafka Connect.

python -m benchmarks.lakes
"""

import argparse
import compileall
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow.parquet as pq

from benchmarks import flights, lake_rivals
from benchmarks.running import ROOT, Failed, Running, Usage
from benchmarks.sinks import Folders
from benchmarks.stage import Stage, say
from benchmarks.throughput import positive
from benchmarks.workload import Workload
from headrace.testing import Kafka
from tests.support.lakes import DeltaLake, IcebergLake

PARQUET, SPARK, CONNECT = "Headrace, Parquet", "Spark Structured Streaming, Delta", "Kafka Connect, Iceberg"
_OURS = (PARQUET, "Headrace, Delta", "Headrace, Iceberg")
_SAMPLE_S = 0.5


class Run(NamedTuple):
    """`warm` is in records a CPU second, from the first commit past a third of the backlog."""

    rows: int
    usage: Usage
    warm: float | None = None


class Outputs(Folders):
    """Of a table, only the files that it lists count."""

    lake: DeltaLake | None = None

    def _files(self, name: str) -> dict[str, int]:
        if self.lake is None:
            return super()._files(name)
        paths = (location.removeprefix("file://") for location in self.lake.files())
        return {path: pq.read_metadata(path).num_rows for path in paths}


def race(name: str, kafka: Kafka, topic: str, workload: Workload, outputs: Outputs, cut_off_s: float) -> Run:
    folder = Path(outputs.place, output := outputs.create(workload))
    table, iceberg = folder / "flights", IcebergLake.at(folder)
    lake = outputs.lake = None if name == PARQUET else DeltaLake(table) if "Delta" in name else iceberg
    if name == SPARK:
        command = lake_rivals.spark(kafka, topic, workload, table)
    elif name == CONNECT:
        command = lake_rivals.iceberg_sink(kafka, topic, workload, iceberg, folder)
    else:
        sink = lake.url if lake else f"parquet:///{table}"
        command = _headrace(kafka.url(topic), sink, lake.environment if lake else {})
    os.sync()
    with Running(name, command, folder) as running:
        if name in _OURS:
            while not running.ended():
                running.sample()
                time.sleep(0.05)
            run = Run(workload.count, running.total())
        else:
            run = _watch(running, lambda: outputs.rows(output), workload.count, cut_off_s)
    audit = outputs.audit(output, workload)
    if audit.duplicated or audit.altered or audit.rows < run.rows:
        raise running.failure(f"failed the audit: {audit}")
    outputs.drop(output)
    say(f"{name}: {run.rows:,} records, {run.usage.cpu_s:.1f} CPU s, {run.usage.wall_s:.1f} wall s")
    return run


def _headrace(source: str, sink: str, environment: Mapping[str, str]) -> list[str]:
    flags = ["--pipelines=1", "--commit-interval=10s", "--metastore=sqlite:///meta.db", "--until-caught-up"]
    variables = [f"{name}={value}" for name, value in environment.items()]
    return ["env", *variables, sys.executable, "-m", "headrace", "run", source, sink, *flags]


def _watch(running: Running, count_rows: Callable[[], int], wanted: int, cut_off_s: float) -> Run:
    """A rival pays until its last commit, and not for shutting down."""
    commits: list[Run] = []
    while not commits or commits[-1].rows < wanted:
        time.sleep(_SAMPLE_S)
        usage = running.sample()
        if (rows := count_rows()) > (commits[-1].rows if commits else 0):
            commits.append(Run(rows, usage))
        if running.ended() or (usage.wall_s > cut_off_s and not commits):
            raise running.failure("has not stored the backlog")
        if usage.wall_s > cut_off_s:
            break
    last = commits[-1]
    warm = next(each for each in commits if 3 * each.rows >= last.rows)
    if warm is last:
        return last
    return last._replace(warm=(last.rows - warm.rows) / (last.usage.cpu_s - warm.usage.cpu_s))


def markdown(runs: Mapping[str, list[Run]]) -> str:
    heads = ["records a CPU second", "once warm", "against Parquet", "a wall second", "largest process, MB"]
    lines = [f"| | {' | '.join(heads)} |", "|---|" + "--:|" * len(heads)]
    rates = {name: statistics.median(run.rows / run.usage.cpu_s for run in its) for name, its in runs.items()}
    for name, its in runs.items():
        cells = [
            f"{rates[name]:,.0f}",
            f"{its[0].warm:,.0f}" if its[0].warm else "",
            f"{rates[name] / rates.get(PARQUET, math.nan):.2f}",
            f"{statistics.median(run.rows / run.usage.wall_s for run in its):,.0f}",
            f"{max(run.usage.largest_bytes for run in its) / 1e6:,.0f}",
        ]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--records", type=positive, default=15 * flights.COUNT, help="default: %(default)s")
    add("--runs", type=positive, default=1, help="of Headrace's; a rival runs once. Default: %(default)s")
    add("--cut-off", type=positive, default=90, help="a rival's seconds. Default: %(default)s")
    add("--rivals", nargs="*", choices=["spark", "connect"], default=["spark", "connect"])
    options = parser.parse_args()
    rivals = [{"spark": SPARK, "connect": CONNECT}[name] for name in options.rivals]
    workload, runs, status = Workload(options.records), dict[str, list[Run]](), 0
    for package in ("headrace", "checkpoint", "connectors"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with Stage() as stage, tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder:
        outputs = Outputs(Path(folder), stage.enter_context(duckdb.connect()))
        topic, kafka = stage.backlog("kafka", workload), stage.broker("kafka")
        assert isinstance(kafka, Kafka)
        for name in [*_OURS * options.runs, *rivals]:
            try:
                run = race(name, kafka, topic, workload, outputs, options.cut_off)
                runs.setdefault(name, []).append(run)
            except Failed as failure:
                print(failure, file=sys.stderr)
                status = 1
    print(f"{workload.count:,} flights, one pipeline or task, every value audited.\n\n{markdown(runs)}")
    for name, [run, *_] in runs.items():
        if run.rows < workload.count:
            print(f"\n{name} was cut off after {options.cut_off} s, at {run.rows:,} records.")
    return status


if __name__ == "__main__":
    sys.exit(main())
