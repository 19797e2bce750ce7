"""Holds batches for a staged sink with a key, and publishes them as one change for each key.

Which changes count depends on the keys' versions, which other pipelines may move while the stage is being
written. So they are judged again in the transaction that publishes it, and staged again if that differs.
"""

from collections.abc import Sequence
from dataclasses import replace

from headrace.contracts import Buffer, Changes, Chunk, FastPathMiss, StagedSink
from headrace.contracts.changes import Key
from headrace.contracts.columns import KEEP, Row
from headrace.formats import Decoder
from headrace.schema.records import Records
from headrace_checkpoint import Busy, Checkpoint, CheckpointDelta, DeadLetter, Metastore

from .keyed import Verdict
from .staged import MOST_MISSES, StagedWriter
from .writer import Written

# The records wait in memory as they were read, and are all decoded at once, which takes a few kB for each.
_MOST_BYTES, _MOST_RECORDS = 32 << 20, 30_000
_NO_ROW = (
    "the change leaves a field as it was, but no row is stored that has its value. Replay the key's earlier "
    "dead letters first, or take a new snapshot of the row"
)


class KeyedStagedWriter(StagedWriter):
    def __init__(self, sink: StagedSink, ingest: str, metastore: Metastore, decoder: Decoder) -> None:
        super().__init__(sink, ingest, metastore, decoder)
        self._chunks: list[Chunk] = []
        self._bytes = self._trimmed = 0
        self._checkpoint = Checkpoint(epoch="")
        # What the stage holds, and the sink's buffer of that.
        self._staged: tuple[Changes, Buffer] | None = None

    def hold(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> list[DeadLetter]:
        self._chunks += filter(None, chunks)
        self._bytes += sum(chunk.size_bytes() for chunk in chunks)
        self._unstage()
        return []

    def is_full(self) -> bool:
        return self._bytes >= _MOST_BYTES or sum(map(len, self._chunks)) >= _MOST_RECORDS

    def memory_bytes(self) -> int:
        return self._bytes

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint, *, may_stream: bool = False) -> None:
        self._checkpoint = checkpoint
        if chunks:
            self.release()
            self.hold(chunks, checkpoint)
        else:
            self._trim(checkpoint)
        with self._guarding_buffer(is_begun=False):
            if self._chunks and self._staged is None:
                self._staged = self._fill()
            if self._staged and _is_change(self._staged[0]):
                self._staging.stage(self._staged[1])

    def write(self, delta: CheckpointDelta | None) -> Written:
        if self._staged is None or self._keyed is None:
            return Written(rows=0, trimmed=self._trimmed)
        (staged, buffer), changes = self._staged, self._keyed.changes
        judge = self._judge(self._checkpoint, claim="all")
        verdict = judge.judge(self._keyed.among(changes.numbers))
        if _effect(_last_changes(verdict, judge.live_keys())) != _effect(staged) or verdict.causes:
            self._unstage()
            self._refuse_early(delta)
            raise Busy("another pipeline changed some keys while a stage was being written")
        if _is_change(staged):
            try:
                self._publish(buffer, delta)
            except Busy:
                self._unstage()
                raise
        judge.accept(verdict)
        judge.store(self.sink.settings["keep_deleted_keys"])
        return Written(
            rows=verdict.count,
            skipped=len(changes.skipped) + len(changes) - verdict.count,
            tombstones=len(changes.tombstones),
            dead_letters=Records(self._chunks).dead_letters(changes.causes),
            trimmed=self._trimmed,
        )

    def give_up_held(self) -> list[Chunk]:
        """The records that it held, for another writer to hold."""
        chunks = self._chunks
        self.release()
        return chunks

    def release(self) -> None:
        self._unstage()
        self._chunks, self._bytes, self._trimmed = [], 0, 0

    def _unstage(self) -> None:
        self._staging.release()
        staged, self._staged, self._keyed = self._staged, None, None
        if staged:
            staged[1].close()

    def _trim(self, checkpoint: Checkpoint) -> None:
        for at, chunk in enumerate(self._chunks):
            wanted = [
                n for n, place in enumerate(chunk.positions) if not checkpoint.covers(chunk.partition, place)
            ]
            if len(wanted) < len(chunk):
                self._trimmed += len(chunk) - len(wanted)
                self._chunks[at] = chunk.select(wanted)
                self._unstage()
        self._chunks = list(filter(None, self._chunks))

    def _fill(self) -> tuple[Changes, Buffer]:
        for _ in range(MOST_MISSES):
            try:
                changes = self.decode(self._chunks, self._checkpoint)
                while (filled := self._fill_once(changes)) is None:
                    continue  # With a record less.
                return filled
            except FastPathMiss:
                continue
            except Busy:
                self.finish_commits()  # A change of schema may be waiting for that.
                raise
        raise Busy(f"the buffer of {self.sink.label} keeps asking for a batch to be decoded again")

    def _fill_once(self, changes: Changes) -> tuple[Changes, Buffer] | None:
        """None if it has made dead letters, since the other changes to their keys may then count."""
        assert self._keyed is not None
        with self._metastore.database.transaction(read_only=True):
            judge = self._judge(self._checkpoint, claim="none")
            verdict = judge.judge(self._keyed.among(changes.numbers))
        last = _last_changes(verdict, judge.live_keys())
        if verdict.causes:
            changes.reject(verdict.causes)
            return None
        buffer, offered = self.sink.open_buffer(), replace(last, causes={})
        try:
            buffer.add([offered] if _is_change(last) else [], 0)
        except BaseException:
            buffer.close()
            raise
        if offered.causes:
            buffer.close()
            changes.reject(offered.causes)
            return None
        return last, buffer


def _is_change(changes: Changes) -> bool:
    return bool(changes) or changes.truncate is not None


def _effect(changes: Changes) -> tuple[object, ...]:
    return changes.keys, changes.rows, changes.truncate, changes.replaces


def _last_changes(verdict: Verdict, live: set[int]) -> Changes:
    """One change for each key, with the effect of all. A change that lacks its row gets a cause instead."""
    whole = replace(verdict.steps[0], rows=[], keys=[], truncate=None)
    last: dict[int, tuple[int, Key, Row | None]] = {}
    replaces, repeats = whole.replaces, set[int]()
    for step in verdict.steps:
        if step.truncate is not None:
            whole.truncate = step.truncate if whole.truncate is None else whole.truncate & step.truncate
            last = {key: each for key, each in last.items() if key in step.truncate or each[2] is None}
            live &= step.truncate
        for number, key, row in zip(step.numbers, step.keys, step.rows, strict=True):
            if row is None:
                live.discard(key.digest)
                repeats.discard(key.digest)
            elif not replaces and key.digest in last and key.digest in live:
                continue
            elif key.if_absent == "reject" and key.digest not in live:
                verdict.causes[number] = _NO_ROW
                continue
            else:
                if key.digest in live and not replaces:
                    repeats.add(key.digest)
                live.add(key.digest)
                if key.digest in last:
                    before = last[key.digest][2]
                    whole.replaces |= before is None
                    row = tuple(
                        before and before[at] if cell is KEEP else cell for at, cell in enumerate(row)
                    )
            last[key.digest] = number, Key(key.values, key.digest), row
    # A key that is deleted and inserted again must be replaced, and then the sink cannot leave out any.
    for digest in repeats if whole.replaces else ():
        last.pop(digest, None)
    ordered = sorted(last.values(), key=lambda each: each[0])
    whole.numbers = [number for number, _, _ in ordered]
    whole.keys, whole.rows = [key for _, key, _ in ordered], [row for _, _, row in ordered]
    return whole
