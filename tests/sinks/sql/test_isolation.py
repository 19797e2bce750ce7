import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import Reject
from headrace.writing.isolation import isolate


def run(numbers, bad_rows, guess):
    """Returns the blamed records, the stored rows, and the length of each attempt."""
    stored, attempts = [], []

    def attempt(start, stop):
        attempts.append(stop - start)
        if bad := [row - start for row in bad_rows if start <= row < stop]:
            raise Reject("no", guess(min(bad)))
        stored.extend(range(start, stop))

    return set(isolate(numbers, attempt, lambda: None)), stored, attempts


GUESSES = {"exact": lambda row: row, "none": lambda row: None, "wrong": lambda row: (row * 7 + 3) % 11}


@pytest.mark.parametrize("guess", GUESSES.values(), ids=list(GUESSES))
@settings(derandomize=True, database=None, deadline=None)
@given(numbers=st.lists(st.integers(0, 15), max_size=40).map(sorted), bad_rows=st.sets(st.integers(0, 39)))
def test_exactly_the_records_with_a_bad_row_are_blamed(guess, numbers, bad_rows):
    blamed, stored, _ = run(numbers, bad_rows, guess)
    assert blamed == {number for row, number in enumerate(numbers) if row in bad_rows}
    assert stored == [row for row, number in enumerate(numbers) if number not in blamed]


@pytest.mark.parametrize(("guess", "most_attempts"), [(GUESSES["exact"], 4), (GUESSES["none"], 25)])
def test_the_cost_grows_with_the_bad_rows_and_not_with_the_batch(guess, most_attempts):
    bad_rows = range(50, 20_000, 100)
    _, _, attempts = run(range(20_000), bad_rows, guess)
    assert len(attempts) <= most_attempts * len(bad_rows)
    assert sum(attempts) <= 10 * 20_000
