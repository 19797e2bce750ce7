"""The programs that a benchmark compares, and what one run of a program costs."""

import hashlib
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from headrace.testing.servers import Broker, Pulsar
from headrace.testing.servers.cache import cached, run_fetcher, tail
from headrace.testing.servers.keeper import kill_tree

_HERE = Path(__file__).resolve().parent
_REQUIREMENTS = _HERE / "rivals" / "requirements.txt"
_RIVALS = {
    "kafka": ("hand-written loop", "kafka_loop"),
    "pulsar": ("hand-written loop", "pulsar_loop"),
    "nats": ("FastStream", "nats_faststream"),
}
_RUN_TIMEOUT_S = 1800


@dataclass(frozen=True)
class Job:
    """Move the `count` records of `topic` into the empty table or folder `name` of `place`."""

    broker: Broker
    topic: str
    count: int
    place: str
    name: str


@dataclass(frozen=True)
class Usage:
    cpu_s: float
    wall_s: float
    peak_bytes: int


@dataclass(frozen=True)
class Contender:
    name: str
    command: Callable[[Job], list[str]]

    def run(self, job: Job) -> Usage:
        command = [sys.executable, "-I", "-S", str(_HERE / "meter.py"), *self.command(job)]
        with subprocess.Popen(
            command, cwd=_HERE.parent, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as meter:
            try:
                report, log = meter.communicate(timeout=_RUN_TIMEOUT_S)
            finally:
                if meter.poll() is None:
                    kill_tree(meter.pid)
        if meter.returncode:
            raise SystemExit(f"{self.name} failed:\n{tail(log)}")
        return Usage(**json.loads(report))


def headrace() -> Contender:
    def command(job: Job) -> list[str]:
        options = {"admin_url": job.broker.admin_url} if isinstance(job.broker, Pulsar) else {}
        source = job.broker.url(job.topic, **options)
        sink = f"{job.place}?table={job.name}" if "://" in job.place else f"parquet:///{job.place}/{job.name}"
        return [str(Path(sys.executable).with_name("headrace")), "run", source, sink, "--until-caught-up"]

    return Contender("Headrace", command)


def rival(scheme: str) -> Contender:
    """Return what a user of this broker would pick instead, installing it first if need be."""
    name, module = _RIVALS[scheme]
    # A virtual environment is tied to its pins and to the interpreter that made it.
    pins = hashlib.sha256(_REQUIREMENTS.read_bytes() + f"{sys.base_prefix} {sys.version}".encode())
    python = cached(f"rivals-{pins.hexdigest()[:12]}", _install) / "bin" / "python"

    def command(job: Job) -> list[str]:
        arguments = [job.broker.address, job.topic, job.place, job.name, str(job.count)]
        return [str(python), "-m", f"benchmarks.rivals.{module}", *arguments]

    return Contender(name, command)


def _install(directory: Path) -> None:
    run_fetcher([sys.executable, "-m", "venv", directory], cwd=directory)
    run_fetcher([directory / "bin" / "python", "-m", "pip", "install", "-r", _REQUIREMENTS], cwd=directory)
