"""The contract of an executor."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from headrace.pipeline import Assignment, Report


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
