"""Put routes through faults until the runs add up to a target. It goes on from the runs that are on file."""

import argparse
import sys
import time
from collections.abc import Collection
from pathlib import Path

import msgspec

from chaos import results, tables
from chaos.disk import namespace
from chaos.faults import FAULTS, UPGRADE
from chaos.launch import Job, run_all
from chaos.operators import can_skew
from chaos.plan import ROUTES, neediest, next_seed
from chaos.results import Trial
from chaos.runners import ROOT

RESULTS, PAGE = ROOT / "chaos/results.jsonl", ROOT / "docs/explanation/evidence.md"


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    add = parser.add_argument
    add("--routes", nargs="*", choices=ROUTES, default=list(ROUTES), metavar="ROUTE", help="none only prints")
    add("--faults", type=int, default=4000, help="the target, which the routes share")
    add("--records", type=int, default=40_000_000, help="the target, which the routes share")
    add("--minutes", type=float, default=24 * 60, help="after which no more faults strike")
    add("--run-minutes", type=float, default=6, help="the most for one run, which an interruption loses")
    add("--rate", type=int, default=2000, help="about how many records a second each route gets")
    add(
        "--only", nargs="+", choices=[fault.name for fault in (UPGRADE, *FAULTS)], default=[], metavar="FAULT"
    )
    add("--seed", type=int, help="run each route once, with this seed. By default each run takes the next")
    add("--jobs", type=int, default=3, help="how many routes run at once, in up to 3 GB each")
    add("--results", type=Path, default=RESULTS, help="only the default's figures go into the manual")
    add("--folder", type=Path, default=Path("build/chaos"), help="for each run's log")
    return parser.parse_args()


def main() -> int:
    given = _parse()
    if not (prefix := namespace()):
        print("No disk will fill up: this user cannot mount a tmpfs in a namespace here.", file=sys.stderr)
    if not can_skew():
        print("No clock will be skewed: that needs a C compiler, as `cc`.", file=sys.stderr)
    earlier, end_at = len(results.load(given.results)), time.monotonic() + given.minutes * 60
    started: set[str] = set()

    def next_job(busy: Collection[str]) -> Job | None:
        known, left = results.load(given.results), (end_at - time.monotonic()) / 60
        counted, busy = (known, busy) if given.seed is None else ([], started)
        need = neediest(given.routes, busy, counted, faults=given.faults, records=given.records)
        # Starting the servers is not worth it for the last moments.
        if need is None or left < min(given.run_minutes, given.minutes) / 3:
            return None
        started.add(need.route)
        seed = next_seed(need.route, known) if given.seed is None else given.seed
        trial = Trial(
            route=need.route,
            seed=seed,
            faults=need.faults,
            records=need.records,
            minutes=min(given.run_minutes, left),
            per_s=given.rate,
            only=given.only,
            can_fill=bool(prefix),
            wants_kernel=(seed + list(ROUTES).index(need.route)) % 2 == 1,
        )
        command = [*prefix, sys.executable, "-m", "chaos.trial", msgspec.json.encode(trial).decode()]
        return Job(
            need.route, [*command, str(given.results.absolute())], given.folder / f"{need.route}.{seed}"
        )

    try:
        problems = run_all(next_job, given.jobs)
    except KeyboardInterrupt:
        problems = ["Interrupted. The runs that had ended are kept."]
    known = results.load(given.results)
    if known and given.results == RESULTS:
        tables.rewrite(PAGE, known)
    problems += [
        f"{run.route}.{run.seed}: {problem}" for run in known[earlier:] for problem in run.problems()
    ]
    print(tables.by_fault(known), tables.by_route(known), *problems, sep="\n\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
