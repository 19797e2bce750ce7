"""A contender's process tree while it runs, and what it has used so far. Linux only."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from headrace.testing.servers.cache import tail
from headrace.testing.servers.keeper import kill_tree

ROOT = Path(__file__).resolve().parent.parent
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
# These could change a contender's settings, or give it a licence key or a server to report to.
_WITHHELD = ("HEADRACE_", "PATHWAY_", "QUIX", "BYTEWAX_", "MQB_", "OTEL_")


class Failed(Exception):
    """A contender crashed or stalled, or its output failed the audit."""


class Usage(NamedTuple):
    cpu_s: float
    wall_s: float
    # The sum of each process's peak resident memory, and the largest of them.
    tree_bytes: int
    largest_bytes: int


class Running:
    """Starts `command` in `folder`, under `meter.py`. Leaving kills whatever is left of it."""

    def __init__(self, name: str, command: Sequence[str], folder: Path) -> None:
        self.name = name
        self._log = folder / "contender.log"
        self._peaks: dict[int, int] = {}
        inherited = {key: value for key, value in os.environ.items() if not key.upper().startswith(_WITHHELD)}
        with self._log.open("ab") as log:
            self._meter = subprocess.Popen(
                [sys.executable, "-I", "-S", str(ROOT / "benchmarks" / "meter.py"), *command],
                cwd=folder,
                env={**inherited, "PYTHONPATH": str(ROOT)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                # As the servers have. Ctrl-C is for the benchmark, which then kills it.
                start_new_session=True,
            )
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.kill()

    def kill(self) -> None:
        """kill -9 of everything."""
        if self._meter.poll() is None:
            kill_tree(self._meter.pid)
        with self._meter:
            pass

    def kill_children(self) -> None:
        """kill -9 of all but the command's first process: for Headrace, of its pipelines."""
        _, *children = _descendants(self._meter.pid)
        if not children:
            raise self.failure("has no child process to kill")
        for pid in children:
            os.kill(pid, signal.SIGKILL)

    def ended(self) -> bool:
        """Whether it has finished. Raises `Failed` if it has crashed."""
        if status := self._meter.poll():
            raise self.failure(f"exited with status {status}")
        return status is not None

    def failure(self, what: str) -> Failed:
        return Failed(f"{self.name} {what}. Its log ends:\n{tail(self._log.read_bytes())}")

    def sample(self) -> Usage:
        """What it has used until now. The memory of a process counts only if a sample has seen it."""
        ticks = 0
        for pid in _descendants(self._meter.pid):
            with contextlib.suppress(OSError, IndexError):  # It has just ended.
                # The user and system time of itself, then of the children that it has waited for.
                ticks += sum(
                    map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15])
                )
                status = Path(f"/proc/{pid}/status").read_text()
                self._peaks[pid] = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        peaks = self._peaks.values()
        return Usage(
            ticks / _TICKS_PER_S, time.monotonic() - self._started, sum(peaks), max(peaks, default=0)
        )

    def total(self) -> Usage:
        """What it used, once it has ended. The kernel's account is exact, where samples miss the end."""
        exact = json.loads(self._meter.communicate()[0])
        others = sum(sorted(self._peaks.values())[:-1])
        return Usage(exact["cpu_s"], exact["wall_s"], others + exact["peak_bytes"], exact["peak_bytes"])


def _descendants(pid: int) -> Iterator[int]:
    """Parents come before their children."""
    children: list[str] = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                children += (thread / "children").read_text().split()
    for child in map(int, children):
        yield child
        yield from _descendants(child)
