import asyncio

import pytest

from headrace import Unavailable
from headrace.testing import Topic

A, B, C = ({"id": n, "cents": n} for n in range(3))


@pytest.fixture
def topic(memory):
    topic = Topic(memory, partitions=2)
    topic.send([A, B, C])
    return topic


def test_it_reads_again_until_all_is_there(topic):
    reads = iter([[], [A], [C, B, A]])
    assert topic.assert_exactly_once(lambda: next(reads)).stored == 3


WRONG = {
    "1 duplicated": [A, A],
    "1 altered": [A | {"cents": 0.0}],
    "1 unexpected": [{"id": 9}],
    "1 reordered": [C, A],
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_fault_that_waiting_cannot_mend_fails_at_the_first_read(topic, fault):
    reads = iter([WRONG[fault], [A, B, C]])
    with pytest.raises(AssertionError, match=fault):
        topic.assert_exactly_once(lambda: next(reads), ordered=True)


def test_order_counts_only_within_a_partition(topic):
    assert topic.assert_exactly_once(lambda: [B, A, C], ordered=True).ok


def test_a_missing_record_fails_at_the_time_out(topic):
    with pytest.raises(AssertionError, match=r"(?s)1 lost.*lost: 1\n  Waited 0.2 s\.$"):
        topic.assert_exactly_once(lambda: [A, C], timeout_s=0.2)


async def test_a_wait_that_blocked_the_event_loop_says_so(topic):
    with pytest.raises(AssertionError, match="to_thread"):
        topic.assert_exactly_once(list, timeout_s=0)
    assert (await asyncio.to_thread(topic.assert_exactly_once, lambda: [A, B, C])).ok


def test_an_unconfirmed_record_may_be_there_once_or_not_at_all(topic, monkeypatch):
    def fail(*arguments):
        raise Unavailable("down")

    monkeypatch.setattr(topic.broker, "produce", fail)
    with pytest.raises(Unavailable):
        topic.send([unsure := {"id": 3}])
    topic.assert_exactly_once(lambda: [A, B, C], timeout_s=0)
    topic.assert_exactly_once(lambda: [A, B, C, unsure], timeout_s=0)
    with pytest.raises(AssertionError, match="1 duplicated"):
        topic.assert_exactly_once(lambda: [A, B, C, unsure, unsure])


def test_a_record_is_remembered_as_it_was_sent(memory):
    topic, record = Topic(memory, id="key"), {"key": "a", "tags": ("x",)}
    topic.send([record])
    record["tags"] = None
    topic.assert_exactly_once(lambda: [{"key": "a", "tags": ["x"]}], timeout_s=0)


@pytest.mark.parametrize("bad", [A, {"id": 7}, {"cents": 1}, {"id": None}, {"id": [1]}, "id"])
def test_a_record_without_an_id_of_its_own_is_refused_with_its_whole_call(topic, bad):
    with pytest.raises(ValueError, match="nothing was sent"):
        topic.send([{"id": 7}, bad])
    assert topic.broker.backlog(topic.name, "nobody") == 3


def test_an_audit_of_nothing_is_refused(memory):
    with pytest.raises(ValueError, match="confirmed no record"):
        Topic(memory).assert_exactly_once(list)


def test_rows_that_are_not_dicts_are_named(topic):
    with pytest.raises(TypeError, match="tuple"):
        topic.assert_exactly_once(lambda: [(0, 0)])
