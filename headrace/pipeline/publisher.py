"""Publishing one batch, or all that the sink holds, on the pipeline's own thread.

Every delta starts at `known`, the newest checkpoint that this pipeline has seen or made. While one reader is
open, `known` only moves forward, and the reader learns positions only through it. So a delta that applies
leaves no hole: the reader started at or before `known` and skipped nothing since. If the stored checkpoint
ever turns out not to continue `known`, that argument is void, and everything read is thrown away.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from headrace.contracts import Chunk, FastPathMiss, UserCodeError
from headrace.ingest.transforms import outage_in
from headrace.writing.writer import SinkWriter, Written
from headrace_checkpoint import (
    Busy,
    Checkpoint,
    CheckpointDelta,
    Conflict,
    DeadLetter,
    HeadraceError,
    Metastore,
    Unavailable,
)

from .intake import admit
from .report import Counts
from .rereads import Rereads
from .set_aside import SetAside

T = TypeVar("T")
log = logging.getLogger("headrace")


class Rewound(Exception):
    """The checkpoint was reset, or restored to an older state. Discard everything and reopen."""


class Publisher:
    def __init__(self, ingest: str, metastore: Metastore, writer: SinkWriter, *, ordered: bool) -> None:
        self._ingest = ingest
        self._metastore = metastore
        self.writer = writer
        self.ordered = ordered
        self._abandoned = False
        self._rereads = Rereads(metastore, ingest)
        self._set_aside = SetAside(metastore, ingest)
        self._held = Counts()  # Of the records that the sink holds.
        self._reach: Checkpoint | None = None  # `known` as it would be with them.
        self.known = Checkpoint(epoch="")
        self.counts = Counts()
        self.taken = Counts()  # Of all that the sink was ever given to hold.

    @property
    def held_records(self) -> int:
        return self._held.records

    def restart(self) -> Checkpoint:
        """Take the stored checkpoint as it is. Only for when no reader is open; what is held is dropped."""
        self.release()
        self.known = self._metastore.load(self._ingest)
        self._rereads.restart(self.known)
        self._set_aside.restart(self.known)
        return self.known

    def reload(self) -> Checkpoint:
        self._learn(self._metastore.load(self._ingest))
        return self.known

    def hold(self, received: Sequence[Chunk]) -> Sequence[DeadLetter]:
        """Give the sink the new records for a later publish. After `Unavailable`, call it again."""
        # If `known` has moved meanwhile, the sink leaves out what it covers when the time comes.
        reach = self._reach or self.known
        chunks, delta = admit(received, reach, ordered=self.ordered)
        self._rereads.note(chunks, self.known)
        wanted = self._set_aside.without(chunks)
        letters = self.writer.hold(wanted, self.known) if wanted else ()
        self._reach = reach.apply(delta)
        read = _count_read(received, chunks)
        self._held, self.taken = self._held + read, self.taken + read
        return letters

    def publish(self, received: Sequence[Chunk]) -> Written:
        """Return once `known` durably covers all of `received`. After `Unavailable`, call it again.

        If the sink holds records, `received` must be chunks that stand for all that `hold` was given.
        """
        holding = self._reach is not None
        if not self.ordered and any(chunk.through for chunk in received):
            self.reload()  # A restored checkpoint would accept a floor too, and hide the rows that it lost.
        # Each conflict moves `known` forward over some of the batch, so this ends.
        while True:
            chunks, delta = admit(received, self.known, ordered=self.ordered)
            try:
                if delta:
                    written = self._commit(() if holding else chunks, delta)
                else:
                    written = Written(rows=0, trimmed=self._held.records)
            except Conflict as conflict:
                self.counts += Counts(conflicts=1)
                self._learn(conflict.stored)
                log.debug("%s: another pipeline has published part of a batch; trimming it", self._ingest)
                continue
            self.known = self.known.apply(delta)
            self.counts += _count(self._held if holding else _count_read(received, chunks), delta, written)
            self.release()
            return written

    def release(self) -> None:
        self.writer.release()
        self._rereads.clear()
        self._set_aside.clear()
        self._held, self._reach = Counts(), None

    def attempt(self, call: Callable[[], T]) -> T:
        """Make any call on the database. If it is blocked, cut off the stale pipelines that may be why."""
        try:
            return call()
        except Busy:
            for stale in self._metastore.heartbeats.terminate_stale(self._ingest):
                log.warning("%s: ended the transaction of pipeline %s, which is silent", self._ingest, stale)
            raise
        except UserCodeError as error:
            if outage := outage_in(error):
                raise outage from error
            raise

    def abandon(self) -> None:
        """From the event loop: the pipeline has ended, so a publish still in progress is to roll back."""
        self._abandoned = True
        self.writer.sink.interrupt()

    def _commit(self, chunks: Sequence[Chunk], delta: CheckpointDelta) -> Written:
        self._rereads.note(chunks, self.known)
        chunks = self._set_aside.without(chunks)
        try:
            with suppress(FastPathMiss):
                self.writer.prepare(chunks, self.known, may_stream=True)
                return self._transact(delta)
            self.writer.prepare(chunks, self.known)
            return self._transact(delta)
        except (Conflict, Unavailable):
            raise
        except HeadraceError:
            # A unique violation, say, may only mean that another pipeline has published these records.
            if not (stored := self._metastore.load(self._ingest)).accepts(delta):
                raise Conflict(stored) from None
            raise

    def _transact(self, delta: CheckpointDelta) -> Written:
        metastore = self._metastore
        with metastore.publishing(self._ingest, delta):
            written = self.writer.write(delta)
            if letters := self._set_aside.letters(self.known):
                written = replace(written, dead_letters=[*written.dead_letters, *letters])
            self._rereads.remove_letters(self.known)
            metastore.dead_letters.add(self._ingest, written.dead_letters)
            if self._abandoned:
                raise Unavailable("the pipeline has ended")
        return written

    def _learn(self, stored: Checkpoint) -> None:
        if not stored.continues(self.known):
            raise Rewound
        self.known = stored


def _count_read(received: Sequence[Chunk], admitted: Sequence[Chunk]) -> Counts:
    records = sum(map(len, admitted))
    return Counts(
        records=records,
        payload_bytes=sum(chunk.payload_bytes() for chunk in admitted),
        repeats=sum(map(len, received)) - records,
    )


def _count(read: Counts, delta: CheckpointDelta, written: Written) -> Counts:
    records = read.records - written.trimmed
    return replace(
        read,
        records=records,
        payload_bytes=read.payload_bytes * records // max(read.records, 1),  # Trimmed ones were not weighed.
        rows=written.rows,
        skipped=written.skipped,
        tombstones=written.tombstones,
        dead_letters=len(written.dead_letters),
        repeats=read.repeats + written.trimmed,
        publishes=int(bool(delta)),
    )
