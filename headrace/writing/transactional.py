"""Writes a batch to a transactional sink: decoded before the transaction, and written inside it.

While batches need no new column and have no row refused, a sink that can stream gets each slice as soon as
it is decoded. The server then works while we do, and no batch of rows is ever in memory.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from headrace.contracts import Changes, Chunk, FastPathMiss, Reject, TransactionalSink
from headrace.contracts.sink import REFUSED
from headrace.formats import Decoder
from headrace.schema.layout import Layout
from headrace.schema.records import Records
from headrace_checkpoint import Busy, Checkpoint, CheckpointDelta, Metastore, Position

from .isolation import isolate
from .keyed import Judge
from .search import Search
from .writer import Preview, SinkWriter, Written

_LONGEST_PAUSE_BATCHES = 64
_PREVIEW_TRIES = 3


class TransactionalWriter(SinkWriter):
    sink: TransactionalSink

    def __init__(self, sink: TransactionalSink, ingest: str, metastore: Metastore, decoder: Decoder) -> None:
        self.sink = sink
        super().__init__(ingest, metastore, decoder)
        self._database = metastore.database
        self._records = Records(())
        # The prepared batch, or the layout to stream it in.
        self._prepared: Changes | Layout | None = None
        self._slices: Iterable[Changes] = ()  # Those to stream.
        self._stored = 0
        self._keys: Judge | None = None
        self._checkpoint = Checkpoint(epoch="")
        self._isolate = Search().isolate if sink.runs_user_code else isolate
        self._rows_seen = 0  # By the sink, of those prepared.
        self._left_out: dict[int, str] = {}  # By the writes that stand.
        # The records of the last batch whose refusal took the whole transaction with it.
        self._fatal: dict[tuple[str, Position], str] = {}
        # A miss wastes a batch's work, so each in a row pauses the streaming for twice as many batches.
        self._pause_batches = self._batches_paused = 0

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint, *, may_stream: bool = False) -> None:
        self._records, self._prepared = Records(chunks), None
        self._checkpoint, self._rows_seen = checkpoint, 0
        if self._records:
            self._prepared = (self._layout_to_stream() if may_stream else None) or self.decode(
                chunks, checkpoint
            )
        if isinstance(self._prepared, Layout) and self._builder:
            self._slices = self._builder.stream(self._prepared, self._records)
            if self._builder.does_io:  # No transaction is to wait for a registry.
                self._slices = list(self._slices)
        if isinstance(self._prepared, Changes):
            self.sink.prepare(self._prepared)
        if self._fatal and isinstance(self._prepared, Changes):
            places = {number: self._place(number) for number in range(len(self._records))}
            self._prepared.reject({n: self._fatal[at] for n, at in places.items() if at in self._fatal})

    def write(self, delta: CheckpointDelta | None) -> Written:
        if (changes := self._prepared) is None:
            return Written(rows=0)
        if isinstance(changes, Layout):
            return self._stream(changes)
        refused = self._write_isolating(changes, delta)
        causes = changes.causes | refused
        offered = len(changes) - (sum(number in refused for number in changes.numbers) if refused else 0)
        return Written(
            rows=self._stored,
            skipped=len(changes.skipped) + offered - self._stored,
            tombstones=len(changes.tombstones - causes.keys()),
            dead_letters=self._records.dead_letters(causes),
        )

    def preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        for _ in range(_PREVIEW_TRIES - 1):
            with suppress(Busy):
                return self._preview(chunks, checkpoint)
        return self._preview(chunks, checkpoint)

    def release(self) -> None:
        self._records, self._prepared, self._slices = Records(()), None, ()
        self._keyed = self._keys = None
        self.sink.release()

    def _write_isolating(self, changes: Changes, delta: CheckpointDelta | None) -> dict[int, str]:
        """Write all that the sink takes, and return its cause for each record that it does not."""
        is_intact = True
        while True:  # Each further turn has one record less.
            self._stored, self._left_out = 0, {}
            self._keys = self._judge(self._checkpoint, claim="keys") if self.sink.key else None
            self.sink.begin(changes)
            try:
                refused = self._isolate(
                    changes.numbers,
                    partial(self._attempt, changes),
                    partial(self._refuse_early, delta),
                    lambda reject, start, stop: self.sink.blame(reject, changes.slice(start, stop)),
                )
                break
            except Reject as fatal:
                if self._database.dialect != "sqlite":
                    raise RuntimeError("only SQLite can roll back a transaction over one row") from fatal
                # SQLite's ROLLBACK clause. Find all such records now, in transactions that will not commit.
                number, is_intact = changes.numbers[fatal.index or 0], False
                self._fatal[self._place(number)] = cause = f"{REFUSED}: {fatal}"
                changes.reject({number: cause})
                self._database.run("BEGIN IMMEDIATE")
        if not is_intact:
            raise Busy(f"a constraint of {self.sink.label} rolled back a batch over some of its rows")
        self._fatal = {}
        if self._keys:
            self._keys.store(self.sink.settings["keep_deleted_keys"])
        self.sink.finish()
        return refused | self._left_out

    def _attempt(self, changes: Changes, start: int, stop: int) -> None:
        """Write these rows or, raising `Reject`, none of them."""
        database = self._database
        part = replace(changes.slice(start, stop), causes={})
        if self.sink.runs_user_code and start < self._rows_seen:
            part = self._decode_again(part.numbers)
        self._rows_seen = max(self._rows_seen, stop)
        database.run("SAVEPOINT headrace")
        try:
            with database.lend() if self.sink.is_guarded else nullcontext(database.connection) as connection:
                write = self._write_keyed if self._keys else self.sink.write
                stored = write(part, connection) if part else 0
        except Reject as reject:
            if not reject.rolled_back:
                database.run("ROLLBACK TO headrace")
                database.run("RELEASE headrace")
            raise
        database.run("RELEASE headrace")
        self._stored += len(part) if stored is None else stored
        self._left_out |= part.causes

    def _write_keyed(self, part: Changes, connection: Any) -> int:
        assert self._keys is not None and self._keyed is not None
        verdict = self._keys.judge(self._keyed.among(part.numbers))
        for number, cause in verdict.causes.items():
            raise Reject(cause, bisect_left(part.numbers, number))
        stored = verdict.count
        for step in verdict.steps:
            try:
                if step or step.truncate is not None:
                    taken = self.sink.write(step, connection)
                    stored -= 0 if taken is None else len(step) - taken
            except Reject as reject:
                if reject.index is not None:
                    reject.index = bisect_left(part.numbers, step.numbers[reject.index])
                raise
        self._keys.accept(verdict)
        return max(stored, 0)

    def _decode_again(self, numbers: Sequence[int]) -> Changes:
        wanted = list(dict.fromkeys(numbers))
        runs = [list(run) for _, run in groupby(map(self._records.locate, wanted), lambda at: id(at[0]))]
        again = self.decode([run[0][0].select([index for _, index in run]) for run in runs], self._checkpoint)
        self.sink.prepare(again)
        causes = {wanted[number]: cause for number, cause in again.causes.items()}
        return replace(again, numbers=[wanted[number] for number in again.numbers], causes=causes)

    def _layout_to_stream(self) -> Layout | None:
        if self._batches_paused:
            self._batches_paused -= 1
            return None
        layout = self._builder.direct_layout() if self._builder else None
        return layout if self.sink.can_stream() and not self.sink.key else None

    def _stream(self, layout: Layout) -> Written:
        rest, offered = Changes(layout.schema, layout.columns), 0

        def slices() -> Iterator[Changes]:
            nonlocal offered
            for part in self._slices:
                rest.causes |= part.causes
                rest.skipped += part.skipped
                rest.tombstones |= part.tombstones
                offered += len(part)
                yield part

        try:
            stored = self.sink.write_stream(rest, unread := slices())
            if next(unread, None) is not None:
                raise RuntimeError(f"write_stream of {self.sink.label} returned before its last slice")
        except (FastPathMiss, Reject):
            self._pause_batches = min(2 * self._pause_batches or 1, _LONGEST_PAUSE_BATCHES)
            self._batches_paused = self._pause_batches - 1
            raise FastPathMiss from None
        self._pause_batches //= 2
        return Written(
            rows=stored,
            skipped=len(rest.skipped) + offered - stored,
            tombstones=len(rest.tombstones),
            dead_letters=self._records.dead_letters(rest.causes),
        )

    def _preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        if (store := self.sink.schema_store) is None or (dry_run := self.sink.dry_run()) is None:
            before, changes = self.decode_for_preview(chunks, checkpoint)
            self.sink.prepare(changes)
            return Preview(before, changes.schema, Records(chunks).dead_letters(changes.causes))
        with dry_run:
            before = store.schema()
            self.prepare(chunks, checkpoint)
            letters = self.write(None).dead_letters
            return Preview(before, store.schema(), letters)

    def _place(self, number: int) -> tuple[str, Position]:
        chunk, index = self._records.locate(number)
        return chunk.partition, chunk.positions[index]
