import pytest

from tests.scaling.bench import MIB, at_count

CASES = {
    "the last five seconds are above capacity": (40 - 16 / 11, 56, 14),
    "at capacity": (50, 50, 10),
    "at two fifths of it": (20, 20, 10),
    "the minute is the larger, and below two fifths": (16 + 4 / 11, 12, 4),
    "only the last five seconds are low": (30, 1, 10),
}


@pytest.mark.parametrize(("earlier", "latest", "target"), CASES.values(), ids=list(CASES))
def test_ten_pipelines_of_five_mebibytes(earlier, latest, target):
    """The odd rates make the minute's mean 40 and 16. The delay ends as the last five seconds do."""
    bench = at_count(10)
    bench.run(295, bytes_per_s=earlier * MIB)
    assert bench.resizes == []
    # In one go, so that the five seconds show their whole rate when they first show any.
    bench.run(4, bytes_per_s=min(earlier, latest) * MIB)
    decision = bench.run(1, bytes_per_s=(5 * latest - 4 * min(earlier, latest)) * MIB)
    assert decision.target == target


def test_scales_down_at_most_once_in_five_minutes():
    bench = at_count(10)
    bench.run(400, bytes_per_s=16 * MIB, until_resized=True)
    bench.run(299, bytes_per_s=MIB)
    assert (bench.resizes, bench.reason) == ([(10, 4, "low_util")], "cooldown")
    assert bench.run(1, bytes_per_s=MIB).target == 1


def test_a_scale_up_is_always_allowed_and_restarts_the_timer():
    bench = at_count(10)
    bench.run(400, bytes_per_s=16 * MIB, until_resized=True)
    assert bench.run(20, bytes_per_s=24 * MIB, until_resized=True).target == 6
    assert bench.run(299, bytes_per_s=MIB).target == 6
    assert bench.run(1, bytes_per_s=MIB).target == 1
