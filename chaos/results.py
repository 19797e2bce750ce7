"""What a run is asked and what it found, and the file in which the runs add up."""

import fcntl
import subprocess
from pathlib import Path

import msgspec

from chaos.runners import ROOT
from chaos.verdict import Verdict

_CODE = ("headrace", "headrace_kernel", "kernel", "checkpoint", "connectors", "chaos/*.py", "tests/support")


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """It goes on until it has had both `faults` and `records`, or has struck for `minutes`."""

    route: str
    seed: int
    faults: int
    records: int
    minutes: float
    per_s: int
    only: list[str]
    can_fill: bool
    wants_kernel: bool


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """One run. `struck` counts the faults by name, and `alarms` the losses that Headrace rightly reported."""

    route: str
    seed: int
    commit: str
    has_kernel: bool
    struck: dict[str, int]
    alarms: int
    verdict: Verdict | None
    failure: str | None
    elapsed_s: int
    # For a run that failed, add here what was found to be the cause. The manual shows it.
    cause: str = ""

    @property
    def faults(self) -> int:
        """Those of a run that was not audited do not count."""
        return sum(self.struck.values()) if self.verdict else 0

    @property
    def records(self) -> int:
        return self.verdict.sent.get("succeeded", 0) if self.verdict else 0

    def problems(self) -> list[str]:
        return [*filter(None, [self.failure]), *(self.verdict.problems() if self.verdict else [])]


def load(path: Path) -> list[Result]:
    return msgspec.json.Decoder(Result).decode_lines(path.read_bytes()) if path.exists() else []


def append(path: Path, result: Result) -> None:
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode(result) + b"\n")


def commit() -> str:
    """The last that changed the product or this harness, with a + if they have changed since."""

    def git(*arguments: str) -> str:
        command = ["git", *arguments, "--", *_CODE]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()

    return (git("log", "-1", "--format=%h") or "unknown") + "+" * bool(git("status", "--porcelain"))
