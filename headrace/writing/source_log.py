"""Notices that a replicated database's log has started again, so that its places no longer order changes.

That happens when the database is recreated or restored. A change then has a lower place than one that was
committed before it. Only a reset accepts that, and from then on the time of the commit decides.
"""

from collections.abc import Sequence

from headrace.contracts import SourceChanged
from headrace.schema.keys import KeyedChange
from headrace_checkpoint import Checkpoint, Database, format_position
from headrace_checkpoint.metastore.history import last_reset_at
from headrace_checkpoint.metastore.key_versions import KeyVersions, Reached
from headrace_checkpoint.versions import Origin, Version

# Two transactions can take their commit times in one order, and their places in the other.
_RACE_MS = 1000


class SourceLog:
    """For one transaction."""

    def __init__(self, database: Database, versions: KeyVersions, checkpoint: Checkpoint) -> None:
        self._database = database
        self._versions = versions
        self._checkpoint = checkpoint
        self._reached: dict[Origin, Reached] = {}
        self._reset_at_ms: float | None = None

    def follow(self, items: Sequence[KeyedChange]) -> None:
        """Compare changes with those before them, whatever their keys."""
        known = dict(self._versions.reached)
        last: dict[Origin, tuple[Version, tuple[int, ...]]] = {}
        for _, _, _, version, _, event in items:
            if event is None or event.time_ms is None or not (event.committed or version.snapshot):
                continue
            last[version.origin] = version, (top := max(event.order, event.committed))
            then = known.get(version.origin)
            has_restarted = then is not None and self._is_behind(version, top, version.origin, then)
            if event.committed and not event.is_snapshot:
                now = Reached(event.committed, event.time_ms)
                if then is not None and not has_restarted:
                    now = Reached(max(now.committed, then.committed), max(now.time_ms, then.time_ms))
                known[version.origin] = self._reached[version.origin] = now
        for version, top in last.values():
            for origin, then in known.items():
                if origin.log_id == version.origin.log_id:
                    self._is_behind(version, top, origin, then)

    def compare(self, version: Version, stored: Version) -> None:
        if version.restarts(stored):
            self._stop(version, stored.origin, stored.timestamp_ms or 0)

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
