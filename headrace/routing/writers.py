"""Drives an ordinary writer for each route, all within the one transaction that applies the delta.

Routes are written in the order of their names, so two pipelines cannot deadlock. A record is stored in all
of its routes or in none: if one refuses it, the batch is given up and taken again without that record.
"""

from abc import ABC
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import cast

from headrace.contracts import Buffer, Changes, Chunk, FastPathMiss
from headrace.contracts.columns import Column, Schema
from headrace.contracts.sink import COMMIT_INTERVAL, REFUSED, Sink
from headrace.formats import Decoder
from headrace.schema.records import Records
from headrace.writing.staged import Held, StagedWriter
from headrace.writing.staged_keys import KeyedStagedWriter
from headrace.writing.writer import BufferLost, Preview, SinkWriter, Written
from headrace_checkpoint import Busy, Checkpoint, CheckpointDelta, DeadLetter, Metastore, Unavailable

from .dispatch import Dispatched, Dispatcher
from .routes import Route
from .sink import RoutedSink
from .splitter import Place, RouteDecoder, Share, Splitter

# Of all that one pipeline holds in memory for staged sinks.
MOST_HELD_BYTES = 48 << 20
# Of their payloads, which a drain has to encode and to store.
_MOST_PAYLOAD_BYTES = 2 << 30
_MOST_SENT_TOMBSTONES = 100_000


class RoutedWriter(SinkWriter, ABC):
    sink: RoutedSink

    def __init__(
        self, sink: RoutedSink, ingest: str, metastore: Metastore, decoder: Decoder, splitter: Splitter
    ) -> None:
        self.sink = sink
        super().__init__(ingest, metastore, decoder)
        self._routes, self._splitter = sink.routes, splitter
        self._dispatcher = Dispatcher(splitter, sink)
        # The routes that have something prepared or held.
        self._touched: dict[Route, SinkWriter] = {}
        # Records for several routes that one has refused. They outlast the batch, which is to come again.
        self._refused: dict[Place, str] = {}
        self._sent_to: dict[Place, int] = {}

    def sinks(self) -> Sequence[Sink]:
        return [self._routes.writer(route).sink for route in self._routes.load() if route.stored.destination]

    def dispatch(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Dispatched:
        return self._dispatcher.dispatch(chunks, checkpoint, self._refused)

    def preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        """A column is named after its table too."""
        batch = self.dispatch(chunks, checkpoint)
        previews = {
            route: self._routes.ready(route).preview(batch.chunks.get(route, ()), checkpoint)
            for route in self._routes.load()
        }
        letters = _merged((each.dead_letters for each in previews.values()), batch.sent_to)
        return Preview(
            _joined((route, each.before) for route, each in previews.items()),
            _joined((route, each.after) for route, each in previews.items()),
            [*Records(chunks).dead_letters(batch.rest.causes), *letters],
        )

    def release(self) -> None:
        self._release_routes()
        self._forget_decoded()
        self._touched, self._sent_to = {}, {}

    def _release_routes(self) -> None:
        for writer in self._touched.values():
            writer.release()

    def _forget_decoded(self) -> None:
        self._splitter.release()
        for writer in self._touched.values():
            if isinstance(writer.decoder, RouteDecoder):
                writer.decoder.shares = {}

    def _write_routes(self, delta: CheckpointDelta | None, rest: Written) -> Written:
        in_order = sorted(self._touched.items(), key=lambda each: each[0].name)
        parts = {route.name: writer.write(delta) for route, writer in in_order}
        if names := {name for name, part in parts.items() if part.rows}:
            self._routes.stored.note_published(names)
        letters = _merged((part.dead_letters for part in parts.values()), self._sent_to)
        # `rest` counts each tombstone that has no field to go by, however many routes it went to.
        is_by_field = self.sink.destinations.template.reads_fields
        return replace(
            rest,
            rows=sum(part.rows for part in parts.values()),
            skipped=rest.skipped + sum(part.skipped for part in parts.values()),
            tombstones=rest.tombstones + (0 if is_by_field else sum(p.tombstones for p in parts.values())),
            dead_letters=[*rest.dead_letters, *letters],
        )

    def _refuse_spread(self, letters: Iterable[DeadLetter], spread: Collection[Place]) -> bool:
        """Whether any of them is of a record that other routes have rows of."""
        found = {at: each.cause for each in letters if (at := (each.partition, each.position)) in spread}
        self._refused |= found
        return bool(found)


class TransactionalRoutedWriter(RoutedWriter):
    _rest = Written(rows=0)
    _spread: Collection[Place] = ()
    _may_retry_at_once = False

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint, *, may_stream: bool = False) -> None:
        self._release_routes()
        batch = self.dispatch(chunks, checkpoint)
        self._touched = {route: self._routes.ready(route) for route in batch.chunks}
        self._spread, self._sent_to, self._may_retry_at_once = batch.spread, batch.sent_to, may_stream
        self._rest = Written(
            rows=0,
            skipped=len(batch.rest.skipped),
            tombstones=len(batch.rest.tombstones),
            dead_letters=Records(chunks).dead_letters(batch.rest.causes),
        )
        for route, writer in self._touched.items():
            writer.prepare(batch.chunks[route], checkpoint, may_stream=may_stream and not batch.spread)

    def write(self, delta: CheckpointDelta | None) -> Written:
        written = self._write_routes(delta, self._rest)
        if self._refuse_spread(written.dead_letters[len(self._rest.dead_letters) :], self._spread):
            if self._may_retry_at_once:
                raise FastPathMiss
            raise Busy("a table has refused a record that other tables have rows of")
        self._refused = {}
        return written

    def release(self) -> None:
        super().release()
        self._rest, self._spread = Written(rows=0), ()


