"""What it costs Headrace when one record in a hundred is bad, from Kafka into PostgreSQL.

python -m benchmarks.bad_records
"""

import argparse
import statistics
import sys
from collections.abc import Callable

import msgspec
import psycopg

from benchmarks import contenders, flights
from benchmarks.contenders import Job, Usage
from benchmarks.flights import Flight
from benchmarks.throughput import PARTITIONS, positive
from benchmarks.workload import Workload
from headrace.testing.servers import Kafka, Postgres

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
    with Kafka() as kafka, Postgres() as postgres:
        topics = {kind: kafka.create_topic(partitions=PARTITIONS) for kind in SPOILERS}
        for kind, spoil in SPOILERS.items():
            payloads = ((encode if n % EVERY else spoil)(f) for n, f in enumerate(workload.records()))
            kafka.produce(topics[kind], payloads)
        for _ in range(runs):
            for kind, topic in topics.items():
                with psycopg.connect(url := postgres.create_database(), autocommit=True) as connection:
                    workload.create_table(connection, "flights")
                    connection.execute("ALTER TABLE flights ADD CHECK (distance > 0); CHECKPOINT")
                    usages[kind].append(
                        contenders.headrace().run(Job(kafka, topic, workload.count, url, "flights"))
                    )
                    counts = (
                        "SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM headrace_dead_letters)"
                    )
                    found = connection.execute(f"{counts} FROM flights".encode()).fetchone()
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
