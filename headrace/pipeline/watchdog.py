"""Noticing that a pipeline's work has stopped moving. It samples stacks, so the work itself pays nothing."""

import logging
from collections.abc import Sequence
from types import FrameType

from .stacks import Place, called_by_us, whereabouts

log = logging.getLogger("headrace")

STUCK_AFTER_S = 60.0
# A longer gap between two looks means that the whole process was frozen, which is not the work's fault.
_LONGEST_GAP_S = 2.0


def describe_stall(seconds: float, place: object) -> str:
    return f"no progress for {seconds:.0f} s" + (f", in {place}" if place else "")


class Watchdog:
    """Progress is the end of a call on the pipeline's thread, or of one call of the user's function.

    So a slow transform that gets through its records is not stuck, however long its batch takes.
    """

    def __init__(self, who: str) -> None:
        self._who = who
        self._seen: tuple[int, FrameType | None] | None = None
        self._looked_at_s = self._still_s = 0.0
        self.stuck: str | None = None

    def look(self, now_s: float, calls: int, frames: Sequence[FrameType]) -> None:
        """`calls` counts those that have ended. `frames` are of the one in progress, and none when idle."""
        stack = [Place.of(frame) for frame in frames]
        entry = next((frames[index] for index in called_by_us(stack)), None)
        seen = (calls, entry) if frames else None
        gap_s = min(now_s - self._looked_at_s, _LONGEST_GAP_S)
        self._still_s = self._still_s + gap_s if seen and seen == self._seen else 0.0
        self._seen, self._looked_at_s = seen, now_s
        was_stuck, is_stuck = self.stuck, self._still_s >= STUCK_AFTER_S
        self.stuck = describe_stall(self._still_s, whereabouts(stack)) if is_stuck else None
        if is_stuck and not was_stuck:
            log.warning("%s: stuck: %s", self._who, self.stuck)
        elif was_stuck and not is_stuck:
            log.info("%s: no longer stuck", self._who)
