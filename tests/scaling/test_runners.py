"""Several runners of one ingest."""

import itertools
from dataclasses import replace

import pytest

from benchmarks.scaling.cases import MODEL, controller, steps
from headrace.scaling import PROTOCOL, Peer
from headrace.scaling.peers import share_of_partitions
from headrace.scaling.simulator import simulate
from tests.scaling.bench import Bench


def together(runners, worth, **model):
    controllers = [controller(runner=name) for name in "abc"[:runners]]
    return simulate(steps(worth, worth, each_s=1800), replace(MODEL, **model), *controllers)


@pytest.mark.parametrize("runners", [2, 3])
def test_they_do_not_each_grow_for_the_same_backlog(runners):
    outcome = together(runners, 6)
    assert max(outcome.pipelines) <= max(together(1, 6).pipelines) + runners
    assert outcome.p99_delay_s < 60


def test_together_they_stay_within_the_partitions():
    assert max(together(3, 20, partitions=8).pipelines) == 8


def test_they_do_not_take_each_others_share_of_a_slow_sink_for_a_gain():
    assert together(2, 9, sink_rate=4000).mean_excess <= 1


def test_shares_of_the_partitions_add_up():
    for targets, partitions in itertools.product(itertools.product((1, 2, 5), repeat=3), range(3, 15)):
        peers = [Peer(name, PROTOCOL, target, 1, 5) for name, target in zip("abc", targets, strict=True)]
        shares = [share_of_partitions(own, [p for p in peers if p is not own], partitions) for own in peers]
        allowed = sum(min(max(share, 1), 5) for share in shares)
        # Too many are shed over several steps if some runners reach their lower bound first.
        assert allowed <= partitions or allowed < sum(targets)


def test_holds_while_protocols_differ_and_goes_on_afterwards():
    bench = Bench()
    bench.peers = [Peer.heard("newer", PROTOCOL + 1, {"target": "of another shape"})]
    bench.serve(200, 2500)
    assert (bench.resizes, bench.reason) == ([], "mixed_versions")
    bench.peers = ()
    assert bench.serve(20, 2500).target == 4


def test_a_figure_that_was_added_later_is_ignored():
    own = Peer("a", PROTOCOL, 3, 1, 8, 250.0)
    assert Peer.heard("a", PROTOCOL, own.figures() | {"later": 1}) == own
