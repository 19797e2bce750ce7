import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from headrace.cli import main
from integration_tests.conftest import command

__all__ = ["command"]


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in os.environ if name.startswith("HEADRACE_") and name != "HEADRACE_CACHE"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HEADRACE_EXECUTOR", "tasks")


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, where the in-memory broker is."""

    def run(*arguments, status=0):
        capsys.readouterr()
        found = main(list(map(str, arguments)))
        outcome = Outcome(*capsys.readouterr())
        assert found == status, outcome
        return outcome

    return run


@pytest.fixture
def config(tmp_path):
    def write(text):
        # By renaming, as Kubernetes and editors do.
        (tmp_path / "new.toml").write_text(text)
        return Path(tmp_path / "new.toml").rename(tmp_path / "headrace.toml")

    return write


@pytest.fixture
def source(memory):
    """Ten records in two partitions."""
    memory.create_topic("events", partitions=2)
    memory.produce("events", [b'{"id": %d}' % number for number in range(10)])
    return memory.url("events")
