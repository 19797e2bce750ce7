"""The loads, and the scalers that meet them."""

import math
from dataclasses import replace
from random import Random
from typing import NamedTuple

from benchmarks.scaling import day
from benchmarks.scaling.keda import Keda
from headrace.contracts.options import read_options
from headrace.ingest.scaling_options import SCALING_OPTIONS
from headrace.scaling import Controller, Rules
from headrace.scaling.simulator import Model, Outcome, Trace, parse_trace, simulate
from headrace_kafka.placement import place

RATE = 1000
MOST = 32
HOUR_S = 3600
MODEL = Model(pipeline_rate=RATE)


class Case(NamedTuple):
    trace: Trace
    model: Model = MODEL


def steps(*worths: float, each_s: float) -> Trace:
    """Loads in pipelines' worth, one after the other."""
    return Trace([(index * each_s, worth * RATE) for index, worth in enumerate(worths)])


CASES = {
    "daily cycle": Case(parse_trace(day.PATH.read_bytes())),
    "steady": Case(steps(5, 5, each_s=HOUR_S)),
    "step": Case(steps(1.5, 7.5, 7.5, 1.5, each_s=HOUR_S / 2)),
    "spike": Case(steps(*[1.5] * 15, 15, *[1.5] * 14, each_s=120)),
    "sawtooth": Case(steps(*[1 + 7 * minute / 19 for minute in range(20)] * 6, each_s=60)),
    "slow sink": Case(steps(6, 6, each_s=HOUR_S), replace(MODEL, sink_rate=3 * RATE)),
    "hot partition": Case(steps(4, 4, each_s=HOUR_S), replace(MODEL, skew=0.5)),
}
# Here the partitions that are not hot need many pipelines, and cannot be spread evenly over them.
HARDER_CASES = {
    "hot, 30% of 8": Case(steps(8, 8, each_s=HOUR_S), replace(MODEL, skew=0.3)),
    "hot, 15% of 12": Case(steps(12, 12, each_s=HOUR_S), replace(MODEL, skew=0.15)),
}

_random = Random(7)
# The delay policy's constants were chosen on the first five of `CASES` with seed 1, and not on these.
UNSEEN_CASES = {
    "slow wave": Case(
        steps(*[7 + 6 * math.sin(n / 15) for n in range(180)], each_s=60), replace(MODEL, seed=11)
    ),
    "random levels": Case(
        steps(*[_random.uniform(0.5, 12) for _ in range(24)], each_s=300), replace(MODEL, seed=12)
    ),
    "bursts": Case(steps(*([0.3] * 9 + [9]) * 12, each_s=60), replace(MODEL, seed=13)),
    "steady, 30% noise": Case(steps(3.3, 3.3, each_s=HOUR_S), replace(MODEL, noise=0.3, seed=14)),
    "12 partitions": Case(steps(1, 3.4, 5.2, 2, each_s=1800), replace(MODEL, partitions=12, seed=15)),
    "slow start": Case(steps(2, 9, 4, 9, each_s=1800), replace(MODEL, startup_s=15, rebalance_s=6, seed=16)),
    "no lag count": Case(steps(2, 9, 4, 9, each_s=1800), replace(MODEL, counts_lag=False, seed=17)),
    "uneven keys": Case(steps(3, 6, 3, 6, each_s=1800), replace(MODEL, skew=0.1, seed=18)),
}


def placed_by_load(case: Case) -> Case:
    """With the Kafka connector's own placement of partitions."""
    return Case(case.trace, replace(case.model, placement=place))


def controller(least: int = 1, most: int = MOST, runner: str = "", **options: object) -> Controller:
    settings = read_options(SCALING_OPTIONS, options, of="a controller")
    return Controller(Rules.of(settings | {"pipelines": (least, most)}), runner)


def by_default(case: Case) -> Outcome:
    return simulate(*case, controller())


def by_delay(case: Case, max_delay_s: float = 60) -> Outcome:
    return simulate(*case, controller(max_delay=max_delay_s))


def by_cost(case: Case) -> Outcome:
    return simulate(*case, controller(scaling_policy="cost"))


def by_capacity(case: Case, share: float) -> Outcome:
    """With `pipeline_capacity` at `share` of what a pipeline can really do."""
    capacity = share * case.model.pipeline_rate * case.model.record_bytes
    return simulate(*case, controller(pipeline_capacity=capacity))


def by_keda(case: Case, lag_target: float) -> Outcome:
    return simulate(*case, Keda(lag_target=lag_target, most=MOST))
