"""The batch that fills while the one before it is being published."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from headrace.contracts import Chunk
from headrace.contracts.records import LARGEST_BATCH_BYTES

SMALLEST_BATCH_BYTES = 64 << 10
# A drain publishes two batches, and should fit in the 10 s that Docker allows.
LONGEST_PUBLISH_S = 2.5
_FASTEST_GROWTH = 8
_SHORTEST_CAUTION_S, _LONGEST_CAUTION_S = 60.0, 3600.0
# A cancellation counts as repeated if it comes this soon after the last, or after its caution has ended.
_REPEATED_WITHIN_S = 300.0


@dataclass(slots=True)
class Batch:
    chunks: list[Chunk] = field(default_factory=list)
    records: int = 0
    size_bytes: int = 0


def split(chunks: Sequence[Chunk], most_records: int | None) -> Iterator[Sequence[Chunk]]:
    """The batch in parts that can be published one after the other."""
    if most_records is None:
        yield chunks
        return
    part: list[Chunk] = []
    room = most_records
    for chunk in chunks:
        start = 0
        while len(chunk) - start > room:
            # Its progress and its mark cover the whole chunk, so they go with the last part.
            head = replace(chunk.select(range(start, start + room)), through=(), mark=None)
            yield [*part, head] if room else part
            start, part, room = start + room, [], most_records
        part.append(chunk.select(range(start, len(chunk))))
        room -= len(chunk) - start
    yield part


def next_limit(limit_bytes: int, size_bytes: int, took_s: float, longest_s: float = LONGEST_PUBLISH_S) -> int:
    """The size for the next batch, after one of `size_bytes` took `took_s` to publish."""
    affordable = size_bytes * min(longest_s / max(took_s, 1e-6), _FASTEST_GROWTH)
    if size_bytes < limit_bytes and took_s <= longest_s:
        # It closed on time, which is no reason to shrink. It must still count for growth: a reader that
        # fetches ahead by the limit may be too slow ever to fill a small one.
        affordable = max(affordable, limit_bytes)
    return int(min(max(affordable, SMALLEST_BATCH_BYTES), LARGEST_BATCH_BYTES))


class PublishBudget:
    """How long a publish should take, given the statements that the database has cancelled.

    One cancellation may be a person's, and changes nothing. Repeated ones are a statement_timeout, so
    publishes stay well below it for a while, which doubles each time that it proves to be still there.
    """

    def __init__(self) -> None:
        self._limit_s = LONGEST_PUBLISH_S
        self._caution_s = 0.0
        self._until_s = -math.inf

    def longest_s(self, now_s: float) -> float:
        return self._limit_s if now_s < self._until_s else LONGEST_PUBLISH_S

    def note_cancelled(self, now_s: float, took_s: float) -> None:
        self._limit_s = min(self.longest_s(now_s), took_s / 3)
        if now_s < self._until_s + _REPEATED_WITHIN_S:
            self._caution_s = min(max(2 * self._caution_s, _SHORTEST_CAUTION_S), _LONGEST_CAUTION_S)
        else:
            self._caution_s = 0.0
        self._until_s = now_s + self._caution_s


class Batcher:
    """Between one task that adds and one that takes. A batch closes on bytes or on time."""

    def __init__(self, *, size_bytes: int | None, interval_s: float, most_records: int | None = None) -> None:
        """Without `size_bytes`, the size follows the sink's speed."""
        self.most_records = most_records  # For one publish.
        self._adapts = size_bytes is None
        self._limit_bytes = size_bytes or SMALLEST_BATCH_BYTES
        self._interval_s = interval_s
        self._batch = Batch()
        self._due_at = math.inf
        self._closed = self._paused = False
        self._changed = asyncio.Event()
        self._taken = asyncio.Event()

    async def room(self) -> int:
        """Wait until the open batch has room, and say how many bytes."""
        while (room := self._limit_bytes - self._batch.size_bytes) <= 0 or self._paused:
            self._taken.clear()
            await self._taken.wait()
        return room

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Give no room meanwhile. A read that has begun may still be added."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            self._taken.set()

    def add(self, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            self._batch.chunks.append(chunk)
            self._batch.records += len(chunk)
            self._batch.size_bytes += chunk.size_bytes()
        if chunks and self._due_at == math.inf:
            self._due_at = asyncio.get_running_loop().time() + self._interval_s
            self._changed.set()
        if self._is_full():
            self._changed.set()

    def close(self) -> None:
        """Nothing more will be added, so what is there is due now."""
        self._closed = True
        self._changed.set()

    async def take(self, by: float = math.inf) -> Batch | None:
        """Wait for a batch to close, at the loop's time `by` even if empty. None once closed and empty."""
        loop = asyncio.get_running_loop()
        while not (self._closed or self._is_full()) and loop.time() < (due_at := min(self._due_at, by)):
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(None if due_at == math.inf else due_at):
                    await self._changed.wait()
        batch, self._batch, self._due_at = self._batch, Batch(), math.inf
        self._taken.set()
        return batch if batch.chunks or not self._closed else None

    def published(
        self, batch: Batch, took_s: float, *, repeats: int = 0, longest_s: float = LONGEST_PUBLISH_S
    ) -> None:
        if self._adapts:
            # Repeats cost nothing, so after a handoff they would make any sink look fast.
            new_bytes = round(batch.size_bytes * (1 - repeats / max(batch.records, 1)))
            self._limit_bytes = next_limit(self._limit_bytes, new_bytes, took_s, longest_s)
            self._taken.set()

    def could_shrink(self) -> bool:
        """Whether a new batcher would start with smaller batches than this one has come to."""
        return self._adapts and self._limit_bytes > SMALLEST_BATCH_BYTES

    def _is_full(self) -> bool:
        return self._batch.size_bytes >= self._limit_bytes
