"""Measure Headrace and its rivals, and judge the targets. Run nothing else meanwhile.

python -m benchmarks                  # every part
python -m benchmarks --brief          # the speed targets, with one run of each contender
python -m benchmarks race latency     # the parts whose names start so, in this order
python -m benchmarks.report --write   # put what is saved into docs/explanation/performance.md
"""

import argparse
import math
import sys
import time
import traceback
from pathlib import Path

from benchmarks import report, results
from benchmarks.contenders import HEADRACE, NEAR_RIVALS, RIVALS
from benchmarks.parts import BRIEF, PARTS, Outcomes, Plan
from benchmarks.running import Failed
from benchmarks.stage import Stage, say
from benchmarks.throughput import RECORDS, positive
from headrace.testing.servers import ServerUnavailable


def _outcomes(name: str, plan: Plan) -> Outcomes:
    try:
        yield from PARTS[name](plan)
    except ServerUnavailable:
        raise
    except Exception:  # A server's hiccup ends this part, and not those to come.
        yield Failed(traceback.format_exc())


def run_part(name: str, plan: Plan, folder: Path) -> bool:
    """Save each result as it comes, so that an interruption loses only the run in progress."""
    say(f"== {name}")
    started = time.monotonic()
    measured: list[results.Result] = []
    failures: list[str] = []
    for outcome in _outcomes(name, plan):
        if isinstance(outcome, Failed):
            say(f"FAILED: {outcome}")
            failures.append(str(outcome))
        else:
            measured.append(outcome)
        results.save(folder, name, measured, failures)
    say(f"== {name} took {time.monotonic() - started:.0f} s")
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="parts:\n  " + "\n  ".join(PARTS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    add("--records", type=positive, default=RECORDS, help="scales every backlog (default: %(default)s)")
    add("--runs", type=positive, help="of each contender (default: 3, or 1 with --brief)")
    add("--brief", action="store_true", help=f"one run, and unless parts are named only {', '.join(BRIEF)}")
    add("--minutes", type=positive, help="start no further part after so long")
    add("--write", action="store_true", help="then update docs/explanation/performance.md and its chart")
    add(
        "--cut-off",
        type=positive,
        default=30,
        metavar="S",
        help="a rival's longest run (default: %(default)s)",
    )
    add("--watch", type=positive, default=10, metavar="S", help="for latency and idle (default: %(default)s)")
    add("--results", type=Path, default=report.RESULTS, metavar="FOLDER", help="default: build/bench")
    options = parser.parse_args()
    if options.records < 1000:
        parser.error("--records must be at least 1000, since some parts take a small share of it")
    for start in options.parts:
        if not any(name.startswith(start) for name in PARTS):
            parser.error(f"no part's name starts with {start!r}; --help lists them")
    if sys.platform != "linux":
        sys.exit("The benchmark reads /proc, so it needs Linux.")
    starts = options.parts or (BRIEF if options.brief else [""])
    chosen = dict.fromkeys(name for start in starts for name in PARTS if name.startswith(start))
    runs = options.runs or (1 if options.brief else 3)

    say("Installing the contenders that are not in the cache")
    HEADRACE.python()
    for rival in NEAR_RIVALS if options.brief else RIVALS:
        rival.python()
    until, failed = time.monotonic() + 60 * (options.minutes or math.inf), []
    with Stage() as stage:
        plan = Plan(stage, options.records, runs, options.cut_off, options.watch)
        for name in chosen:
            if time.monotonic() > until:
                say(f"== {name} was not run: the time is up")
            elif not run_part(name, plan, options.results):
                failed.append(name)
    print(report.text(saved := results.load(options.results)))
    if options.write:
        report.write(saved)
    if failed:
        sys.exit(f"These parts had failures, shown above: {' '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except ServerUnavailable as error:
        sys.exit(str(error))
