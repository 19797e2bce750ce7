"""Holds batches for a staged sink, and publishes many of them as one stage."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from headrace.contracts import RECORD_OVERHEAD_BYTES, Buffer, Changes, Chunk, FastPathMiss, Reject, StagedSink
from headrace.contracts.columns import SchemaChanged
from headrace.contracts.sink import COMMIT_INTERVAL
from headrace.formats import Decoder
from headrace.schema.records import Records
from headrace_checkpoint import (
    Busy,
    Checkpoint,
    CheckpointDelta,
    DeadLetter,
    HeadraceError,
    Metastore,
    ThirdPartyUnavailable,
    Unavailable,
)

from .held_positions import HeldPositions
from .staging import Staging
from .writer import BufferLost, Preview, SinkWriter, Written

# Rows are built this many cells at a time, since a tiny record can make a very wide row.
_MOST_CELLS, _WIDEST_GUESS = 1_000_000, 100
# Dead letters wait in memory.
_MOST_LETTER_BYTES = 16 << 20
# A trim takes a byte and some time for each record.
_MOST_RECORDS = 20_000_000
MOST_MISSES = 8
_SKIPPED, _TOMBSTONE = 1, 2


class Held:
    """The sink's buffer, with what the core must know of its records to trim and to count them."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.positions = HeldPositions(buffer.scratch_folder)
        self._letters: list[DeadLetter] = []
        self._letter_bytes = self._payload_bytes = self._trimmed = 0
        self._outcomes = bytearray()  # For each record, its flags.

    def add(self, chunks: Sequence[Chunk], slices: Iterable[Changes]) -> list[DeadLetter]:
        first, records, rest = self.positions.records, Records(chunks), Changes()

        def tallied() -> Iterator[Changes]:
            for part in slices:
                yield part  # First, since the buffer may reject more.
                rest.causes |= part.causes
                rest.skipped += part.skipped
                rest.tombstones |= part.tombstones

        self.buffer.add(tallied(), first)
        self.positions.add(chunks)
        self._outcomes += bytes(len(records))
        for flag, numbers in ((_SKIPPED, rest.skipped), (_TOMBSTONE, rest.tombstones)):
            for number in numbers:
                self._outcomes[first + number] |= flag
        self._letters += (letters := records.dead_letters(rest.causes))
        self._letter_bytes += sum(map(_weight, letters))
        self._payload_bytes += records.payload_bytes + RECORD_OVERHEAD_BYTES * len(records)
        return letters

    def is_full(self) -> bool:
        return (
            self.buffer.is_full()
            or self._payload_bytes >= self.buffer.most_payload_bytes
            or self._letter_bytes >= _MOST_LETTER_BYTES
            or self.positions.records >= _MOST_RECORDS
        )

    def memory_bytes(self) -> int:
        rows = self.buffer.memory_bytes()
        rest = self._letter_bytes + len(self._outcomes) + self.positions.memory_bytes()
        return rest + (self._payload_bytes if rows is None else rows)

    def trim(self, checkpoint: Checkpoint) -> bool:
        """Drop what `checkpoint` covers, and say whether there was any."""
        if not self.positions.may_overlap(checkpoint):
            return False
        wanted = self.positions.uncovered(checkpoint)
        if (covered := wanted.count(0)) == self._trimmed:
            return False
        self.buffer.keep(wanted)
        self._letters = [
            each for each in self._letters if not checkpoint.covers(each.partition, each.position)
        ]
        kept = int.from_bytes(self._outcomes) & (_SKIPPED | _TOMBSTONE) * int.from_bytes(wanted)
        self._outcomes, self._trimmed = bytearray(kept.to_bytes(len(wanted))), covered
        return True

    def written(self) -> Written:
        both = self._outcomes.count(_SKIPPED | _TOMBSTONE)
        return Written(
            rows=self.buffer.rows,
            skipped=self._outcomes.count(_SKIPPED) + both,
            tombstones=self._outcomes.count(_TOMBSTONE) + both,
            dead_letters=self._letters,
            trimmed=self._trimmed,
        )


