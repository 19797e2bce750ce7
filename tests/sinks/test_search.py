"""The search for the records that make a handler fail."""

from hypothesis import given
from hypothesis import strategies as st

from headrace import Reject
from headrace.writing.search import Search


def run(search, numbers, bad, hint):
    stored, tried = [], []

    def attempt(start, stop):
        tried.append(stop - start)
        assert len(tried) < 10 * len(numbers) + 10, "it does not end"
        if not bad.isdisjoint(numbers[start:stop]):
            raise Reject("bad", hint(stop - start))
        stored.extend(range(start, stop))

    return search.isolate(numbers, attempt, lambda: None, lambda reject, start, stop: "bad"), stored, tried


@given(st.lists(st.integers(0, 40)).map(sorted), st.sets(st.integers(0, 40)), st.none() | st.integers(0, 50))
def test_every_good_row_is_stored_once_and_in_order_whatever_the_hints(numbers, bad, hint):
    causes, stored, _ = run(Search(), numbers, bad, lambda rows: None if hint is None else hint % rows)
    assert causes.keys() == bad & set(numbers)
    assert stored == [row for row, number in enumerate(numbers) if number not in bad]


def test_one_bad_record_in_a_thousand_wastes_less_than_half_as_much_again():
    search, numbers, bad = Search(), range(20_000), set(range(500, 20_000, 1000))
    run(search, numbers, bad, lambda rows: None)
    assert sum(run(search, numbers, bad, lambda rows: None)[2]) < 1.5 * len(numbers)
    run(search, numbers, set(), lambda rows: None)
    assert run(search, numbers, set(), lambda rows: None)[2] == [len(numbers)]
