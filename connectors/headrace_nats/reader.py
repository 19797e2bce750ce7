"""One of the pipelines that share the durable.

The core calls `read` only when it has room, and `ack` when the sink is done, which may be minutes later. So
two tasks run beside them: one keeps the server from redelivering what this pipeline holds, and one follows
the floor. They are two because the second may wait behind a publish.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress

from headrace import Checkpoint, Chunk, Context, HeadraceError, Position, Reader

from ._client.wire import Message
from .connection import Connection
from .durable import ACK, IN_PROGRESS, NAK, Durable, DurableState
from .floor import Floor
from .messages import envelope, reply_of, sequences_of, stored_of
from .pulls import Puller
from .stream import Stream

# For the rest of a pull to arrive: the core's work is by the chunk.
_LINGER_S = 0.01
# Between two looks at the floor: after an ack, and without one.
_LOOK_BUSY_S, _LOOK_IDLE_S = 0.2, 1.0
_HAND_BACK_TIMEOUT_S = 2.0


class NatsReader(Reader):
    ack_needs_payloads = False

    def __init__(
        self, connection: Connection, stream: Stream, durable: Durable, state: DurableState, context: Context
    ) -> None:
        self._stream = stream
        self._durable = durable
        self._ack_wait_s = state.ack_wait_s
        self.max_unacknowledged = state.pending_share(context.subscription.max_pipelines)
        self._puller = Puller(
            connection,
            f"{stream.link.api_prefix}.CONSUMER.MSG.NEXT.{stream.name}.{durable.name}",
            state.config,
        )
        self._floor = Floor(stream, durable, state, context, self._held_sequences, self._puller.has_kept_up)
        self._told = self._floor.value
        # What `read` has returned and `ack` has not got back, by the identity of the chunk's list.
        self._held: dict[int, Sequence[Message]] = {}
        self._acknowledged = asyncio.Event()
        self._error: Exception | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = []
        try:
            await self._floor.look()
            tasks = [asyncio.create_task(self._keep_alive()), asyncio.create_task(self._follow_floor())]
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._hand_back()
            await self._floor.rewind_if_ahead()

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        clock, puller = asyncio.get_running_loop().time, self._puller
        deadline = clock() + timeout_s
        while True:
            if self._error:
                raise self._error
            puller.check()
            if not self._floor.must_pause:
                puller.pull(max_bytes)
            if puller.messages or self._has_risen() or self._floor.has_news or clock() >= deadline:
                break
            await puller.wait(deadline)
        if puller.messages:
            await puller.finish(_LINGER_S)
            await self._check_first()
        return self._chunks(max_bytes)

    async def finish(self) -> Sequence[Chunk]:
        await self._puller.finish()
        if self._error:
            return []
        if self._puller.messages:
            await self._check_first()
        if self._stream.subjects:
            # So that a prompt restart has little to doubt of what other subjects have removed.
            with suppress(HeadraceError, TimeoutError):
                async with asyncio.timeout(_HAND_BACK_TIMEOUT_S):
                    await self._floor.look(is_last=True)
        return self._chunks(None)

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        await self._durable.reply(ACK, _replies(chunk.messages for chunk in chunks))
        for chunk in chunks:
            if self._held.pop(id(chunk.messages), None):
                self._acknowledged.set()

    async def _check_first(self) -> None:
        """A message that is newer than one with a higher sequence would pass for a repeat."""
        sequence, stored_ns, _ = stored_of(self._puller.messages[0])
        if sequence <= self._floor.evidence.sequence and stored_ns > self._floor.evidence.stored_ns:
            state = await self._durable.state()
            await self._floor.check_log(state.delivered if state else 0)

    def _has_risen(self) -> bool:
        return self._floor.value > self._told

    def _chunks(self, max_bytes: int | None) -> list[Chunk]:
        messages, payloads = self._puller.take(max_bytes)
        through: tuple[int, ...] = ()
        # The floor can pass a message that was removed after it was received, and must not get ahead of it.
        if self._has_risen() and not self._puller.messages:
            self._told = self._floor.value
            through = (self._told,)
        floor, sequences = self._floor, sequences_of(messages)
        if messages:
            self._held[id(messages)] = messages
            sequence, stored_ns, _ = stored_of(messages[sequences.index(max(sequences))])
            if sequence > floor.evidence.sequence:
                floor.evidence = floor.evidence._replace(sequence=sequence, stored_ns=stored_ns)
        elif not (through or floor.has_news):
            return []
        floor.has_news = False
        chunk = Chunk(
            topic=self._stream.name,
            partition=self._stream.name,
            positions=_positions(sequences),
            payloads=payloads,
            messages=messages,
            open_envelope=envelope,
            through=through,
            mark=floor.evidence.mark(),
        )
        return [chunk]

    def _held_sequences(self) -> set[int]:
        held = itertools.chain(self._puller.messages, *self._held.values())
        return set(sequences_of(held))

    async def _keep_alive(self) -> None:
        """Nothing waits more than half of `ack_wait`, and a batch that is published soon costs nothing."""
        while True:
            earlier = set(self._held)
            await asyncio.sleep(self._ack_wait_s / 4)
            old = [messages for key, messages in self._held.items() if key in earlier]
            with suppress(HeadraceError):  # `read` and `ack` report it; a redelivery is only a repeat.
                await self._durable.reply(IN_PROGRESS, _replies([*old, self._puller.messages.copy()]))

    async def _follow_floor(self) -> None:
        try:
            while True:
                await asyncio.sleep(_LOOK_BUSY_S)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_IDLE_S - _LOOK_BUSY_S):
                        await self._acknowledged.wait()
                self._acknowledged.clear()
                await self._floor.look()
                self._puller.wake()
        except Exception as error:
            self._error = error
            self._puller.wake()

    async def _hand_back(self) -> None:
        with suppress(HeadraceError, TimeoutError):  # Then `ack_wait` does it.
            async with asyncio.timeout(_HAND_BACK_TIMEOUT_S):
                # First, or our own pull would get them again.
                await self._puller.finish()
                await self._durable.reply(NAK, _replies([*self._held.values(), self._puller.messages]))


def _positions(sequences: list[int]) -> Sequence[Position]:
    if sequences and sequences == list(range(sequences[0], sequences[0] + len(sequences))):
        return Chunk.consecutive(sequences[0], len(sequences))
    return list(zip(sequences))


def _replies(lists: Iterable[Sequence[Message]]) -> Iterator[bytes]:
    return map(reply_of, itertools.chain.from_iterable(lists))
