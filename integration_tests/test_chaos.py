"""A slice of `make chaos`: each broker and each sink once, under the faults that are quick to get over."""

import subprocess
import sys

import msgspec
import pytest

from chaos.disk import namespace
from chaos.results import Result
from integration_tests.harness import ROOT

SLICES = {
    "kafka-postgresql": ["cut after COMMIT", "kill the database", "add a partition", "cut the broker link"],
    "pulsar-parquet": ["full disk", "kill a supervisor", "stall the broker link"],
    "nats-sqlite": ["kill the broker", "freeze a whole runner", "second runner"],
}


@pytest.mark.parametrize(("route", "faults"), SLICES.items(), ids=list(SLICES))
def test_slice(route, faults, tmp_path):
    faults = [fault for fault in ("kill a pipeline", *faults) if fault != "full disk" or namespace()]
    flags = [f"--routes={route}", f"--faults={len(faults) + 2}", "--records=0", f"--folder={tmp_path}"]
    with subprocess.Popen([sys.executable, "-m", "chaos", *flags, "--only", *faults], cwd=ROOT) as run:
        try:
            status = run.wait()
        finally:
            run.terminate()
    assert status == 0, (tmp_path / route / "runners.log").read_text()[-8000:]
    result = msgspec.json.decode((tmp_path / route / "result.json").read_bytes(), type=Result)
    assert {fault for struck in result.rounds for fault in struck.faults} == set(faults)
    assert result.verdict.stored >= result.verdict.sent["succeeded"] > 0
