"""The metastore: the only judge of what has been published."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from . import layout
from .checkpoint import Checkpoint, Conflict, Delta, mint_epoch
from .database import ANY_CLIENT, Database, open_database
from .dead_letters import DeadLetters
from .decisions import Decisions
from .deltas import apply_delta, read_checkpoint
from .errors import CheckpointGone, ConfigError
from .heartbeats import Heartbeats
from .history import History
from .positions import Position, format_position


class _Refused(Exception):
    """Unwinds a transaction whose delta does not apply."""


class Metastore:
    """Synchronous, and for one thread at a time. Any method may raise `Unavailable`."""

    def __init__(self, url: str, *, client: str = ANY_CLIENT, read_only: bool = False) -> None:
        self.client = client
        self.database: Database = open_database(url, client=client)
        self.database.read_only = read_only
        self.dead_letters = DeadLetters(self.database)
        self.decisions = Decisions(self.database)
        self.heartbeats = Heartbeats(self.database)
        self.history = History(self.database)

    def install(self) -> None:
        layout.install(self.database)

    def close(self) -> None:
        self.database.close()

    def is_installed(self) -> bool:
        """Creates nothing, not even a SQLite file."""
        if not self.database.exists():
            return False
        with self.database.transaction(read_only=True):
            return layout.is_installed(self.database)

    def check_usable(self) -> None:
        """Raise `ConfigError` if it is neither installed nor could be. Changes nothing."""
        if not self.is_installed():
            with self.database.transaction(read_only=True):
                self.database.check_creatable()

    def ingests(self) -> list[str]:
        """The names that have a checkpoint."""
        if not self.is_installed():
            return []
        with self.database.transaction(read_only=True):
            return [name for (name,) in self.database.rows("SELECT ingest FROM headrace_ingests ORDER BY 1")]

    def require(self, ingest: str) -> None:
        if ingest not in (known := self.ingests()):
            others = f"It has {', '.join(map(repr, known))}." if known else "It has none; check the URL."
            raise ConfigError(f"{self.database.label} has no ingest named {ingest!r}. {others}")

    def identity(self, ingest: str) -> dict[str, str] | None:
        """What the ingest was created for, or None if there is no such ingest."""
        with self.database.transaction(read_only=True):
            rows = self.database.rows("SELECT identity FROM headrace_ingests WHERE ingest = ?", (ingest,))
        return json.loads(rows[0][0]) if rows else None

    def create(
        self,
        ingest: str,
        *,
        identity: Mapping[str, str],
        topics: Mapping[str, str],
        positions: Mapping[str, Position],
    ) -> None:
        """Create the checkpoint unless it exists: of several runners that start at once, one wins."""
        with self.database.transaction():
            row = (ingest, mint_epoch(), json.dumps(identity), json.dumps(topics))
            if self.database.run(
                "INSERT INTO headrace_ingests VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", row
            ):
                self._seed(ingest, positions)
                self.history.record(ingest, "create", {"positions": dict(positions)})

    def add_topics(self, ingest: str, topics: Mapping[str, str], positions: Mapping[str, Position]) -> None:
        """Note topics, or their ids, that were not known before. Stored positions stay as they are."""
        with self.database.transaction():
            known = self._lock(ingest).topics
            merged = {**known, **{topic: known.get(topic) or given for topic, given in topics.items()}}
            query = "UPDATE headrace_ingests SET topics = ? WHERE ingest = ?"
            self.database.run(query, (json.dumps(merged), ingest))
            self._seed(ingest, positions)

    def load(self, ingest: str) -> Checkpoint:
        """Raises `CheckpointGone` if there is none."""
        with self.database.transaction(read_only=True):
            return self._read(ingest)

    def published(self, ingest: str) -> dict[str, tuple[float, float]]:
        """Per partition, when it last moved, in seconds since 1970, and how long ago that is."""
        query = """SELECT part, published_at, {now} - published_at FROM headrace_positions
            WHERE ingest = ? AND published_at IS NOT NULL"""
        with self.database.transaction(read_only=True):
            return {partition: (at, age_s) for partition, at, age_s in self.database.rows(query, (ingest,))}

    @contextmanager
    def publishing(self, ingest: str, delta: Delta) -> Iterator[None]:
        """A transaction that durably commits the body's writes together with `delta`: both or neither.

        Raises `Conflict`, with nothing changed, unless the stored checkpoint accepts the delta. After
        `Unavailable` the outcome is unknown; publishing the same delta again settles it.
        """
        try:
            with self.database.transaction():
                yield
                # Last, so that the checkpoint's rows are locked for as short a time as can be.
                if not apply_delta(self.database, ingest, delta):
                    raise _Refused
        except _Refused:
            raise Conflict(self.load(ingest)) from None

    def refuse_early(self, ingest: str, delta: Delta) -> None:
        """Inside `publishing`: give up now, with `Conflict`, if the delta is bound to be refused."""
        if not self._read(ingest).accepts(delta):
            raise _Refused

    def reset(
        self,
        ingest: str,
        positions: Mapping[str, Position],
        *,
        topics: Mapping[str, str],
        skipping: Collection[str] = (),
    ) -> Checkpoint:
        """Move these partitions, in either direction, and record it. The new epoch fences every pipeline.

        For those among `skipping`, whatever is published beyond the new position stays published.
        """
        with self.database.transaction():
            before = self._lock(ingest)
            positions = {
                **positions,
                **{part: max(positions[part], before.position(part)) for part in skipping},
            }
            query = "UPDATE headrace_ingests SET epoch = ?, topics = ? WHERE ingest = ?"
            self.database.run(query, (mint_epoch(), json.dumps({**before.topics, **topics}), ingest))
            forgotten = [partition for partition in positions if partition not in skipping]
            for table, partitions in (("headrace_positions", positions), ("headrace_sequences", forgotten)):
                query = f"DELETE FROM {table} WHERE ingest = ? AND part = ?"
                self.database.run_many(query, ((ingest, partition) for partition in partitions))
            self._seed(ingest, positions)
            moves = {part: {"from": before.position(part), "to": to} for part, to in positions.items()}
            self.history.record(ingest, "reset", {"partitions": moves})
            return self._read(ingest)

    def delete(self, ingest: str) -> None:
        """Remove the checkpoint, and record it. Dead letters stay, since they may be the only copy."""
        with self.database.transaction():
            before = self._lock(ingest)
            for table in (
                "headrace_ingests",
                "headrace_positions",
                "headrace_sequences",
                "headrace_decisions",
            ):
                self.database.run(f"DELETE FROM {table} WHERE ingest = ?", (ingest,))
            self.history.record(ingest, "delete", {"positions": dict(before.positions)})

    def _read(self, ingest: str) -> Checkpoint:
        if (checkpoint := read_checkpoint(self.database, ingest)) is None:
            raise CheckpointGone.of(ingest)
        return checkpoint

    def _lock(self, ingest: str) -> Checkpoint:
        """Wait for the publishes in flight, and keep new ones out until this transaction ends."""
        self.database.rows("SELECT 1 FROM headrace_ingests WHERE ingest = ? {lock}", (ingest,))
        return self._read(ingest)

    def _seed(self, ingest: str, positions: Mapping[str, Position]) -> None:
        self.database.run_many(
            "INSERT INTO headrace_positions (ingest, part, position) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            ((ingest, partition, format_position(at)) for partition, at in sorted(positions.items())),
        )
