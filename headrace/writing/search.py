"""Finds the records that make a handler fail, and stores the rest in order.

A handler's work on a row costs far more than sending one, and all of it is lost with an attempt that fails.
So while bad records keep coming, attempts stay much shorter than the way from one to the next.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence

from headrace.contracts import Reject

# An ORM's work on this many rows costs about as much as one more attempt does.
_ROWS_PER_ATTEMPT = 40
# After this many times the usual way without a bad record, attempts are whole batches again.
_FORGET_AFTER_GAPS = 8
_SHORTEST_GAP_ROWS = 100


class Search:
    """That of one pipeline. It remembers how far apart the bad records have been."""

    def __init__(self) -> None:
        self._gap_rows = math.inf
        self._clean_rows = 0

    def isolate(
        self,
        numbers: Sequence[int],
        attempt: Callable[[int, int], None],
        refuse_early: Callable[[], None],
        blame: Callable[[Reject, int, int], str],
    ) -> dict[int, str]:
        """As `isolation.isolate`. A record is blamed only when it was tried alone."""
        causes: dict[int, str] = {}
        start = failed_before = 0  # Some row from `start` up to `failed_before` has failed, if there is any.
        suspect: int | None = None
        has_failed = False
        while start < len(numbers):
            if suspect is not None and suspect >= start:
                wanted = suspect
            elif start < failed_before:
                # Short of the last record, or a long one would be tried with the others for ever.
                wanted = min((start + failed_before) // 2, bisect_left(numbers, numbers[failed_before - 1]))
            else:
                wanted = min(start + self._rows(len(numbers)), len(numbers))
            stop = bisect_right(numbers, numbers[max(wanted, start + 1) - 1])
            try:
                attempt(start, stop)
            except Reject as reject:
                if not has_failed:  # A unique violation may only mean that the batch is published already.
                    has_failed = True
                    refuse_early()
                if numbers[start] == numbers[stop - 1]:
                    causes[numbers[start]] = blame(reject, start, stop)
                    self._note_bad_record()
                    start, failed_before = stop, 0
                else:
                    index = reject.index
                    failed_before = stop
                    suspect = (
                        None if index is None else bisect_left(numbers, numbers[min(start + index, stop - 1)])
                    )
            else:
                self._clean_rows += stop - start
                start = stop
        return causes

    def _rows(self, most: int) -> int:
        """The length at which the attempts that succeed cost as much in overhead as those that fail waste."""
        if self._clean_rows > _FORGET_AFTER_GAPS * self._gap_rows:
            self._gap_rows = math.inf
        if self._gap_rows == math.inf:
            return most
        return math.isqrt(int(_ROWS_PER_ATTEMPT * max(self._gap_rows, self._clean_rows)))

    def _note_bad_record(self) -> None:
        gap = max(self._clean_rows, _SHORTEST_GAP_ROWS)
        # The first one may have come after a month, which says little about the next.
        self._gap_rows = (
            min(gap, 10 * _SHORTEST_GAP_ROWS) if self._gap_rows == math.inf else (self._gap_rows + gap) / 2
        )
        self._clean_rows = 0
