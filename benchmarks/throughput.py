"""Time contenders in turns on one backlog. This is for tuning; `python -m benchmarks` runs everything.

python -m benchmarks.throughput --broker kafka [--sink parquet] [--only headrace loop]
"""

import argparse
import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks import flights
from benchmarks.contenders import HEADRACE, LOOP, PURE, RIVALS, ROUTES, Contender, Job, Rival
from benchmarks.markdown import rates_table
from benchmarks.results import Run
from benchmarks.running import Failed, Running, Usage
from benchmarks.stage import BROKERS, PARTITIONS, Stage, say
from benchmarks.workload import AVRO, FLIGHTS, LARGE, NESTED, SMALL, Workload, padded
from headrace.testing.servers import ServerUnavailable

RECORDS = 3 * flights.COUNT
_SAMPLE_S = 0.05
# Counting rows loads the database, so it waits until nothing has been written for this long.
_QUIET_S = 2.0
_TIMEOUT_S = 900


@dataclass(frozen=True)
class Entry:
    """A contender, and what it is to do."""

    contender: Contender
    broker: str
    sink: str
    workload: Workload
    partitions: int = PARTITIONS


def in_turns(stage: Stage, entries: Sequence[Entry], runs: int, cut_off_s: float) -> Iterator[Run | Failed]:
    """Run each entry `runs` times. One that fails drops out, and the others go on."""
    left = list(entries)
    for _ in range(runs):
        for entry in tuple(left):
            try:
                yield timed(stage, entry, cut_off_s)
            except Failed as failure:
                left.remove(entry)
                yield failure
        # They take turns to go first.
        left = left[1:] + left[:1]


def timed(stage: Stage, entry: Entry, cut_off_s: float) -> Run:
    """Run an entry once and audit its output. A rival is cut off after `cut_off_s`; Headrace never is."""
    contender, workload = entry.contender, entry.workload
    topic = stage.backlog(entry.broker, workload, entry.partitions)
    with stage.job(contender, entry.broker, topic, workload, entry.sink) as job:
        with contender.start(job) as running:
            limit_s = cut_off_s if isinstance(contender, Rival) else math.inf
            usage, finished = watch(running, job, ends=contender.ends, cut_off_s=limit_s)
        audit = job.target.audit(job.name, workload)
        lost, altered = audit.lost if finished else 0, 0 if contender.alters else audit.altered
        if not audit.rows or lost or altered or audit.duplicated:
            raise running.failure(f"failed the audit, from {entry.broker} to {entry.sink}: {audit}")
    say(
        f"{contender.name}, {entry.broker} to {entry.sink}, {audit.rows:,} records"
        f"{'' if finished else ' (cut off)'}: {usage.cpu_s:.2f} CPU s, {usage.wall_s:.2f} wall s, "
        f"{usage.tree_bytes / 1e6:.0f} MB, {audit.altered:,} rows altered"
    )
    return Run(
        broker=entry.broker,
        sink=entry.sink,
        contender=contender.name,
        shape=workload.shape.name,
        partitions=entry.partitions,
        backlog=workload.count,
        stored=audit.rows,
        altered=audit.altered,
        **usage._asdict(),
    )


def watch(running: Running, job: Job, *, ends: bool, cut_off_s: float) -> tuple[Usage, bool]:
    """Wait until the backlog is stored or the time is up. Return the cost, and whether it finished.

    One that exits pays for all of its life. Any other pays only until its output last grew, and so neither
    for the wait to be sure of that nor for shutting down.
    """
    size, at_last_write = job.target.size(job.name), None
    counted_s = 0.0
    while not running.ended():
        time.sleep(_SAMPLE_S)
        before, size = size, job.target.size(job.name)
        now = running.sample()
        if now.wall_s > _TIMEOUT_S:
            raise running.failure(f"did not finish in {_TIMEOUT_S} s")
        if size != before:
            at_last_write = now
        if at_last_write is None:
            if now.wall_s > 2 * cut_off_s:
                raise running.failure(f"wrote nothing in {now.wall_s:.0f} s")
        elif now.wall_s > cut_off_s:
            return at_last_write, False
        elif not ends and now.wall_s > max(at_last_write.wall_s, counted_s) + _QUIET_S:
            if job.target.rows(job.name) >= job.workload.count:
                return at_last_write, True
            counted_s = now.wall_s
    return running.total(), True


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    shapes = {"flights": FLIGHTS, "small": SMALL, "large": LARGE, "nested": NESTED, "avro": AVRO}
    known: dict[str, Contender] = {
        "headrace": HEADRACE,
        "pure": PURE,
        **{rival.environment: rival for rival in RIVALS},
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--broker", choices=BROKERS, default="kafka")
    parser.add_argument("--sink", choices=["postgres", "parquet"], default="postgres")
    parser.add_argument("--records", type=positive, default=RECORDS, help="default: %(default)s")
    parser.add_argument("--partitions", type=positive, default=PARTITIONS, help="default: %(default)s")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--shape", choices=shapes, default="flights")
    shape.add_argument("--record-bytes", type=positive, help="pad each flight's JSON to this size")
    parser.add_argument("--runs", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=known, help="default: Headrace and its nearest rivals")
    options = parser.parse_args()

    near, others = ROUTES.get((options.broker, options.sink), ([], []))
    if options.shape == "avro":
        near, others = [LOOP], []
    field: list[Contender] = [known[name] for name in options.only or ()] or [HEADRACE, *near]
    if unfit := [contender.name for contender in field if contender not in (HEADRACE, PURE, *near, *others)]:
        parser.error(f"{unfit[0]} is not set up for {options.broker} to {options.sink}")
    size = options.record_bytes
    workload = Workload(options.records, padded(size) if size else shapes[options.shape])
    entries = [Entry(one, options.broker, options.sink, workload, options.partitions) for one in field]
    runs = []
    with Stage() as stage:
        for run in in_turns(stage, entries, options.runs, math.inf):
            if isinstance(run, Failed):
                sys.exit(str(run))
            runs.append(run)
    print(rates_table(runs))


if __name__ == "__main__":
    try:
        main()
    except ServerUnavailable as error:
        sys.exit(str(error))
