"""How long a start is retried: briefly where the address may be wrong, and long where the server is up.

A time-out says little on a starved machine. So time counts only while this process gets to run, and a
server that has answered meanwhile, be it to another ingest, is waited for.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from headrace.pipeline.retry import Backoff
from headrace_checkpoint import Busy, ThirdPartyUnavailable, Unavailable

T = TypeVar("T")

# A server that is starting beside us gets a moment; a wrong address is reported within 15 s of the command.
_REFUSED_FOR_S, _SILENT_FOR_S = 5.0, 9.0
_UP_FOR_S = 120.0
# No client gives up sooner, so a try that fails within this was refused.
_SHORTEST_TIMEOUT_S = 2.5
_TICK_S = 0.25
_ANSWERS: WeakKeyDictionary[asyncio.AbstractEventLoop, Counter[str]] = WeakKeyDictionary()


class StartRetry:
    """Retries the connection attempts of one start."""

    def __init__(self, request_timeout_s: float) -> None:
        self._clock = asyncio.get_running_loop().time
        self._answers = _ANSWERS.setdefault(asyncio.get_running_loop(), Counter())
        self._answers_before = self._answers.copy()
        self._silent_for_s = max(_SILENT_FOR_S, 2 * request_timeout_s)
        self._party = ""
        self._failure: Unavailable | None = None
        self._awake_s = 0.0

    async def ask(self, party: str, work: Awaitable[T]) -> T:
        """Wait for a step of the start that needs an answer from `party`."""
        self._party = party
        result = await work
        self._answers[party] += 1
        return result

    async def retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` while it raises `Unavailable`."""
        try:
            async with asyncio.timeout(None) as deadline:
                watcher = asyncio.create_task(self._watch(deadline))
                try:
                    return await self._repeat(attempt)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
        raise self._failure or Unavailable(
            f"{self._party} does not answer. Check the address, and that it runs."
        )

    async def _repeat(self, attempt: Callable[[], Awaitable[T]]) -> T:
        backoff = Backoff(longest_s=1)
        while True:
            started = self._clock()
            try:
                return await attempt()
            except Unavailable as error:
                self._failure = error
                is_refusal = self._clock() - started < _SHORTEST_TIMEOUT_S
                if is_refusal and self._awake_s >= _REFUSED_FOR_S and not self._is_up():
                    raise
            await asyncio.sleep(backoff.next_s())

    async def _watch(self, deadline: asyncio.Timeout) -> None:
        while self._awake_s < self._silent_for_s + _UP_FOR_S * self._is_up():
            await asyncio.sleep(_TICK_S)
            self._awake_s += _TICK_S
        deadline.reschedule(self._clock())

    def _is_up(self) -> bool:
        if isinstance(self._failure, Busy | ThirdPartyUnavailable):
            return isinstance(self._failure, Busy)
        return self._answers[self._party] > self._answers_before[self._party]
