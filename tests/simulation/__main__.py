"""python -m tests.simulation [--first SEED] [--seeds COUNT] [--trace]"""

import argparse
import gc
import sys
import time
from collections import Counter

from .run import simulate

_PROGRESS_EVERY = 1000


def main(arguments=None):
    parser = argparse.ArgumentParser(
        prog="python -m tests.simulation", description="Simulate a range of seeds."
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=500, help="how many to run")
    parser.add_argument("--trace", action="store_true", help="print each run's events, and their digest")
    options = parser.parse_args(arguments)

    tally, done, failures, virtual_s = Counter(), 0, 0, 0.0
    started_s = time.process_time()

    def progress():
        cpu_s = time.process_time() - started_s
        times = f"{virtual_s:,.0f} s simulated in {cpu_s:,.1f} s of CPU"
        return f"{done:,} seeds from {options.first}: {failures} failed, {times}"

    try:
        for seed in range(options.first, options.first + options.seeds):
            outcome = simulate(seed)
            tally.update(outcome.tally)
            done, virtual_s = done + 1, virtual_s + outcome.virtual_s
            if options.trace:
                print(*outcome.trace, f"digest of seed {seed}: {outcome.digest()}", sep="\n")
            if outcome.failure:
                failures += 1
                print(outcome.complaint(), flush=True)
            if done % _PROGRESS_EVERY == 0:
                print(progress(), file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
    for kind, count in sorted(tally.items()):
        print(f"{count:12,}  {kind}")
    print(progress())
    return int(failures > 0 or done < options.seeds)


if __name__ == "__main__":
    gc.freeze()  # Or each collection would walk all that the imports have made.
    sys.exit(main())
