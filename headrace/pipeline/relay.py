"""Sends the records that a handler has emitted from the outbox to their broker, in order.

A record leaves the outbox only after the broker has confirmed it, so none is lost. After any doubt the
emitter is opened anew and asks the broker for the last number that it holds, so none is sent twice.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from headrace.contracts import DrainFailed, Emitted, Emitter, Reject
from headrace.ingest import Plan
from headrace_checkpoint import (
    HEARTBEAT_INTERVAL_S,
    Busy,
    DeadLetter,
    HeadraceError,
    ThirdPartyUnavailable,
    Unavailable,
)
from headrace_checkpoint.metastore.emitted import EmittedRecords, Queue

from .retry import Outage, Step

T = TypeVar("T")
log = logging.getLogger("headrace")

# A dead letter whose partition starts with it was on its way out, and a replay puts it back in the outbox.
EMITTED_PREFIX = "emit:"
_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.02, 0.25
_START_RETRIES, _START_RETRY_S = 10, 0.5
# Well inside NATS's window for duplicates, so that a relay that was frozen for longer sends no further.
_CALL_TIMEOUT_S = 30.0


class _LeaseLost(Exception):
    """Another runner relays these records now."""


class Relay:
    """That of one ingest in one runner. Each target has a task, so one that is down holds no other up."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._targets = [_Target(plan, name) for name in plan.settings["emit"]]

    @property
    def problem(self) -> str | None:
        return next(filter(None, (target.outage.describe() for target in self._targets)), None)

    async def start(self) -> None:
        """Before anything is emitted: raise if a topic is missing, or is ahead of the metastore."""
        for target in self._targets:
            await target.start()

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set, and what is in the outbox by then has been sent."""
        tasks = [asyncio.create_task(target.run(stop)) for target in self._targets]
        try:
            async with asyncio.timeout(None) as deadline:
                tasks.append(asyncio.create_task(self._bound_drain(stop, deadline)))
                await asyncio.gather(*tasks[:-1])
        except TimeoutError:
            raise DrainFailed(
                f"the outbox was not empty within drain_timeout: {self.problem or 'it was still at work'}. "
                "Nothing is lost, and the next start sends the rest."
            ) from None
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def close(self) -> None:
        await asyncio.gather(*(target.close() for target in self._targets))

    async def _bound_drain(self, stop: asyncio.Event, deadline: asyncio.Timeout) -> None:
        await stop.wait()
        deadline.reschedule(asyncio.get_running_loop().time() + self._plan.settings["drain_timeout"])
        for target in self._targets:
            target.outage.hurry()


class _Target:
    def __init__(self, plan: Plan, name: str) -> None:
        self._plan, self._name = plan, name
        self._url = plan.settings["emit"][name]
        self._owner = secrets.token_hex(4)
        self._thread = plan.metastore_thread(f"relay-{self._owner}")
        self._records = EmittedRecords(self._thread.metastore.database, plan.name)
        self._emitter: Emitter | None = None
        # The emitter's epoch, and the number up to which it knows what the broker holds.
        self._known: tuple[str, int] | None = None
        self._recorded: dict[str, int] = {}  # The same, but it outlasts the emitter.
        self._is_verified = False
        self._most_per_send: int | None = None
        self.outage = Outage(f"{plan.name} relay", str(self._url))

    async def start(self) -> None:
        for queue in await self._own_queues():
            try:
                await self._open(queue)
            except _LeaseLost:
                pass
            except Unavailable as error:  # The outbox is there to outlast this.
                await self._drop_emitter()
                self.outage.begin(error, Step.PUBLISH)

    async def run(self, stop: asyncio.Event) -> None:
        poll_s = _SHORTEST_POLL_S
        ends: dict[str, int] | None = None  # By epoch, how far a drain has to get.
        while True:
            try:
                is_stopping = stop.is_set()
                queues = [q for q in await self._read(self._records.queues) if q.target == self._name]
                if is_stopping and ends is None:
                    ends = {queue.epoch: queue.stored for queue in queues}
                if ends is not None and all(q.relayed >= ends.get(q.epoch, 0) for q in queues):
                    return
                if queue := next((q for q in queues if q.relayed < q.stored), None):
                    await self._relay(queue)
                    poll_s = _SHORTEST_POLL_S
                self.outage.end(Step.PUBLISH)
                if queue:
                    continue
            except _LeaseLost:
                await self._drop_emitter()
                self.outage.end(Step.PUBLISH, news="is left to another runner")
            except Unavailable as error:
                await self._drop_emitter()
                await self.outage.wait(error, Step.PUBLISH)
            await asyncio.sleep(poll_s)
            poll_s = min(2 * poll_s, _LONGEST_POLL_S)

    async def close(self) -> None:
        try:
            await self._drop_emitter()
            with suppress(Exception):  # The lease also ends by itself.
                async with asyncio.timeout(HEARTBEAT_INTERVAL_S):
                    await self._write(lambda: self._records.release(self._owner))
        finally:
            await self._thread.close()

    async def _own_queues(self) -> list[Queue]:
        """Those of this epoch. As in the rest of a start, a database that restarts is waited for."""

        def find() -> list[Queue]:
            epoch, _ = self._records.reserve(self._name, 0)
            return [q for q in self._records.queues() if (q.epoch, q.target) == (epoch, self._name)]

        for _ in range(_START_RETRIES):
            with suppress(Unavailable):
                return await self._write(find)
            await asyncio.sleep(_START_RETRY_S)
        return await self._write(find)

    async def _relay(self, queue: Queue) -> None:
        if queue.relayed < (sent := self._recorded.get(queue.epoch, 0)):  # A failover has lost commits.
            raise await self._note_restore(queue, sent)
        if self._emitter is None or self._known != (queue.epoch, queue.relayed):
            await self._open(queue)
            return
        emitter = self._emitter
        await self._renew(queue, await self._ask(queue, emitter.mark()))
        page = (await self._read(lambda: self._records.page(queue)))[: self._most_per_send]
        if not page:  # The last ones were refused.
            await self._forget(queue, queue.stored)
            return
        try:
            await self._ask(queue, emitter.send(page))
        except Reject as reject:
            await self._drop_emitter()
            await self._note_refusal(queue, page, reject)
            return
        await self._forget(queue, page[-1][0])
        self._most_per_send = 2 * len(page) if len(page) == self._most_per_send else None
        if not self._is_verified:
            await self._ask(queue, emitter.verify())
            self._is_verified = True

    async def _open(self, queue: Queue) -> None:
        await self._drop_emitter()
        if not await self._write(lambda: self._records.claim(queue, self._owner)):
            raise _LeaseLost
        queue = await self._reread(queue)  # Its mark may have moved until the lease was ours.
        self._emitter = emitter = self._plan.emitter(self._name)
        last = await self._ask(queue, emitter.open(f"headrace-{queue.epoch}-{self._name}", queue.mark))
        if last > (await self._reread(queue)).stored:
            raise await self._note_restore(queue, last)
        await self._forget(queue, queue.relayed if emitter.drops_repeats else max(last, queue.relayed))

    async def _note_restore(self, queue: Queue, sent: int) -> HeadraceError:
        """Keep the next start from taking new records for repeats. Returns the error that ends this one."""
        await self._write(lambda: self._records.renumber(queue, above=sent))
        return HeadraceError(
            f"{self._url} holds records of this ingest that the metastore does not know of, so the metastore "
            "was restored, or has lost commits. What is read again will be emitted again, and the topic's "
            "readers may see it twice. To accept that, start again; nothing is lost."
        )

    async def _note_refusal(self, queue: Queue, page: Sequence[tuple[int, Emitted]], reject: Reject) -> None:
        if reject.index is None and len(page) > 1:
            self._most_per_send = len(page) // 2
            return
        number, record = page[reject.index or 0]
        place = f"{EMITTED_PREFIX}{self._name}"
        letter = DeadLetter(
            topic=place,
            partition=place,
            position=(number,),
            cause=f"{self._url} refused this emitted record: {reject}",
            payload=record.value,
            key=record.key,
            headers=record.headers,
        )

        def set_aside() -> None:
            if self._records.remove(queue, number):
                self._thread.metastore.dead_letters.add(self._plan.name, [letter])

        await self._write(set_aside)
        log.warning("%s: made a dead letter, since %s", self._plan.name, letter.cause)

    async def _ask(self, queue: Queue, question: Awaitable[T]) -> T:
        """Wait for the broker, and keep the lease meanwhile."""
        task = asyncio.ensure_future(question)
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                while not (await asyncio.wait([task], timeout=HEARTBEAT_INTERVAL_S))[0]:
                    await self._renew(queue)
        except TimeoutError:
            raise Unavailable(f"{self._url} did not answer within {_CALL_TIMEOUT_S:g} s") from None
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        return task.result()

    async def _renew(self, queue: Queue, mark: str | None = None) -> None:
        if not await self._write(lambda: self._records.renew(queue, self._owner, mark)):
            raise _LeaseLost

    async def _forget(self, queue: Queue, through: int) -> None:
        await self._write(lambda: self._records.forget(queue, through))
        self._known, self._recorded = (queue.epoch, through), {queue.epoch: through}

    async def _reread(self, queue: Queue) -> Queue:
        return next((now for now in await self._read(self._records.queues) if now[:2] == queue[:2]), queue)

    async def _drop_emitter(self) -> None:
        emitter, self._emitter, self._known = self._emitter, None, None
        if emitter is not None:
            await emitter.close()

    async def _read(self, call: Callable[[], T]) -> T:
        return await self._call(call, read_only=True)

    async def _write(self, call: Callable[[], T]) -> T:
        return await self._call(call, read_only=False)

    async def _call(self, call: Callable[[], T], *, read_only: bool) -> T:
        try:
            return await self._thread.call(self._transact, call, read_only=read_only)
        except Unavailable as error:
            raise ThirdPartyUnavailable("the database", str(error)) from error

    def _transact(self, call: Callable[[], T], *, read_only: bool) -> T:
        metastore = self._thread.metastore
        try:
            with metastore.database.transaction(read_only=read_only):
                return call()
        except Busy:
            metastore.heartbeats.terminate_stale(self._plan.name)  # One that is frozen may hold the counter.
            raise
