"""The successor proof, on ids that the real client has parsed."""

from types import SimpleNamespace

import pulsar
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace_pulsar.positions import follows, is_chunked, last_whole_entry, position_of, runs_of

FOLLOWS = {
    "the next index": ((3, 7, 0, 3), (3, 7, 1, 3), True),
    "an index left out": ((3, 7, 0, 3), (3, 7, 2, 3), False),
    "the next entry after a whole one": ((3, 7, 2, 3), (3, 8, 0, 9), True),
    "the next entry after part of one": ((3, 7, 1, 3), (3, 8, 0, 9), False),
    "the middle of the next entry": ((3, 7, 2, 3), (3, 8, 1, 9), False),
    "an entry left out": ((3, 7, 0, 1), (3, 9, 0, 1), False),
    "a new ledger, since the old one may go on": ((3, 7, 0, 1), (4, 0, 0, 1), False),
    "the same numbers in another ledger": ((3, 7, 0, 1), (4, 8, 0, 1), False),
    "itself": ((3, 7, 0, 1), (3, 7, 0, 1), False),
    "the entry that a boundary precedes": ((3, 7), (3, 7, 0, 2), True),
    "a later entry than that": ((3, 7), (3, 8, 0, 2), False),
    "anything after nothing": ((), (0, 0, 0, 1), False),
    "anything after a position typed without its size": ((3, 7, 0), (3, 7, 1, 2), False),
}
ACKS = {
    "a whole entry": ((3, 7, 2, 3), (3, 7)),
    "part of an entry": ((3, 7, 1, 3), (3, 6)),
    "part of a ledger's first entry": ((3, 0, 1, 3), (3, -1)),
    "a boundary": ((3, 7), (3, 6)),
    "a position typed without its size": ((3, 7, 2), (3, 6)),
    "nothing": ((), None),
}


def serialized(fields):
    out = bytearray()
    for number, value in fields.items():
        out.append(number << 3)
        while value > 0x7F:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        out.append(value)
    return bytes(out)


def message_id(ledger, entry, index, size):
    return pulsar.MessageId.deserialize(serialized({1: ledger, 2: entry, 4: index, 6: size}))


def messages(positions):
    return [SimpleNamespace(message_id=lambda p=position: message_id(*p)) for position in positions]


@pytest.mark.parametrize(("earlier", "position", "expected"), FOLLOWS.values(), ids=list(FOLLOWS))
def test_follows(earlier, position, expected):
    assert follows(earlier, position) is expected


@pytest.mark.parametrize(("position", "entry"), ACKS.values(), ids=list(ACKS))
def test_an_ack_stops_at_the_last_whole_entry(position, entry):
    assert last_whole_entry(position) == entry


@pytest.mark.parametrize("position", [(0, 0, 0, 1), (2**40, 49_999, 127, 128), (48, 56, 48, 1000)])
def test_a_position_is_read_from_an_id(position):
    assert position_of(message_id(*position)) == position
    assert not is_chunked(message_id(*position))


def test_an_unbatched_message_is_an_entry_of_one():
    assert position_of(pulsar.MessageId.deserialize(serialized({1: 3, 2: 7}))) == (3, 7, 0, 1)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=8), st.data())
def test_runs_break_exactly_where_deliveries_jump(sizes, data):
    entries = [[(3, entry, index, size) for index in range(size)] for entry, size in enumerate(sizes)]
    # The broker sends entries in any order, each perhaps without an acknowledged beginning.
    sent = data.draw(st.lists(st.tuples(st.sampled_from(entries), st.integers(0, 2))))
    delivered = [position for entry, skipped in sent for position in entry[skipped:]]
    taken = delivered[data.draw(st.integers(0, 4)) : data.draw(st.integers(0, 40))]

    runs = runs_of(messages(taken))

    topic = [position for entry in entries for position in entry]
    places = list(map(topic.index, taken))
    assert [position for run in runs for position in run.positions] == taken
    jumps = [at for at, place in enumerate(places) if at == 0 or place != places[at - 1] + 1]
    assert [run.start for run in runs] == jumps
