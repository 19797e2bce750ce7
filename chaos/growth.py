"""Whether a figure that is sampled through a soak stays flat."""

from collections.abc import Sequence
from statistics import quantiles

import msgspec

# What it may gain from one third to the next, by its unit. A leak of one descriptor or thread in each resize
# is well above that, as is one of 16 bytes a record.
_SLACK = {"MiB": 3, "descriptors": 3, "threads": 2, "rows": 5, "KiB": 128}


class Level(msgspec.Struct, frozen=True):
    before: float
    after: float
    slack: float

    @property
    def is_flat(self) -> bool:
        return self.after - self.before <= self.slack

    def __str__(self) -> str:
        return f"{self.before:,.0f} → {self.after:,.0f}"


def level(figure: str, values: Sequence[float]) -> Level:
    """Compare the last third with the middle one. The first is for caches and pools to fill.

    By the lower quartile, since the figures swing with the count of pipelines, and a leak lifts the troughs.
    """
    third = len(values) // 3
    before, after = (quantiles(some)[0] for some in (values[third:-third], values[-third:]))
    return Level(before, after, _SLACK[figure.rpartition(" ")[2]])
