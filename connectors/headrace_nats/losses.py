"""Which of the sequences that are neither published nor in the stream were, or may have been, ours to read.

| the stream | a sequence that is gone |
|---|---|
| is read whole | was ours, wherever it lay |
| is filtered, and keeps messages until a limit | may have been, if it went from the front unwatched |
| removes messages in ordinary use | the same, but only if a limit can have been the cause |
"""

import time
from collections.abc import Callable
from typing import TypeAlias

from headrace import Checkpoint, RecordsLost

from .durable import DurableState
from .marks import Evidence
from .stream import Stream, StreamState

# Both ends are included.
Gap: TypeAlias = tuple[int, int]

# Looks come every second. After a longer pause, the reader was frozen or cut off.
_LONGEST_PAUSE_S = 5.0


class Watch:
    """One reader's. `has_kept_up` says whether it has been pulling, with at most so many left waiting."""

    def __init__(self, stream: Stream, checkpoint: Checkpoint, has_kept_up: Callable[[int], bool]) -> None:
        self._stream = stream
        self._has_kept_up = has_kept_up
        then = Evidence.of(checkpoint, stream.name)
        self._has_baseline = then is not None
        # Each message of ours up to `_cleared` has reached a pipeline. That was so at `seen_ns`.
        self._cleared = max(checkpoint.floor(stream.name), 0)
        self.seen_ns = then.seen_ns if then else 0
        self._looked_at_s: float | None = None
        self._is_in_doubt = False

    def goes_by_age(self, stream: StreamState) -> bool:
        return bool(stream.max_age_ns) and self._removes_others(stream)

    def removed(self, durable: DurableState, stream: StreamState) -> int:
        """At each look: the last sequence that is gone from the front and may have been ours, or 0."""
        if self._is_whole(stream):
            return stream.removed
        now_s, kept_up = time.monotonic(), self._has_kept_up(stream.messages // 4)
        was_watched = (
            self._looked_at_s is not None and now_s - self._looked_at_s < _LONGEST_PAUSE_S and kept_up
        )
        self._looked_at_s = now_s
        if stream.removed <= self._cleared:
            self._is_in_doubt = False
        elif self._cleared < durable.unwatched or (not was_watched and self._may_have_dropped(stream)):
            self._is_in_doubt = True
        if self._is_in_doubt:
            return stream.removed
        self._cleared = max(
            self._cleared, stream.removed, durable.delivered if durable.undelivered else stream.last
        )
        if not durable.undelivered:
            self.seen_ns = stream.now_ns
        return 0

    async def suspects(
        self, checkpoint: Checkpoint, after: int, settled: int, durable: DurableState, stream: StreamState
    ) -> list[Gap]:
        """The unexplained gaps above `after`. The stream has no message of ours in one up to `settled`."""
        name = self._stream.name
        if self._is_whole(stream):
            if not self._has_baseline and stream.retention != "limits":
                after = max(after, durable.since or 0)
            gaps = list(checkpoint.gaps(name, after, max(stream.removed, settled)))
            rollup = await self._stream.last_rollup(stream) if gaps else 0
            return [gap for gap in gaps if gap[1] > rollup or (gap[0] <= stream.removed and stream.is_full)]
        self._cleared = max(self._cleared, checkpoint.floor(name))  # Another pipeline may have watched.
        gaps = list(
            checkpoint.gaps(name, max(after, self._cleared), stream.removed if self._is_in_doubt else 0)
        )
        if self._is_in_doubt and not gaps:
            self._cleared, self._is_in_doubt = max(self._cleared, stream.removed), False
        if after < durable.unwatched:
            holes = [
                n for n in await self._stream.holes(stream) if after < n <= min(durable.unwatched, settled)
            ]
            gaps += [(number, number) for number in holes if not checkpoint.covers(name, (number,))]
        return gaps

    def loss(self, first: int, gaps: list[Gap], stream: StreamState) -> RecordsLost:
        name, last = self._stream.name, gaps[-1][1]
        cause = (
            "the stream's limits or a purge" if last <= stream.removed else "a deletion, a purge or their TTL"
        )
        if stream.retention == "interest":
            cause += ", or while the durable did not exist"
        if self._is_whole(stream) and len(gaps) == 1:
            return RecordsLost.between(name, (first,), (last,), cause=cause)
        count = sum(high - max(low, first) + 1 for low, high in gaps if high >= first)
        what = f"{count:,} of the records {first} to {last} of {name} were removed before they were read"
        what += f", probably by {cause}."
        if not self._is_whole(stream):
            what += " They may have been ours to read: the stream no longer says what they were."
        return RecordsLost(
            f"{what} Backfill them from their origin if you can.",
            partition=name,
            first=(first,),
            last=(last,),
        )

    def _is_whole(self, stream: StreamState) -> bool:
        return not (self._stream.is_filtered(stream) or stream.limits_subjects)

    def _removes_others(self, stream: StreamState) -> bool:
        """Whether it drops messages that were superseded, or that other consumers are done with."""
        return stream.limits_subjects or (stream.retention != "limits" and self._stream.is_filtered(stream))

    def _may_have_dropped(self, stream: StreamState) -> bool:
        if not self._has_baseline:  # Format 1 let the floor lag behind other subjects.
            return False
        is_too_old = 0 < stream.max_age_ns < stream.now_ns - self.seen_ns
        return not self._removes_others(stream) or stream.is_full or is_too_old
