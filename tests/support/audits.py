"""Ways to damage a benchmark's output, and what its audit must say of each."""

from benchmarks.sinks import Audit
from benchmarks.workload import Shape, Workload


class Repeating(Workload):
    """Six records, whose values repeat after three. It needs no data set."""

    period = 3

    def payloads(self):
        return (b'{"seq":%d,"carrier":"","distance":%d,"day":[1,2]}' % (n, n % 3) for n in range(self.count))


WORKLOAD = Repeating(6, Shape("made up", dict, {"day": "BIGINT[]"}))


def last(**changes):
    return lambda rows: [*rows[:-1], rows[-1] | changes]


ALTERED = Audit(rows=6, lost=0, duplicated=0, altered=1)
DAMAGE = {
    "in another order": (lambda rows: rows[::-1], Audit(rows=6, lost=0, duplicated=0, altered=0)),
    "one lost": (lambda rows: rows[1:], Audit(rows=5, lost=1, duplicated=0, altered=0)),
    "one doubled": (lambda rows: [*rows, rows[2]], Audit(rows=7, lost=0, duplicated=1, altered=0)),
    "one doubled in place of its twin": (last(seq=2), Audit(rows=6, lost=1, duplicated=1, altered=0)),
    "another record's value": (last(distance=1), ALTERED),
    "null for empty text": (last(carrier=None), ALTERED),
    "a nested value": (last(day=[2, 1]), ALTERED),
    "a number that was never sent": (last(seq=8), Audit(rows=6, lost=1, duplicated=0, altered=1)),
    "no number": (last(seq=None), Audit(rows=6, lost=1, duplicated=0, altered=1)),
}
