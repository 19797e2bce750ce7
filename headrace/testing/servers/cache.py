"""A directory of things that are fetched once and shared by every process of a user."""

import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

FETCH_TIMEOUT_S = 900.0


class ServerUnavailable(RuntimeError):
    """A server cannot be fetched, started or controlled. The message says why."""


def cache_dir() -> Path:
    if explicit := os.environ.get("HEADRACE_CACHE"):
        return Path(explicit).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "headrace"


def cached(name: str, fetch: Callable[[Path], None]) -> Path:
    """Return the cache's directory `name`, which `fetch` fills if it is not there yet.

    `fetch` works in another directory that is renamed once it has returned, so a half-finished
    fetch is never used. Of several processes that ask at once, one fetches and the others wait.
    """
    final = cache_dir() / name
    if final.is_dir():
        return final
    final.parent.mkdir(parents=True, exist_ok=True)
    with final.with_name(f"{name}.lock").open("w") as lock:
        _acquire(lock, name)
        if not final.is_dir():
            for abandoned in final.parent.glob(f"{name}.partial-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            # A name of its own, because the tool that a killed fetcher started may still be writing.
            partial = final.with_name(f"{name}.partial-{os.getpid()}")
            partial.mkdir()
            fetch(partial)
            partial.rename(final)
    return final


def _acquire(lock: IO[str], name: str) -> None:
    deadline = time.monotonic() + FETCH_TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.2)  # A blocking flock takes no timeout.
    raise ServerUnavailable(f"another process has been fetching {name} for {FETCH_TIMEOUT_S:.0f} s")


def require(program: str, *, install: str) -> str:
    """Return the path of `program`, or say what to install."""
    path = shutil.which(program)
    if path is None:
        raise ServerUnavailable(f"`{program}` is not on the PATH: install {install}")
    return path


def run_fetcher(command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str] | None = None) -> None:
    """Run a package manager to its end, and show its last words if it fails."""
    shown = " ".join(map(str, command))
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=FETCH_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise ServerUnavailable(f"`{shown}` did not finish in {FETCH_TIMEOUT_S:.0f} s") from None
    if done.returncode:
        raise ServerUnavailable(f"`{shown}` exited with status {done.returncode}:\n{tail(done.stdout)}")


def tail(output: bytes, lines: int = 30) -> str:
    return "\n".join(output.decode(errors="replace").splitlines()[-lines:])
