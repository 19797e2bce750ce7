from dataclasses import replace

import pytest

from headrace import Checkpoint, Chunk
from headrace.pipeline.intake import admit, index_of_highest
from headrace.schema.records import Records
from tests.sinks.sql.rig import chunk


@pytest.mark.parametrize("published", [(), (10,), (11,), (12,), (13,)])
def test_consecutive_positions_are_admitted_as_their_list_is(published):
    listed = chunk(["a", "b", "c"], at=11)
    compact = replace(listed, positions=Chunk.consecutive(11, 3))
    checkpoint = Checkpoint(epoch="e", positions={listed.partition: published})
    assert admit([compact, compact], checkpoint, ordered=True) == admit([listed], checkpoint, ordered=True)
    assert index_of_highest(compact.positions) == index_of_highest(listed.positions) == 2


@pytest.mark.parametrize("indexes", [range(1, 3), range(0), range(0, 3, 2), [2, 0]])
def test_consecutive_positions_are_selected_as_their_list_is(indexes):
    listed = chunk(["a", "b", "c"], at=11)
    assert replace(listed, positions=Chunk.consecutive(11, 3)).select(indexes) == listed.select(indexes)


def test_a_selection_is_weighed_anew():
    whole = chunk(["a", None, "ccc"])
    assert [whole.payload_bytes(), whole.select(range(1, 3)).payload_bytes()] == [4, 3]


@pytest.mark.parametrize("size_bytes", [1, 1000, 300_000])
def test_slices_hold_every_record_once_and_little_at_a_time(size_bytes):
    counts = (3, 0, 6_000_000 // (size_bytes + 800), 1)
    chunks = [chunk([b"%*d" % (size_bytes, n) for n in range(count)]) for count in counts]
    seen = []
    for first, payloads in Records(chunks).slices():
        assert first == len(seen)
        assert 0 < len(payloads) <= 1024
        assert len(payloads) * size_bytes < 1_400_000
        seen += payloads
    assert seen == [payload for each in chunks for payload in each.payloads]
