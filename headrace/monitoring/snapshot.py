"""An ingest's figures at one moment, for metrics, health checks and the heartbeats that `status` reads."""

import heapq
import os
import socket
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.pipeline import Counts
from headrace_checkpoint.metastore.outbox import Uncommitted

from .status import Status

PIPELINE_STATES = ("waiting", "starting", "reading", "silent", "draining")
DRAIN_OUTCOMES = ("settled", "failed")
# The key of a heartbeat's figures under which they travel.
FIGURES = "status"

# A heartbeat is written every two seconds, so it must stay small.
_MOST_PARTITIONS = 100
_LONGEST_ERROR = 4000


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    """What only ever rises. `drains` is by outcome, and the other two are by reason."""

    counts: Counts = field(default_factory=Counts)
    drains: Counter[str] = field(default_factory=Counter)
    scalings: Counter[str] = field(default_factory=Counter)
    holds: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            counts=self.counts + other.counts,
            drains=self.drains + other.drains,
            scalings=self.scalings + other.scalings,
            holds=self.holds + other.holds,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class IngestMetrics:
    """`pipelines` is by state and `lags` by partition. A subscription `is_named` if the user chose it.

    An ingest `is_idle` at zero pipelines, and `is_watching` while its supervisor stands in for a reader.
    """

    status: Status
    totals: Totals
    pipelines: Counter[str]
    lags: Mapping[str, int]
    record_age_s: float | None
    subscription: str | None
    is_named: bool
    is_idle: bool = False
    is_watching: bool = False
    runners_needed: int | None = None
    uncommitted: Uncommitted | None = None

    @property
    def is_ready(self) -> bool:
        is_reading = self.status.state == "running" and (self.pipelines["reading"] > 0 or self.is_watching)
        return is_reading and "stuck" not in self.status.problems

    def figures(self) -> dict[str, Any]:
        status = self.status
        worst = heapq.nlargest(_MOST_PARTITIONS, self.lags, key=self.lags.__getitem__)
        return {
            FIGURES: {
                "host": socket.gethostname(),
                "pid": os.getpid(),
                "state": status.state,
                "error": status.error and _shortened(str(status.error)),
                "problems": {kind: _shortened(text) for kind, text in status.problems.items()},
                "tombstones": status.tombstones,
                "subscription": self.subscription,
                "is_named": self.is_named,
                "pipelines": {state: self.pipelines[state] for state in PIPELINE_STATES},
                "records_per_s": round(status.records_per_s, 1),
                "record_age_s": self.record_age_s,
                "lag": status.lag,
                "lags": {partition: self.lags[partition] for partition in worst},
                "decision": status.decision,
            }
        }


def _shortened(text: str) -> str:
    """Both ends, since the remedy comes last."""
    half = _LONGEST_ERROR // 2
    return text if len(text) <= _LONGEST_ERROR else f"{text[:half]} ... {text[-half:]}"
