"""Notices that a replicated database's log has started again, so that its places no longer order changes.

That happens when the database is recreated or restored. A change then has a lower place than one that was
committed before it. Only a reset accepts that, and from then on the time of the commit decides.
"""

from collections.abc import Sequence

from headrace.contracts import SourceChanged
from headrace.schema.keys import KeyedChange
from headrace_checkpoint import Checkpoint, Database, Position, format_position
from headrace_checkpoint.metastore.history import last_reset_at
from headrace_checkpoint.metastore.key_versions import KeyVersions, Reached
from headrace_checkpoint.versions import Origin, Version

# Two transactions can take their commit times in one order, and their places in the other.
_RACE_MS = 1000
_NOTHING = Reached()


class SourceLog:
    """For one transaction."""

    def __init__(self, database: Database, versions: KeyVersions, checkpoint: Checkpoint) -> None:
        self._database = database
        self._versions = versions
        self._checkpoint = checkpoint
        self._reached: dict[Origin, Reached] = {}
        self._reset_at_ms: float | None = None
        # The numbers of the tombstones that only echo the record before them.
        self.echoes: set[int] = set()

    def follow(self, items: Sequence[KeyedChange]) -> None:
        """Compare changes with those before them, whatever their keys."""
        known = dict(self._versions.reached)
        last: dict[Origin, tuple[Version, tuple[int, ...]]] = {}
        for number, _, _, version, _, event in items:
            if event is None:
                continue
            origin = version.origin
            committed, time_ms, position = then = known.get(origin, _NOTHING)
            if event.is_tombstone and _is_next(version.position, position):
                self.echoes.add(number)
            if event.has_deletes and version.position > position:
                position = version.position
            if event.time_ms is not None and (event.committed or version.snapshot):
                last[origin] = version, (top := max(event.order, event.committed))
                has_restarted = top < committed and self._is_behind(version, top, origin, then)
                if event.committed and not event.is_snapshot:
                    committed = event.committed if has_restarted else max(event.committed, committed)
                    time_ms = event.time_ms if has_restarted else max(event.time_ms, time_ms)
            if (committed, time_ms, position) != then:
                known[origin] = self._reached[origin] = Reached(committed, time_ms, position)
        for version, top in last.values():
            for origin, then in known.items():
                if origin.log_id == version.origin.log_id:
                    self._is_behind(version, top, origin, then)

    def compare(self, version: Version, stored: Version) -> None:
        if version.restarts(stored):
            self._stop(version, stored.origin, stored.timestamp_ms or 0)

    def has_streamed_before(self, snapshot: tuple[int, ...]) -> bool:
        """What is streamed after a first snapshot follows only commits from after it."""
        known = self._versions.reached | self._reached
        return any(() < each.committed < snapshot for each in known.values())

    def store(self) -> None:
        for origin in sorted(self._reached):
            self._versions.reach(origin, self._reached[origin])

    def _is_behind(self, version: Version, top: tuple[int, ...], origin: Origin, then: Reached) -> bool:
        if is_behind := top < then.committed and (version.timestamp_ms or 0) > then.time_ms + _RACE_MS:
            self._stop(version, origin, then.time_ms)
        return is_behind

    def _stop(self, version: Version, earlier: Origin, earlier_ms: int) -> None:
        """Unless there has been a reset since the earlier change."""
        origin = version.origin
        if origin.ingest == earlier.ingest and origin.epoch != earlier.epoch:
            return
        if self._reset_at_ms is None:
            self._reset_at_ms = 1000 * last_reset_at(self._database, origin.ingest)
        if earlier_ms < self._reset_at_ms:
            return
        position = self._checkpoint.position(origin.partition)
        raise SourceChanged(
            f"the change at {format_position(version.position)} of {origin.partition} has a lower LSN than "
            "one that was committed before it, so the source database's log has started again: it was "
            "recreated or restored. Rows that it no longer has would stay here, so it is best replicated "
            "into new tables under a new name.",
            partition=origin.partition,
            resume=format_position(position) if position else "earliest",
        )


def _is_next(position: Position, earlier: Position) -> bool:
    """After a gap, compaction may have left only the tombstone. Positions of several parts show none."""
    return bool(earlier) and (len(position) > 1 or position[0] - 1 == earlier[0])
