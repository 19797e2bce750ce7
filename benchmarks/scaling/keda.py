"""The rule by which KEDA and the Kubernetes autoscaler size a deployment from its lag."""

import math

from headrace.scaling import Decision, Observation, Peer, Reason
from headrace.scaling.window import Peak

_PERIOD_S = 15
_TOLERANCE = 0.1
_STABILIZATION_S = 300


class Keda:
    """Its pods start and drain as fast as pipelines do, and it too stays within the partitions."""

    def __init__(self, *, lag_target: float, most: int) -> None:
        self._lag_target, self._most = lag_target, most
        self._wishes = Peak(_STABILIZATION_S)
        self._count = 1

    def as_peer(self) -> Peer:
        return Peer("keda")

    def decide(self, observation: Observation) -> Decision:
        current = self._count
        if observation.now_s % _PERIOD_S == 0 and observation.lag is not None:
            exact = observation.lag / self._lag_target
            wish = current if abs(exact / current - 1) <= _TOLERANCE else math.ceil(exact)
            wish = max(min(wish, self._most, observation.partitions or self._most), 1)
            highest = int(self._wishes.add(observation.now_s, wish))
            # Its default limit on one scale-up, which spares it most of its overshoots.
            fastest = max(2 * current, current + 4)
            self._count = min(wish, fastest) if wish > current else min(highest, current)
        return Decision(
            current=current, target=self._count, reasons=(Reason.BACKLOG,), figures={}, readers=self._count
        )
