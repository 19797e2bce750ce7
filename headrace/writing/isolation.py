"""Finds the records that the database refuses, and stores the rest in order."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence

from headrace.contracts import Reject

# Sending this many rows in vain costs about as much as one more attempt does.
_ROWS_PER_ATTEMPT = 256


def isolate(
    numbers: Sequence[int],
    attempt: Callable[[int, int], None],
    refuse_early: Callable[[], None],
    blame: Callable[[Reject, int, int], str] = lambda reject, start, stop: str(reject),
) -> dict[int, str]:
    """Store every row that can be stored, and return the cause for each refused record.

    Row i belongs to record `numbers[i]`, and these ascend. `attempt(start, stop)` stores those rows or none.
    A record is blamed only when it was tried alone. The window shrinks at a refusal and doubles after a
    success, so a bad record costs a few attempts, each about as long as the way from the one before.
    """
    causes: dict[int, str] = {}
    start, size = 0, len(numbers)
    suspect: int | None = None  # The first row of a record that the database pointed at.
    while start < len(numbers):
        wanted = start + size if suspect is None else max(suspect, start + 1)
        stop = bisect_right(numbers, numbers[min(wanted, len(numbers)) - 1])
        if suspect == start:
            suspect = None
        try:
            attempt(start, stop)
        except Reject as refused:
            if refused.rolled_back:
                refused.index = start + (refused.index or 0)
                raise
            if numbers[start] == numbers[stop - 1]:
                causes[numbers[start]] = blame(refused, start, stop)
                start = stop
                # A unique violation may only mean that another pipeline has published the batch.
                if len(causes).bit_count() == 1:
                    refuse_early()
            elif refused.index is not None and start + refused.index < stop:
                suspect = bisect_left(numbers, numbers[start + refused.index])
                size = max(suspect - start, _ROWS_PER_ATTEMPT)
            else:
                # Short of the last record, or a long one would be tried with the others for ever.
                last = bisect_left(numbers, numbers[stop - 1])
                suspect, size = None, min((stop - start) // 2, last - start)
        else:
            size = max(size, 2 * (stop - start))
            start = stop
    return causes
