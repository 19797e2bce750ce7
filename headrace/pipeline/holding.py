"""Batches that the sink has taken and not yet published, and when they are due.

The sink keeps the rows. What stays here is only what the delta and the acknowledgement need: the highest
record of each ordered partition, and every message of a shared stream.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from headrace.contracts import Chunk
from headrace_checkpoint import Position

from .intake import index_of_highest, latest_marks

# Of a shared stream's messages, which stay in memory until they are acknowledged.
MOST_SHARED_BYTES = 64 << 20
# While catching up, a pipeline that has read nothing for this long has probably had its share.
_QUIET_S = 1.0


class Holding:
    """Tracks unpublished batches and when they are due.

    `ends` are those that the ingest is to stop at, if any.
    """

    def __init__(
        self,
        *,
        ordered: bool,
        hold_s: float,
        most_records: int | None,
        ends: Mapping[str, Position],
        keeps_payloads: bool = True,
    ) -> None:
        self._keeps_payloads = keeps_payloads
        self._ordered = ordered
        self._hold_s = hold_s
        self._most_records = most_records or math.inf
        self._ends = ends
        self.clear()

    def clear(self) -> None:
        self.chunks: list[Chunk] = []
        self._tops: list[Chunk] = []
        self._records = self._size_bytes = 0
        self._first_at = self._last_at = math.inf

    def add(self, received: Sequence[Chunk], now: float) -> None:
        self._tops = _highest_of([*self._tops, *received])
        self._records += sum(map(len, received))
        if self._ordered:
            self.chunks = self._tops
        else:
            if not self._keeps_payloads:
                received = [replace(chunk, payloads=[None] * len(chunk)) for chunk in received]
            self.chunks += received
            self._size_bytes += sum(chunk.size_bytes() for chunk in received)
        self._first_at = min(self._first_at, now)
        if any(received):
            self._last_at = now

    def due_at(self, published: Mapping[str, Position]) -> float:
        """When to publish, given the checkpoint's positions. Infinity if nothing is held."""
        if not self.chunks:
            return math.inf
        # Bare progress makes no file, and a broker that waits for acknowledgements would send no more.
        if not 0 < self._records < self._most_records or self._size_bytes >= MOST_SHARED_BYTES:
            return self._first_at
        highest = {top.partition: max([top.through, *top.positions]) for top in self._tops}
        awaited = [part for part in highest if published.get(part, ()) < self._ends.get(part, ())]
        if not awaited:
            return self._first_at + self._hold_s
        if all(highest[part] >= self._ends[part] for part in awaited):
            return self._first_at
        return min(self._first_at + self._hold_s, self._last_at + _QUIET_S)


def _highest_of(chunks: Sequence[Chunk]) -> list[Chunk]:
    """For each partition, one chunk that stands for them all."""
    best: dict[str, Chunk] = {}
    for chunk in chunks:
        top = chunk.select([index_of_highest(chunk.positions)]) if chunk else chunk
        other = best.get(chunk.partition, top)
        winner = max(other, top, key=lambda each: tuple(each.positions))
        best[chunk.partition] = replace(winner, through=max(other.through, top.through))
    marks = latest_marks(chunks)
    return [replace(chunk, mark=marks.get(partition)) for partition, chunk in best.items()]
