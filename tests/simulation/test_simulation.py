"""The simulation's own claims: it passes, it meets what it is meant to, it replays, and it can fail."""

import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.__main__ import main
from tests.simulation.run import simulate
from tests.simulation.sabotage import SABOTAGES
from tests.simulation.world import CHANCES

SEEDS = range(500)

FAULTS = (
    *CHANCES,
    *(f"{act} of a {whom}" for act in ("kill", "freeze") for whom in ("pipeline", "runner")),
    *(
        f"{act} {moment}"
        for act in ("kill", "freeze")
        for moment in ("before a publish", "inside a transaction", "after a commit")
    ),
    "freeze of a supervisor",
    "stop of a runner",
    "further runner",
    "reload with new settings",
    "outage of the broker",
    "outage of the database",
    "lock time-out",
    "loss of commits",
    "added partition",
    "reset",
    "gap in the positions",
    "overlap of two owners",
    "redelivery of what another holds",
    "zombie that acks",
)
PATHS = (
    "run on ordered partitions",
    "run on a shared stream",
    *(f"run into a {sink} sink" for sink in ("table", "handler", "holding")),
    "row",
    "dead letter",
    "conflict",
    "trim that leaves a rest",
    "trim that leaves nothing",
    "trim of held records",
    "rewind",
    "settled drain",
    "failed drain",
    "kill by the supervisor",
    "eviction",
    "resize by the scaler",
    "second of rollover",
)


@pytest.mark.timeout(1200)  # It only computes, so its time grows with the machine's load.
def test_every_seed_passes_and_together_they_meet_every_fault_and_path():
    tally = Counter()
    for outcome in map(simulate, SEEDS):
        assert outcome.failure is None, outcome.complaint()
        tally += outcome.tally
    assert [kind for kind in (*FAULTS, *PATHS) if not tally[kind]] == []


def test_a_seed_replays_exactly_whatever_ran_before_it_and_in_any_process():
    seeds = range(25)
    outcomes = [simulate(seed) for seed in seeds]
    for outcome in reversed(outcomes):
        assert simulate(outcome.seed).trace == outcome.trace
    digests = [outcome.digest() for outcome in outcomes]
    assert len(set(digests)) == len(seeds)
    for hash_seed in ("1", "2"):
        printed = subprocess.check_output(
            [sys.executable, "-m", "tests.simulation", f"--seeds={len(seeds)}", "--trace"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        )
        assert re.findall(r"digest of seed \d+: (\w+)", printed) == digests


@pytest.mark.parametrize("sabotage", SABOTAGES.values(), ids=list(SABOTAGES))
def test_some_seed_fails_without_the_rule(sabotage):
    with sabotage.apply():
        assert any(re.search(sabotage.symptom, str(simulate(seed).failure)) for seed in SEEDS)


def test_worker_processes_add_up_to_the_same_totals(capsys):
    printed = []
    for jobs in (1, 2):
        assert main(["--first=3", "--seeds=7", f"--jobs={jobs}"]) == 0
        printed.append(capsys.readouterr().out.rpartition(" simulated in ")[0])
    assert printed[0] == printed[1]
    assert "7 seeds: 0 failed" in printed[0]


def test_a_failure_prints_the_command_that_replays_it(capsys):
    with SABOTAGES["2: every delta applies"].apply():
        assert main(["--first=5", "--seeds=10", "--jobs=1"]) == 1
        complaint, command = re.search(
            r"(?s)(seed \d+ failed.*?)Replay it with: (.*?)\n", capsys.readouterr().out
        ).groups()
        assert main(shlex.split(command.removeprefix("python -m tests.simulation"))) == 1
    assert complaint in capsys.readouterr().out
