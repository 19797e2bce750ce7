"""What a publish needs from either kind of sink: prepare outside the transaction, then write inside it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.contracts import Changes, Chunk, Sink
from headrace.contracts.columns import Schema
from headrace.formats import Decoder
from headrace.schema.builder import RowBuilder
from headrace.schema.keys import add_keys
from headrace.schema.records import Records
from headrace.schema.store import SchemaCopy
from headrace.schema.untyped import decode_records
from headrace_checkpoint import Checkpoint, CheckpointDelta, DeadLetter, Metastore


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

    @property
    def decoder(self) -> Decoder:
        return self._decoder

    def decode(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Changes:
        """Apply the format, the transform and the schema. It commits any change that the schema needs."""
        self._decoder.checkpoint = checkpoint
        if self._builder is None:
            return decode_records(self._decoder, chunks, checkpoint)
        changes = self._builder.build(records := Records(chunks))
        if self.sink.key:
            add_keys(changes, records, self.sink.key, self._ingest, checkpoint)
        return changes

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

    def _decode_for_preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> tuple[Schema, Changes]:
        """The schema as it is, and the changes, with the destination left unaltered."""
        if self._builder is None:
            return Schema(), self.decode(chunks, checkpoint)
        before = (store := SchemaCopy(self.sink.schema_store)).schema()
        return before, RowBuilder(self._decoder, store).build(Records(chunks))

    def _refuse_early(self, delta: CheckpointDelta | None) -> None:
        """Give up with `Conflict` if another pipeline has published some of the batch meanwhile."""
        if delta is not None:
            self._metastore.refuse_early(self._ingest, delta)
