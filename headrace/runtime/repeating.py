"""A supervisor's periodic steps, each in a task of its own."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from headrace_checkpoint import HeadraceError, Unavailable

log = logging.getLogger("headrace")


class Step(NamedTuple):
    """`idle_interval_s` applies while the ingest is at zero pipelines. None suspends the step then."""

    run: Callable[[], Awaitable[None]]
    interval_s: float
    idle_interval_s: float | None = None


class Repeater:
    """Beside the main loop, so that a database that hangs cannot keep a frozen pipeline from being killed."""

    def __init__(self, ingest: str, on_error: Callable[[HeadraceError], None]) -> None:
        self._ingest = ingest
        self._on_error = on_error
        self._active = asyncio.Event()
        self._active.set()

    def set_idle(self, is_idle: bool) -> None:
        """When it ends, every step runs at once."""
        if is_idle:
            self._active.clear()
        else:
            self._active.set()

    async def repeat(self, step: Step) -> None:
        while not _is_cancelled():
            try:
                await step.run()
            except Unavailable as error:
                log.debug("%s: %s", self._ingest, error)  # The pipelines report outages.
            except HeadraceError as error:
                self._on_error(error)
                return
            except Exception:
                log.exception("%s: the supervisor met an unexpected error, and goes on", self._ingest)
            if self._active.is_set():
                await asyncio.sleep(step.interval_s)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(
                        step.idle_interval_s and next_multiple(step.idle_interval_s)
                    ):
                        await self._active.wait()


def next_multiple(interval_s: float) -> float:
    """On the loop's clock. Idle ingests all wake at such times, since one wake for many costs far less."""
    # A timer may fire a moment early.
    return ((asyncio.get_running_loop().time() + 0.01) // interval_s + 1) * interval_s


def _is_cancelled() -> bool:
    """A client can swallow a cancellation that meets a reply, as `wait_for` does before Python 3.12."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
