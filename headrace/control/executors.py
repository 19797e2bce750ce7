"""Where pipelines run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from headrace.contracts.options import Option, choice
from headrace.pipeline import Assignment, Report, run_pipeline

# Runs one pipeline, under the contract of `run_pipeline`. Cancelling it kills the pipeline.
Executor: TypeAlias = Callable[[Assignment, asyncio.Event, Callable[[Report], None]], Awaitable[None]]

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
