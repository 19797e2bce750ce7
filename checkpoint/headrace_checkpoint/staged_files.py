"""Files on their way into a folder: `staged`, and then either `published` or `abandoned`.

Both flips start from `staged`, so only one wins. A published file is moved and never deleted, and an
abandoned one is deleted and never moved. Recovery can therefore run beside live pipelines: a wrong guess
that a pipeline is dead only makes it stage its files again.

A published file is `moving` from just before it may appear in the folder, where the user can remove it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from .database import Database
from .heartbeats import STALE_AFTER_S, Heartbeats, client_name

# A frozen pipeline can wake up and write a file that was deleted. Until then, its row gets it deleted again.
_REMEMBER_ABANDONED_S = 3600.0


class StagedFile(NamedTuple):
    """`target` is its path within the folder, once it is published."""

    name: str
    target: str
    state: Literal["staged", "published", "moving", "abandoned"]
    ingest: str
    owner: str
    age_s: float

    @property
    def is_expired(self) -> bool:
        return self.state == "abandoned" and self.age_s > _REMEMBER_ABANDONED_S


class StagedFiles:
    """Those of one folder. Only `publish` runs in the caller's transaction."""

    def __init__(self, database: Database, destination: str) -> None:
        self._database = database
        self._destination = destination

    def stage(self, targets: Mapping[str, str], *, ingest: str, owner: str) -> None:
        """Record files, by name, before a byte of them is written. `owner` is a `client_name`."""
        with self._database.transaction():
            self._database.run_many(
                "INSERT INTO headrace_staged_files VALUES (?, ?, ?, 'staged', ?, ?, {now})",
                ((self._destination, name, target, ingest, owner) for name, target in targets.items()),
            )

    def publish(self, names: Sequence[str]) -> bool:
        """False unless all were still staged; the caller must then roll back."""
        return self._flip(names, "published") == len(names)

    def abandon(self, names: Sequence[str]) -> None:
        """Those that are published stay so."""
        with self._database.transaction():
            self._flip(names, "abandoned")

    def abandon_orphans(self, files: Iterable[StagedFile]) -> bool:
        """Abandon those whose pipeline no fresh heartbeat vouches for, and say whether there were any."""
        old = [file for file in files if file.state == "staged" and file.age_s > STALE_AFTER_S]
        alive = {
            client_name(ingest, pipeline)
            for ingest in {file.ingest for file in old}
            for beat in Heartbeats(self._database).fresh(ingest)
            for pipeline in beat.pipelines
        }
        if orphans := [file.name for file in old if file.owner not in alive]:
            self.abandon(orphans)
        return bool(orphans)

    def begin_move(self, names: Sequence[str], *, owner: str) -> None:
        with self._database.transaction():
            self._database.run_many(
                """UPDATE headrace_staged_files SET state = 'moving', owner = ?, at = {now}
                WHERE destination = ? AND name = ? AND state = 'published'""",
                ((owner, self._destination, name) for name in sorted(names)),
            )

    def forget(self, names: Sequence[str]) -> None:
        """For files that have been moved or deleted, durably."""
        if names:
            with self._database.transaction():
                self._database.run_many(
                    "DELETE FROM headrace_staged_files WHERE destination = ? AND name = ?",
                    ((self._destination, name) for name in sorted(names)),
                )

    def read(self) -> list[StagedFile]:
        with self._database.transaction(read_only=True):
            rows = self._database.rows(
                """SELECT name, target, state, ingest, owner, {now} - at FROM headrace_staged_files
                WHERE destination = ? ORDER BY name""",
                (self._destination,),
            )
        return [StagedFile(*row) for row in rows]

    def _flip(self, names: Sequence[str], state: str) -> int:
        # In one order, so that a publish and a recovery cannot deadlock.
        return self._database.run_many(
            """UPDATE headrace_staged_files SET state = ?, at = {now}
            WHERE destination = ? AND name = ? AND state = 'staged'""",
            ((state, self._destination, name) for name in sorted(names)),
        )
