"""What the parts measure, and the files that keep it."""

import os
import platform
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec


class Run(msgspec.Struct, tag=True, kw_only=True):
    """One contender's pass over a backlog, with its output audited."""

    broker: str
    sink: str
    contender: str
    shape: str
    partitions: int
    backlog: int
    # Fewer than the backlog if it was cut off.
    stored: int
    altered: int = 0
    cpu_s: float
    wall_s: float
    tree_bytes: int
    largest_bytes: int

    @property
    def per_cpu_s(self) -> float:
        return self.stored / self.cpu_s

    @property
    def per_wall_s(self) -> float:
        return self.stored / self.wall_s


class Kills(msgspec.Struct, tag=True, kw_only=True):
    broker: str
    sink: str
    contender: str
    backlog: int
    # Those that came while records were still to be stored.
    kills: int
    lost: int
    duplicated: int
    altered: int


class Latency(msgspec.Struct, tag=True, kw_only=True):
    broker: str
    records: int
    p50_s: float
    p99_s: float
    worst_s: float


class Idle(msgspec.Struct, tag=True, kw_only=True):
    broker: str
    wall_s: float
    cpu_s: float
    heartbeats: int
    other_writes: int


class Restart(msgspec.Struct, tag=True, kw_only=True):
    broker: str
    everything_s: list[float]
    pipeline_s: list[float]


class ClientAlone(msgspec.Struct, tag=True, kw_only=True):
    broker: str
    shape: str
    records: int
    cpu_s: float


Result = Run | Kills | Latency | Idle | Restart | ClientAlone


class Saved(msgspec.Struct, kw_only=True):
    machine: str
    results: list[Result]
    # What went wrong, if the part is incomplete.
    failures: list[str]


class Spread(NamedTuple):
    median: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])


def save(folder: Path, part: str, results: list[Result], failures: list[str]) -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()})"
    saved = Saved(machine=f"{cores}, Python {platform.python_version()}", results=results, failures=failures)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{part}.json").write_bytes(msgspec.json.format(msgspec.json.encode(saved)) + b"\n")


def load(folder: Path) -> dict[str, Saved]:
    return {
        path.stem: msgspec.json.decode(path.read_bytes(), type=Saved)
        for path in sorted(folder.glob("*.json"))
    }
