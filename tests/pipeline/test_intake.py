import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import Checkpoint, Chunk
from headrace.pipeline.intake import admit
from headrace_checkpoint import Sequences, Span

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def chunk(numbers, through=()):
    positions = [(number,) for number in numbers]
    payloads = [b"%d" % number for number in numbers]
    return Chunk(topic="t", partition="p", positions=positions, payloads=payloads, through=through)


def numbers_of(chunks):
    return [int(payload) for each in chunks for payload in each.payloads]


ORDERED = {
    "all new": ([chunk([11, 15])], [11, 15], 15),
    "partly published": ([chunk([9, 10, 11])], [11], 11),
    "all published": ([chunk([9, 10], through=(10,))], [], None),
    "runs backwards between chunks": ([chunk([11, 12]), chunk([11, 12, 13])], [11, 12, 13], 13),
    "runs backwards inside a chunk": ([chunk([11, 12, 11, 12, 13])], [11, 12, 13], 13),
    "repeats its last record": ([chunk([11, 11])], [11], 11),
    "progress without records": ([chunk([], through=(14,))], [], 14),
    "progress past its records": ([chunk([11], through=(14,))], [11], 14),
}


@pytest.mark.parametrize(("received", "admitted", "through"), ORDERED.values(), ids=list(ORDERED))
def test_ordered(received, admitted, through):
    chunks, delta = admit(received, Checkpoint(epoch="e", positions={"p": (10,)}), ordered=True)
    assert numbers_of(chunks) == admitted
    assert delta.spans == ({"p": Span((10,), (through,))} if through else {})


some_numbers = st.lists(st.integers(4080, 4120) | st.integers(0, 20_000), max_size=30)


@seeded
@given(batches=st.lists(st.lists(some_numbers, max_size=3), max_size=5), floor=st.integers(0, 4100))
def test_shared_records_are_admitted_once_in_whatever_order_they_come(batches, floor):
    checkpoint, admitted = Checkpoint(epoch="e", positions={"p": (floor,)}), []
    for batch in batches:
        chunks, delta = admit([chunk(numbers) for numbers in batch], checkpoint, ordered=False)
        checkpoint = checkpoint.apply(delta)
        admitted += numbers_of(chunks)
    expected = sorted({n for batch in batches for numbers in batch for n in numbers if n > floor})
    assert sorted(admitted) == expected == list(checkpoint.sequences.get("p", []))


def test_a_floor_that_has_not_risen_costs_no_publish():
    checkpoint = Checkpoint(epoch="e", positions={"p": (10,)})
    assert not admit([chunk([], through=(10,))], checkpoint, ordered=False)[1]
    assert admit([chunk([], through=(11,))], checkpoint, ordered=False)[1].floors == {"p": 11}


@seeded
@given(some_numbers, some_numbers, st.integers(-1, 8200) | st.integers(4090, 4100))
def test_sequences_behave_as_sets(left, right, floor):
    ours, theirs = Sequences.of(left), Sequences.of(right)
    assert list(ours | theirs) == sorted({*left, *right})
    assert ours.overlaps(theirs) == bool({*left} & {*right})
    assert ours.above(floor) == Sequences.of(n for n in left if n > floor)
    assert len(ours) == len({*left})