class _NoRows(Buffer):
    most_payload_bytes = _MOST_PAYLOAD_BYTES

    def add(self, batch: Iterable[Changes], first: int) -> None:
        for _ in batch:
            pass

    def memory_bytes(self) -> int:
        return 0


class StagedRoutedWriter(RoutedWriter):
    def __init__(
        self, sink: RoutedSink, ingest: str, metastore: Metastore, decoder: Decoder, splitter: Splitter
    ) -> None:
        super().__init__(sink, ingest, metastore, decoder, splitter)
        self.hold_s = COMMIT_INTERVAL.read(sink.settings.get(COMMIT_INTERVAL.name))
        # Every record that is held, and what became of those without a route.
        self._all: Held | None = None
        # The routes that may have a stage of this pipeline's to commit or to discard.
        self._unfinished: set[Route] = set()
        # For the routes with a key, which decode their records only when they stage them.
        self._shares: defaultdict[RouteDecoder, dict[Place, Share]] = defaultdict(dict)

    def hold(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Sequence[DeadLetter]:
        batch = self.dispatch(chunks, checkpoint)
        if self._try_spread(batch, checkpoint):
            batch = self.dispatch(chunks, checkpoint)
        taken: list[Sequence[DeadLetter]] = []
        try:
            for route, its in batch.chunks.items():
                writer = self._holder(route, checkpoint)
                taken.append(writer.hold(its, checkpoint))
                if writer.sink.key and isinstance(writer.decoder, RouteDecoder):
                    self._shares[writer.decoder].update(writer.decoder.shares)
            letters = _merged(taken, batch.sent_to)
            if self._refuse_spread(letters, batch.spread):
                raise BufferLost("a folder has refused a record that other folders have rows of")
            self._all = self._all or Held(_NoRows())
            unrouted = self._all.add(chunks, [batch.rest])
            self._spill()
        except (BufferLost, Unavailable, OSError) as error:
            if isinstance(error, Unavailable) and not taken:
                raise
            self.release()  # Other routes cannot give back what they have taken of this batch.
            raise BufferLost(str(error)) from error
        self._sent_to |= batch.sent_to
        self._forget_decoded()
        return [*unrouted, *letters]

    def is_full(self) -> bool:
        if self._all is None:
            return False
        return (
            self._all.is_full()
            or len(self._sent_to) >= _MOST_SENT_TOMBSTONES
            or any(writer.is_full() for writer in self._touched.values())
            or self._memory_bytes() >= MOST_HELD_BYTES
        )

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint, *, may_stream: bool = False) -> None:
        if chunks:
            # Replayed dead letters. A checkpoint that covers nothing keeps the routes from trimming them.
            self.release()
            self.hold(chunks, checkpoint)
            checkpoint = Checkpoint(epoch=checkpoint.epoch)
        if self._all is not None:
            self._all.trim(checkpoint)
        self._unfinished |= self._touched.keys()
        if any(route.is_provisional for route in self._touched):
            self._routes.load()
        holders = {route: self._holder(route, checkpoint) for route in self._touched}
        for decoder, shares in self._shares.items():
            decoder.shares = shares
        try:
            for route, writer in holders.items():
                try:
                    writer.prepare((), checkpoint)
                except Busy as error:
                    if route.is_provisional:  # Its table has appeared, so its records are judged again.
                        raise BufferLost(str(error)) from error
                    raise
        except BufferLost:
            self.release()
            raise

    def write(self, delta: CheckpointDelta | None) -> Written:
        written = self._write_routes(delta, self._all.written() if self._all else Written(rows=0))
        self._refused = {}
        return written

    def release(self) -> None:
        self._unfinished |= self._touched.keys()
        super().release()
        self._shares.clear()
        held, self._all = self._all, None
        if held is not None:
            held.positions.close()

    def finish_commits(self) -> None:
        """Also for a route that gets no more records, and that this pipeline has never used."""
        with self._metastore.database.transaction(read_only=True):
            names = set(self._routes.stored.with_stages())
        waiting = {route for route in self._routes.load() if route.name in names} if names else set()
        for route in sorted(waiting | self._unfinished, key=lambda each: each.name):
            self._routes.writer(route).finish_commits()
            self._unfinished.discard(route)

    def _holder(self, route: Route, checkpoint: Checkpoint) -> SinkWriter:
        """A route that has learnt its key has a new writer, which takes over what the last one held."""
        writer = self._routes.ready(route)
        old, self._touched[route] = self._touched.get(route, writer), writer
        if old is not writer and isinstance(old, KeyedStagedWriter):
            writer.hold(old.give_up_held(), checkpoint)
            if isinstance(old.decoder, RouteDecoder) and isinstance(writer.decoder, RouteDecoder):
                self._shares[writer.decoder].update(self._shares[old.decoder])
            old.finish_commits()
        return writer

    def _holders(self) -> list[StagedWriter]:
        return cast(list[StagedWriter], list(self._touched.values()))

    def _memory_bytes(self) -> int:
        return sum(
            map(StagedWriter.memory_bytes, self._holders()), self._all.memory_bytes() if self._all else 0
        )

    def _spill(self) -> None:
        """Near the bound, have the largest buffers go to disk, since an early publish makes small files."""
        if (excess := self._memory_bytes() - MOST_HELD_BYTES // 2) < MOST_HELD_BYTES // 4:
            return
        for writer in sorted(self._holders(), key=StagedWriter.memory_bytes, reverse=True):
            before = writer.memory_bytes()
            writer.spill()
            if (excess := excess - before + writer.memory_bytes()) <= 0:
                return

    def _try_spread(self, batch: Dispatched, checkpoint: Checkpoint) -> bool:
        """Find the records for several routes that one would refuse, before any has taken them."""
        has_found = False
        for route, chunks in batch.chunks.items() if batch.spread else ():
            some = [
                chunk.select(
                    [i for i, at in enumerate(chunk.positions) if (chunk.partition, at) in batch.spread]
                )
                for chunk in chunks
            ]
            if some := [chunk for chunk in some if chunk]:
                letters = self._routes.ready(route).preview(some, checkpoint).dead_letters
                has_found |= self._refuse_spread(letters, batch.spread)
        return has_found


def _merged(parts: Iterable[Sequence[DeadLetter]], sent_to: dict[Place, int]) -> list[DeadLetter]:
    """One for each record. A tombstone whose key does not suit some tables is only not in those."""
    found: defaultdict[Place, list[DeadLetter]] = defaultdict(list)
    for letters in parts:
        for letter in letters:
            found[letter.partition, letter.position].append(letter)
    merged = []
    for place, its in sorted(found.items()):
        refused = [letter for letter in its if letter.cause.startswith(REFUSED)]
        if refused or len(its) >= sent_to.get(place, 0):
            merged.append((refused or its)[0])
    return merged


def _joined(schemas: Iterable[tuple[Route, Schema]]) -> Schema:
    columns: list[Column] = []
    for route, schema in schemas:
        columns += [replace(column, name=f"{route.name}.{column.name}") for column in schema.columns]
    return Schema(columns=tuple(columns))
