"""What a pipeline tells its supervisor."""

from dataclasses import dataclass, fields
from operator import add, attrgetter

from .drain import State

REPORT_INTERVAL_S = 0.5


@dataclass(frozen=True, slots=True)
class Counts:
    """Totals since a pipeline started. A record that someone else had published counts only as a repeat."""

    records: int = 0
    payload_bytes: int = 0
    rows: int = 0
    skipped: int = 0
    dead_letters: int = 0
    repeats: int = 0
    publishes: int = 0
    conflicts: int = 0
    publish_s: float = 0.0
    opens: int = 0
    tombstones: int = 0
    losses: int = 0  # Ranges of lost records that `on_loss=skip` went past.

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(add, _figures(self), _figures(other)))


# Not `astuple`, which deep-copies each figure.
_figures = attrgetter(*(field.name for field in fields(Counts)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    state: State
    # Its reader is open, neither end is down, and it is not stuck.
    ready: bool
    counts: Counts
    # Seconds since it started, by its own clock, and those of them not spent waiting for records.
    uptime_s: float
    busy_s: float
    # How old the last record published is by now; 0 when there is nothing to read, None without timestamps.
    record_age_s: float | None
    # With a sink that holds batches: all that it has taken so far, and the records not yet published.
    taken: Counts | None = None
    held_records: int = 0
    # Where its work has stopped moving, and why it retries.
    stuck: str | None = None
    retrying: str | None = None
