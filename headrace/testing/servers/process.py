"""How a server is run: the interface of a back end, and the one that uses local processes."""

import contextlib
import os
import pwd
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from headrace.testing.servers import keeper
from headrace.testing.servers.cache import ServerUnavailable, tail

HOST = "127.0.0.1"
_SETUP_TIMEOUT_S = 120
SHUTDOWN_TIMEOUT_S = 30
# Hundreds of databases are a great many files to delete.
_REMOVAL_TIMEOUT_S = 180


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What to run. Paths in it are relative to a private directory that lasts until the server stops."""

    command: Sequence[str]
    files: Mapping[str, str] = field(default_factory=dict)
    setup: Sequence[str] = ()
    """A command that is run once, to its end, before the first start."""
    shutdown_signal: signal.Signals = signal.SIGTERM
    refuses_root: bool = False


class Backend(Protocol):
    """One server's process and data. It knows nothing of the server's protocol."""

    def start(self) -> None:
        """Start the process, on the data of earlier starts, without waiting for it to be ready."""

    def running(self) -> bool: ...

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def shut_down(self) -> None:
        """Ask the process to end, and kill it if it does not. The data is kept."""

    def kill(self) -> None:
        """End the process at once, if there is one. The data is kept."""

    def remove(self) -> None:
        """End the process and delete the data."""

    def log_tail(self) -> str: ...


class LocalProcess:
    """Runs a server as a child process in a temporary directory. Neither outlives this process."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._user = pwd.getpwnam("nobody") if launch.refuses_root and os.geteuid() == 0 else None
        self.directory = Path(tempfile.mkdtemp(prefix="headrace-server-"))
        self._log = self.directory / "server.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._prepared = False
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def start(self) -> None:
        if not self._prepared:
            self._prepare()
        self._spawn(self._launch.command)

    def running(self) -> bool:
        return self._live() is not None

    def pause(self) -> None:
        keeper.signal_tree(self._pid(), signal.SIGSTOP)

    def resume(self) -> None:
        keeper.signal_tree(self._pid(), signal.SIGCONT)

    def shut_down(self) -> None:
        if process := self._live():
            keeper.signal_tree(process.pid, signal.SIGCONT)
            process.send_signal(self._launch.shutdown_signal)
            self._await_exit(process, SHUTDOWN_TIMEOUT_S)

    def kill(self) -> None:
        if process := self._live():
            keeper.kill_tree(process.pid)
            process.wait(SHUTDOWN_TIMEOUT_S)
            self._track(None)

    def remove(self) -> None:
        self.kill()
        self._keeper.communicate(timeout=_REMOVAL_TIMEOUT_S)

    def log_tail(self) -> str:
        return tail(self._log.read_bytes())

    def _prepare(self) -> None:
        for name, text in self._launch.files.items():
            (self.directory / name).write_text(text)
        if self._user:
            for path in (self.directory, *self.directory.iterdir()):
                os.chown(path, self._user.pw_uid, self._user.pw_gid)
        if self._launch.setup:
            setup = self._spawn(self._launch.setup)
            self._await_exit(setup, _SETUP_TIMEOUT_S)
            if setup.returncode:
                program = self._launch.setup[0]
                raise ServerUnavailable(f"{program} failed to prepare the data:\n{self.log_tail()}")
        self._prepared = True

    def _spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=self._user.pw_uid if self._user else None,
                group=self._user.pw_gid if self._user else None,
                extra_groups=[] if self._user else None,
                # Ctrl-C is for the launcher, which may need the server while it winds down.
                start_new_session=True,
            )
        self._track(process)
        return process

    def _await_exit(self, process: subprocess.Popen[bytes], timeout_s: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout_s)
        self.kill()

    def _track(self, process: subprocess.Popen[bytes] | None) -> None:
        self._process = process
        if self._keeper.stdin is not None:
            self._keeper.stdin.write(b"%d\n" % (process.pid if process else 0))

    def _live(self) -> subprocess.Popen[bytes] | None:
        if self._process is not None and self._process.poll() is not None:
            self._track(None)  # Its pid may now be given to a stranger.
        return self._process

    def _pid(self) -> int:
        if process := self._live():
            return process.pid
        raise RuntimeError("the server is not running")
