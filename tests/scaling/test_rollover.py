import itertools

import pytest

from headrace.scaling import Phase
from tests.scaling.bench import MIB, Bench, at_count


def about_to_roll(count, **options):
    """Its first pipeline expires in the next second, and the load has long been a fifth of what it was."""
    bench = at_count(count, pipeline_lifetime="600s", scale_down_at_rollover=True, **options)
    return bench, set(bench.running)


def roll(bench, old, bytes_per_s):
    """The old readers, second by second from just before the first expiry to the end of the rollover."""
    bench.run(600 - bench.now_s, bytes_per_s=bytes_per_s)
    history = [len(old)]
    for _ in range(500):
        bench.run(1, bytes_per_s=bytes_per_s)
        if "pending" not in bench.decisions[-1].figures:
            return history
        history.append(len(old.intersection(bench.running)))
    raise AssertionError(f"the rollover did not end: {history}")


def test_from_eight_to_four_with_a_budget_of_three():
    bench, old = about_to_roll(8, max_stops=3, drain_s=4)
    history = roll(bench, old, 15 * MIB)
    assert [count for count, _ in itertools.groupby(history)] == [8, 5, 2, 0]
    assert bench.resizes == [(8, 4, "low_util")]
    assert bench.decisions[-len(history) - 1].reasons == ("awaiting_rollover",)
    # It applied while the last of the old were still publishing.
    assert len(bench.running) == 4 and old.intersection(bench.pipelines)
    readers = [decision.readers for decision in bench.decisions[-len(history) :]]
    assert [count for count, _ in itertools.groupby(readers)] == [8, 6, 4]


@pytest.mark.parametrize("count", range(1, 10))
def test_ends_for_every_count_and_budget_without_a_pause(count):
    for budget, drain_s in itertools.product(range(1, 11), (0, 3)):
        bench = Bench(count, count, pipeline_lifetime="50s", max_stops=budget, drain_s=drain_s)
        bench.run(50)
        old = set(bench.running)
        for _ in range(45):
            bench.run(1)
            phases = [pipeline.phase for pipeline in bench.pipelines.values()]
            assert phases.count(Phase.DRAINING) <= budget
            assert len(bench.running) == count
            assert Phase.READING in phases or count == 1
        assert old.isdisjoint(bench.pipelines) and bench.reason == "fixed"


@pytest.mark.parametrize("count", range(2, 10))
def test_ends_at_every_pending_count(count):
    for budget, pending in itertools.product((1, 2, 3, 12), range(1, count // 2 + 1)):
        bench, old = about_to_roll(count, max_stops=budget, drain_s=2)
        assert roll(bench, old, (4 * pending - 0.5) * MIB)[-1] == 0
        assert len(bench.running) == bench.decisions[-1].target == pending


def test_the_pending_count_is_checked_again():
    bench, old = about_to_roll(8, max_stops=3, drain_s=20)
    assert bench.run(601 - bench.now_s, bytes_per_s=15 * MIB).figures["pending"] == 4
    bench.run(100, bytes_per_s=30 * MIB)
    assert old.isdisjoint(bench.pipelines)
    assert (bench.resizes, len(bench.running)) == ([], 8)


@pytest.mark.parametrize("drain_s", [0, 200])
def test_a_scale_up_is_not_held_back(drain_s):
    bench, old = about_to_roll(20, drain_s=drain_s)
    bench.run(601 - bench.now_s, bytes_per_s=80 * MIB)
    assert bench.run(10, bytes_per_s=120 * MIB, until_resized=True).target > 20
    assert len(bench.running) > 20 and old.intersection(bench.running)


def test_a_rollover_survives_crashes_of_old_and_new():
    bench = Bench(4, 4, pipeline_lifetime="50s", drain_s=2)
    bench.run(51)
    old = set("0123")
    for victim in (0, -1):
        del bench.pipelines[bench.running[victim]]
        bench.run(2)
    bench.run(20)
    assert old.isdisjoint(bench.pipelines) and len(bench.running) == 4
