"""The figures of a simulated deployment."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

# From each partition's load, and each pipeline's partitions, to their new ones.
Placement = Callable[[Mapping[int, float], Mapping[str, Sequence[int]]], Mapping[str, Sequence[int]]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Model:
    # Records a second that one pipeline can publish, and that the sink can take from all of them.
    pipeline_rate: float
    sink_rate: float | None = None
    partitions: int = 48
    # The part of the input that goes to the first partition, on top of its even share of the rest.
    skew: float = 0.0
    startup_s: float = 3.0
    # Nobody reads for this long when a pipeline joins or leaves.
    rebalance_s: float = 2.0
    # The standard deviation of the input, and of each pipeline's speed, as a part of the mean.
    noise: float = 0.1
    # The part of its time that a pipeline which keeps up spends on committing small batches.
    overhead: float = 0.05
    record_bytes: int = 1000
    # False for a broker that gives no record count.
    counts_lag: bool = True
    # None deals the partitions out in turn, whatever their load.
    placement: Placement | None = None
    seed: int = 1

    def weights(self) -> list[float]:
        even = (1 - self.skew) / self.partitions
        return [even + self.skew, *[even] * (self.partitions - 1)]

    def useful(self, input_per_s: float) -> int:
        """The fewest pipelines that could publish all that any number could.

        It is a lower bound: they are taken to be fully busy, to share the work perfectly and to resize in
        no time.
        """
        cold = input_per_s * (1 - self.skew) / self.partitions
        hot = cold + input_per_s * self.skew
        readable = min(hot, self.pipeline_rate) + min(cold, self.pipeline_rate) * (self.partitions - 1)
        return max(math.ceil(min(readable, self.sink_rate or math.inf) / self.pipeline_rate - 1e-9), 1)
