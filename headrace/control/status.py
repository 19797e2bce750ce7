"""How an ingest is doing in this runner."""

from collections import deque
from dataclasses import dataclass
from typing import Literal

from headrace_checkpoint import HeadraceError

_WINDOW_S = 10.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """Totals are this runner's, since it started, and can miss the last moments of a pipeline that died.

    `records` were published, and became `rows`, `dead_letters`, or were `skipped`. `lag` counts the records
    that the checkpoint does not cover yet; it and `seconds_left` are None where unknown. `decision` is
    the latest on the count of pipelines, as a sentence.
    """

    name: str
    state: Literal["starting", "running", "draining", "stopped", "failed"]
    pipelines: int
    records: int
    rows: int
    skipped: int
    dead_letters: int
    records_per_s: float
    lag: int | None
    seconds_left: float | None
    elapsed_s: float
    error: HeadraceError | None
    decision: str | None = None


class Trend:
    """How fast a figure has changed over the last few seconds."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=256)

    def add(self, now_s: float, value: float) -> None:
        self._samples.append((now_s, value))
        while len(self._samples) > 2 and self._samples[0][0] < now_s - _WINDOW_S:
            self._samples.popleft()

    def per_s(self) -> float:
        if len(self._samples) < 2:
            return 0.0
        (then_s, then), (now_s, now) = self._samples[0], self._samples[-1]
        return (now - then) / max(now_s - then_s, 1e-3)
