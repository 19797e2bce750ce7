"""Decisions on their way to the metastore, so that making one never waits for the database."""

import asyncio
import itertools
from collections import deque

from headrace.scaling import Decision
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import KEPT_DECISIONS, StoredDecision


class DecisionLog:
    def __init__(self, ingest: str, runner: str, thread: MetastoreThread) -> None:
        self._ingest = ingest
        self._runner = runner
        self._thread = thread
        self._clock = asyncio.get_running_loop().time
        self._numbers = itertools.count()
        self._unsaved: deque[tuple[int, float, Decision]] = deque(maxlen=KEPT_DECISIONS)

    def note(self, decision: Decision) -> None:
        self._unsaved.append((next(self._numbers), self._clock(), decision))

    async def save(self) -> None:
        """Touches the database only if there is news. What fails to be saved is kept for the next call."""
        if saving := list(self._unsaved):
            await self._thread.call(self._store, saving)
            while self._unsaved and self._unsaved[0][0] <= saving[-1][0]:
                self._unsaved.popleft()

    def _store(self, saving: list[tuple[int, float, Decision]]) -> None:
        # Lazily, so that ages are taken once the transaction has its lock.
        stored = (
            StoredDecision(
                runner=self._runner,
                number=number,
                age_s=self._clock() - made_at_s,
                current=decision.current,
                target=decision.target,
                reasons=decision.reasons,
                figures=decision.figures,
            )
            for number, made_at_s, decision in saving
        )
        self._thread.metastore.decisions.add(self._ingest, stored)
