"""`make demo`, on fewer flights."""

import os
import re
import subprocess
import sys

import pytest

from integration_tests.harness import ROOT


@pytest.mark.parametrize(
    "has_java",
    [
        pytest.param(True, id="on Kafka"),
        pytest.param(False, id="where no broker can start", marks=pytest.mark.long),
    ],
)
def test_the_demo_is_killed_resumes_and_passes_its_audit(tmp_path, has_java):
    environment = os.environ if has_java else {**os.environ, "PATH": str(tmp_path), "JAVA_HOME": ""}
    demo = subprocess.run(
        [sys.executable, "-m", "examples.demo", "--records=120000", f"--database={tmp_path}/flights.db"],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert ("Using the in-memory broker" in demo.stdout) is not has_java
    assert int(re.search(r"kill -9 at ([\d,]+) rows", demo.stdout)[1].replace(",", "")) >= 60_000
    assert "120,000 sent, 120,000 stored" in demo.stdout


@pytest.mark.long
@pytest.mark.parametrize("sink", ["delta", "iceberg"])
def test_it_does_so_into_a_lake(tmp_path, sink):
    command = [sys.executable, "-m", "examples.demo", f"--sink={sink}", f"--database={tmp_path}/flights.db"]
    demo = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "336,776 sent, 336,776 stored" in demo.stdout
