"""One SQLAlchemy handler under Headrace and under FastStream, from Kafka into PostgreSQL.

python -m benchmarks.handlers
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import psycopg

from benchmarks.contenders import _environment
from benchmarks.running import ROOT
from benchmarks.throughput import positive
from headrace.testing import Kafka, Postgres

EVERY = 1000
_SHARED = ("sqlalchemy[asyncio]", "asyncpg", "pydantic", "uvloop")
# The contender, and what is wrong with one order in `EVERY`.
CASES: dict[str, tuple[str, dict[str, object]]] = {
    "FastStream, at least once": ("faststream", {}),
    "Headrace": ("headrace", {}),
    "Headrace, the handler raises for 1 in 1,000": ("headrace", {"customer": ""}),
    "Headrace, the flush fails for 1 in 1,000": ("headrace", {"customer": "A\0"}),
}


def _python(contender: str) -> Path:
    pins, rival = ROOT / "constraints.txt", ROOT / "benchmarks/rivals/requirements/faststream.txt"
    shared = [
        line for line in pins.read_text().split() if line.lower().startswith(("sqlalchemy==", "asyncpg=="))
    ]
    identity = pins.read_bytes() + rival.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    if contender == "faststream":
        return _environment("bench-orm-faststream", identity, "--requirement", rival, *shared, *_SHARED)
    editable = f"{ROOT}[kafka,postgres]"
    return _environment(
        "bench-orm-headrace", identity, "--constraint", pins, "--editable", editable, *_SHARED
    )


def measure(records: int, runs: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {case: [] for case in CASES}
    with Kafka() as kafka, Postgres() as postgres:
        topics = {case: kafka.create_topic(partitions=4) for case in CASES}
        for case, (_, fault) in CASES.items():
            orders = ({"id": n, "customer": f"customer {n % 97}", "cents": n % 5000} for n in range(records))
            spoiled = (order | fault if n % EVERY == EVERY // 2 else order for n, order in enumerate(orders))
            kafka.produce(topics[case], (json.dumps(order).encode() for order in spoiled))
        for _ in range(runs):
            for case, (contender, fault) in CASES.items():
                rows = records - (len(range(EVERY // 2, records, EVERY)) if fault else 0)
                database = postgres.create_database()
                program = [str(_python(contender)), "-m", "benchmarks.rivals.orm_consumer", contender]
                arguments = [kafka.address, topics[case], database, str(rows)]
                seconds[case].append(float(subprocess.check_output([*program, *arguments], cwd=ROOT)))
                with psycopg.connect(database) as connection:
                    found = connection.execute(
                        "SELECT count(*), count(DISTINCT order_id) FROM bills"
                    ).fetchone()
                if found != (rows, rows):
                    sys.exit(f"{case}: rows and ids are {found}, and both should be {rows:,}")
                postgres.drop_database(database)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=positive, default=200_000, help="default: %(default)s")
    parser.add_argument("--runs", type=positive, default=3, help="default: %(default)s")
    options = parser.parse_args()
    median_s = {
        case: statistics.median(runs) for case, runs in measure(options.records, options.runs).items()
    }
    print(f"{options.records:,} records, median of {options.runs}, from the first call to the last commit.\n")
    print("| consumer | records a second | ratio to Headrace |\n|---|--:|--:|")
    for case, took_s in median_s.items():
        print(f"| {case} | {options.records / took_s:,.0f} | {median_s['Headrace'] / took_s:.2f} |")


if __name__ == "__main__":
    main()
