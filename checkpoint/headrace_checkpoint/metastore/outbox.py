"""The outbox: a row for each stage on its way into a store that has no part in the metastore's transactions.

A stage is `staged`, and then either `published` or `abandoned`. Both flips start from `staged`, so only one
wins. A published stage is committed and never discarded, and an abandoned one is discarded and never
committed. Recovery can therefore run beside live pipelines: a wrong guess that a pipeline is dead only makes
it stage its changes again.

A published stage is `committing` from just before readers may see it.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from headrace_checkpoint.databases.base import Database

from .heartbeats import STALE_AFTER_S, Heartbeats, client_name

# A frozen pipeline can wake up and write a stage that was discarded. Its row gets it discarded again.
_REMEMBER_ABANDONED_S = 3600.0
_OF_STAGE = "WHERE destination = ? AND name = ?"


class OutboxRow(NamedTuple):
    """It has a `manifest`, in JSON, and a `number` once it is published."""

    name: str
    manifest: str
    number: int
    state: Literal["staged", "published", "committing", "abandoned"]
    ingest: str
    owner: str
    age_s: float

    @property
    def is_expired(self) -> bool:
        return self.state == "abandoned" and self.age_s > _REMEMBER_ABANDONED_S


class Uncommitted(NamedTuple):
    """An ingest's stages that are published, and that readers may not see yet. `age_s` is the oldest's."""

    stages: int
    age_s: float


def uncommitted(database: Database, ingest: str) -> Uncommitted:
    query = """SELECT count(*), coalesce({now} - min(coalesce(published_at, at)), 0)
        FROM headrace_staged_files WHERE ingest = ? AND state IN ('published', 'committing')"""
    with database.transaction(read_only=True):
        [(stages, age_s)] = database.rows(query, (ingest,))
    return Uncommitted(stages, max(float(age_s), 0.0))


class Outbox:
    """The stages of one destination. Only `publish` and `published` run in the caller's transaction."""

    def __init__(self, database: Database, destination: str) -> None:
        self._database = database
        self._destination = destination

    def record(self, name: str, *, ingest: str, owner: str) -> None:
        """Record a stage before a byte of it is written. `owner` is a `client_name`."""
        self._run(
            """INSERT INTO headrace_staged_files (target, state, ingest, owner, at, destination, name)
            VALUES ('', 'staged', ?, ?, {now}, ?, ?)""",
            (ingest, owner),
            [name],
        )

    def publish(self, name: str, manifest: str) -> bool:
        """Give it the next number. False unless it was still staged; the caller must then roll back."""
        # The counter stays locked until the commit, so stages become published in the order of their numbers.
        [(number,)] = self._database.rows(
            """INSERT INTO headrace_schemas (destination, definition, stages) VALUES (?, '', 1)
            ON CONFLICT (destination) DO UPDATE SET stages = coalesce(headrace_schemas.stages, 0) + 1
            RETURNING stages""",
            (self._destination,),
        )
        query = f"""UPDATE headrace_staged_files SET state = 'published', target = ?, number = ?,
            at = {{now}}, published_at = {{now}} {_OF_STAGE} AND state = 'staged'"""
        return bool(self._database.run(query, (manifest, number, self._destination, name)))

    def abandon(self, names: Sequence[str]) -> None:
        """Those that are published stay so."""
        query = f"UPDATE headrace_staged_files SET state = 'abandoned', at = {{now}} {_OF_STAGE}"
        self._run(f"{query} AND state = 'staged'", (), names)

    def orphans(self, rows: Iterable[OutboxRow]) -> list[str]:
        """The names of the stages whose pipeline no fresh heartbeat lists."""
        old = [row for row in rows if row.state == "staged" and row.age_s > STALE_AFTER_S]
        alive = {
            client_name(ingest, pipeline)
            for ingest in {row.ingest for row in old}
            for beat in Heartbeats(self._database).fresh(ingest)
            for pipeline in beat.pipelines
        }
        return [row.name for row in old if row.owner not in alive]

    def begin_commit(self, row: OutboxRow, *, owner: str) -> bool:
        """False if another pipeline has taken it since `row` was read."""
        query = """UPDATE headrace_staged_files SET state = 'committing', owner = ?, at = {now}
            WHERE state = ? AND owner = ? AND destination = ? AND name = ?"""
        return bool(self._run(query, (owner, row.state, row.owner), [row.name]))

    def undo_begin_commit(self, name: str, *, owner: str) -> None:
        """Unless another pipeline has taken it meanwhile."""
        query = """UPDATE headrace_staged_files SET state = 'published'
            WHERE state = 'committing' AND owner = ? AND destination = ? AND name = ?"""
        self._run(query, (owner,), [name])

    def forget(self, names: Sequence[str]) -> None:
        """For stages that have been committed or discarded, durably."""
        self._run(f"DELETE FROM headrace_staged_files {_OF_STAGE}", (), names)

    def read(self) -> list[OutboxRow]:
        """By number."""
        query = """SELECT name, target, coalesce(number, 0), state, ingest, owner, abs({now} - at)
            FROM headrace_staged_files WHERE destination = ? ORDER BY 3"""
        with self._database.transaction(read_only=True):
            return [OutboxRow(*row) for row in self._database.rows(query, (self._destination,))]

    def published(self) -> dict[str, Any]:
        """The manifests of the stages that are published and not known to be committed, by their names."""
        query = "SELECT name, target FROM headrace_staged_files WHERE destination = ? AND number IS NOT NULL"
        return {name: json.loads(text) for name, text in self._database.rows(query, (self._destination,))}

    def numbers(self) -> tuple[int, int]:
        """The number up to which all stages are known to be committed, and that of the last one published."""
        with self._database.transaction(read_only=True):
            query = "SELECT coalesce(max(stages), 0) FROM headrace_schemas WHERE destination = ?"
            [(last,)] = self._database.rows(query, (self._destination,))
            query = "SELECT min(number) FROM headrace_staged_files WHERE destination = ?"
            [(lowest,)] = self._database.rows(query, (self._destination,))
        return last if lowest is None else lowest - 1, last

    def count_from(self, number: int, *, instead_of: int) -> None:
        """Go on from the last stage that an adopted store holds, unless the count has moved meanwhile."""
        with self._database.transaction():
            self._database.run(
                """INSERT INTO headrace_schemas (destination, definition, stages) VALUES (?, '', ?)
                ON CONFLICT (destination) DO UPDATE SET stages = excluded.stages
                WHERE coalesce(headrace_schemas.stages, 0) = ?""",
                (self._destination, number, instead_of),
            )

    def _run(self, query: str, values: Sequence[object], names: Sequence[str]) -> int:
        if not names:
            return 0
        with self._database.transaction():
            # In one order, so that two recoveries cannot deadlock.
            return self._database.run_many(query, ((*values, self._destination, n) for n in sorted(names)))
