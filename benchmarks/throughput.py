"""Compare Headrace with a rival on moving a backlog from a broker into PostgreSQL or Parquet.

    python -m benchmarks.throughput --broker kafka [--sink parquet]

CPU time is that of the contender's whole process tree, start-up included, and not the servers'.
"""

import argparse
import statistics
import sys
from collections.abc import Callable

from benchmarks import contenders, flights
from benchmarks.contenders import Contender, Job, Usage
from benchmarks.sinks import Target, open_target
from benchmarks.workload import Workload
from headrace.testing.servers import Broker, Kafka, Nats, Pulsar, ServerUnavailable

BROKERS: dict[str, Callable[[], Broker]] = {"kafka": Kafka, "pulsar": Pulsar, "nats": Nats}
PARTITIONS = 4


def measure(
    broker: Broker, target: Target, workload: Workload, field: list[Contender], runs: int
) -> dict[str, list[Usage]]:
    """Run each contender `runs` times. An output that fails its audit ends the benchmark."""
    print(f"Loading {workload.count:,} records", file=sys.stderr)
    topic = broker.create_topic(partitions=PARTITIONS)
    broker.produce(topic, workload.payloads())
    usages: dict[str, list[Usage]] = {contender.name: [] for contender in field}
    for run in range(runs):
        # They take turns to go first, when the broker is coldest.
        for turn, contender in enumerate(field[::-1] if run % 2 else field):
            target.prepare(name := f"flights_{run}_{turn}")
            usage = contender.run(Job(broker, topic, workload.count, target.place, name))
            if (stored := target.fingerprint_and_drop(name)) != target.expected:
                raise SystemExit(f"{contender.name} stored {stored}, not {target.expected}")
            usages[contender.name].append(usage)
            cost = f"{usage.cpu_s:.2f} CPU s, {usage.wall_s:.2f} wall s"
            print(f"Run {run + 1}, {contender.name}: {cost}, audit passed", file=sys.stderr)
    return usages


def report(usages: dict[str, list[Usage]], count: int, rival: str | None) -> str:
    """Return a Markdown table of medians, each with the lowest and highest run."""
    per_cpu_s = {name: [count / usage.cpu_s for usage in runs] for name, runs in usages.items()}
    per_wall_s = {name: [count / usage.wall_s for usage in runs] for name, runs in usages.items()}

    def spread(values: list[float]) -> str:
        return f"{statistics.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"

    def ratio(rates: dict[str, list[float]], name: str) -> str:
        if rival is None:
            return "-"
        return f"{statistics.median(rates[name]) / statistics.median(rates[rival]):.2f}"

    rows = [["contender", "records a CPU second", "ratio", "records a wall second", "ratio", "peak RSS, MB"]]
    for name, runs in usages.items():
        rates = [
            cell for per_s in (per_cpu_s, per_wall_s) for cell in (spread(per_s[name]), ratio(per_s, name))
        ]
        rows.append([name, *rates, spread([usage.peak_bytes / 1e6 for usage in runs])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--broker", choices=BROKERS, default="kafka")
    parser.add_argument("--sink", choices=["postgres", "parquet"], default="postgres")
    parser.add_argument("--records", type=positive, default=3 * flights.COUNT, help="default: %(default)s")
    parser.add_argument("--record-bytes", type=positive, help="pad each record's JSON to this size")
    parser.add_argument("--runs", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--only", choices=["headrace", "rival"], help="run one contender alone")
    options = parser.parse_args()

    workload = Workload(options.records, options.record_bytes)
    field = [] if options.only == "rival" else [contenders.headrace()]
    rival = None if options.only == "headrace" else contenders.rival(options.broker)
    if rival:
        field.append(rival)
    with BROKERS[options.broker]() as broker, open_target(options.sink, workload) as target:
        usages = measure(broker, target, workload, field, options.runs)
    size = f" padded to {workload.record_bytes:,} bytes" if workload.record_bytes else ""
    print(f"{options.broker} to {target.title}, {workload.count:,} records{size} in {PARTITIONS} partitions")
    print(f"Median (lowest to highest) of {options.runs}; ratios are to the rival's median.\n")
    print(report(usages, workload.count, rival.name if rival else None))


if __name__ == "__main__":
    try:
        main()
    except ServerUnavailable as error:
        sys.exit(str(error))
