"""Waiting out an outage: capped back-off, and one log line for each change of state."""

import asyncio
import logging
import random
from contextlib import suppress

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


class Outage:
    """Whether one end of a pipeline is down."""

    def __init__(self, who: str, what: str) -> None:
        self._who, self._what = who, what
        self._backoff = Backoff()
        self._hurried = asyncio.Event()
        self.cause: Unavailable | None = None

    async def wait(self, error: Unavailable) -> None:
        """Note a failure, and return when it is time for the next try."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.begin(error)):
                await self._hurried.wait()

    def hurry(self) -> None:
        """Try again now, and soon after that: a drain's deadline may be nearer than the back-off's end."""
        self._backoff.reset()
        self._hurried.set()
        self._hurried.clear()

    def begin(self, error: Unavailable) -> float:
        """Note a failure, and return how long to wait before the next try."""
        if self.cause is None or self._party(self.cause) != self._party(error):
            log.warning("%s: retrying until %s is back: %s", self._who, self._party(error), error)
        self.cause = error
        return self._backoff.next_s()

    def end(self) -> None:
        if self.cause is not None:
            log.info("%s: %s is back", self._who, self._party(self.cause))
            self.cause = None
            self._backoff.reset()

    def _party(self, error: Unavailable) -> str:
        return error.party if isinstance(error, ThirdPartyUnavailable) else self._what
