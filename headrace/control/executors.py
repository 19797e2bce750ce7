"""Where pipelines run."""

import asyncio
import importlib.util
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from headrace.contracts.options import Option, choice, text
from headrace.pipeline import Assignment, Plan, Report
from headrace_checkpoint import ConfigError

from .tasks import run_in_task


class Placement(Enum):
    """What an executor reports if it has no room for a pipeline, and then once it has."""

    WAITING = auto()
    PLACED = auto()


@dataclass(frozen=True, slots=True)
class LastSeen:
    """Where a silent pipeline was as it was killed, from an executor that can tell."""

    place: str


# The message with which a pipeline is cancelled when it has stopped reporting.
FOR_SILENCE = "silence"

Listener: TypeAlias = Callable[[Report | Placement | LastSeen], None]
# Runs one pipeline, under the contract of `run_pipeline`. Cancelling it kills the pipeline.
Executor: TypeAlias = Callable[[Assignment, asyncio.Event, Listener], Awaitable[None]]

EXECUTOR = Option(
    "executor",
    "Where pipelines run: processes, tasks in one event loop, or ray for actors on a Ray cluster.",
    choice("processes", "tasks", "ray"),
    "processes",
)
RAY_ADDRESS = Option(
    "ray_address",
    "The Ray cluster's HOST:PORT. By default RAY_ADDRESS, or the cluster that this machine is a node of.",
    text,
)


def find_executor(name: str) -> Executor:
    match EXECUTOR.read(name):
        case "tasks":
            return run_in_task
        case "ray":
            from .actors import run_as_actor

            return run_as_actor
    from .processes import run_in_process

    return run_in_process


class Site:
    """What an executor needs before it can run pipelines. Only Ray needs anything."""

    def __init__(self, executor: str, ray_address: str | None) -> None:
        self._is_ray = EXECUTOR.read(executor) == "ray"
        self._address = RAY_ADDRESS.read(ray_address)
        if self._address and not self._is_ray:
            raise ConfigError(f"ray_address is set, but the executor is {executor}. Set executor to ray.")
        if self._is_ray and importlib.util.find_spec("ray") is None:
            raise ConfigError("executor ray needs Ray: pip install 'headrace[ray]'")

    def check(self, plan: Plan) -> None:
        """Raise `ConfigError` if its pipelines cannot run here. It touches no network."""
        if self._is_ray and (part := plan.destination.local_part()):
            raise ConfigError(
                f"{plan.name} cannot run on Ray: {part} is on one machine, so every node would write to one "
                "of its own. Use PostgreSQL, or S3 with a PostgreSQL metastore, or the processes executor."
            )

    async def connect(self) -> None:
        if self._is_ray:
            from .actors import connect

            await connect(self._address)
