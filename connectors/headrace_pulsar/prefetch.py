"""How many records a consumer may fetch ahead.

The client bounds that by a count, fixed when it subscribes, and the broker overshoots it: it sends as many
entries as it was asked for records. So the count is worked out from the records seen, and a consumer whose
count has become badly wrong subscribes again.
"""

from dataclasses import dataclass

# What the client keeps beside each payload.
_MESSAGE_BYTES = 800
# The broker's dispatcherMaxReadBatchSize and dispatcherMaxReadSizeBytes, by default.
_READ_ENTRIES, _READ_BYTES = 100, 5 << 20
_FIRST_STREAK = 5000
_WORTHWHILE_GROWTH = 4
_TOLERANCE = 1.25


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    """What a partition's records are like. The default is for a partition that has shown none."""

    record_bytes: int = 1 << 20
    entry_records: int = 1

    def held_bytes(self, count: int) -> int:
        """The most that a consumer with this count holds."""
        sent_at_once = min(
            min(count, _READ_ENTRIES) * self.entry_records,
            max(_READ_BYTES // max(self.record_bytes, 1), self.entry_records),
        )
        return (count - 1 + sent_at_once) * (self.record_bytes + _MESSAGE_BYTES)


class Prefetch:
    def __init__(self, shape: Shape, *, share_bytes: int, most: int) -> None:
        self._most = most
        self._streak = 0
        self._streak_needed = _FIRST_STREAK
        self.count = self._fitting(shape, share_bytes)

    def adapt(self, shape: Shape, records: int, *, share_bytes: int) -> bool:
        """Take note of records received, and say whether `count` has changed."""
        fitting = self._fitting(shape, share_bytes)
        self._streak = self._streak + records if fitting >= _WORTHWHILE_GROWTH * self.count else 0
        if fitting < self.count and shape.held_bytes(self.count) > _TOLERANCE * share_bytes:
            # Each change is a handoff, so mixed sizes must not cause one after another.
            self._streak_needed *= 2
        elif self._streak < self._streak_needed:
            return False
        self.count, self._streak = fitting, 0
        return True

    def _fitting(self, shape: Shape, share_bytes: int) -> int:
        count = self._most
        while count > 1 and shape.held_bytes(count) > share_bytes:
            count //= 2
        return count
