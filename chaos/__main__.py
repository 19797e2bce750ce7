"""Run routes through faults, and print the tables of all the results in the folder or below it."""

import argparse
import os
import sys
from pathlib import Path

import msgspec

from chaos.disk import namespace
from chaos.faults import FAULTS
from chaos.launch import run_all
from chaos.results import Result, Trial, audits, recoveries

# The slowest first.
ROUTES = (
    *(f"{broker}-{sink}" for broker in ("pulsar", "kafka") for sink in ("postgresql", "sqlite", "parquet")),
    *("kafka3-postgresql", "nats3-sqlite", "nats-postgresql", "nats-sqlite", "nats-parquet"),
    *("kafka-delta", "kafka-iceberg", "nats-delta", "nats-iceberg", "nats-delta-s3", "nats-iceberg-s3"),
)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    add = parser.add_argument
    add("--routes", nargs="*", choices=ROUTES, default=ROUTES, metavar="ROUTE", help="none only prints")
    add("--seed", type=int, default=1)
    add("--faults", type=int, default=100, help="the least for each route")
    add("--records", type=int, default=1_000_000, help="the least for each route")
    add("--minutes", type=float, default=60, help="after which a route stops short of those two")
    add("--rate", type=int, default=1200, help="about how many records a second each route gets")
    add("--only", nargs="+", choices=[fault.name for fault in FAULTS], default=[], metavar="FAULT")
    add(
        "--jobs",
        type=int,
        default=2 * (os.cpu_count() or 1),
        help="how many routes run at once, in up to 2 GB each",
    )
    add("--folder", type=Path, default=Path("build/chaos"), help="for each route's log and result")
    return parser.parse_args()


def main() -> int:
    given = _parse()
    if not (prefix := namespace()):
        print("No disk will fill up: this user cannot mount a tmpfs in a namespace here.", file=sys.stderr)

    trials = [
        Trial(
            route=route,
            seed=given.seed,
            faults=given.faults,
            records=given.records,
            minutes=given.minutes,
            per_s=given.rate,
            only=given.only,
            can_fill=bool(prefix),
        )
        for route in given.routes
    ]
    command = [*prefix, sys.executable, "-m", "chaos.trial"]
    problems = run_all(
        {trial.route: [*command, msgspec.json.encode(trial).decode()] for trial in trials},
        given.folder,
        given.jobs,
    )
    paths = sorted(given.folder.rglob("result.json"))
    results = [msgspec.json.decode(path.read_bytes(), type=Result) for path in paths]
    problems += [f"{result.trial.route}: {problem}" for result in results for problem in result.problems()]
    print(audits(results), recoveries(results), *problems, sep="\n\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
