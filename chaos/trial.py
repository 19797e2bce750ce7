"""One route through its faults and its audit, in a process of its own. It adds its result to a file."""

import fcntl
import os
import random
import subprocess
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import msgspec

from chaos import results
from chaos.faults import FAULTS, UPGRADE
from chaos.results import Result, Trial
from chaos.route import Route
from chaos.schedule import Round, rounds
from chaos.waiting import Failed, Missed

_MOST_MISSES_IN_A_ROW = 10
_HAS_KERNEL = "import headrace_kernel; assert headrace_kernel.is_active"


def run(trial: Trial, folder: Path) -> Result:
    started, struck, failure, verdict = time.monotonic(), Counter[str](), None, None
    commit = results.commit()
    if not trial.wants_kernel:
        os.environ["HEADRACE_KERNEL"] = "off"
    # Every pipeline that starts would otherwise compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    has_kernel = not subprocess.run([sys.executable, "-c", _HAS_KERNEL], capture_output=True).returncode
    with ExitStack() as stack:
        route = Route(stack, trial.route, folder, seed=trial.seed, per_s=trial.per_s, can_fill=trial.can_fill)
        try:
            _strike_all(route, trial, struck)
            route.finish()
        except Exception as error:
            traceback.print_exc()
            failure = str(error) if isinstance(error, Failed) else f"the harness failed: {error!r}"
            route.log.note(failure)
        try:
            verdict = route.judge()
        except Exception as error:
            traceback.print_exc()
            failure = failure or f"the audit failed: {error!r}"
    return Result(
        route=trial.route,
        seed=trial.seed,
        commit=commit if commit == results.commit() else f"{commit.rstrip('+')}+",
        has_kernel=has_kernel,
        struck=dict(sorted(struck.items())),
        alarms=len(route.alarms),
        verdict=verdict,
        failure=failure,
        elapsed_s=round(time.monotonic() - started),
    )


def _strike_all(route: Route, trial: Trial, struck: Counter[str]) -> None:
    end_at, misses = time.monotonic() + trial.minutes * 60, 0
    faults = [f for f in (UPGRADE, *FAULTS) if f.applies(route) and f.name in (trial.only or [f.name])]
    if UPGRADE in faults:
        faults.remove(UPGRADE)
        struck.update(_play(route, Round([UPGRADE], 0)))
    # Each round begins just after a new record has arrived, so its faults strike while records flow.
    route.recover()
    for round in rounds(faults, random.Random(f"{trial.seed} {trial.route}")) if faults else ():
        has_enough = struck.total() >= trial.faults and route.producer.succeeded >= trial.records
        if has_enough or time.monotonic() > end_at:
            return
        struck.update(landed := _play(route, round))
        if (misses := 0 if landed else misses + 1) == _MOST_MISSES_IN_A_ROW:
            raise Failed("fault after fault has missed")


def _play(route: Route, round: Round) -> list[str]:
    """Return the faults that struck."""
    landed = []
    with ExitStack() as lasting:
        with ExitStack() as passing:
            for fault in round.faults:
                route.log.note(fault.name)
                try:
                    stack = lasting if fault.healing == "after recovery" else passing
                    stack.enter_context(fault.strike(route))
                    landed.append(fault.name)
                except Missed:
                    route.log.note("missed")
            if any(fault.healing == "soon" for fault in round.faults):
                time.sleep(round.hold_s)
            route.log.note("healing")
        healed_at = time.monotonic()
        route.recover()
        route.log.note(f"recovered in {time.monotonic() - healed_at:.1f} s")
    return landed


if __name__ == "__main__":
    try:
        fcntl.flock(os.open(sys.argv[3], os.O_DIRECTORY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(f"Another run uses {sys.argv[3]}. Wait for it, or give this one other --routes.")
    result = run(msgspec.json.decode(sys.argv[1], type=Trial), Path(sys.argv[3]))
    results.append(Path(sys.argv[2]), result)
    sys.exit(bool(result.problems()))
