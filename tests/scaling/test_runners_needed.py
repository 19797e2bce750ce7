"""How many runners an ingest needs, for an autoscaler of machines."""

from headrace.scaling import Peer
from tests.scaling.bench import Bench


def overloaded(**options):
    """At its bound of 4, with a load for 10."""
    bench = Bench(1, 4, **options)
    bench.serve(120, 7500)
    return bench


def test_asks_for_the_runners_that_the_load_takes_and_gives_them_back():
    bench = overloaded()
    assert (bench.reason, bench.controller.runners_needed) == ("at_max", 3)
    bench.lag = 0
    bench.serve(60, 500)
    assert bench.controller.runners_needed == 1


def test_asks_for_none_that_would_have_no_partition():
    assert overloaded(partitions=6).controller.runners_needed == 2


def test_does_not_ask_again_for_runners_that_have_just_joined():
    bench = overloaded()
    bench.peers = [Peer(name, target=3, least=1, most=4) for name in "cd"]
    bench.serve(3, 7500)
    assert (bench.reason, bench.controller.runners_needed) == ("settling", 3)


def test_a_runner_with_room_counts_what_the_others_lack():
    bench = Bench(1, 4)
    bench.peers = [Peer.heard("c", 1, overloaded().controller.as_peer().figures())]
    bench.run(1)
    assert bench.controller.runners_needed >= 3


def test_more_pipelines_that_do_not_help_ask_for_no_runner():
    bench = Bench(1, 4)
    bench.serve(200, 7500, sink_per_s=1000)
    assert (bench.reason, bench.controller.runners_needed) == ("ineffective", 1)
