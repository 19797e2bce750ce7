"""Runs a handler on plain values, in a real transaction and with no broker."""

import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from headrace.contracts import Batch, Chunk, Emitted, Envelope, SinkContext
from headrace.contracts.options import read_options
from headrace.contracts.retry import TryAgain
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.ingest.keywords import MetastoreGiven
from headrace.integrations.layers import find_layer
from headrace.sinks.handler import HANDLER_OPTIONS, Handler, HandlerSink, is_async
from headrace.writing.thread import MetastoreThread
from headrace.writing.transactional import TransactionalWriter
from headrace.writing.writer import Written
from headrace_checkpoint import Checkpoint, Metastore

_NAME = "test"


class Rejected(NamedTuple):
    """`value` is the very object that was given."""

    value: Any
    cause: str


@dataclass(frozen=True, slots=True)
class Handled:
    rejected: list[Rejected]
    emitted: list[Emitted]

    @property
    def emitted_values(self) -> list[Any]:
        """Decoded as JSON."""
        return [None if record.value is None else json.loads(record.value) for record in self.emitted]


class _Sink(HandlerSink):
    emitted: Sequence[Emitted] = ()

    def store_emitted(self, emitted: Sequence[Emitted]) -> None:
        self.emitted = emitted

    def check_outbox(self) -> None:
        return


async def run_handler(
    handler: Handler,
    values: Iterable[object],
    *,
    metastore: MetastoreGiven | None = None,
    model: Any = None,
    on_error: Literal["stop", "dead_letter"] = "stop",
    emit: Sequence[str] = ("default",),
    keys: Iterable[bytes | None] | None = None,
    headers: Iterable[Mapping[str, bytes]] | None = None,
    format: str = "json",
) -> Handled:
    """Call it with one batch, and commit. It raises what would have stopped an ingest.

    Values travel as `batch.emit` would send them. `emit` has the names that the handler may emit to. No table
    of Headrace is made in `metastore`, which is by default an empty SQLite database.
    """
    given = list(values)
    with tempfile.TemporaryDirectory() as folder:
        metastore = metastore or f"sqlite:///{folder}/test.db"
        layer = find_layer(metastore, is_async=is_async(handler))
        options = {"model": model, "on_error": on_error, "format": format}
        settings = read_options((*HANDLER_OPTIONS, *FORMAT_OPTIONS), options, of="run_handler")
        sink = _Sink(handler, settings | {"emit": dict.fromkeys(emit, "a test")})
        thread = MetastoreThread(Metastore(layer.open(_NAME) if layer else str(metastore)))
        try:
            sink.open(SinkContext(ingest=_NAME, metastore=thread.metastore))
            writer = TransactionalWriter(sink, _NAME, thread.metastore, Decoder(settings, None))
            chunk = _chunk(given, keys, headers)
            written = await thread.call(_retrying, lambda: _write(writer, thread.metastore, chunk))
        finally:
            sink.interrupt()
            await thread.close()
    rejected = [Rejected(given[letter.position[0]], letter.cause) for letter in written.dead_letters]
    return Handled(rejected, list(sink.emitted))


def _chunk(
    values: Sequence[object],
    keys: Iterable[bytes | None] | None,
    headers: Iterable[Mapping[str, bytes]] | None,
) -> Chunk:
    encoding: Batch[Any] = Batch(targets=[_NAME])
    for value in values:
        encoding.emit(value)
    all_keys = [None] * len(values) if keys is None else keys
    all_headers: Iterable[Mapping[str, bytes]] = [{}] * len(values) if headers is None else headers
    return Chunk(
        topic=_NAME,
        partition=f"{_NAME}-0",
        positions=Chunk.consecutive(0, len(values)),
        payloads=[record.value for record in encoding.emitted],
        messages=[
            Envelope(key, None, list(pairs.items())) for key, pairs in zip(all_keys, all_headers, strict=True)
        ],
    )


def _write(writer: TransactionalWriter, metastore: Metastore, chunk: Chunk) -> Written:
    writer.prepare([chunk], Checkpoint(epoch=_NAME))
    with metastore.database.transaction():
        return writer.write(None)


def _retrying(write: Callable[[], Written]) -> Written:
    while True:  # Each turn makes smaller calls, or has one record less.
        try:
            return write()
        except TryAgain:
            continue
