"""python -m tests.simulation [--first SEED] [--seeds COUNT] [--jobs COUNT] [--trace]"""

import argparse
import os
import sys

from headrace.contracts.options import count

from .survey import Survey, survey, surveys


def main(arguments=None):
    parser = argparse.ArgumentParser(
        prog="python -m tests.simulation", description="Simulate a range of seeds."
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=count, default=500, help="how many to run")
    parser.add_argument("--jobs", type=count, default=os.cpu_count(), help="processes; by default one a core")
    parser.add_argument("--trace", action="store_true", help="print each run's events, from one process")
    options = parser.parse_args(arguments)

    seeds, total = range(options.first, options.first + options.seeds), Survey()
    try:
        for part in [survey(seeds, trace=True)] if options.trace else surveys(seeds, jobs=options.jobs):
            total.add(part)
            for complaint in part.complaints:
                print(complaint, flush=True)
            print(total, file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        print(f"interrupted; go on with --first {options.first + total.seeds}", file=sys.stderr)
    for kind, times in sorted(total.tally.items()):
        print(f"{times:12,}  {kind}")
    print(total)
    return int(bool(total.complaints) or total.seeds < options.seeds)


if __name__ == "__main__":
    sys.exit(main())
