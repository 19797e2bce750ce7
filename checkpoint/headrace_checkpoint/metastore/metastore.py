"""The metastore: the only judge of what has been published."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from headrace_checkpoint.checkpoint import Checkpoint, CheckpointDelta, Conflict, Mark, mint_epoch
from headrace_checkpoint.databases.base import ANY_CLIENT, Database
from headrace_checkpoint.databases.opening import open_database
from headrace_checkpoint.errors import CheckpointGone, ConfigError
from headrace_checkpoint.positions import Position, format_position
from headrace_checkpoint.sequences import Sequences

from . import layout
from .dead_letters import DeadLetters
from .decisions import Decisions
from .deltas import apply_delta, read_checkpoint, set_mark, skip_to, store_sequences
from .heartbeats import Heartbeats
from .history import History
from .homes import Homes


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredIngest:
    """An ingest, as a destination knows it.

    `id` is minted with its checkpoint, and survives a reset, a rename and a move to another metastore.
    `metastore` is a label that is safe to print. `identity` is that of its source, with the destination's
    label under "destination". `topics` maps its topics to their ids.
    """

    ingest: str
    id: str
    metastore: str
    identity: Mapping[str, str]
    topics: Mapping[str, str]


class _Refused(Exception):
    """Unwinds a transaction whose delta does not apply."""


class Metastore:
    """Synchronous, and for one thread at a time. Any method may raise `Unavailable`."""

    def __init__(self, url: str | Database, *, client: str = ANY_CLIENT, read_only: bool = False) -> None:
        self.client = client
        self.database: Database = open_database(url, client=client) if isinstance(url, str) else url
        self.database.read_only = read_only
        self.dead_letters = DeadLetters(self.database)
        self.decisions = Decisions(self.database)
        self.heartbeats = Heartbeats(self.database)
        self.history = History(self.database)
        self.homes = Homes(self.database)

    def install(self) -> None:
        layout.install(self.database)

    def close(self) -> None:
        self.database.close()

    def is_installed(self) -> bool:
        """Creates nothing, not even a SQLite file."""
        if not self.database.exists():
            return False
        with self.database.transaction(read_only=True):
            return layout.stored_version(self.database) is not None

    def check_usable(self) -> None:
        """Raise `ConfigError` if it is neither installed nor could be. Changes nothing."""
        is_installed = self.is_installed()
        with self.database.transaction(read_only=True):
            if is_installed:
                layout.check_migratable(self.database)
            else:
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

    def writers(self) -> list[StoredIngest]:
        """Every ingest that has a checkpoint here."""
        if not self.is_installed():
            return []
        with self.database.transaction(read_only=True):
            rows = self.database.rows("SELECT ingest, id, identity, topics FROM headrace_ingests ORDER BY 1")
        return [
            StoredIngest(
                ingest=ingest,
                id=minted,
                metastore=self.database.label,
                identity=json.loads(identity),
                topics=json.loads(topics),
            )
            for ingest, minted, identity, topics in rows
        ]

    def create(
        self,
        ingest: str,
        *,
        identity: Mapping[str, str],
        topics: Mapping[str, str],
        positions: Mapping[str, Position],
        start: str | None = None,
    ) -> None:
        """Create the checkpoint unless it exists: of several runners that start at once, one wins."""
        with self.database.transaction():
            facts = map(json.dumps, (identity, topics, self.database.home()))
            if self.database.run(
                """INSERT INTO headrace_ingests (ingest, id, epoch, started_from, identity, topics, home)
                VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
                (ingest, layout.mint_id(), mint_epoch(), start, *facts),
            ):
                self._seed(ingest, positions)
                self.history.record(ingest, "create", {"positions": dict(positions)})

    def started_from(self, ingest: str) -> str | None:
        """The `start` that the checkpoint was created with. Format 1 did not keep it."""
        with self.database.transaction(read_only=True):
            rows = self.database.rows("SELECT started_from FROM headrace_ingests WHERE ingest = ?", (ingest,))
        return rows[0][0] if rows else None

    def note_transform(self, ingest: str, *, has_one: bool) -> None:
        """For its dead letters, which must not be replayed without one."""
        with self.database.transaction():
            query = """UPDATE headrace_ingests SET has_transform = ?
                WHERE ingest = ? AND coalesce(has_transform, -1) <> ?"""
            self.database.run(query, (int(has_one), ingest, int(has_one)))

    def add_topics(self, ingest: str, topics: Mapping[str, str], positions: Mapping[str, Position]) -> None:
        """Note topics, or their ids, that were not known before. Stored positions stay as they are."""
        with self.database.transaction():
            known = self._lock(ingest).topics
            merged = {**known, **{topic: known.get(topic) or given for topic, given in topics.items()}}
            query = "UPDATE headrace_ingests SET topics = ? WHERE ingest = ?"
            self.database.run(query, (json.dumps(merged), ingest))
            self._seed(ingest, positions)

    def relabel(self, ingest: str, destination: str) -> None:
        """Note that the ingest's destination is spelled in another way now."""
        identity = {**(self.identity(ingest) or {}), "destination": destination}
        with self.database.transaction():
            query = "UPDATE headrace_ingests SET identity = ? WHERE ingest = ?"
            self.database.run(query, (json.dumps(identity), ingest))

    def set_baseline(
        self,
        ingest: str,
        epoch: str,
        partition: str,
        mark: Mark,
        through: Position,
        absent: Sequences,
        *,
        is_renewal: bool = False,
    ) -> None:
        """Give a partition its first mark, or one after a skip, and cover the positions that never had a
        record to read. A renewal only replaces a mark that is still there.
        """
        with self.database.transaction():
            stored = self._lock(ingest)
            is_marked = partition in stored.marks and mark.position <= stored.marks[partition].position
            if stored.epoch != epoch or is_marked != is_renewal:
                return
            if through > stored.position(partition):
                skip_to(self.database, ingest, partition, through)
            if absent:
                published = stored.sequences.get(partition, Sequences())
                store_sequences(self.database, ingest, partition, published | absent)
            set_mark(self.database, ingest, partition, mark)

    def load(self, ingest: str) -> Checkpoint:
        """Raises `CheckpointGone` if there is none."""
        with self.database.transaction(read_only=True):
            return self._read(ingest)

    def published(self, ingest: str) -> dict[str, tuple[float, float]]:
        """Per partition, when it last moved, in seconds since 1970, and how long ago that is."""
        query = """SELECT part, moved_at, {now} - moved_at FROM headrace_positions
            WHERE ingest = ? AND moved_at IS NOT NULL"""
        with self.database.transaction(read_only=True):
            return {partition: (at, age_s) for partition, at, age_s in self.database.rows(query, (ingest,))}

    @contextmanager
    def publishing(self, ingest: str, delta: CheckpointDelta) -> Iterator[None]:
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

    def refuse_early(self, ingest: str, delta: CheckpointDelta) -> None:
        """Inside `publishing`: give up now, with `Conflict`, if the delta is bound to be refused."""
        if not self._read(ingest).accepts(delta):
            raise _Refused

    def skip_loss(self, ingest: str, seen: Checkpoint, partition: str, to: Position, cause: str) -> bool:
        """Move a partition forward over lost records, and record it. Pipelines go on as after a publish.

        False, with nothing changed, if that is done already, or what was `seen` has been reset or restored.
        """
        with self.database.transaction():
            stored = self._lock(ingest)
            at = stored.position(partition)
            if not stored.continues(seen) or at > to or (at == to and partition not in stored.marks):
                return False
            if at == to != seen.position(partition):
                return False
            skip_to(self.database, ingest, partition, to)
            move = {partition: {"from": at, "to": to}}
            self.history.record(ingest, "loss", {"partitions": move, "cause": cause})
            return True

    def reset(
        self,
        ingest: str,
        positions: Mapping[str, Position],
        *,
        topics: Mapping[str, str],
        skipping: Collection[str] = (),
        truncating: Mapping[str, Position] | None = None,
        forgetting: Mapping[str, Collection[str]] | None = None,
        loss: str | None = None,
        epoch: str | None = None,
    ) -> Checkpoint:
        """Move these partitions, in either direction, and record it. The new epoch fences every pipeline.

        For those among `skipping`, whatever is published beyond the new position stays published. The logs
        of those in `truncating` were rewound to the position given there, so what is published up to it stays
        published. `forgetting` has the topics to take out of the checkpoint, with their partitions. With a
        `loss`, the history has it as that and not as someone's act. Given an `epoch`, it raises `Conflict`
        unless that is still the checkpoint's.
        """
        with self.database.transaction():
            before = self._lock(ingest)
            if epoch not in (None, before.epoch):
                raise Conflict(before)
            truncating, forgetting = truncating or {}, forgetting or {}
            kept = {topic: then for topic, then in before.topics.items() if topic not in forgetting}
            gone = [partition for partitions in forgetting.values() for partition in partitions]
            cuts = {
                **before.truncations,
                **{part: [*before.truncations.get(part, ()), at] for part, at in truncating.items()},
            }
            positions = {
                **positions,
                **{part: max(positions[part], before.position(part)) for part in skipping},
            }
            query = "UPDATE headrace_ingests SET epoch = ?, topics = ?, truncations = ? WHERE ingest = ?"
            facts = map(json.dumps, ({**kept, **topics}, cuts))
            self.database.run(query, (mint_epoch(), *facts, ingest))
            forgotten = [partition for partition in positions if partition not in skipping]
            for table, partitions in (("headrace_positions", positions), ("headrace_sequences", forgotten)):
                query = f"DELETE FROM {table} WHERE ingest = ? AND part = ?"
                self.database.run_many(query, ((ingest, partition) for partition in (*partitions, *gone)))
            self._seed(ingest, positions)
            for part in skipping:
                if part in before.marks and positions[part] > before.position(part):
                    set_mark(self.database, ingest, part, before.marks[part])
            for part, at in truncating.items():
                if at and part in before.sequences and positions[part] == before.position(part):
                    store_sequences(self.database, ingest, part, before.sequences[part].through(at[0]))
            moves = {part: {"from": before.position(part), "to": to} for part, to in positions.items()}
            moves |= {part: {"from": before.position(part), "to": ()} for part in gone}
            detail = {"partitions": moves, **({"cause": loss} if loss else {})}
            self.history.record(ingest, "loss" if loss else "reset", detail)
            return self._read(ingest)

    def delete(self, ingest: str) -> None:
        """Remove the checkpoint, and record it. Dead letters stay, since they may be the only copy."""
        with self.database.transaction():
            before = self._lock(ingest)
            [(minted,)] = self.database.rows("SELECT id FROM headrace_ingests WHERE ingest = ?", (ingest,))
            for table in (
                "headrace_ingests",
                "headrace_positions",
                "headrace_sequences",
                "headrace_decisions",
            ):
                self.database.run(f"DELETE FROM {table} WHERE ingest = ?", (ingest,))
            self.history.record(ingest, "delete", {"positions": dict(before.positions), "id": minted})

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
