"""What a policy is asked, what it answers, and the arithmetic that both policies share."""

import math
from dataclasses import dataclass
from typing import Protocol

from headrace.scaling.decision import Reason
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
    least: int
    partitions: int | None
    short: Load
    long: Load
    average_input_per_s: float
    # Of the other runners together.
    peer_count: int = 0
    peer_records_per_s: float = 0.0
    # Pipelines that wait for a node, which `count` leaves out.
    waiting: int = 0


@dataclass(frozen=True, slots=True)
class Proposal:
    """A count that may yet be cut to the bounds, or put off. `load` is what it was worked out from."""

    count: int
    reasons: tuple[Reason, ...]
    load: Load


class Policy(Protocol):
    short_s: float
    long_s: float

    def propose(self, situation: Situation) -> Proposal:
        """Called once a second while there is data. Nothing has changed until `resized` says so."""

    def resized(self, situation: Situation, proposal: Proposal, target: int) -> None:
        """The count goes from `situation.count` to `target`."""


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
