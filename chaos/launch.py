"""Running routes side by side, each in a process of its own."""

import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path


def run_all(commands: Mapping[str, Sequence[str]], folder: Path, jobs: int) -> list[str]:
    """Run each route's command, with its own folder as a last argument. Say which ended badly."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    started: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for route, command in commands.items():
            while sum(process.poll() is None for process in started.values()) >= jobs:
                time.sleep(1)
            (own := folder.absolute() / route).mkdir(parents=True, exist_ok=True)
            (own / "result.json").unlink(missing_ok=True)
            print(f"{route}: follow it in {own / 'runners.log'}", file=sys.stderr)
            # Linux shares the processor out by session, and each server has one. All the runners in a single
            # session would starve beside their own servers.
            started[route] = subprocess.Popen([*command, own], start_new_session=True)
        return [
            f"{route}: ended with status {status}" for route, p in started.items() if (status := p.wait())
        ]
    finally:
        for process in started.values():
            process.send_signal(signal.SIGINT)
        for process in started.values():
            process.wait()
