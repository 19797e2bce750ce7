"""Which member of the group gets which partition. `integration_tests/test_scaling.py` has a real group."""

from random import Random
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata

from headrace_kafka.assignor import LoadAssignor
from headrace_kafka.loads import LoadMeter, Offsets
from headrace_kafka.placement import place

EVEN = dict.fromkeys(range(12), 100.0)


def test_a_new_member_takes_only_its_share_despite_noise():
    random = Random(1)
    before = place(EVEN, {name: [] for name in "abc"})
    after = place({each: random.uniform(85, 115) for each in EVEN}, {**before, "d": []})
    assert [len(after[name]) for name in "abcd"] == [3, 3, 3, 3]
    assert all(set(after[name]) < set(before[name]) for name in "abc")


def test_the_others_keep_theirs_when_one_leaves():
    before = place(EVEN, {name: [] for name in "abcd"})
    after = place(EVEN, {name: before[name] for name in "abc"})
    assert all(len(after[name]) == 4 and set(after[name]) > set(before[name]) for name in "abc")


def test_a_hot_partition_stays_and_the_rest_leave():
    after = place(EVEN | {0: 900.0}, {"a": [0, 1, 2, 3], "b": [4, 5, 6, 7], "c": [8, 9, 10, 11]})
    assert after["a"] == [0] and sorted(map(len, after.values())) == [1, 5, 6]


@pytest.mark.parametrize("seed", range(50))
def test_every_partition_gets_one_owner_whatever_is_claimed(seed):
    random = Random(seed)
    loads = {each: random.choice([0, 1, random.paretovariate(0.5)]) for each in range(random.randint(1, 40))}
    claims = {
        str(name): random.choices(range(50), k=random.randrange(9)) for name in range(random.randint(1, 9))
    }
    assert sorted(each for share in place(loads, claims).values() for each in share) == list(loads)


@pytest.mark.parametrize(
    "data", [b"", None, b"\xff", b"[1]", b'{"a": {"x": 1}}', b'{"a": {"0": NaN, "1": -1}}']
)
def test_a_member_with_another_assignor_or_other_topics_gets_its_share(data):
    members = {
        "old": ConsumerProtocolMemberMetadata(0, ["a"], data),
        "new": LoadAssignor(LoadMeter()).metadata(["a", "b"]),
    }
    assigned = LoadAssignor(LoadMeter()).assign(
        SimpleNamespace(partitions_for_topic=lambda _: {0, 1}), members
    )
    old, new = (assigned[name].partitions() for name in members)
    assert [each.topic for each in old] == ["a"]
    assert sorted(old + new) == [(topic, number) for topic in "ab" for number in (0, 1)]


ASKS = {
    "a partition that has become hot": ((900, 100, 100), 200, None, [10, 310]),
    "not if the leader knew": ((900, 100, 100), 200, 1000, []),
    "not if it keeps up": ((900, 100, 100), 900, None, []),
    "not if all are behind alike": ((900, 900, 900), 200, None, []),
    "not if it is alone": ((900,), 200, None, []),
}


@pytest.mark.parametrize(("rates", "reading", "known", "seconds"), ASKS.values(), ids=list(ASKS))
def test_asks_for_a_rebalance_for(rates, reading, known, seconds):
    meter, rate_of = LoadMeter(), {TopicPartition("a", number): rate for number, rate in enumerate(rates)}
    meter.assigned(dict.fromkeys(rate_of, known))
    asked = []
    for now in range(320):
        meter.add(
            now, {each: Offsets(min(rate, reading) * now, rate * now) for each, rate in rate_of.items()}
        )
        asked += [now] * meter.wants_rebalance(now)
    assert asked == seconds
