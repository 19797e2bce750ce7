"""The judges of the fault run and of the soak, on histories in which something is wrong."""

import itertools
import random

import msgspec
import pytest

from chaos.faults import FAULTS
from chaos.growth import level
from chaos.ledger import Send, record
from chaos.schedule import rounds
from chaos.verdict import judge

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


def verdict(kept, stored):
    return judge(SENDS, (msgspec.json.encode(record(id, 0)) for id in kept), stored, is_ordered=True)


@pytest.mark.parametrize(("kept", "stored", "findings"), HISTORIES.values(), ids=list(HISTORIES))
def test_history(kept, stored, findings):
    found = verdict(kept, [record(id, 0) for id in stored])
    assert found.examples == findings
    assert len(found.problems()) == len(findings)


def test_a_rounded_value_is_found():
    rounded = {**record(1, 0), "big": 2**62}
    assert verdict([0, 1], [record(0, 0), rounded]).examples == {"altered": [1]}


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


def test_a_seed_gives_one_schedule_with_each_fault_alone_and_then_together():
    first, again, other = (list(itertools.islice(rounds(FAULTS, random.Random(s)), 99)) for s in (1, 1, 2))
    assert first == again != other
    assert {round.faults[0] for round in first if len(round.faults) == 1} == set(FAULTS)
    assert max(len(round.faults) for round in first) > 2
