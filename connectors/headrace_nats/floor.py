"""How far the checkpoint's floor may rise.

Whatever lies at or below the floor counts as published for good. The durable's ack floor suggests a value,
but says only that nothing below it is outstanding: it also passes messages that were removed unread, that
came before a durable was made, or whose rows went with a restored database. So the stretch that it would add
is compared with the stored checkpoint, and each gap in it needs an explanation.
"""

import heapq
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from headrace import Context, Unavailable

from .durable import Durable, DurableState
from .losses import Gap, Watch
from .marks import Evidence, find_rewind
from .stream import Stream, StreamState

log = logging.getLogger("headrace")

# For another pipeline to publish messages that it received just before they were removed.
_GRACE_S = 3.0
# Each answer about a gap carries a whole message.
_PROBE_BYTES = 16 << 20
_PROBE_ROUNDS = 256
_PROBES_PER_LOOK = 64
# How seldom other subjects' traffic, and the mere passing of time, make an idle ingest write.
_TAIL_INTERVAL_S, _MARK_INTERVAL_S = 5.0, 60.0


class Floor:
    """`evidence` is about the highest message seen, and is due to be stored if `has_news`."""

    def __init__(
        self,
        stream: Stream,
        durable: Durable,
        opened: DurableState,
        context: Context,
        held: Callable[[], set[int]],
        has_kept_up: Callable[[int], bool],
    ) -> None:
        """`held` gives the sequences that this pipeline has received and not acknowledged."""
        self._stream = stream
        self._durable = durable
        self._opened = opened
        self._context = context
        self._held = held
        self._missing: tuple[int, float] | None = None
        self._tail_passed: tuple[int, float] | None = None
        self._marked_at_s = time.monotonic()
        self._ran_ahead = False
        self.checkpoint = context.subscription.checkpoint
        self.value = self._stored
        self.evidence = Evidence.of(self.checkpoint, stream.name) or Evidence(0, 0, 0)
        self.has_news = self.must_pause = False
        self._watch = Watch(stream, self.checkpoint, has_kept_up)

    @property
    def _stored(self) -> int:
        return max(self.checkpoint.floor(self._stream.name), 0)

    async def look(self, *, is_last: bool = False) -> None:
        """Raise `value` as far as is safe, or raise the reason why the reader must not go on."""
        earlier = self.checkpoint
        self.value = max(self.value, self._stored)
        durable, stream = await self._states()
        if max(self._stored, self.evidence.sequence) > stream.last:
            await self.check_log(durable.delivered)
        is_idle = not (durable.unacknowledged or durable.undelivered)
        target = durable.settled
        if is_idle and target < stream.last and (is_last or self._is_tail_due(target, stream)):
            target = await self._pass_tail(target, stream)
            stream = await self._durable.stream_for(earlier)
        removed = self._watch.removed(durable, stream)
        self._note_time(stream, is_last=is_last)
        if max(target, removed) <= self.value:
            self._missing, self.must_pause = None, False
            return
        # After the server's answers, so that it covers all that had been acknowledged by then.
        self.checkpoint = await self._context.reload()
        self.value = max(self.value, self._stored)
        verified = await self._verify(target, stream)
        gaps = await self._watch.suspects(self.checkpoint, self.value, verified, durable, stream)
        self._check_gaps(gaps, stream)
        safe = min(verified, gaps[0][0] - 1) if gaps else verified
        if safe < target:
            self._tail_passed = None
        self.value = max(self.value, safe)

    async def check_log(self, delivered: int = 0) -> None:
        """Raise `LogRewound` if the stream is no longer the log that was read."""
        checkpoint = await self._context.reload()
        if rewind := await find_rewind(self._stream, checkpoint, await self._stream.state(), delivered):
            raise rewind

    async def rewind_if_ahead(self) -> None:
        """As the reader closes. Any earlier, the pull that it ends would close the reader half way."""
        if self._ran_ahead:
            await self._states()  # Raises if another pipeline has done it.
            log.warning("%s is ahead of the checkpoint; rewinding it", self._durable)
            await self._durable.rewind(replace(self._context.subscription, checkpoint=self.checkpoint))

    async def _states(self) -> tuple[DurableState, StreamState]:
        try:
            durable = await self._durable.state()
        finally:
            # Second, so that it shows every removal that the ack floor has passed. It also explains an error.
            stream = await self._durable.stream_for(self.checkpoint)
        if durable is None or (durable.created, durable.epoch) != (self._opened.created, self._opened.epoch):
            raise Unavailable(f"{self._durable} was deleted or recreated")
        self._durable.check(durable, stream)
        return durable, stream

    def _is_tail_due(self, target: int, stream: StreamState) -> bool:
        """After each burst, and before the stream can remove what lies beyond the floor."""
        passed_from, passed_at_s = self._tail_passed or (None, -math.inf)
        is_near = 2 * self.value < stream.removed + stream.last
        is_late = time.monotonic() - passed_at_s > _TAIL_INTERVAL_S
        return passed_from != target or (self.value < stream.last and (is_near or is_late))

    async def _pass_tail(self, target: int, stream: StreamState) -> int:
        self._tail_passed = target, time.monotonic()
        # The count of undelivered messages trails the stream, so ask the stream itself.
        following = await self._stream.next_from(target + 1)
        target = stream.last if following is None else following - 1
        if target > self.evidence.sequence and (stored_ns := await self._stream.stored_at(target)):
            self.evidence = self.evidence._replace(sequence=target, stored_ns=stored_ns)
        return target

    def _note_time(self, stream: StreamState, *, is_last: bool) -> None:
        self.evidence = self.evidence._replace(seen_ns=self._watch.seen_ns)
        interval_s = min(_MARK_INTERVAL_S, stream.max_age_ns / 3e9)
        if self._watch.goes_by_age(stream) and (is_last or time.monotonic() - self._marked_at_s > interval_s):
            self.has_news, self._marked_at_s = True, time.monotonic()

    def _check_gaps(self, gaps: list[Gap], stream: StreamState) -> None:
        """Raise the loss, once the gaps have stayed unexplained for long enough."""
        held = self._held() if gaps else set()
        missing = next((n for first, last in gaps for n in range(first, last + 1) if n not in held), None)
        if missing is None:
            self._missing = None
        elif self._missing is None or self._missing[0] != missing:
            self._missing = missing, time.monotonic()
        elif time.monotonic() - self._missing[1] > _GRACE_S:
            raise self._watch.loss(missing, gaps, stream)
        # Holes further on are worth reading up to, so that one remedy covers them all.
        self.must_pause = missing is not None and missing <= stream.removed and not self._context.skips_losses

    async def _verify(self, target: int, stream: StreamState) -> int:
        """How far towards `target` the gaps hold no message of ours. If one does, the reader must close."""
        # Where gaps are the rule, asking about each would cost more than reading. What the durable has passed
        # since this reader joined it was published, unless another client took it, which makes a gap longer.
        has_many_gaps = self._stream.is_filtered(stream) or stream.limits_subjects
        doubted = min(target, self._opened.delivered) if has_many_gaps else target
        after = max(self.value, stream.removed)
        longest = heapq.nlargest(_PROBES_PER_LOOK, self._gaps(max(after, doubted), target), key=_length)
        gaps = itertools.chain(self._gaps(after, doubted), sorted(longest))
        at_once = max(_PROBE_BYTES // (await self._stream.link.connection()).max_payload, 1)
        for _ in range(_PROBE_ROUNDS):
            if not (some := list(itertools.islice(gaps, at_once))):
                return target
            found = await self._stream.next_from_each([first for first, _ in some])
            for (_, last), sequence in zip(some, found, strict=True):
                if sequence is not None and sequence <= last:
                    self._ran_ahead = True
                    raise Unavailable(
                        f"{self._durable} has passed sequence {sequence}, which is not published"
                    )
        return some[-1][1]

    def _gaps(self, after: int, through: int) -> Iterator[Gap]:
        return self.checkpoint.gaps(self._stream.name, after, through)


def _length(gap: Gap) -> int:
    return gap[1] - gap[0]
