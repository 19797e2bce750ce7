"""Signals a process tree and, run as a script, cleans up after a launcher that has died.

The launcher holds the keeper's standard input and writes each server's pid to it, or 0 once that
process is gone. However the launcher ends, the pipe closes; the keeper then kills the last server
and removes its directory. Linux's parent-death signal would not do: it follows the thread that
launched, and misses a server's own children. As a script, this imports the standard library alone.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path


def parents() -> dict[int, int]:
    """Map each live process to its parent."""
    if Path("/proc/self/stat").exists():
        rows = []
        for stat in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, parent = (stat / "stat").read_bytes().rpartition(b")")[2].split()[:2]
                rows.append([stat.name.encode(), parent, state])
    else:
        listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,state="], timeout=10)
        rows = [line.split() for line in listing.splitlines()]
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith(b"Z")}


def signal_tree(root: int, number: signal.Signals) -> set[int]:
    """Signal `root` and its descendants, top down, and return their pids.

    A process group is not enough, since each PostgreSQL backend starts one of its own.
    """
    signalled: set[int] = set()
    generation = {root}
    while generation:
        for pid in generation:
            _send(pid, number)
        signalled |= generation
        generation = {pid for pid, parent in parents().items() if parent in signalled} - signalled
    return signalled


def kill_tree(root: int, timeout_s: float = 30) -> None:
    """Kill `root` and its descendants, and wait until they are dead."""
    # Frozen first: a running parent could start another child, and a dead one no longer names its own.
    doomed = signal_tree(root, signal.SIGSTOP)
    for pid in doomed:
        _send(pid, signal.SIGKILL)
    deadline = time.monotonic() + timeout_s
    while doomed & parents().keys() and time.monotonic() < deadline:
        time.sleep(0.01)


def _send(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def main(directory: str) -> None:
    announced = sys.stdin.read().split()
    if announced and (pid := int(announced[-1])):
        kill_tree(pid)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
