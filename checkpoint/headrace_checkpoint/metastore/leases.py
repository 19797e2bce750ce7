"""Who compacts a destination. A lease only saves work: two compactions at once must do no harm."""

from headrace_checkpoint.databases.base import Database

from .heartbeats import STALE_AFTER_S


class CompactionLease:
    """It lapses unless it is taken again within `STALE_AFTER_S`."""

    def __init__(self, database: Database, destination: str, owner: str) -> None:
        self._database, self._destination, self._owner = database, destination, owner

    def take(self) -> bool:
        """False if someone else holds it."""
        query = """INSERT INTO headrace_schemas (destination, definition, compactor, compacting_at)
            VALUES (?, '', ?, {now}) ON CONFLICT (destination) DO UPDATE
            SET compactor = excluded.compactor, compacting_at = excluded.compacting_at
            WHERE coalesce(headrace_schemas.compactor, excluded.compactor) = excluded.compactor
                OR abs({now} - headrace_schemas.compacting_at) > ?"""
        with self._database.transaction():
            return bool(self._database.run(query, (self._destination, self._owner, STALE_AFTER_S)))

    def release(self) -> None:
        query = "UPDATE headrace_schemas SET compactor = NULL WHERE destination = ? AND compactor = ?"
        with self._database.transaction():
            self._database.run(query, (self._destination, self._owner))
