"""Whether the load has been low for long enough to shrink."""

from headrace.scaling.window import Average, Peak

# Of the load that the count was found right for: the peak must be below the first, and below the second a
# scale-down is all but sure to come.
_REAL_FALL = 0.9
_CLEAR_FALL = 0.7


class ScaleDownTimer:
    """Lives from one resize, or gap in the data, to the next.

    A steady load near the edge between two counts would sooner or later have a quiet spell, and cause a
    resize out of nowhere. So once a count has been found right, the load must really fall: its peak must be
    well below what its average was.
    """

    def __init__(self, delay_s: float, now_s: float) -> None:
        self._due_at_s = now_s + delay_s
        self._counts, self._works = Peak(delay_s), Peak(delay_s)
        self._average = Average(delay_s)
        self._accepted_work: float | None = None
        # Whether a scale-down looks to be on its way.
        self.is_pending = False

    def note(self, now_s: float, count: int, wanted: int, work: float) -> int:
        """Take the count that would do for this second's `work`, and return the one to go to."""
        enough, peak = int(self._counts.add(now_s, wanted)), self._works.add(now_s, work)
        average, accepted = self._average.add(work), self._accepted_work
        self.is_pending = (
            enough < count if accepted is None else wanted < count and work < _CLEAR_FALL * accepted
        )
        if now_s < self._due_at_s:
            return count
        if enough < count and (accepted is None or peak < _REAL_FALL * accepted or enough <= count / 2):
            return enough
        self._accepted_work = max(average, accepted or 0.0)
        return count
