"""One route through its faults and its audit, in a process of its own. It leaves `result.json`."""

import random
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

import msgspec

from chaos.faults import FAULTS
from chaos.results import Result, Struck, Trial
from chaos.route import Route
from chaos.schedule import Round, rounds
from chaos.waiting import Failed, Missed

_MOST_MISSES_IN_A_ROW = 10


def run(trial: Trial, folder: Path) -> Result:
    started, history, failure, verdict = time.monotonic(), list[Struck](), None, None
    with ExitStack() as stack:
        route = Route(stack, trial.route, folder, seed=trial.seed, per_s=trial.per_s, can_fill=trial.can_fill)
        try:
            _strike_all(route, trial, history, end_at=started + trial.minutes * 60)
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
    return Result(trial, history, verdict, failure, elapsed_s=time.monotonic() - started)


def _strike_all(route: Route, trial: Trial, history: list[Struck], *, end_at: float) -> None:
    faults = [
        fault for fault in FAULTS if fault.applies(route) and fault.name in (trial.only or [fault.name])
    ]
    # Each round begins just after a new record has arrived, so its faults strike while records flow.
    route.recover()
    for round in rounds(faults, random.Random(f"{trial.seed} {trial.route}")):
        count = sum(len(struck.faults) for struck in history)
        if (count >= trial.faults and route.producer.succeeded >= trial.records) or time.monotonic() > end_at:
            return
        history.append(_play(route, round))
        if [struck.faults for struck in history[-_MOST_MISSES_IN_A_ROW:]] == [[]] * _MOST_MISSES_IN_A_ROW:
            raise Failed("fault after fault has missed")


def _play(route: Route, round: Round) -> Struck:
    landed, missed = [], []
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
                    missed.append(fault.name)
            if any(fault.healing == "soon" for fault in round.faults):
                time.sleep(round.hold_s)
            route.log.note("healing")
        healed_at = time.monotonic()
        route.recover()
        recovery_s = time.monotonic() - healed_at
    route.log.note(f"recovered in {recovery_s:.1f} s")
    return Struck(landed, missed, recovery_s)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    result = run(msgspec.json.decode(sys.argv[1], type=Trial), folder)
    (folder / "result.json").write_bytes(msgspec.json.encode(result))
