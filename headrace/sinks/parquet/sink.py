"""The Parquet sink: rows go into files that grow on disk, and many batches make one publish."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace.contracts import Chunk
from headrace.formats import Decoder
from headrace.formats.batch import Records
from headrace.formats.blueprint import Blueprint
from headrace.formats.rows import RowBuilder, SchemaChange
from headrace.sinks.base import Preview, Sink, Spoiled, Write, Written
from headrace_checkpoint import Busy, Checkpoint, ConfigError, DeadLetter, Metastore, Unavailable, Writer

from .agreement import Agreement, storable, traits
from .binding import Binding
from .hive import folders_of
from .settings import PartitionBy
from .staging import Staging
from .stores import Store

if TYPE_CHECKING:
    from .spool import Spool

# Rows are built this many cells at a time, since a tiny record can make a very wide row.
_MOST_CELLS = 1_000_000
_WIDEST_GUESS = 100


class ParquetSink(Sink):
    def __init__(
        self,
        store: Store,
        destination: str,
        metastore: Metastore,
        ingest: str,
        settings: Mapping[str, Any],
        decoder: Decoder,
    ) -> None:
        self.hold_s = settings["commit_interval"]
        self._store = store
        self._file_size_bytes: int = settings["file_size"]
        self._partition_by: PartitionBy | None = settings["partition_by"]
        self._agreement = Agreement(metastore.database, destination, self._partition_by)
        self._binding = Binding(store, metastore, ingest, destination)
        declared = storable(settings["columns"] or {})
        self._blueprint = Blueprint({**settings, "columns": declared}, traits(self._partition_by))
        self._builder = RowBuilder(decoder, self._agreement, self._blueprint)
        self._staging = Staging(store, metastore, ingest, destination)
        self._spool: Spool | None = None

    def check(self) -> None:
        self._store.check()
        self._binding.check()
        schema = self._agreement.schema()
        fields = {*self._blueprint.lacking(schema), *(column.field for column in schema.columns)}
        by = self._partition_by
        if by and by.field not in fields and self._blueprint.new_fields(schema) != "add":
            raise ConfigError(f"partition_by needs a column for {by.field!r}. Declare it in columns.")

    def writers(self, known: Sequence[Writer]) -> Sequence[Writer]:
        return self._binding.writers(known)

    def follows(self, own: Writer, known: Sequence[Writer]) -> bool:
        return self._binding.follows(own)

    def attach(self, writer: Writer) -> None:
        self._binding.attach(writer)

    def preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        before, rows = self._builder.rehearse(records := Records(chunks))
        self._agreement.check_partitioning(before, rows.layout.schema)
        if self._partition_by:
            folders_of(rows, self._partition_by)
        return Preview(before, rows.layout.schema, records.dead_letters(rows.causes))

    def hold(self, chunks: Sequence[Chunk]) -> list[DeadLetter]:
        width = max(len(self._agreement.schema().columns), _WIDEST_GUESS)
        letters = []
        for turn, some in enumerate(_slices(chunks, _MOST_CELLS // width)):
            with self._spoiling(begun=turn > 0):
                letters += self._add(self._spool or self._open_spool(), some)
        return letters

    def is_full(self) -> bool:
        return self._spool is not None and self._spool.is_full()

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Write:
        if chunks:
            # Given outright, they are to be stored whatever the checkpoint covers: replayed dead letters.
            self.release()
            self.hold(chunks)
        if self._spool is None:
            return lambda refuse_early: Written(rows=0)
        with self._spoiling():
            if not chunks and self._spool.trim(checkpoint):
                self._staging.let_go()
            files, written = self._spool.seal()
        self._binding.check()
        self._staging.stage(files)
        return partial(self._write, written)

    def release(self) -> None:
        self._staging.let_go()
        spool, self._spool = self._spool, None
        if spool is not None:
            spool.close()

    def tend(self) -> None:
        self._staging.tend()

    def _add(self, spool: "Spool", chunks: Sequence[Chunk]) -> list[DeadLetter]:
        records, letters = Records(chunks), None
        if layout := self._builder.direct_layout():
            with suppress(SchemaChange):
                letters = spool.add(chunks, records, self._builder.stream(layout, records))
        while letters is None:  # Each further turn has pinned a column, or seen it widened.
            letters = spool.add(chunks, records, [self._builder.build(records)])
        return letters

    def _write(self, written: Written, refuse_early: Callable[[], None]) -> Written:
        if not self._staging.publish():
            self._staging.let_go()
            refuse_early()  # An earlier try may have committed, and its answer been lost.
            raise Busy("this pipeline was taken for dead, and its staged files were abandoned")
        return written

    def _open_spool(self) -> "Spool":
        from .spool import Spool  # Here, since a supervisor has no use for pyarrow.

        self._binding.check()
        self._store.create()
        folder = self._store.scratch_folder
        self._spool = Spool(self._agreement, self._partition_by, folder, self._file_size_bytes)
        return self._spool

    @contextmanager
    def _spoiling(self, *, begun: bool = True) -> Iterator[None]:
        """A file that was cut off in the middle of a batch cannot be taken back to its start."""
        try:
            yield
        except OSError as error:
            self.release()
            where = self._store.scratch_folder or "the temporary folder (TMPDIR)"
            raise Spoiled(f"cannot write in {where}: {error}") from error
        except Unavailable as error:
            if not begun:
                raise
            self.release()
            raise Spoiled(str(error)) from error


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
