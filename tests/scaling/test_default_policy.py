import pytest

from headrace.scaling import Phase
from tests.scaling.bench import Bench


def settled(input_per_s=3000, **options):
    bench = Bench(**options)
    bench.serve(200, input_per_s)
    assert bench.reason == "balanced"
    bench.decisions.clear()
    return bench


def test_grows_in_one_step_to_leave_a_fifth_spare():
    bench = Bench()
    bench.serve(3600, 2500)
    assert bench.resizes[0] == (1, 4, "high_load")
    assert bench.decisions[-1].target in (3, 4)


def test_a_surge_is_met_before_a_window_is_full_and_a_slight_overload_after():
    surge, slight = Bench(), Bench()
    assert surge.serve(600, 3000, until_resized=True).figures["window_s"] == 10
    assert slight.serve(600, 1200, until_resized=True).figures["window_s"] == 30


GROWTH = {
    "a backlog at the start": (0, 1_000_000, 100, "backlog"),
    "a jump of the input": (500, 0, 4000, "input_spike"),
    "both": (500, 1_000_000, 4000, "backlog|input_spike"),
    "neither": (900, 0, 1200, "high_load"),
}


@pytest.mark.parametrize(("before", "lag", "after", "reasons"), GROWTH.values(), ids=list(GROWTH))
def test_says_why_it_grows(before, lag, after, reasons):
    bench = Bench()
    if before:
        bench.serve(600, before)
    if lag:
        # It builds up during an outage, or it would be input.
        bench.peers = None
        bench.run(1, lag_per_s=lag)
        bench.peers = ()
    bench.serve(100, after, until_resized=True)
    assert bench.reason == reasons


@pytest.mark.parametrize(("lag", "grows"), [(140_000, False), (160_000, True)])
def test_grows_only_for_a_backlog_that_takes_over_five_minutes(lag, grows):
    bench = Bench()
    bench.lag = lag + 35 * 500  # What it clears while it measures.
    bench.serve(60, 500)
    assert bool(bench.resizes) is grows


def test_busy_pipelines_that_keep_up_are_left_alone():
    bench = Bench()
    bench.run(600, records_per_s=1000, busy=1)
    assert (bench.resizes, bench.reason) == ([], "balanced")


def test_shrinks_only_after_the_delay():
    bench = settled()
    bench.serve(290, 100)
    assert bench.resizes == []
    bench.serve(400, 100)
    assert bench.resizes[-1][1:] == (1, "low_util")


def test_shrinks_on_a_database_so_slow_that_small_batches_keep_pipelines_busy():
    bench = settled()
    bench.run(700, records_per_s=50, busy=0.95)
    assert bench.decisions[-1].target == 1


def test_undoes_a_useless_scale_up_and_waits_twice_as_long_each_time_up_to_an_hour():
    bench = Bench()
    bench.serve(13_000, 5000, sink_per_s=1000)
    assert bench.resizes[:4] == [
        (1, 4, "high_load"),
        (4, 1, "ineffective"),
        (1, 2, "backlog"),
        (2, 1, "ineffective"),
    ]
    seconds = [second for second, decision in enumerate(bench.decisions) if decision.is_resize]
    waits = [tried - undone for undone, tried in zip(seconds[1::2], seconds[2::2], strict=False)]
    assert waits == [600, 1200, 2400, 3600, 3600]


def test_grows_freely_again_once_the_sink_has_recovered():
    bench = Bench()
    bench.serve(300, 5000, sink_per_s=1000)
    bench.serve(1200, 5000)
    assert bench.lag == 0


def test_goes_back_up_if_it_cut_below_what_the_sink_allowed():
    bench = settled()
    for _ in range(400):
        # Pipelines are now four times slower, and more than four of them gain nothing.
        done = 250 * min(len(bench.running), 4)
        bench.run(1, records_per_s=done, busy=1, lag_per_s=2500 - done)
    assert (bench.decisions[-1].target, bench.reason) == (4, "ineffective")


@pytest.mark.parametrize(
    ("options", "reason"), [({"most": 2}, "at_max"), ({"partitions": 2}, "partition_limit")]
)
def test_stops_at_a_limit_and_names_it(options, reason):
    bench = Bench(**options)
    bench.serve(200, 9000)
    assert (bench.decisions[-1].target, bench.reason) == (2, reason)


def test_uses_partitions_that_are_added():
    bench = Bench(partitions=1)
    bench.serve(100, 2500)
    bench.partitions = 3
    assert bench.serve(2, 2500).target == 3


def test_idle_pipelines_with_a_backlog_point_at_the_broker():
    bench = Bench()
    bench.run(900, records_per_s=100, busy=0.1, lag_per_s=400)
    assert (bench.resizes, bench.reason) == ([], "source_limit")


def silence_one(bench):
    bench.set_phase(bench.running[0], Phase.SILENT)


BLINDNESS = {
    "a silent pipeline": silence_one,
    "neither lag nor record age": lambda bench: setattr(bench, "lag", None),
    "no word from the metastore": lambda bench: setattr(bench, "peers", None),
}


@pytest.mark.parametrize("blind", BLINDNESS.values(), ids=list(BLINDNESS))
def test_missing_data_is_not_read_as_idle(blind):
    bench = settled()
    blind(bench)
    bench.run(1000)
    assert (bench.resizes, bench.reason) == ([], "no_data")


def test_a_publish_that_hangs_is_read_neither_as_load_nor_as_idle():
    bench = settled()
    bench.run(1000, busy=1, lag_per_s=3000)
    assert (bench.resizes, bench.reason) == ([], "stalled")


def test_a_crashed_pipeline_is_replaced_and_is_no_change_of_load():
    bench = settled()
    del bench.pipelines[bench.running[0]]
    bench.lag += 25_000
    assert bench.serve(1, 3000).reasons == ("no_data",)
    assert len(bench.running) == 4
    bench.serve(200, 3000)
    assert (bench.resizes, bench.reason) == ([], "balanced")


def test_a_draining_pipeline_is_neither_load_nor_capacity():
    bench = settled(drain_s=10_000)
    bench.serve(800, 400)
    assert len(bench.pipelines) == 4
    assert bench.decisions[-1].figures["busy_share"] == 0.4
