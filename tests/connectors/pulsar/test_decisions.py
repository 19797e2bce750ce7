"""When a consumer looks past its subscription, how far it fetches ahead, and what it makes of a backlog."""

import time

import pytest

from headrace_pulsar.losses import Empty, Watch, find_loss
from headrace_pulsar.prefetch import Prefetch, PrefetchShare, Shape
from headrace_pulsar.source import estimate_lag
from headrace_pulsar.stall import Stall, Step

MB = 1 << 20
SMALL, LARGE = Shape(record_bytes=300), Shape(record_bytes=MB)


def steps(stall, seconds, reached=lambda now_s: (1, 0, 0, 1)):
    taken = {s: stall.step(reached=reached(s), last=(1, 500, 0, 1), now_s=s) for s in seconds}
    return {now_s: step for now_s, step in taken.items() if step is not Step.WAIT}


def test_a_stalled_partition_is_asked_for_again_and_then_filled():
    assert steps(Stall(), range(16)) == {**dict.fromkeys([2, 3, 6, 12], Step.ASK_AGAIN), 15: Step.FILL}


def test_each_fill_doubles_the_wait_for_the_next():
    assert [s for s, step in steps(Stall(), range(120)).items() if step is Step.FILL] == [15, 46, 107]


def test_a_partition_that_another_pipeline_moves_is_left_alone():
    assert steps(Stall(), range(60), reached=lambda now_s: (1, now_s, 0, 1)) == {}


def test_a_partition_read_to_its_end_is_left_alone():
    assert steps(Stall(), range(60), reached=lambda now_s: (1, 500, 0, 1)) == {}


VOUCHES = {
    "a moment after it saw the end": ((1, 5, 0, 1), 109, True),
    "not later": ((1, 5, 0, 1), 110, False),
    "for what another pipeline has published since": ((1, 6, 0, 1), 109, True),
    "not for what it had read and then dropped": ((1, 4, 0, 1), 100, False),
}


@pytest.mark.parametrize(("position", "now_s", "expected"), VOUCHES.values(), ids=list(VOUCHES))
def test_a_pipeline_vouches(position, now_s, expected):
    watch = Watch()
    watch.note("orders", (1, 5, 0, 1), 100)
    assert watch.vouches("orders", position, now_s) == expected
    assert not watch.vouches("another", position, now_s)


@pytest.mark.parametrize(("ahead_s", "expected"), [(0, True), (-3600, False), (3600, False)])
def test_only_a_recent_time_vouches_whichever_clock_is_wrong(ahead_s, expected):
    watch, position, then_s = Watch(), (1, 5, 0, 1), round(time.time()) + ahead_s
    now_s = time.monotonic()
    watch.note_record("orders", position, then_s * 1000)
    assert watch.vouches("orders", position, now_s) == expected
    mark = Empty(ledger=2, at_s=then_s).mark(position)
    loss = find_loss("orders", position, mark, first=(9, 0), oldest=(9, -1), last_written=(9, 0))
    assert (loss is None) == expected


COUNTS = {
    "small records get the most": (SMALL, 20 * MB, 1000),
    "large ones get what fits": (LARGE, 20 * MB, 15),
    "one even if it does not fit": (LARGE, MB // 2, 1),
    "the broker sends an entry for each record asked for": (
        Shape(record_bytes=300, entry_records=400),
        2 * MB,
        3,
    ),
}


@pytest.mark.parametrize(("shape", "share_bytes", "count"), COUNTS.values(), ids=list(COUNTS))
def test_prefetch_fits_its_share(shape, share_bytes, count):
    assert Prefetch(shape, share_bytes=share_bytes, most=1000).count == count


def test_prefetch_shrinks_at_once_and_is_slower_to_grow_after_that():
    prefetch = Prefetch(LARGE, share_bytes=20 * MB, most=1000)

    def counts_after(*batches):
        return [
            (prefetch.adapt(shape, records, share_bytes=20 * MB), prefetch.count)
            for shape, records in batches
        ]

    assert counts_after((SMALL, 4999), (SMALL, 1)) == [(False, 15), (True, 1000)]
    assert counts_after((LARGE, 1), (SMALL, 9999), (SMALL, 1)) == [(True, 15), (False, 15), (True, 1000)]


LAGS = {
    "by the mean size of what came in": ({"msgInCounter": 10, "bytesInCounter": 1000}, 2, 50),
    "or went out, after a restart": (
        {"bytesInCounter": 0, "msgOutCounter": 10, "bytesOutCounter": 500},
        2,
        100,
    ),
    "at least one for each entry": ({"msgInCounter": 1, "bytesInCounter": 5000}, 3, 3),
    "unknown until anything has moved": ({"bytesInCounter": 0, "bytesOutCounter": 0}, 2, None),
    "none without a backlog": ({}, 0, 0),
}


@pytest.mark.parametrize(("counters", "entries", "expected"), LAGS.values(), ids=list(LAGS))
def test_lag_is_in_records(counters, entries, expected):
    stats = {**counters, "subscriptions": {"s": {"msgBacklog": entries, "backlogSize": 5000}}}
    assert estimate_lag(stats, "s") == expected
    assert estimate_lag(stats, "another") is None


def test_the_appetite_follows_the_largest_recent_read():
    appetite, fractions = PrefetchShare(), []
    for now_s, max_bytes in [(100, 64 << 10), (101, 8 << 20), (102, 1), (140, 1), (180, 1)]:
        appetite.note(max_bytes, now_s)
        fractions.append(appetite.fraction)
    assert fractions == [1 / 64, 1, 1, 1, 1 / 64]


def test_a_much_larger_share_is_used_at_once():
    prefetch = Prefetch(SMALL, share_bytes=MB // 64, most=1000)
    assert not prefetch.adapt(SMALL, 1, share_bytes=MB // 16)
    assert prefetch.adapt(SMALL, 1, share_bytes=2 * MB)
    assert prefetch.count == 1000