class StagedWriter(SinkWriter):
    sink: StagedSink

    def __init__(self, sink: StagedSink, ingest: str, metastore: Metastore, decoder: Decoder) -> None:
        self.sink = sink
        super().__init__(ingest, metastore, decoder)
        self.hold_s = COMMIT_INTERVAL.read(sink.settings.get(COMMIT_INTERVAL.name))
        self._staging = Staging(sink, metastore, ingest)
        self._held: Held | None = None

    def hold(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> list[DeadLetter]:
        width = len(self.sink.schema_store.schema().columns) if self._builder else 0
        letters = []
        for turn, some in enumerate(_slices(chunks, _MOST_CELLS // max(width, _WIDEST_GUESS))):
            with self._guarding_buffer(is_begun=turn > 0):
                self._held = self._held or Held(self.sink.open_buffer())
                letters += self._add(self._held, some, checkpoint)
        return letters

    def is_full(self) -> bool:
        return self._held is not None and self._held.is_full()

    def memory_bytes(self) -> int:
        """About how much of what it holds is in memory."""
        return self._held.memory_bytes() if self._held else 0

    def spill(self) -> None:
        if self._held is not None:
            with self._guarding_buffer(is_begun=True):
                self._held.buffer.spill()

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint, *, may_stream: bool = False) -> None:
        if chunks:
            # Given outright, they are to be stored whatever the checkpoint covers: replayed dead letters.
            self.release()
            self.hold(chunks, checkpoint)
        if (held := self._held) is not None:
            with self._guarding_buffer(is_begun=False):
                if not chunks and held.trim(checkpoint):
                    self._staging.release()
                if held.buffer.rows:
                    self._staging.stage(held.buffer)

    def write(self, delta: CheckpointDelta | None) -> Written:
        if self._held is None:
            return Written(rows=0)
        if self._held.buffer.rows:
            self._publish(self._held.buffer, delta)
        return self._held.written()

    def preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        before, changes = self.decode_for_preview(chunks, checkpoint)
        self.sink.preview(changes)
        return Preview(before, changes.schema, Records(chunks).dead_letters(changes.causes))

    def check(self) -> None:
        self.sink.check()
        if self._ingest in self._metastore.ingests():
            self._staging.check_numbers()

    def release(self) -> None:
        self._staging.release()
        held, self._held = self._held, None
        if held is not None:
            held.positions.close()
            held.buffer.close()

    def finish_commits(self) -> None:
        try:
            self._staging.finish()
        except OSError as error:
            raise ThirdPartyUnavailable("the sink", f"cannot use {self.sink.label}: {error}") from error

    def _publish(self, buffer: Buffer, delta: CheckpointDelta | None) -> None:
        if not self._staging.publish():
            self._staging.release()
            self._refuse_early(delta)  # An earlier try may have committed, and its answer been lost.
            raise Busy("this pipeline missed its heartbeats, so its stage was abandoned")
        if not self.sink.confirm(buffer):
            self._staging.release()
            raise Busy("the schema changed while a stage was being written")

    def _add(self, held: Held, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> list[DeadLetter]:
        if self._builder and (layout := self._builder.direct_layout()):
            with suppress(FastPathMiss):
                return held.add(chunks, self._builder.stream(layout, Records(chunks)))
        for _ in range(MOST_MISSES):  # A buffer misses only after it has altered the schema.
            try:
                return held.add(chunks, [self.decode(chunks, checkpoint)])
            except FastPathMiss:
                continue
            except Busy:
                self.finish_commits()  # A change of schema may be waiting for that.
                raise
        raise Busy(f"the buffer of {self.sink.label} keeps asking for a batch to be decoded again")

    @contextmanager
    def _guarding_buffer(self, *, is_begun: bool) -> Iterator[None]:
        """A buffer that was cut off in the middle of a batch cannot be taken back to its start."""
        try:
            yield
        except OSError as error:
            where = (self._held and self._held.buffer.scratch_folder) or self.sink.label
            self.release()
            raise BufferLost(f"cannot write in {where}: {error}") from error
        except Reject as reject:
            raise HeadraceError(
                f"{self.sink.label} raised Reject ({reject}), which does not say for which record. A staged "
                "sink makes dead letters with changes.reject, in its buffer's add. Nothing is lost."
            ) from reject
        except SchemaChanged as error:
            self.release()
            raise BufferLost(str(error)) from error
        except Unavailable as error:
            if not is_begun:
                raise
            self.release()
            raise BufferLost(str(error)) from error


def _weight(letter: DeadLetter) -> int:
    parts = (letter.payload, letter.key, letter.cause, *(value for _, value in letter.headers))
    return RECORD_OVERHEAD_BYTES + sum(len(part) for part in parts if part)


def _slices(chunks: Sequence[Chunk], most: int) -> Iterator[list[Chunk]]:
    """The same records, `most` at a time or fewer."""
    some: list[Chunk] = []
    count = 0
    for chunk in chunks:
        for start in range(0, len(chunk), most):
            part = chunk if len(chunk) <= most else chunk.select(range(len(chunk))[start : start + most])
            if count + len(part) > most:
                yield some
                some, count = [], 0
            some.append(part)
            count += len(part)
    if some:
        yield some
