"""Running routes side by side, each in a process of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    """The command gets `folder` as its last argument."""

    route: str
    command: Sequence[str]
    folder: Path


def run_all(next_job: Callable[[Collection[str]], Job | None], most: int) -> list[str]:
    """Run jobs until there is none, and say which ended badly.

    `next_job` is told which routes to leave out: those that are running, and those that have ended badly.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    running: dict[str, subprocess.Popen[bytes]] = {}
    failed: dict[str, int] = {}
    try:
        while True:
            while len(running) < most and (job := next_job({*running, *failed})):
                running[job.route] = _start(job)
            if not running:
                return [f"{route}: ended with status {status}" for route, status in failed.items()]
            while not (ended := [route for route, process in running.items() if process.poll() is not None]):
                time.sleep(0.5)
            failed |= {route: status for route in ended if (status := running.pop(route).returncode)}
    finally:
        for process in running.values():
            process.send_signal(signal.SIGINT)
        for process in running.values():
            process.wait()


def _start(job: Job) -> subprocess.Popen[bytes]:
    (folder := job.folder.absolute()).mkdir(parents=True, exist_ok=True)
    print(f"{job.route}: follow it in {folder / 'runners.log'}", file=sys.stderr)
    # Linux shares the processor out by session, and each server has one. All the runners in a single
    # session would starve beside their own servers.
    process = subprocess.Popen([*job.command, folder], start_new_session=True)
    with suppress(OSError):  # For the same reason, `nice` alone would not reach beyond the new session.
        Path(f"/proc/{process.pid}/autogroup").write_text(str(os.nice(0)))
    return process
