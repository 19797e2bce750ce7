"""What a policy is asked, what it answers, and the arithmetic that policies share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from headrace.scaling.decision import Reason
from headrace.scaling.rules import Rules
from headrace.scaling.window import Load

# A resize aims at pipelines that are this busy, and that clear the backlog within the horizon.
TARGET_SHARE = 0.8
HORIZON_S = 300.0

_BACKLOG_SHARE = 0.1
_SPIKE_RATIO = 1.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """`short` and `long` are the load over the policy's two spans, or over as much as has been measured."""

    now_s: float
    count: int
    min_pipelines: int
    partitions: int | None
    short: Load
    long: Load
    average_input_per_s: float
    # Of the other runners together.
    peer_count: int = 0
    peer_records_per_s: float = 0.0
    # Pipelines that wait for a node, which `count` leaves out.
    waiting: int = 0
    # Those that have a pipeline to themselves, and more than it can read. The loads leave out that excess,
    # their lag and those pipelines' shares.
    hot_partitions: int = 0

    @property
    def own_partitions(self) -> float | None:
        """This runner's part of them. None for a shared stream."""
        return self.partitions and self.partitions * self.count / (self.count + self.peer_count)


@dataclass(frozen=True, slots=True)
class Proposal:
    """A count that may yet be cut to the bounds, or put off.

    `reasons` are of `Reason`, or words of the policy's own. The decision stores them, with `figures` and with
    `load`, which is by default the long one.
    """

    count: int
    reasons: tuple[str, ...]
    load: Load | None = None
    figures: Mapping[str, float] = field(default_factory=dict)


class Policy(ABC):
    """Proposes a count of pipelines. It runs on the runner's event loop, so it must not block."""

    # The spans of `Situation.short` and `long`: a third of `scale_window` and all of it, unless `start`
    # changes them.
    short_s: float
    long_s: float

    def start(self, rules: Rules) -> None:
        """Called once, on a copy of the object that was given."""
        return

    @abstractmethod
    def propose(self, situation: Situation) -> Proposal:
        """Called once a second while there is data. Nothing has changed until `resized` says so."""

    def resized(self, situation: Situation, proposal: Proposal, target: int) -> None:
        """The count goes from `situation.count` to `target`."""
        return


def demand_per_s(load: Load) -> float:
    """The throughput that keeps up with the input and clears the backlog in time."""
    return load.input_per_s + load.lag / HORIZON_S


def grow(situation: Situation, load: Load, count: int) -> Proposal:
    reasons = []
    if load.lag / HORIZON_S > _BACKLOG_SHARE * demand_per_s(load) / TARGET_SHARE:
        reasons.append(Reason.BACKLOG)
    if situation.short.input_per_s > _SPIKE_RATIO * situation.average_input_per_s:
        reasons.append(Reason.INPUT_SPIKE)
    return Proposal(count, tuple(reasons) or (Reason.HIGH_LOAD,), load)


def hold(situation: Situation, reason: Reason) -> Proposal:
    return Proposal(situation.count, (reason,), situation.long)


def round_up(pipelines: float) -> int:
    """Without letting the last bit of a float cost a whole pipeline."""
    return math.ceil(pipelines - 1e-9)
