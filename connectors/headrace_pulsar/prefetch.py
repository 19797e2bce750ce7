"""How many records a consumer may fetch ahead.

The client bounds that by a count, fixed when it subscribes, and the broker overshoots it: it sends as many
entries as it was asked for records. So the count is worked out from the records seen, and a consumer whose
count has become badly wrong subscribes again.
"""

from dataclasses import dataclass

# What the client keeps beside each payload, key and headers.
_MESSAGE_BYTES = 800
# The broker's dispatcherMaxReadBatchSize and dispatcherMaxReadSizeBytes, by default.
_READ_ENTRIES, _READ_BYTES = 100, 5 << 20
_FIRST_STREAK = 5000
_WORTHWHILE_GROWTH = 4
_TOLERANCE = 1.25
# A share that has grown this much comes of a sink that proved fast, and not of a run of small records.
_PLAIN_GROWTH = 8
# The reads of a pipeline with the slowest sink and with the fastest, and how long a large one counts.
_SMALL_READ_BYTES, _LARGE_READ_BYTES = 128 << 10, 4 << 20
_APPETITE_WINDOW_S = 30.0


class PrefetchShare:
    """How much of its memory for prefetch a pipeline should use, going by how much the core asks for.

    After a handoff the old owner cannot tell that it is one, and works through all that it had fetched beside
    the new owner. With a slow sink that must be little, or more pipelines would only repeat each other.
    """

    def __init__(self) -> None:
        self._largest = self._largest_before = 0
        self._since_s = 0.0

    def note(self, max_bytes: int, now_s: float) -> None:
        if now_s - self._since_s > _APPETITE_WINDOW_S:
            self._largest_before, self._largest, self._since_s = self._largest, 0, now_s
        self._largest = max(self._largest, max_bytes)

    @property
    def fraction(self) -> float:
        asked = max(self._largest, self._largest_before, _SMALL_READ_BYTES)
        return 1.0 if asked >= _LARGE_READ_BYTES else asked / (2 * _LARGE_READ_BYTES)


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
        self._share_bytes = share_bytes
        self.count = self._fitting(shape, share_bytes)

    @property
    def count_beside(self) -> int:
        """For a scan that is open beside the consumer."""
        return max(self.count // _WORTHWHILE_GROWTH, 1)

    def adapt(self, shape: Shape, records: int, *, share_bytes: int) -> bool:
        """Take note of records received, and say whether `count` has changed."""
        fitting = self._fitting(shape, share_bytes)
        self._streak = self._streak + records if fitting >= _WORTHWHILE_GROWTH * self.count else 0
        if fitting < self.count and shape.held_bytes(self.count) > _TOLERANCE * share_bytes:
            # Each change is a handoff, so mixed sizes must not cause one after another.
            self._streak_needed *= 2
        elif self._streak < (1 if share_bytes >= _PLAIN_GROWTH * self._share_bytes else self._streak_needed):
            return False
        self.count, self._streak, self._share_bytes = fitting, 0, share_bytes
        return True

    def _fitting(self, shape: Shape, share_bytes: int) -> int:
        count = self._most
        while count > 1 and shape.held_bytes(count) > share_bytes:
            count //= 2
        return count
