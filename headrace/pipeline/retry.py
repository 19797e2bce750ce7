"""Waiting out an outage: capped back-off, and one log line for each change of state."""

import asyncio
import logging
import random
from contextlib import suppress
from enum import Enum, auto

from headrace.contracts.retry import TryAgain
from headrace_checkpoint import ThirdPartyUnavailable, Unavailable

log = logging.getLogger("headrace")


class Backoff:
    def __init__(self, *, first_s: float = 0.1, longest_s: float = 5.0) -> None:
        self._first_s = self._next_s = first_s
        self._longest_s = longest_s

    def next_s(self) -> float:
        delay_s, self._next_s = self._next_s, min(self._next_s * 2, self._longest_s)
        return delay_s * random.uniform(0.75, 1)  # So that pipelines do not all come back at once.

    def reset(self) -> None:
        self._next_s = self._first_s


class Step(Enum):
    """What was tried. That one step works again says nothing about another: a full disk can still be read."""

    READ = auto()
    # What a sink does before and after its publishes.
    HOLD = auto()
    # On the broker's side, acknowledging.
    PUBLISH = auto()


class Outage:
    """What fails at one end of a pipeline."""

    def __init__(self, who: str, what: str) -> None:
        self._who, self._what = who, what
        self._backoff = Backoff()
        self._hurried = asyncio.Event()
        self._causes: dict[Step, Unavailable] = {}

    @property
    def cause(self) -> Unavailable | None:
        return next((self._causes[step] for step in reversed(Step) if step in self._causes), None)

    def describe(self) -> str | None:
        return None if (cause := self.cause) is None else f"waiting for {self._party(cause)}: {cause}"

    async def wait(self, error: Unavailable, step: Step) -> None:
        """Note a failure, and return when it is time for the next try."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.begin(error, step)):
                await self._hurried.wait()

    def hurry(self) -> None:
        """Try again now, and soon after that: a drain's deadline may be nearer than the back-off's end."""
        self._backoff.reset()
        self._hurried.set()
        self._hurried.clear()

    def begin(self, error: Unavailable, step: Step) -> float:
        """Note a failure, and return how long to wait before the next try."""
        if self._party(error) not in self._parties():
            log.warning("%s: retrying until %s is back: %s", self._who, self._party(error), error)
        self._causes[step] = error
        return error.delay_s if isinstance(error, TryAgain) else self._backoff.next_s()

    def end(self, *steps: Step, news: str = "is back") -> None:
        """These steps fail no longer. `news` is logged of each party that is thereby cleared."""
        if not self._causes:
            return
        before = self._parties()
        self._causes = {step: cause for step, cause in self._causes.items() if step not in steps}
        for party in sorted(before - self._parties()):
            log.info("%s: %s %s", self._who, party, news)
        if not self._causes:
            self._backoff.reset()

    def _parties(self) -> set[str]:
        return set(map(self._party, self._causes.values()))

    def _party(self, error: Unavailable) -> str:
        return error.party if isinstance(error, ThirdPartyUnavailable) else self._what
