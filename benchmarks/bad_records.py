"""What it costs Headrace when one record in a hundred is bad, from Kafka into PostgreSQL.

python -m benchmarks.bad_records
"""

import argparse
import math
import statistics
import sys
from collections.abc import Callable

import msgspec

from benchmarks import flights
from benchmarks.contenders import HEADRACE
from benchmarks.flights import Flight
from benchmarks.running import Usage
from benchmarks.stage import PARTITIONS, Stage
from benchmarks.throughput import positive, watch
from benchmarks.workload import Workload

EVERY = 100
encode = msgspec.json.encode
SPOILERS: dict[str, Callable[[Flight], bytes]] = {
    "clean": encode,
    "cut short": lambda flight: encode(flight)[:-9],
    "2.7 in an integer column": lambda flight: encode(flight | {"distance": 2.7}),
    "NUL in text": lambda flight: encode(flight | {"carrier": "U\0A"}),
    "refused by a CHECK": lambda flight: encode(flight | {"distance": -1}),
}


def measure(workload: Workload, runs: int) -> dict[str, list[Usage]]:
    usages: dict[str, list[Usage]] = {kind: [] for kind in SPOILERS}
    with Stage() as stage:
        kafka = stage.broker("kafka")
        topics = {kind: kafka.create_topic(partitions=PARTITIONS) for kind in SPOILERS}
        for kind, spoil in SPOILERS.items():
            payloads = ((encode if n % EVERY else spoil)(f) for n, f in enumerate(workload.records()))
            kafka.produce(topics[kind], payloads)
        for _ in range(runs):
            for kind, topic in topics.items():
                with stage.job(HEADRACE, "kafka", topic, workload, "postgres") as job:
                    job.target.query(f"ALTER TABLE {job.name} ADD CHECK (distance > 0)")
                    with HEADRACE.start(job) as running:
                        usages[kind].append(watch(running, job, ends=True, cut_off_s=math.inf)[0])
                    letters = f"SELECT count(*) FROM headrace_dead_letters WHERE ingest = '{job.name}'"
                    counts = f"SELECT count(*), count(DISTINCT seq), ({letters}) FROM {job.name}"
                    [found] = job.target.query(counts)
                bad = 0 if kind == "clean" else len(range(0, workload.count, EVERY))
                if found != (workload.count - bad, workload.count - bad, bad):
                    sys.exit(f"{kind}: rows, ids and dead letters are {found}, with {bad:,} bad records sent")
    return usages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=positive, default=flights.COUNT, help="default: %(default)s")
    parser.add_argument("--runs", type=positive, default=3, help="default: %(default)s")
    options = parser.parse_args()
    usages = measure(Workload(options.records), options.runs)
    cpu_s = {kind: statistics.median(run.cpu_s for run in runs) for kind, runs in usages.items()}
    wall_s = {kind: statistics.median(run.wall_s for run in runs) for kind, runs in usages.items()}
    print(f"{options.records:,} records, median of {options.runs}; ratios are to the clean throughput.\n")
    print("| 1% of the records | records a CPU second | ratio | records a wall second | ratio |")
    print("|---|--:|--:|--:|--:|")
    for kind in usages:
        cells = [f"{options.records / s[kind]:,.0f} | {s['clean'] / s[kind]:.2f}" for s in (cpu_s, wall_s)]
        print(f"| {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
