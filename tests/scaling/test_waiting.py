"""Pipelines that wait for a node."""

import pytest

from headrace.scaling import Peer
from headrace.scaling.peers import share_of_lag
from tests.scaling.bench import MIB, Bench


def short_of_nodes(**options):
    """It has grown from 1 to 4 for a load of 6 pipelines, and the cluster has room for 2."""
    bench = Bench(**options)
    bench.room = 2
    assert bench.serve(60, 6000, until_resized=True).target == 4
    bench.decisions.clear()
    return bench


def test_it_asks_for_no_more_and_does_not_give_up():
    bench = short_of_nodes()
    bench.serve(3600, 6000)
    assert (bench.resizes, bench.reason, len(bench.waiting)) == ([], "awaiting_node", 2)


def test_a_scale_up_with_no_node_at_all_is_not_found_ineffective():
    bench = Bench()
    bench.room = 1
    bench.serve(3600, 6000)
    assert ([target for _, target, _ in bench.resizes], bench.reason) == ([4], "awaiting_node")


def test_it_grows_on_once_the_nodes_have_come():
    bench = short_of_nodes()
    bench.serve(100, 6000)
    bench.room = None
    assert bench.serve(120, 6000, until_resized=True).target > 4


def test_a_scale_up_is_still_judged_when_the_nodes_come_late():
    bench = Bench()
    bench.room = 1
    bench.serve(600, 6000, sink_per_s=1000)
    bench.room = None
    bench.serve(120, 6000, sink_per_s=1000)
    assert bench.resizes[1:] == [(4, 1, "ineffective")]


@pytest.mark.parametrize(("input_per_s", "count"), [(1500, 2), (300, 1)])
def test_it_stops_waiting_once_the_load_has_passed(input_per_s, count):
    bench = short_of_nodes()
    bench.serve(60, 6000)
    bench.lag = 0
    bench.serve(290, input_per_s)
    assert bench.resizes == []
    bench.serve(900, input_per_s)
    assert bench.resizes[0][2] == "low_util"
    assert (len(bench.running), bench.waiting, bench.reason) == (count, [], "balanced")


def test_a_known_capacity_counts_only_those_with_a_node():
    bench = Bench(pipeline_capacity="5MiB")
    bench.room = 1
    # Over what one can do, but under 40% of what four can.
    assert bench.run(60, bytes_per_s=16 * MIB, until_resized=True).target == 4
    bench.run(200, bytes_per_s=7 * MIB)
    assert (len(bench.resizes), bench.reason) == (1, "awaiting_node")


@pytest.mark.parametrize("room", [0, 1])
@pytest.mark.parametrize("most", [3, 8], ids=["fixed", "a range"])
def test_the_lower_bound_goes_on_waiting_and_says_so(most, room):
    bench = Bench(3, most)
    bench.room = room
    bench.run(1200)
    assert (bench.resizes, bench.reason, len(bench.waiting)) == ([], "awaiting_node", 3 - room)


def test_a_rollover_ends_in_a_full_cluster_and_leaves_a_reader():
    bench = Bench(4, 4, pipeline_lifetime="100s", max_stops=4)
    bench.room = 2
    bench.run(50)
    old = set(bench.running) - set(bench.waiting)
    for _ in range(70):
        bench.run(1)
        assert len(bench.running) > len(bench.waiting)
    assert old.isdisjoint(bench.pipelines)
    assert (len(bench.running), bench.reason) == (4, "awaiting_node")


def test_other_runners_do_not_count_them():
    bench = short_of_nodes()
    bench.run(5)
    heard = Peer.heard("b", 1, bench.controller.as_peer().figures())._replace(records_per_s=0)
    assert share_of_lag(Peer("a", target=2), [heard]) == 0.5
