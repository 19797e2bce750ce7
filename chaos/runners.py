"""The `headrace run` processes of one ingest, their config file and their common log."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from chaos.waiting import Failed, until
from headrace.testing.servers.keeper import parents

ROOT = Path(__file__).parent.parent
_START_TIMEOUT_S = 120
# Longer than the runner's own drain_timeout.
_DRAIN_TIMEOUT_S = 330
_STARTED = r"events: \w+://\S+ to "
_GAVE_UP = r"(?m)^headrace: .*(?:cannot reach|does not answer|is locked)"
_REFUSED = "keeps its old settings"
_MOST_STARTS = 5

Runner = subprocess.Popen[bytes]


class Log:
    """All runners append to it, and so does the run, which puts each fault beside its effects."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.write_text("")

    def note(self, text: str) -> None:
        with self.path.open("a") as file:
            print(time.strftime("%H:%M:%S"), "==>", text, file=file)

    def mark(self) -> int:
        return self.path.stat().st_size

    def find(self, pattern: str, since: int = 0) -> list[str]:
        with self.path.open("rb") as file:
            file.seek(since)
            return re.findall(pattern, file.read().decode(errors="replace"))


class Runners:
    def __init__(self, stack: ExitStack, folder: Path, settings: Mapping[str, str]) -> None:
        self.log = Log(folder / "runners.log")
        self.live: list[Runner] = []
        self._config = folder / "headrace.toml"
        self._settings = settings
        # For those that start from now on, and what to do when one ends by itself.
        self.environment: dict[str, str] = {}
        self.on_exit: Callable[[Runner], None] = _fail
        self._write_config({})
        stack.callback(self._config.unlink)  # It holds the database's password.
        stack.callback(self.kill_all)

    def start(self) -> None:
        """Start one more, and return once it has connected to both ends."""
        for tries_left in reversed(range(_MOST_STARTS)):
            mark = self.log.mark()
            with self.log.path.open("ab") as log:
                self.live.append(self._spawn(["run", "--config", str(self._config)], log))
            try:
                self._await_log(_STARTED, mark)
                return
            except Failed:
                # It is meant to give up on a server that is still slow, and a service manager to try again.
                if not (tries_left and self.log.find(_GAVE_UP, mark)):
                    raise
                self.kill(self.live[-1])

    def reload(self, **changes: str) -> None:
        """Have all go on with their first settings and these changes."""
        self._write_config(changes)
        for runner in self.live:
            if not any(self._takes_reload(runner) for _ in range(_MOST_STARTS)):
                raise Failed("a runner keeps refusing new settings")

    def omit(self, *names: str) -> None:
        """Have those that start from now on go without these of the settings."""
        self._write_config({}, names)

    def kill(self, runner: Runner) -> None:
        self.live.remove(runner)
        runner.kill()
        runner.wait()

    def drain(self, runner: Runner) -> None:
        mark = self.log.mark()
        runner.terminate()
        until(lambda: runner.poll() is not None, _DRAIN_TIMEOUT_S, Failed("a runner did not drain"))
        self.live.remove(runner)
        # A pipeline that a fault has left frozen is rightly reported as a failed drain.
        if runner.returncode and not self.log.find("had not reported .* while draining", mark):
            raise Failed(f"a runner's drain ended with status {runner.returncode}")

    def check(self) -> None:
        for runner in [runner for runner in self.live if runner.poll() is not None]:
            self.on_exit(runner)

    def restart(self) -> None:
        self.kill_all()
        self.environment = {}
        self.start()

    def drain_all(self) -> None:
        while self.live:
            self.drain(self.live[0])

    def operate(self, *arguments: str) -> bool:
        """Run another command to its end, and say whether it succeeded."""
        with self.log.path.open("ab") as log:
            return self._spawn(arguments, log).wait(_START_TIMEOUT_S) == 0

    def _spawn(self, arguments: Sequence[str], log: BinaryIO) -> Runner:
        return subprocess.Popen(
            [sys.executable, "-m", "headrace", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=self._config.parent,
            env={**os.environ, "PYTHONPATH": import_path(ROOT), **self.environment},
        )

    def _takes_reload(self, runner: Runner) -> bool:
        """As at its start, it gives up on a server that is slow."""
        mark = self.log.mark()
        runner.send_signal(signal.SIGHUP)
        return self._await_log(f"{_STARTED}|{_REFUSED}", mark) != _REFUSED

    def _await_log(self, pattern: str, mark: int) -> str:
        def found() -> list[str]:
            if not (matches := self.log.find(pattern, mark)):
                self.check()
            return matches

        return until(found, _START_TIMEOUT_S, Failed("a runner did not start its ingest"))[0]

    def _write_config(self, changes: Mapping[str, str], omitted: Sequence[str] = ()) -> None:
        settings = {**self._settings, **changes}
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items() if key not in omitted]
        self._config.write_text("\n".join(["[ingests.events]", *lines]))

    def kill_all(self) -> None:
        while self.live:
            self.kill(self.live[0])


def _fail(runner: Runner) -> None:
    raise Failed(f"a runner ended by itself, with status {runner.returncode}")


def import_path(checkout: Path) -> str:
    return os.pathsep.join(str(checkout / part) for part in ("", "checkpoint", "connectors"))


def pipelines(runner: Runner) -> list[int]:
    return [pid for pid, parent in parents().items() if parent == runner.pid]


@contextmanager
def handles(pids: Sequence[int]) -> Iterator[dict[int, int]]:
    """For those that still run. Unlike a pid, an open /proc folder cannot come to mean another process."""
    # Not pidfd_open, which some builds of Python lack.
    with ExitStack() as stack:
        opened = {}
        for pid in pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                opened[pid] = os.open(f"/proc/{pid}", os.O_DIRECTORY)
                stack.callback(os.close, opened[pid])
        yield opened


def send(handles: Mapping[int, int], number: signal.Signals) -> int:
    """Return how many got the signal."""
    count = 0
    for pid, folder in handles.items():
        with suppress(FileNotFoundError, ProcessLookupError):
            os.stat("stat", dir_fd=folder)
            os.kill(pid, number)
            count += 1
    return count
