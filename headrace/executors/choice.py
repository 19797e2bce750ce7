"""Chooses an executor by its name, and sets it up."""

import importlib.util

from headrace.contracts.options import Option, choice, text
from headrace.ingest import Plan
from headrace_checkpoint import ConfigError

from .base import Executor
from .tasks import run_in_task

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
            from .ray import run_as_actor

            return run_as_actor
    from .processes import run_in_process

    return run_in_process


class ExecutorSetup:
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
        if self._is_ray and (part := plan.local_part()):
            raise ConfigError(
                f"{plan.name} cannot run on Ray: {part} is on one machine, so every node would write to one "
                "of its own. Use PostgreSQL, or S3 with a PostgreSQL metastore, or the processes executor."
            )

    async def connect(self) -> None:
        if self._is_ray:
            from .ray import connect

            await connect(self._address)
