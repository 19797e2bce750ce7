"""Which of two changes to one key is the newer, in whatever order they arrive."""

from collections.abc import Iterable
from typing import NamedTuple

from .positions import Position

# A snapshot notes its time a little after it has fixed what it sees, and MySQL's log has only whole seconds.
_SNAPSHOT_LAG_MS = 2000


class Origin(NamedTuple):
    """Where a record was read, and by whom. `log_id` is "" if the broker gives topics no id."""

    partition: str
    log_id: str
    ingest: str
    epoch: str


class Version(NamedTuple):
    """The place of a change: in the broker and, if it was captured from a database, in that one's log.

    `order` is the place of the key's last streamed change. A change that was not streamed has the place of
    its `snapshot`, which is empty if it has none. A row that `is_moved` came from another key just before
    `order`.

    `kept` stands for the fields that the change left as they were. `earlier` has the changes that last wrote
    some of those, newest first, each with the fields that were still left after it.
    """

    origin: Origin
    position: Position
    timestamp_ms: int | None
    is_delete: bool = False
    order: tuple[int, ...] = ()
    snapshot: tuple[int, ...] | None = None
    is_moved: bool = False
    sent_us: int | None = None
    kept: frozenset[int] = frozenset()
    earlier: tuple["Version", ...] = ()

    def supersedes(self, stored: "Version") -> bool:
        """Whether this change is not older. The same one is applied again, so a reset can fix a table."""
        if not (self._place() and (stored.order or stored.snapshot)):
            return self._follows_in_broker(stored)
        if self.restarts(stored):
            return True
        if self.snapshot:
            if not stored.snapshot:
                # A transaction that was open during a snapshot has a lower place, but commits later.
                is_later = self._lead_ms(stored) > _SNAPSHOT_LAG_MS and self.snapshot >= stored.order
                return is_later and not self._was_sent_before(stored)
            if self.snapshot == stored.snapshot:
                return self._follows_in_broker(stored)
            return self.snapshot > stored.snapshot and not self._precedes(stored)
        if self.order == stored.order:
            is_repeat = stored.snapshot is None and not self._precedes(stored)
            return not self.is_moved and (stored.is_moved or is_repeat)
        if self.order > stored.order and self._precedes(stored) and not stored.is_moved:
            # Read again, it may be from before a new snapshot, or before the log started again.
            return self._lead_ms(stored) >= 0 and self.order > (stored.snapshot or ())
        return self.order > stored.order

    def restarts(self, stored: "Version") -> bool:
        """Whether it was made later at a lower place, so that the database's log has started again."""
        theirs = stored._place() if self.snapshot or stored.snapshot is None else ()
        if not () < self._place() < theirs or self._was_sent_before(stored):
            return False
        may_lag = self.snapshot and self.origin.partition != stored.origin.partition
        return self._lead_ms(stored) > (_SNAPSHOT_LAG_MS if may_lag else 0)

    def outlives(self, truncate: "Version") -> bool:
        """A `truncate` that has a `snapshot` stands for all that this snapshot replaces."""
        if not truncate.snapshot or self.restarts(truncate):
            return self.supersedes(truncate) and not truncate.restarts(self)
        if self.snapshot:
            return self.snapshot >= truncate.snapshot and not truncate.restarts(self)
        return not self.order or self.order > truncate.order or self._lead_ms(truncate) > -_SNAPSHOT_LAG_MS

    def after(self, stored: "Version") -> "Version":
        """What is stored once this change has superseded another."""
        is_streamed = self.order and self.snapshot is None
        # A bare tombstone may be a repeat, and then the repeats that follow it must write the row again.
        if is_streamed or self.is_delete or not stored.order or self.restarts(stored):
            latest = self
        else:  # So that repeats of what was streamed before a snapshot are still known.
            latest = self._replace(order=stored.order, snapshot=self.snapshot or ())
        return _chained(latest, stored._history()) if self.kept else latest

    def under(self, stored: "Version") -> tuple[frozenset[int], "Version"]:
        """For a change that came late: the fields that no newer one has written, and what is then stored."""
        history = stored._history()
        at = next((n for n, each in enumerate(history) if self.supersedes(each)), len(history))
        return history[at - 1].kept - self.kept, _chained(history[0], [*history[1:at], self, *history[at:]])

    def ahead_of_move(self) -> "Version":
        """For an upsert that takes its kept fields from the old key's row, which may be out of date.

        A mark just below its order stands for those values, until the move or a newer change writes them.
        """
        below = (*self.order[:-1], self.order[-1] - 1, 1 << 62)
        return self._replace(earlier=(Version(self.origin, (), None, True, below, None, True),))

    def awaited_move(self) -> tuple[int, ...]:
        """The order of the move that the row is still ahead of, or ()."""
        marks = (each.order for each in self.earlier if each.is_delete and each.is_moved)
        return next(((*order[:-2], order[-2] + 1) for order in marks), ())

    def _history(self) -> list["Version"]:
        return [self._replace(earlier=()), *self.earlier]

    def _place(self) -> tuple[int, ...]:
        return self.order if self.snapshot is None else self.snapshot

    def _lead_ms(self, other: "Version") -> int:
        if self.timestamp_ms is None or other.timestamp_ms is None:
            return 0
        return self.timestamp_ms - other.timestamp_ms

    def _precedes(self, other: "Version") -> bool:
        return self.origin[:2] == other.origin[:2] and self.position < other.position

    def _was_sent_before(self, other: "Version") -> bool:
        """Without an id, a topic may have been recreated under another epoch."""
        return self._precedes(other) and bool(self.origin.log_id or self.origin.epoch == other.origin.epoch)

    def _follows_in_broker(self, stored: "Version") -> bool:
        ours, theirs = self.origin, stored.origin
        if ours.partition != theirs.partition:
            return self._lead_ms(stored) >= 0  # Positions in two partitions say nothing of each other.
        if not (ours.log_id and theirs.log_id):
            # Under another epoch the topic may have been recreated, and only the time can tell.
            is_later = ours.epoch != theirs.epoch and self._lead_ms(stored) > 0
            return is_later or self.position >= stored.position
        if ours.log_id == theirs.log_id:
            return self.position >= stored.position
        (topic, _, rewinds), (their_topic, _, their_rewinds) = (
            origin.log_id.partition("~") for origin in (ours, theirs)
        )
        if topic == their_topic and ours.ingest == theirs.ingest:
            return int(rewinds or 0) > int(their_rewinds or 0)
        # Within one ingest the topic was recreated. Two ingests read namesakes in two clusters.
        return ours.ingest == theirs.ingest or self._lead_ms(stored) >= 0


def _chained(latest: Version, older: Iterable[Version]) -> Version:
    kept, earlier = latest.kept, []
    for version in older:
        if not kept <= version.kept:
            kept &= version.kept
            earlier.append(version._replace(kept=kept))
    return latest._replace(earlier=tuple(earlier))
