"""What a publish needs from either kind of sink: prepare outside the transaction, then write inside it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from headrace.contracts import Changes, Chunk, Sink, TransactionalSink
from headrace.contracts.columns import Schema
from headrace.formats import Decoder
from headrace.schema.builder import RowBuilder
from headrace.schema.keys import KeyedBatch, KeyReader
from headrace.schema.records import Records
from headrace.schema.store import SchemaCopy
from headrace.schema.untyped import decode_records
from headrace_checkpoint import Checkpoint, CheckpointDelta, DeadLetter, Metastore
from headrace_checkpoint.metastore.key_versions import KeyVersions, has_text_keys

from .keyed import Judge, likely_versions
from .source_log import SourceLog


@dataclass(frozen=True, slots=True, kw_only=True)
class Written:
    """What became of a batch's records. `skipped` counts those that rightly gave no row.

    `tombstones` counts the records that say that a key is deleted; those that gave no row are skipped too.
    `trimmed` counts the held records that were left out because another pipeline had published them.
    """

    rows: int
    skipped: int = 0
    tombstones: int = 0
    trimmed: int = 0
    dead_letters: Sequence[DeadLetter] = ()


class Preview(NamedTuple):
    """What publishing some records would do: the schema before and after, and their dead letters."""

    before: Schema
    after: Schema
    dead_letters: Sequence[DeadLetter]


class BufferLost(Exception):
    """What the pipeline holds can no longer be published as it is, and must be read again."""


class SinkWriter(ABC):
    """Drives one open sink, on its pipeline's thread."""

    sink: Sink
    # For how long it holds records, to publish many batches as one. At 0, `hold` is never called.
    hold_s: float = 0

    def __init__(self, ingest: str, metastore: Metastore, decoder: Decoder) -> None:
        self._ingest = str(ingest)  # Plain text, also where it names a route.
        self._metastore = metastore
        self._decoder = decoder
        store = self.sink.schema_store
        self._builder = RowBuilder(decoder, store, self.sink.encoding) if store else None
        self._key_reader: KeyReader | None = None
        # The keys of what was last decoded, for a keyed sink.
        self._keyed: KeyedBatch | None = None

    @property
    def decoder(self) -> Decoder:
        return self._decoder

    def decode(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Changes:
        """Apply the format, the transform and the schema. It commits any change that the schema needs."""
        self._decoder.checkpoint = checkpoint
        if self._builder is None:
            return decode_records(self._decoder, chunks, checkpoint)
        return self._build(self._builder, Records(chunks), checkpoint)

    def decode_for_preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> tuple[Schema, Changes]:
        """The schema as it is, and the changes, with the destination left unaltered."""
        if self._builder is None:
            return Schema(), self.decode(chunks, checkpoint)
        before = (store := SchemaCopy(self.sink.schema_store)).schema()
        return before, self._build(RowBuilder(self._decoder, store), Records(chunks), checkpoint)

    @abstractmethod
    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint, *, may_stream: bool = False) -> None:
        """Do what can be done before the transaction.

        With no chunks, for all that is held and not covered.
        """

    @abstractmethod
    def write(self, delta: CheckpointDelta | None) -> Written:
        """Inside the transaction, write what was prepared. Raises `FastPathMiss` only if it `may_stream`."""

    @abstractmethod
    def preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        """Take the records as far as a publish would, and keep nothing."""

    def sinks(self) -> Sequence[Sink]:
        """The open sink of each table or folder: one, unless it is routed. It may ask the metastore."""
        return [self.sink]

    def check(self) -> None:
        self.sink.check()

    def hold(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Sequence[DeadLetter]:
        """Take these records for a later publish, and return those that are to be dead letters.

        Nothing is durable yet. After `Unavailable` none was taken; after `BufferLost` none is held at all.
        """
        raise NotImplementedError

    def is_full(self) -> bool:
        """Whether what it holds should be published now."""
        return False

    @abstractmethod
    def release(self) -> None:
        """Forget what is held or prepared, be it published or not. Never fails."""

    def finish_commits(self) -> None:
        """Commit published stages and discard abandoned ones, other pipelines' too. Idempotent."""
        return

    def close(self) -> None:
        self.release()
        self.sink.close()

    def _build(self, builder: RowBuilder, records: Records, checkpoint: Checkpoint) -> Changes:
        if not self.sink.key:
            return builder.build(records)
        keys = self._key_reader = self._key_reader or self._open_key_reader()
        changes = builder.build(records, keys)
        changes.replaces = self.sink.settings["on_conflict"] == "update"
        self._keyed = keys.read(changes, records, builder.layout, checkpoint)
        return changes

    def _open_key_reader(self) -> KeyReader:
        settings, database = self.sink.settings, self._metastore.database
        if settings["key_format"] is None and self._metastore.is_installed():
            with database.transaction(read_only=True):
                # Or the rows that it has stored under keys such as {"id":1} would each get a second one.
                if has_text_keys(database, self._ingest):
                    settings = {**settings, "key_format": "text"}
        return KeyReader(self._decoder, self.sink.key, settings, self._ingest)

    def _judge(self, checkpoint: Checkpoint, *, claim: Literal["none", "keys", "all"]) -> Judge:
        """Inside a transaction, for what was last decoded."""
        assert self._keyed is not None
        database, items = self._metastore.database, self._keyed.items
        versions, likely = KeyVersions(database, self.sink.keyed_as()), likely_versions(items)
        if claim == "none":
            stored = versions.read(likely)
        else:
            stored = versions.claim(likely, alone=claim == "all" or any(item.key is None for item in items))
        (source_log := SourceLog(database, versions, checkpoint)).follow(items)
        moves_rows = isinstance(self.sink, TransactionalSink) and self.sink.moves_rows
        return Judge(versions, stored, self._keyed.changes, source_log, moves_rows=moves_rows)

    def _refuse_early(self, delta: CheckpointDelta | None) -> None:
        """Give up with `Conflict` if another pipeline has published some of the batch meanwhile."""
        if delta is not None:
            self._metastore.refuse_early(self._ingest, delta)
