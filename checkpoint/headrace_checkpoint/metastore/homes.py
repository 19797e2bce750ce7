"""Whether a checkpoint is still in the database that it was made in, or in a copy of that."""

import json

from headrace_checkpoint.checkpoint import mint_epoch
from headrace_checkpoint.databases.base import Database

from .history import History

# In place of the facts, while a checkpoint is on its way to another metastore.
LEAVING = "leaving"


class Homes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def changes(self, ingest: str) -> set[str]:
        """The facts about its database that are not as they were. One that is unknown has not changed."""
        with self._database.transaction(read_only=True):
            return self._changes(ingest)

    def record(self, ingest: str) -> None:
        """Take this database as its home, if it has none yet or has only failed over."""
        with self._database.transaction():
            if self._changes(ingest) <= {"timeline"}:
                self._store(ingest)

    def has_one(self, ingest: str) -> bool:
        """Format 1 recorded none."""
        with self._database.transaction(read_only=True):
            return bool(self._stored(ingest))

    def adopt(self, ingest: str, *, leaving: str | None) -> bool:
        """Take a changed home as the right one. False if it has not changed, or another runner was quicker.

        `leaving` names a subscription that stays the original's. The checkpoint then gets a new epoch, and
        with that a subscription of its own.
        """
        with self._database.transaction():
            self._database.rows("SELECT 1 FROM headrace_ingests WHERE ingest = ? {lock}", (ingest,))
            if not self._changes(ingest):
                return False
            self._store(ingest)
            if leaving is not None:
                query = "UPDATE headrace_ingests SET epoch = ? WHERE ingest = ?"
                self._database.run(query, (mint_epoch(), ingest))
            # They are the original's.
            self._database.run("DELETE FROM headrace_heartbeats WHERE ingest = ?", (ingest,))
            History(self._database).record(ingest, "adopt", {"left": leaving})
            return True

    def adopt_destination(self, ingest: str) -> None:
        """Have the next start take the table or folder as it finds it."""
        with self._database.transaction():
            self._database.run("UPDATE headrace_positions SET moved_at = NULL WHERE ingest = ?", (ingest,))
            History(self._database).record(ingest, "adopt", {"destination": True})

    def _stored(self, ingest: str) -> dict[str, str]:
        rows = self._database.rows("SELECT home FROM headrace_ingests WHERE ingest = ?", (ingest,))
        return json.loads(rows[0][0]) if rows and rows[0][0] else {}

    def _changes(self, ingest: str) -> set[str]:
        then, now = self._stored(ingest), {**self._database.home(), LEAVING: ""}
        return {fact for fact in then.keys() & now.keys() if then[fact] != now[fact]}

    def _store(self, ingest: str) -> None:
        query = "UPDATE headrace_ingests SET home = ? WHERE ingest = ?"
        self._database.run(query, (json.dumps(self._database.home()), ingest))
