"""The judges of the fault run and of the soak, on histories in which something is wrong."""

import itertools
import random

import pytest

from chaos import tables
from chaos.__main__ import PAGE, RESULTS
from chaos.alarms import Alarm, named_by
from chaos.brokers.base import Kept
from chaos.faults import ALL, FAULTS
from chaos.forms import FORMS, key_of
from chaos.growth import level
from chaos.ledger import Send, record
from chaos.plan import Need, neediest, next_seed
from chaos.results import Result, append, load
from chaos.schedule import rounds
from chaos.verdict import judge
from chaos.waiting import Failed

SENDS = [Send(range(2), 1, "succeeded"), Send(range(2, 3), 1, "unknown"), Send(range(3, 4), 1, "failed")]
# What the topic holds, what the sink holds, and the findings.
HISTORIES = {
    "the unknown one never reached the broker": ([0, 1], [0, 1], {}),
    "the unknown one got through": ([0, 1, 2], [0, 1, 2], {}),
    "the unknown one was kept and not stored": ([0, 1, 2], [0, 1], {"lost": [2]}),
    "a confirmed one was not stored": ([0, 1], [1], {"lost": [0]}),
    "a confirmed one was not kept": ([1], [1], {"lost by the broker": [0]}),
    "one was stored twice": ([0, 1], [0, 1, 1], {"duplicated": [1]}),
    "one was kept twice": ([0, 1, 1], [0, 1, 1], {"duplicated by the broker": [1]}),
    "an aborted one was stored": ([0, 1], [0, 1, 3], {"aborted": [3]}),
    "an aborted one was served": ([0, 1, 3], [0, 1, 3], {"aborted and served by the broker": [3]}),
    "two changed places": ([0, 1], [1, 0], {"reordered": [0]}),
    "one was never sent": ([0, 1], [0, 1, 9], {"unexpected": [9]}),
}


def verdict(kept, stored, **more):
    return judge(SENDS, kept, stored, is_ordered=True, **more)


@pytest.mark.parametrize(("kept", "stored", "findings"), HISTORIES.values(), ids=list(HISTORIES))
def test_history(kept, stored, findings):
    found = verdict(kept, [record(id, 0) for id in stored])
    assert found.examples == findings
    assert len(found.problems()) == len(findings)


def test_a_rounded_value_is_found():
    rounded = {**record(1, 0), "big": 2**62}
    assert verdict([0, 1], [record(0, 0), rounded]).examples == {"altered": [1]}


def test_only_what_was_named_may_be_missing():
    found = verdict([0, 1, 2], [], named={0})
    assert (found.examples, found.named) == ({"lost": [1, 2]}, 1)


def test_a_row_that_was_superseded_must_be_gone():
    assert verdict([0, 1], [record(1, 0)], superseded={0}).examples == {}
    assert verdict([0, 1], [record(0, 0)], superseded={0}).examples == {"lost": [1], "stale": [0]}


def test_a_key_keeps_its_last_record_in_the_log_unless_that_deletes_it():
    first, second, third = (n for n in range(20_000) if key_of(n) == key_of(3))
    assert FORMS["keyed"].superseded([0, first, third, second]) == {first, third}
    assert FORMS["debezium"].superseded([0, first, third, second]) == {first, second}
    assert FORMS["debezium"].superseded([21]) == {21}


UNREAD = [Kept("a", (at,), b'{"id":%d}' % at) for at in (10, 11, 12)]


def test_an_alarm_names_only_its_range():
    assert named_by([Alarm("a", (9,), (11,))], UNREAD, was_rewound=False) == {10, 11}
    assert named_by([Alarm("a", (9,), (5,))], UNREAD, was_rewound=True) == {10, 11, 12}


@pytest.mark.parametrize("alarm", [Alarm("b", (9,), (12,)), Alarm("a", (5,), (9,)), Alarm("a", (12,), (20,))])
def test_an_alarm_about_nothing_that_was_removed_is_false(alarm):
    with pytest.raises(Failed, match="false alarm"):
        named_by([alarm], UNREAD, was_rewound=False)


def test_runs_add_up_and_the_next_goes_on_from_them(tmp_path):
    routes, path = ["nats-delta", "nats-iceberg"], tmp_path / "results"

    def run(route, faults, found):
        facts = {"commit": "abc", "has_kernel": False, "alarms": 0, "failure": None, "elapsed_s": 1}
        seed = next_seed(route, load(path))
        append(path, Result(route=route, seed=seed, struck={"kill": faults}, verdict=found, **facts))
        return neediest(routes, (), load(path), faults=20, records=4)

    good = verdict([0, 1], [record(0, 0), record(1, 0)])
    assert run("nats-delta", 4, good) == Need("nats-iceberg", 10, 2)
    assert run("nats-iceberg", 99, None) == Need("nats-iceberg", 10, 2)  # It was not audited.
    assert run("nats-iceberg", 10, verdict([0, 1], [record(1, 0)])) == Need("nats-delta", 6, 0)
    assert run("nats-delta", 6, good) is None
    assert [result.seed for result in load(path)] == [1, 1, 2, 2]
    assert "| all | 4 | 20 | 6 | 0 | 1 | 1 |" in tables.by_route(load(path))


def test_the_page_has_the_figures_of_the_runs_on_file():
    assert tables.figures(load(RESULTS)) in PAGE.read_text(), "run `python -m chaos --routes`"


SERIES = {
    "swings with the pipelines": (lambda n: 10 + n // 6 % 2 * 8, True),
    "warms up": (lambda n: min(n, 100), True),
    "has one late spike": (lambda n: 10 + 100 * (n == 350), True),
    "leaks one in each resize": (lambda n: 10 + n // 6 % 2 * 8 + n // 12, False),
    "steps up late": (lambda n: 10 + 5 * (n > 230), False),
}


@pytest.mark.parametrize(("value", "is_flat"), SERIES.values(), ids=list(SERIES))
def test_growth(value, is_flat):
    assert level("supervisor: descriptors", [value(n) for n in range(360)]).is_flat == is_flat


def test_a_seed_gives_one_schedule_with_every_fault_and_several_together():
    first, again, other = (list(itertools.islice(rounds(FAULTS, random.Random(s)), 2000)) for s in (1, 1, 2))
    assert first == again != other
    assert {fault for round in first for fault in round.faults} == set(FAULTS)
    assert max(len(round.faults) for round in first) > 2
    assert all(len(round.faults) == 1 for round in first if any(f.target == ALL for f in round.faults))
