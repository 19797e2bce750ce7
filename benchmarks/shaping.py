"""What shaping and conversions cost, from payloads in memory to a published Parquet file or table.

python -m benchmarks.shaping
"""

import argparse
import statistics
import tempfile
import time
from typing import Any

import msgspec

from benchmarks import flights
from benchmarks.throughput import positive
from benchmarks.writing import opened
from headrace.testing import Postgres

CASES: dict[str, dict[str, Any]] = {
    "nothing": {},
    "select": {"select": "seq,carrier,distance,origin=route.origin,cc=route.geo.cc,ms,qty"},
    "drop": {"drop": "tailnum,route.geo"},
    "flatten": {"flatten": "all"},
    "conversions": {"columns": "ms:timestamp from epoch_ms,qty:integer from text"},
}


def payloads(count: int) -> list[bytes]:
    """Flights, with an object, a time in milliseconds and a number in text."""
    found = []
    for seq, flight in zip(range(count), flights.flights(), strict=False):
        route = {"origin": flight["origin"], "dest": flight["dest"], "geo": {"cc": "US", "zone": seq % 7}}
        more = {"seq": seq, "route": route, "ms": 1_700_000_000_000 + seq, "qty": str(seq % 100)}
        found.append(msgspec.json.encode(flight | more))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=positive, default=100_000, help="default: %(default)s")
    parser.add_argument("--runs", type=positive, default=5, help="default: %(default)s")
    options = parser.parse_args()
    records = payloads(options.records)
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        for sink in ("parquet", "postgres"):
            ratios: dict[str, list[float]] = {case: [] for case in CASES}
            for run in range(options.runs):
                seconds = {}
                for case, shaping in CASES.items():
                    is_folder = sink == "parquet"
                    url = f"parquet:///{folder}/{case}{run}" if is_folder else postgres.create_database()
                    with opened(url, **shaping) as publish:
                        publish(records[:2000])  # These make the columns.
                        started = time.process_time()
                        publish(records)
                        seconds[case] = time.process_time() - started
                    ratios[case].append(seconds["nothing"] / seconds[case])
            print(sink, {case: round(statistics.median(each), 2) for case, each in ratios.items()})


if __name__ == "__main__":
    main()
