"""Running controllers against the model, and summing up how they did."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from headrace.contracts import UserCodeError
from headrace.scaling.decision import Decision
from headrace.scaling.observation import Observation
from headrace.scaling.peers import Peer

from .deployment import Deployment
from .model import Model
from .trace import Trace

# For how long the input's noise leans the same way. Noise that is new each second would only average out.
_NOISE_MEMORY_S = 20.0


class Decider(Protocol):
    """A `Controller`, or a rival to compare it with."""

    def decide(self, observation: Observation) -> Decision: ...

    def as_peer(self) -> Peer: ...


@dataclass(slots=True)
class Outcome:
    """The lists of figures have an entry for each second. `pipelines` includes starting and draining ones."""

    input_per_s: list[float] = field(default_factory=list)
    lag: list[float] = field(default_factory=list)
    pipelines: list[int] = field(default_factory=list)
    useful: list[int] = field(default_factory=list)
    # Every resize and every change of hold reason, with its second.
    decisions: list[tuple[int, Decision]] = field(default_factory=list)
    p99_delay_s: int = 0

    @property
    def resizes(self) -> list[tuple[int, Decision]]:
        return [(second, decision) for second, decision in self.decisions if decision.is_resize]

    @property
    def cost(self) -> float:
        """Pipeline-time, as a multiple of the least that could have kept up."""
        return sum(self.pipelines) / sum(self.useful)

    @property
    def mean_excess(self) -> float:
        """How many pipelines more than were useful ran, on average."""
        return (sum(self.pipelines) - sum(self.useful)) / len(self.useful)


def simulate(trace: Trace, model: Model, *runners: Decider) -> Outcome:
    """The same arguments give the same outcome, and the same seed gives every decider the same input."""
    deployment, outcome = Deployment(model), Outcome()
    last: dict[str, Decision] = {}
    for second, (rate, noise) in enumerate(zip(trace.each_second(), _noise(model), strict=False)):
        lag = deployment.lag()
        counted = lag if model.counts_lag else None
        heartbeats = [runner.as_peer() for runner in runners]
        for runner, own in zip(runners, heartbeats, strict=True):
            peers = [peer for peer in heartbeats if peer is not own]
            views = deployment.views(own.runner)
            seen = Observation(second, views, counted, model.partitions, peers, lag > 0, deployment.lags())
            if (decision := runner.decide(seen)).error:
                error = decision.error
                raise UserCodeError(f"the scaling policy raised {type(error).__name__}: {error}") from error
            deployment.carry_out(own.runner, decision)
            if decision.should_report_after(last.get(own.runner)):
                outcome.decisions.append((second, decision))
            last[own.runner] = decision
        deployment.run_second(rate * noise)
        outcome.input_per_s.append(rate * noise)
        outcome.lag.append(lag)
        outcome.pipelines.append(len(deployment.pipelines))
        outcome.useful.append(model.useful(rate))
    outcome.p99_delay_s = deployment.topic.delay_s(0.99)
    return outcome


def _noise(model: Model) -> Iterator[float]:
    random, kept = Random(f"input {model.seed}"), math.exp(-1 / _NOISE_MEMORY_S)
    lean = 0.0
    while True:
        lean = kept * lean + random.gauss(0, model.noise * math.sqrt(1 - kept**2))
        yield max(1 + lean, 0.0)
