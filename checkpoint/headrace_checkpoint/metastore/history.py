"""What was done to a checkpoint other than publishing, and how the ingest last ended."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace_checkpoint.databases.base import Database

_END = "end"
_KEPT_ACTS = 10_000


class Act(NamedTuple):
    """`at` is in seconds since 1970, and `age_s` by the same clock."""

    at: float
    age_s: float
    act: str
    detail: Mapping[str, Any]


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, ingest: str, act: str, detail: Mapping[str, Any]) -> None:
        """Inside the caller's transaction. How the ingest ended before is no longer news."""
        self._database.run("DELETE FROM headrace_history WHERE ingest = ? AND act = ?", (ingest, _END))
        query = "INSERT INTO headrace_history (ingest, at, act, detail) VALUES (?, {now}, ?, ?)"
        self._database.run(query, (ingest, act, json.dumps(detail)))
        self._database.run(
            """DELETE FROM headrace_history WHERE ingest = ? AND id <= (
                SELECT id FROM headrace_history WHERE ingest = ? ORDER BY id DESC LIMIT 1 OFFSET ?)""",
            (ingest, ingest, _KEPT_ACTS),
        )

    def note_end(self, ingest: str, figures: Mapping[str, Any]) -> None:
        """Only the last is kept, so a runner that fails over and over fills nothing."""
        with self._database.transaction():
            self.record(ingest, _END, figures)

    def last_end(self, ingest: str) -> Act | None:
        return next(iter(self._read(ingest, "=", 1)), None)

    def acts(self, ingest: str, most: int) -> list[Act]:
        """The latest ones, oldest first."""
        return self._read(ingest, "<>", most)[::-1]

    def details(self, act: str, ingest: str | None = None) -> list[Mapping[str, Any]]:
        """Those of the latest acts of one kind, of one ingest or of all, newest first."""
        query = """SELECT detail FROM headrace_history WHERE act = ? AND ingest = coalesce(?, ingest)
            ORDER BY id DESC LIMIT ?"""
        with self._database.transaction(read_only=True):
            return [json.loads(text) for (text,) in self._database.rows(query, (act, ingest, _KEPT_ACTS))]

    def _read(self, ingest: str, comparison: str, most: int) -> list[Act]:
        query = f"""SELECT at, {{now}} - at, act, detail FROM headrace_history
            WHERE ingest = ? AND act {comparison} ? ORDER BY id DESC LIMIT ?"""
        with self._database.transaction(read_only=True):
            rows = self._database.rows(query, (ingest, _END, most))
        return [Act(at, age_s, act, json.loads(detail)) for at, age_s, act, detail in rows]


def last_reset_at(database: Database, ingest: str) -> float:
    """In seconds since 1970, or 0 if nobody has reset it. Runs in the caller's transaction."""
    query = "SELECT coalesce(max(at), 0) FROM headrace_history WHERE ingest = ? AND act = 'reset'"
    return float(database.rows(query, (ingest,))[0][0])
