"""A slice of `make chaos`: each broker and each sink once, under the faults that are quick to get over."""

import subprocess
import sys

import pytest

from chaos import results
from chaos.disk import namespace
from integration_tests.harness import ROOT

SLICES = {
    "kafka-postgresql": ["cut after COMMIT", "kill the database", "add a partition", "cut the broker link"],
    "pulsar-parquet": ["full disk", "kill a supervisor", "stall the broker link"],
    "nats-sqlite": ["kill the broker", "freeze a whole runner", "second runner"],
}


@pytest.mark.parametrize(
    "route", [route if "nats" in route else pytest.param(route, marks=pytest.mark.long) for route in SLICES]
)
def test_slice(route, tmp_path):
    faults = [fault for fault in ("kill a pipeline", *SLICES[route]) if fault != "full disk" or namespace()]
    flags = [f"--routes={route}", f"--faults={len(faults) + 2}", "--records=0", f"--folder={tmp_path}"]
    flags += ["--seed=1", "--rate=1200", f"--results={tmp_path / 'results'}"]
    with subprocess.Popen([sys.executable, "-m", "chaos", *flags, "--only", *faults], cwd=ROOT) as run:
        try:
            status = run.wait()
        finally:
            run.terminate()
    assert status == 0, (tmp_path / f"{route}.1" / "runners.log").read_text()[-8000:]
    [result] = results.load(tmp_path / "results")
    assert set(result.struck) == set(faults)
    assert result.verdict.stored >= result.verdict.sent["succeeded"] > 0
