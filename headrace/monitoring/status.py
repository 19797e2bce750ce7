"""How an ingest is doing in this runner."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from headrace_checkpoint import HeadraceError

_WINDOW_S = 10.0
_FEWEST_REJECTS = 100
_RECENT_RECORDS = 10_000

PROBLEMS = ("stuck", "retrying", "rejecting")


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """Totals are this runner's, since it started, and can miss the last moments of a pipeline that died.

    `records` were published, and became `rows`, `dead_letters`, or were `skipped`. `lag` counts the records
    that the checkpoint does not cover yet; it and `seconds_left` are None where unknown. `decision` is
    the latest on the count of pipelines, as a sentence. `tombstones` counts the records that say that a key
    is deleted, and `losses` the ranges that `on_loss=skip` went past. `problems` has a sentence under each of
    "stuck", "retrying" and "rejecting" that holds just now.
    """

    name: str
    state: Literal["starting", "running", "draining", "paused", "stopped", "failed"]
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
    has_started: bool = False  # Whether it got as far as connecting to both ends.
    tombstones: int = 0
    losses: int = 0
    problems: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Health:
    """A runner is healthy unless an ingest has failed, and ready if each one reads or has caught up and
    ended.

    `ingests` has each one's "state", and whether it is "ready".
    """

    is_healthy: bool
    is_ready: bool
    ingests: Mapping[str, Mapping[str, str | bool]]


class RejectShare:
    """Whether most of the recent records became dead letters."""

    def __init__(self) -> None:
        # Totals of records and dead letters: two earlier ones, a window apart, and the latest.
        self._oldest = self._newer = self._latest = (0, 0)

    @staticmethod
    def of(records: int, dead_letters: int) -> str | None:
        if dead_letters >= _FEWEST_REJECTS and 2 * dead_letters > records:
            return f"{dead_letters:,} of {records:,} records became dead letters"
        return None

    def add(self, records: int, dead_letters: int) -> None:
        if self._latest[0] - self._newer[0] >= _RECENT_RECORDS and records > self._latest[0]:
            self._oldest, self._newer = self._newer, self._latest
        self._latest = records, dead_letters

    def describe(self) -> str | None:
        return self.of(self._latest[0] - self._oldest[0], self._latest[1] - self._oldest[1])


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
