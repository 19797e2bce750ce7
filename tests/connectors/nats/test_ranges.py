"""The floor-plus-ranges checkpoint, as a subject filter strains it."""

import contextlib
import itertools

from hypothesis import given
from hypothesis import strategies as st

from headrace_checkpoint import Checkpoint, CheckpointDelta, Metastore, Sequences

near_block_edges = st.builds(lambda block, at: block * 4096 + at, st.integers(1, 3), st.integers(-4, 4))


def ranges(ordered):
    runs = (list(run) for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1]) for run in runs]


@given(st.sets(near_block_edges), near_block_edges, near_block_edges, near_block_edges)
def test_gaps_are_exactly_what_is_not_covered(published, floor, after, through):
    above = Sequences.of(published).above(floor)
    checkpoint = Checkpoint(epoch="e", positions={"S": (floor,)}, sequences={"S": above})
    uncovered = [n for n in range(after + 1, through + 1) if n > floor and n not in published]
    assert list(checkpoint.gaps("S", after, through)) == ranges(uncovered)


def test_a_checkpoint_that_has_lost_a_range_does_not_continue():
    def at(floor, *above):
        return Checkpoint(epoch="e", positions={"S": (floor,)}, sequences={"S": Sequences.of(above)})

    assert at(5, 7, 9).continues(at(1, 3, 7))
    assert not at(5, 9).continues(at(1, 3, 7))


def test_a_publish_does_no_more_work_after_half_a_million_ranges(tmp_path):
    with contextlib.closing(Metastore(f"sqlite:///{tmp_path}/store.db")) as metastore:
        metastore.install()
        metastore.create("i", identity={}, topics={}, positions={"S": (0,)})
        epoch, database = metastore.load("i").epoch, metastore.database

        def work_of(first, count):
            """The statements and the steps of SQLite's machine that publishing every other sequence takes."""
            delta = CheckpointDelta(
                epoch=epoch, sequences={"S": Sequences.of(range(first, first + 2 * count, 2))}
            )
            statements, steps = [], []
            with metastore.publishing("i", delta):
                database.connection.set_trace_callback(statements.append)
                database.connection.set_progress_handler(lambda: steps.append(None), 1)
            database.connection.set_trace_callback(None)
            database.connection.set_progress_handler(None, 1)
            return len(statements), len(steps)

        work_of(4096, 1000)
        early = work_of(2 * 4096, 5000)
        work_of(10 * 4096, 500_000)
        assert work_of(1000 * 4096, 5000) <= early
        assert len(ranges(metastore.load("i").sequences["S"])) == 511_000
