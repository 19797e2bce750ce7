"""What the controller is told, once a second."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from .peers import Peer


class Phase(Enum):
    # For a node to run on. It is no capacity, and says nothing about the load.
    WAITING = auto()
    STARTING = auto()
    READING = auto()
    # It has read before, but its report is stale, or says that the broker or the database is down.
    SILENT = auto()
    DRAINING = auto()


class Work(NamedTuple):
    """From a pipeline's last report: sums since it started, by its own clock, and how far behind it is."""

    uptime_s: float = 0.0
    busy_s: float = 0.0
    records: float = 0
    payload_bytes: float = 0
    record_age_s: float | None = None


class PipelineView(NamedTuple):
    name: str
    phase: Phase
    age_s: float
    work: Work


class Observation(NamedTuple):
    """`pipelines` are this runner's, oldest first, and `lag` is the whole ingest's, or None if unknown.

    `partitions` is None for a shared stream. `peers` are the other runners, or None while the metastore
    cannot say who they are.

    `has_work` matters only with a lower bound of zero: whether the source has anything that a pipeline must
    look at, or None if unknown. `lags` are by partition, and only from a source that places them by load.
    """

    now_s: float
    pipelines: Sequence[PipelineView]
    lag: float | None
    partitions: int | None
    peers: Sequence[Peer] | None = ()
    has_work: bool | None = None
    lags: Mapping[str, float] | None = None
