"""What `max_delay` promises, with that one setting, against the model."""

from dataclasses import replace
from functools import cache

import pytest

from benchmarks.scaling.cases import (
    CASES,
    HARDER_CASES,
    MODEL,
    UNSEEN_CASES,
    Case,
    by_delay,
    by_keda,
    controller,
    placed_by_load,
    steps,
)
from headrace.scaling.simulator import simulate

# The best for each load, as `python -m benchmarks.scaling` finds them.
KEDA_TARGETS = {"daily cycle": 30_000, "steady": 30_000, "step": 30_000, "spike": 50_000, "sawtooth": 30_000}
HOT = {"hot partition": CASES["hot partition"], **HARDER_CASES}


def long_but(loads, *quick):
    return [pytest.param(load, marks=() if load in quick else pytest.mark.long) for load in loads]


@cache
def both_on(load):
    return by_delay(CASES[load]), by_keda(CASES[load], KEDA_TARGETS[load])


@pytest.mark.parametrize("load", long_but(KEDA_TARGETS, "step", "spike", "sawtooth"))
def test_keeps_the_promise_at_the_cost_of_a_tuned_keda(load):
    ours, keda = both_on(load)
    assert ours.p99_delay_s < 60
    assert not any("late" in decision.reasons for _, decision in ours.decisions)
    assert ours.cost <= 1.05 * keda.cost


@pytest.mark.long
def test_resizes_under_a_third_as_often_as_keda():
    ours, keda = (sum(len(both_on(load)[side].resizes) for load in KEDA_TARGETS) for side in (0, 1))
    assert ours < keda / 3


@pytest.mark.parametrize(
    "load", long_but([name for name in UNSEEN_CASES if name != "uneven keys"], "no lag count")
)
def test_keeps_the_promise_on_other_loads_and_seeds(load):
    assert by_delay(UNSEEN_CASES[load]).p99_delay_s < 60


@pytest.mark.long
def test_keeps_the_promise_on_uneven_keys_that_are_placed_by_load():
    """Dealt out in turn they miss it, as the manual says."""
    assert by_delay(placed_by_load(UNSEEN_CASES["uneven keys"])).p99_delay_s < 60


def test_a_longer_promise_costs_less():
    spike = Case(steps(1.5, 1.5, 9, 1.5, 1.5, 1.5, each_s=120))
    short, long = by_delay(spike, 20), by_delay(spike, 300)
    assert short.p99_delay_s < 20 < long.p99_delay_s < 300
    assert long.cost < short.cost


def test_adds_no_useless_pipeline_for_a_slow_sink():
    outcome = by_delay(CASES["slow sink"])
    assert 0 <= outcome.mean_excess <= 1
    assert outcome.decisions[-1][1].reasons == ("ineffective", "late")


CANNOT = {
    "at_max": (MODEL, 2),
    "partition_limit": (replace(MODEL, partitions=2), 8),
    "hot_partition": (replace(MODEL, skew=0.6), 32),
}


@pytest.mark.parametrize("reason", CANNOT)
def test_says_why_the_promise_is_not_kept(reason):
    model, most = CANNOT[reason]
    _, decision = simulate(steps(4, 4, each_s=300), model, controller(1, most, max_delay=60)).decisions[-1]
    assert set(decision.reasons) == {reason, "late"} and decision.figures["delay_s"] > 60
    assert "max_delay is not being kept" in str(decision)


@pytest.mark.parametrize("load", long_but(HOT, "hot partition"))
def test_a_hot_partition_that_is_placed_by_load_wastes_under_one_pipeline(load):
    outcome = by_delay(placed_by_load(HOT[load]))
    assert outcome.mean_excess <= 1
    assert outcome.p99_delay_s <= by_keda(HOT[load], 100_000).p99_delay_s
    assert outcome.decisions[-1][1].reasons == ("hot_partition", "late")


def test_goes_from_zero_and_back_within_the_promise():
    scaler = controller(0, 8, max_delay=60, scale_down_delay=60)
    outcome = simulate(steps(0, 3, 0, 0, each_s=200), MODEL, scaler)
    assert max(outcome.pipelines[:200]) == outcome.pipelines[-1] == outcome.lag[-1] == 0
    assert outcome.p99_delay_s < 60
