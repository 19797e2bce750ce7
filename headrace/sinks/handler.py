"""A user's function as a sink: what it writes through `tx` commits together with the checkpoint."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from headrace.contracts import Chunk, Record, Reject, UserCodeError
from headrace.formats import Decoder
from headrace_checkpoint import (
    Busy,
    Checkpoint,
    Database,
    DeadLetter,
    ThirdPartyUnavailable,
    Unavailable,
    format_position,
)

from .base import Sink, Write, Written
from .handler_transaction import Statements, awaited_transaction

Handler: TypeAlias = Callable[[list[Record], Any], Any]

_1970 = datetime(1970, 1, 1, tzinfo=UTC)


class HandlerSink(Sink):
    def __init__(self, handler: Handler, database: Database, decoder: Decoder) -> None:
        """Make it on the event loop on which an `async def` handler is to run."""
        self._handler = handler
        self._database = database
        self._decoder = decoder
        self._loop = asyncio.get_running_loop()
        self._is_async = any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))
        self._running: Future[None] | None = None
        self.task: asyncio.Task[Any] | None = None  # That of an `async def` handler's latest call.

    def check(self) -> None:
        """Only calling the handler could tell."""

    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Write:
        batch: list[Record] = []
        dead_letters: list[DeadLetter] = []
        skipped = tombstones = 0
        for chunk in chunks:
            for index, payload in enumerate(chunk.payloads):
                try:
                    # A tombstone means something to a handler, though it has no value to decode.
                    if self._decoder.is_tombstone(payload):
                        values: list[Any] = [None]
                        tombstones += 1
                    else:
                        values = self._decoder.values(chunk, index)
                except Reject as reject:
                    dead_letters.append(chunk.dead_letter(index, str(reject)))
                    continue
                skipped += not values
                batch += _records(chunk, index, values, checkpoint)

        def write(_: Callable[[], None]) -> Written:
            if batch:
                with self._database.lend() as connection:
                    self._call(batch.copy(), connection)
            return Written(rows=len(batch), skipped=skipped, tombstones=tombstones, dead_letters=dead_letters)

        return write

    def interrupt(self) -> None:
        if self._running is not None:
            self._running.cancel()

    def _call(self, batch: list[Record], connection: Any) -> None:
        first = batch[0]
        try:
            (self._call_async if self._is_async else self._call_plain)(batch, connection)
        except UserCodeError:
            raise
        except Unavailable as error:
            if isinstance(error, ThirdPartyUnavailable | Busy):
                raise
            raise ThirdPartyUnavailable(
                "what the handler needs", str(error) or "it raised Unavailable"
            ) from error
        except (Exception, SystemExit) as error:
            outage = self._database.outage(error) or self._database.outage(error.__cause__ or error)
            raise (
                outage
                or self._database.misuse(error)
                or UserCodeError(
                    f"the handler raised {type(error).__name__}: {error}. Its batch, which starts at "
                    f"{first.partition} {format_position(first.position)}, was rolled back. Mend the handler "
                    "and start again."
                )
            ) from error

    def _call_plain(self, batch: list[Record], connection: Any) -> None:
        _require_done(self._handler(batch, connection))

    def _call_async(self, batch: list[Record], connection: Any) -> None:
        statements = Statements(connection)

        async def call() -> None:
            self.task = asyncio.current_task()
            with awaited_transaction(statements) as tx:
                _require_done(await self._handler(batch, tx))

        self._running = running = asyncio.run_coroutine_threadsafe(call(), self._loop)
        running.add_done_callback(lambda _: statements.close())
        statements.serve()
        running.result()


def _require_done(result: object) -> None:
    """Refuse a result that stands for work yet to be done, since committing would lose the batch."""
    if isinstance(result, Future | asyncio.Future) and result.done():
        return
    if isinstance(result, Awaitable | Generator | AsyncGenerator | Future | map):
        if inspect.iscoroutine(result):
            result.close()
        raise UserCodeError(
            f"the handler returned a {type(result).__name__} instead of doing its work, so its batch was "
            "rolled back. Make it a plain `def`, or an `async def` that awaits all it calls, with no yield."
        )


def _records(chunk: Chunk, index: int, values: Sequence[Any], checkpoint: Checkpoint) -> list[Record]:
    envelope, position = chunk.envelope(index), chunk.positions[index]
    # The log's id tells this record from one at the same position of a recreated topic or a rewound log.
    log_id = checkpoint.log_id(chunk.topic, chunk.partition, position)
    record_id = f"{chunk.partition}/{log_id}/{format_position(position)}"
    return [
        Record(
            id=f"{record_id}#{number}" if number else record_id,
            topic=chunk.topic,
            partition=chunk.partition,
            position=position,
            key=envelope.key,
            value=value,
            timestamp=_timestamp(envelope.timestamp_ms),
            headers=envelope.headers,
        )
        for number, value in enumerate(values)
    ]


def _timestamp(milliseconds: int | None) -> datetime | None:
    try:
        return None if milliseconds is None else _1970 + timedelta(milliseconds=milliseconds)
    except OverflowError:  # Producers set it, some of them in nanoseconds.
        return None
