import pytest

from headrace.testing.audit import Audit, audit


def rows(*ids):
    return [{"id": id, "value": f"value {id}"} for id in ids]


HISTORIES = {
    "all in order": ([0, 1, 2, 3], {}),
    "partitions interleave freely": ([1, 3, 0, 2], {}),
    "one is missing": ([0, 1, 3], {"lost": (2,)}),
    "nothing is stored": ([], {"lost": (0, 1, 2, 3)}),
    "a replay is not also a reordering": ([0, 1, 2, 3, 0, 0, 1], {"duplicated": (0, 1)}),
    "a copy hides a loss from the count": ([0, 1, 1, 3], {"lost": (2,), "duplicated": (1,)}),
    "one was never sent": ([0, 1, 2, 3, 9], {"unexpected": (9,)}),
    "a partition runs backwards": ([2, 1, 0, 3], {"reordered": (0,)}),
}


@pytest.mark.parametrize(("stored", "faults"), HISTORIES.values(), ids=list(HISTORIES))
def test_history(stored, faults):
    result = audit(iter(rows(0, 1, 2, 3)), iter(rows(*stored)), partition=lambda record: record["id"] % 2)
    assert result == Audit(sent=4, stored=len(stored), **faults)
    assert result.ok == (not faults)


OUTCOMES = {
    "neither arrived": ([0, 1], {}),
    "the unknown one arrived": ([0, 1, 2], {}),
    "the unknown one may come at any time": ([2, 0, 1], {}),
    "the unknown one arrived twice": ([0, 1, 2, 2], {"duplicated": (2,)}),
    "the unknown one hides a loss from the count": ([0, 2], {"lost": (1,)}),
    "the failed one arrived": ([0, 1, 3], {"aborted": (3,)}),
}


@pytest.mark.parametrize(("stored", "faults"), OUTCOMES.values(), ids=list(OUTCOMES))
def test_history_with_an_unknown_and_a_failed_send(stored, faults):
    result = audit(rows(0, 1), rows(*stored), unknown=rows(2), failed=rows(3), partition=lambda record: 0)
    assert result == Audit(sent=2, stored=len(stored), **faults)
    assert result.ok == (not faults)
    assert ("1 aborted" in str(result)) == ("aborted" in faults)


def test_an_unknown_record_that_arrives_is_compared():
    assert audit([], [{"id": 1, "value": "other"}], unknown=rows(1)).altered == (1,)


VALUES = {
    "another value": ({"v": 1}, {"v": 2}, True),
    "integer to float": ({"v": 1}, {"v": 1.0}, True),
    "integer to text": ({"v": 1}, {"v": "1"}, True),
    "boolean to integer": ({"v": True}, {"v": 1}, True),
    "blanked": ({"v": 0}, {"v": None}, True),
    "dropped": ({"v": 0}, {}, True),
    "invented": ({}, {"v": 0}, True),
    "nested type": ({"v": {"a": [1]}}, {"v": {"a": [1.0]}}, True),
    "nested null dropped": ({"v": {"a": None}}, {"v": {}}, True),
    "list cut short": ({"v": [1, 2]}, {"v": [1]}, True),
    "the id's own type": ({}, {"id": 1.0}, True),
    "missing is stored as null": ({}, {"v": None}, False),
    "null is stored as missing": ({"v": None}, {}, False),
    "nested keys in another order": ({"v": {"a": 1, "b": [2]}}, {"v": {"b": [2], "a": 1}}, False),
    "not a number": ({"v": float("nan")}, {"v": float("nan")}, False),
}


@pytest.mark.parametrize(("sent", "stored", "altered"), VALUES.values(), ids=list(VALUES))
def test_values(sent, stored, altered):
    assert audit([{"id": 1, **sent}], [{"id": 1, **stored}]).altered == ((1,) if altered else ())


def test_every_copy_is_compared():
    result = audit(rows(1), [*rows(1), {"id": 1, "value": "other"}])
    assert (result.duplicated, result.altered) == ((1,), (1,))


def test_order_is_free_without_partitions():
    audit(rows(0, 1), rows(1, 0)).check()
    assert audit(rows(0, 1), rows(1, 0), partition=lambda record: 0).reordered == (0,)


def test_a_blank_row_is_unexpected():
    result = audit([{"key": "a"}], [{}], id="key")
    assert (result.lost, result.unexpected) == (("a",), (None,))


def test_sent_ids_must_be_unique():
    with pytest.raises(ValueError, match="id 1 was sent twice"):
        audit(rows(1, 1), rows(1, 1))
    with pytest.raises(ValueError, match="id 1 was sent twice"):
        audit(rows(1), [], failed=rows(1))


def test_check_gives_the_summary_and_a_few_examples():
    with pytest.raises(AssertionError) as raised:
        audit(rows(*range(2000)), [{"id": 0, "value": 7}]).check()
    assert str(raised.value).splitlines() == [
        "2,000 sent, 1 stored: 1,999 lost, 0 duplicated, 1 altered, 0 unexpected, 0 reordered",
        "  lost: 1, 2, 3, 4, 5, ...",
        "  altered: 0",
        "  id 0: value was sent as 'value 0' and stored as 7",
    ]
