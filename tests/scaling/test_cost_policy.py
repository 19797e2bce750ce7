"""Druid's rule, with pipelines that do exactly what a test says."""

import pytest

from tests.scaling.bench import Bench


def costs(decision):
    named = decision.figures.items()
    return {int(name.removeprefix("cost_of_")): cost for name, cost in named if name.startswith("cost_of_")}


def grown(**options):
    """To 12, by a backlog that has then gone."""
    bench = Bench(partitions=12, scaling_policy="cost", **options)
    bench.lag = 10**6
    assert bench.run(60, records_per_s=1000, busy=1, until_resized=True).target == 12
    bench.lag = 0
    bench.decisions.clear()
    return bench


def test_scores_the_counts_that_change_the_busiest_pipelines_share():
    bench = Bench(partitions=12, scaling_policy="cost")
    bench.lag = 10_000
    decision = bench.run(60, records_per_s=1000, busy=1, until_resized=True)
    assert list(costs(decision)) == [1, 2, 3, 4, 6, 12]
    # Ten seconds of backlog for one pipeline, which is never idle. Two would be idle half of the time.
    assert costs(decision)[1] == pytest.approx(0.4 * 10 + 0.6 * (0.25 + 2))
    assert costs(decision)[2] == pytest.approx(0.4 * 5 + 0.6 * 2 * (0.25 + 1 / 9), abs=1e-3)
    assert decision.target == min(costs(decision), key=costs(decision).get) == 3


@pytest.mark.parametrize(("weights", "target"), [({"lag_weight": 40}, 12), ({"idle_weight": 60}, 2)])
def test_the_weights_move_the_choice(weights, target):
    bench = Bench(partitions=12, scaling_policy="cost", **weights)
    bench.lag = 10_000
    assert bench.run(60, records_per_s=1000, busy=1, until_resized=True).target == target


def test_shrinks_by_two_candidates_after_twenty_minutes():
    bench = grown()
    bench.run(1195, records_per_s=100, busy=0.05)
    assert (bench.resizes, bench.reason) == ([], "cooldown")
    bench.run(10, records_per_s=100, busy=0.05)
    assert bench.resizes == [(12, 4, "low_util")]


def test_shrinks_only_when_a_rollover_ends():
    bench = grown(pipeline_lifetime="30m", scale_down_at_rollover=True, max_stops=4)
    bench.run(1500, records_per_s=100, busy=0.05)
    assert (bench.resizes, bench.reason) == ([], "awaiting_rollover")
    decision = bench.run(400, records_per_s=100, busy=0.05, until_resized=True)
    assert bench.resizes == [(12, 4, "low_util")] and list(costs(decision)) == [4, 6, 12]


def test_says_when_the_bound_is_in_the_way():
    bench = Bench(1, 2, scaling_policy="cost")
    bench.serve(300, 5000)
    assert bench.reason == "at_max"
