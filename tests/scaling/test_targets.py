"""What the default policy promises, with one setting, against the model."""

from dataclasses import replace
from functools import cache

import pytest

from benchmarks.scaling.cases import CASES, HOUR_S, MODEL, Case, by_default, by_keda, controller, steps
from headrace.scaling.simulator import Trace, simulate

# The best for each load, as `python -m benchmarks.scaling` finds them.
KEDA_TARGETS = {
    "daily cycle": 30_000,
    "steady": 30_000,
    "step": 30_000,
    "spike": 50_000,
    "sawtooth": 30_000,
    "slow sink": 1_000_000,
    "hot partition": 100_000,
}


@cache
def default_on(load):
    return by_default(CASES[load])


@pytest.mark.long
def test_follows_the_daily_cycle_cheaply_and_promptly():
    assert default_on("daily cycle").cost <= 1.4
    assert default_on("daily cycle").p99_delay_s < 60


@pytest.mark.parametrize("counts_lag", [True, False], ids=["lag", "record age"])
@pytest.mark.parametrize(("seed", "worth"), list(enumerate([0.5, 1.6, 2.5, 3.8, 5, 7.3], 1)))
def test_leaves_a_steady_noisy_load_alone_once_settled(seed, worth, counts_lag):
    settled_s = 900
    model = replace(MODEL, seed=seed, counts_lag=counts_lag)
    outcome = by_default(Case(steps(worth, worth, each_s=(settled_s + HOUR_S) / 2), model))
    assert [str(decision) for second, decision in outcome.resizes if second >= settled_s] == []
    assert outcome.p99_delay_s < 60


@pytest.mark.long
def test_resizes_at_most_a_third_as_often_as_keda():
    ours = sum(len(default_on(load).resizes) for load in CASES)
    # KEDA's count over a part of the day is no more than that over all of it, and quicker to find.
    cases = CASES | {"daily cycle": Case(Trace(CASES["daily cycle"].trace.steps[:72]))}
    assert ours <= sum(len(by_keda(case, KEDA_TARGETS[load]).resizes) for load, case in cases.items()) / 3


@pytest.mark.parametrize(
    ("load", "reason"), [("slow sink", "ineffective"), ("hot partition", "hot_partition")]
)
def test_adds_at_most_one_useless_pipeline(load, reason):
    outcome = default_on(load)
    assert 0 <= outcome.mean_excess <= 1
    assert outcome.decisions[-1][1].reasons == (reason,)


@pytest.mark.parametrize("counts_lag", [True, False], ids=["lag", "record age"])
def test_estimates_the_input_of_an_overloaded_pipeline(counts_lag):
    outcome = by_default(Case(steps(2.5, 2.5, each_s=60), replace(MODEL, noise=0, counts_lag=counts_lag)))
    [(second, growth)] = outcome.resizes
    assert growth.target == 4 and second < 30
    assert growth.figures["input_per_s"] == pytest.approx(2500, rel=0.25)


def test_grows_for_one_pipeline_that_has_a_partition_more_than_the_others():
    model = replace(MODEL, partitions=4, noise=0.02)
    outcome = simulate(steps(2.3, 2.3, each_s=1800), model, controller(least=3))
    assert [decision.target for _, decision in outcome.resizes] == [4]


def test_shrinks_at_a_rollover_despite_the_pauses_that_it_causes():
    scaler = controller(pipeline_lifetime="30m", max_stops=2, scale_down_at_rollover=True)
    outcome = simulate(steps(6, 1, 1, 1, each_s=600), MODEL, scaler)
    [(second, shrink)] = [(second, each) for second, each in outcome.resizes if each.target < each.current]
    assert second > 1800 and shrink.target == 2
