"""Where pipelines run."""

import asyncio
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import TypeAlias

from headrace.contracts.options import Option, choice
from headrace.pipeline import Assignment, Report, run_pipeline


class Placement(Enum):
    """What an executor reports if it has no room for a pipeline, and then once it has."""

    WAITING = auto()
    PLACED = auto()


Listener: TypeAlias = Callable[[Report | Placement], None]
# Runs one pipeline, under the contract of `run_pipeline`. Cancelling it kills the pipeline.
Executor: TypeAlias = Callable[[Assignment, asyncio.Event, Listener], Awaitable[None]]

EXECUTOR = Option(
    "executor",
    "Where pipelines run: processes, or tasks in one event loop.",
    choice("processes", "tasks"),
    "processes",
)


def find_executor(name: str) -> Executor:
    if EXECUTOR.read(name) == "tasks":
        return run_pipeline
    from .processes import run_in_process

    return run_in_process
