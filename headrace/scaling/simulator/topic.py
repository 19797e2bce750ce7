"""A simulated topic: what has arrived, what is waiting, and how long each record waited."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence


class Topic:
    """Records are a fluid, and each partition gets a fixed part of it."""

    def __init__(self, weights: Sequence[float]) -> None:
        self.weights = weights
        self.arriving = 0.0
        # By the end of each second, so that a backlog's size gives its age.
        self._arrived: list[float] = []
        # Per partition that has any, what was left unread in earlier seconds.
        self.backlog: dict[int, float] = {}
        self._delays: defaultdict[int, float] = defaultdict(float)

    def arrive(self, records: float) -> None:
        """Begin a second. Every partition must then be read from once, if only by nothing."""
        self.arriving = records
        self._arrived.append(records + (self._arrived[-1] if self._arrived else 0.0))

    def waiting(self, partitions: Sequence[int], weight: float) -> float:
        """`weight` is the sum of theirs."""
        earlier = sum(self.backlog.get(partition, 0.0) for partition in partitions) if self.backlog else 0.0
        return earlier + weight * self.arriving

    def read(self, partitions: Sequence[int], weight: float, records: float) -> float:
        """Take `records`, fairly among the partitions. Returns the age of the one furthest behind."""
        backlog = self.backlog
        if records >= weight * self.arriving and backlog.keys().isdisjoint(partitions):
            self._delays[0] += records
            return 0.0
        waiting = [backlog.pop(each, 0.0) + self.weights[each] * self.arriving for each in partitions]
        oldest = 0.0
        for partition, had, taken in zip(partitions, waiting, share_out(records, waiting), strict=True):
            if had - taken > 1e-6:
                backlog[partition] = had - taken
            if taken:
                self._delays[int(self._age(partition, had - taken / 2))] += taken
                oldest = max(oldest, self._age(partition, had - taken))
        return oldest

    def delay_s(self, quantile: float) -> int:
        """Records that are still waiting count with the time that they have waited so far."""
        delays = self._delays.copy()
        for partition, left in self.backlog.items():
            for hundredth in range(100):
                delays[int(self._age(partition, left * (hundredth + 0.5) / 100))] += left / 100
        beyond = (1 - quantile) * sum(delays.values())
        for delay_s in sorted(delays, reverse=True):
            if (beyond := beyond - delays[delay_s]) < 0:
                return delay_s
        return 0

    def _age(self, partition: int, from_end: float) -> float:
        """Of the record that has `from_end` others behind it, at the end of this second."""
        arrived = self._arrived
        place = arrived[-1] - from_end / self.weights[partition]
        second = bisect_left(arrived, place)
        in_that_second = arrived[second] - (arrived[second - 1] if second else 0.0)
        return len(arrived) - 1 - second + min((arrived[second] - place) / (in_that_second or 1.0), 0.999)


def share_out(supply: float, wants: Sequence[float]) -> Sequence[float]:
    """Equal parts, except that nobody gets more than they want."""
    if supply >= sum(wants):
        return wants
    level = 0.0
    for served, want in enumerate(sorted(wants)):
        if (level := supply / (len(wants) - served)) <= want:
            break
        supply -= want
    return [min(want, level) for want in wants]
