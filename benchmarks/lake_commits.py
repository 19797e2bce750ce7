"""What a commit to a lake table costs as its history grows, with a compaction after every fifth.

python -m benchmarks.lake_commits
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import cast

from benchmarks.stage import say
from benchmarks.throughput import positive
from headrace import Chunk, Ingest, StagedSink
from headrace.admin.identity import attach
from headrace.ingest import plan_of
from headrace.pipeline.publisher import Publisher
from headrace.writing.compacting import compact
from tests.support.lakes import DeltaLake, IcebergLake

# As a runner does for a trickle that commits every second.
_COMMITS_A_COMPACTION = 5
_FIRST, _LAST = 10, 100


def trickle(lake: DeltaLake, folder: str, commits: int) -> tuple[list[float], int]:
    """The CPU seconds of each publish with its commit, and the most data files that the table had."""
    os.environ.update(lake.environment)
    plan = plan_of(Ingest("kafka://unused/t", lake.url, name="t", metastore=f"sqlite:///{folder}/meta.db"))
    with closing(plan.metastore("benchmark")) as metastore:
        metastore.install()
        metastore.create("t", identity={"destination": plan.sink.label}, topics={"t": ""}, positions={})
        writer, compactor = plan.open_writer(metastore), plan.open_writer(metastore).sink
        attach(plan, metastore, writer.sink)
        (publisher := Publisher("t", metastore, writer, ordered=True)).restart()
        costs_s, most_files = [], 0
        for number in range(commits + 1):
            payloads: list[bytes | None] = [b'{"id": %d, "note": "a trickle"}' % number]
            chunks = [Chunk(topic="t", partition="t-0", positions=[(number,)], payloads=payloads)]
            started_s = time.process_time()
            publisher.hold(chunks)
            publisher.publish(chunks)
            writer.finish_commits()
            costs_s.append(time.process_time() - started_s)
            if number % _COMMITS_A_COMPACTION == 0:
                if number > commits - _LAST:
                    most_files = max(most_files, len(lake.files()))
                compact(cast(StagedSink, compactor), metastore, "routine", lambda: True)
            if number and number % 500 == 0:
                say(
                    f"{lake.name}: {number:,} commits, {statistics.mean(costs_s[-_LAST:]) * 1000:.1f} ms each"
                )
    if lake.arrow().num_rows != commits + 1:
        raise SystemExit(f"{lake.url} does not hold one row for each commit")
    return costs_s[1:], most_files  # The very first one creates the table.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=positive, default=10_000, help="default: %(default)s")
    parser.add_argument("--formats", nargs="+", choices=["delta", "iceberg"], default=["delta", "iceberg"])
    options = parser.parse_args()
    print(
        f"| | first {_FIRST}, CPU ms | last {_LAST} of {options.commits:,} | ratio | most files at the end |"
    )
    print("|---|--:|--:|--:|--:|")
    for name in options.formats:
        with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder:
            lake = DeltaLake(Path(folder, "t")) if name == "delta" else IcebergLake.at(Path(folder))
            costs_s, files = trickle(lake, folder, options.commits)
        first, last = (statistics.mean(some) * 1000 for some in (costs_s[:_FIRST], costs_s[-_LAST:]))
        print(f"| {name.title()} | {first:.1f} | {last:.1f} | {last / first:.2f} | {files} |", flush=True)


if __name__ == "__main__":
    main()
