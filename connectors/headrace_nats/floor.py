"""How far the checkpoint's floor may rise.

Whatever lies at or below the floor counts as published for good. The durable's ack floor suggests a value,
but says only that nothing below it is outstanding: it also passes messages that were removed unread, that
came before a durable was made, or whose rows went with a restored database. So the stretch that it would add
is compared with the stored checkpoint, and each gap in it needs an explanation.
"""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from headrace import Checkpoint, Context, RecordsLost, SourceChanged, Unavailable

from .durable import Durable, DurableState
from .stream import Stream, StreamState

log = logging.getLogger("headrace")

# For another pipeline to publish messages that it received just before they were removed.
_GRACE_S = 3.0
# Each answer about a gap carries a whole message.
_PROBE_BYTES = 16 << 20
_PROBE_ROUNDS = 256


class Floor:
    def __init__(
        self,
        stream: Stream,
        durable: Durable,
        opened: DurableState,
        context: Context,
        held: Callable[[], set[int]],
    ) -> None:
        """`held` gives the sequences that this pipeline has received and not acknowledged."""
        self._stream = stream
        self._durable = durable
        self._opened = opened
        self._context = context
        self._held = held
        self._missing: tuple[int, float] | None = None
        self._tail_passed_at: int | None = None
        self._ran_ahead = False
        self.checkpoint = context.subscription.checkpoint
        self.value = self._stored

    @property
    def suspects_loss(self) -> bool:
        return self._missing is not None

    @property
    def _stored(self) -> int:
        return max(self.checkpoint.floor(self._stream.name), 0)

    async def look(self) -> None:
        """Raise `value` as far as is safe, or raise the reason why the reader must not go on."""
        earlier = self.checkpoint
        self.value = max(self.value, self._stored)
        durable, stream = await self._states()
        self._check_end(earlier, stream)
        target = durable.settled
        is_idle = not (durable.unacknowledged or durable.undelivered)
        # Once for each burst, or other subjects' traffic would keep an idle ingest writing.
        if is_idle and self._tail_passed_at != target:
            self._tail_passed_at = target
            if target < stream.last:
                # The count of undelivered messages trails the stream, so ask the stream itself.
                following = await self._stream.next_from(target + 1)
                target = stream.last if following is None else following - 1
                stream = await self._stream.state_for(earlier)
        watched = self._watched(durable, stream)
        if max(target, watched.stop - 1) <= self.value:
            self._missing = None
            return
        # After the server's answers, so that it covers all that had been acknowledged by then.
        self.checkpoint = await self._context.reload()
        self.value = max(self.value, self._stored)
        safe = await self._verify(min(target, self._check_removed(watched, target)), stream)
        if safe < target:
            self._tail_passed_at = None
        self.value = max(self.value, safe)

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
            stream = await self._stream.state_for(self.checkpoint)
        if durable is None or (durable.created, durable.epoch) != (self._opened.created, self._opened.epoch):
            raise Unavailable(f"{self._durable} was deleted or made anew")
        self._durable.check(durable, stream)
        return durable, stream

    def _check_end(self, checkpoint: Checkpoint, stream: StreamState) -> None:
        name = self._stream.name
        above = checkpoint.sequences.get(name)
        if checkpoint.floor(name) > stream.last or (above and above.above(stream.last)):
            raise SourceChanged(
                f"{name} ends at sequence {stream.last}, and the checkpoint is beyond that, so the server "
                "has lost messages, probably in a power cut. Any that were sent since then took sequences "
                "that count as published, and need a backfill.",
                partition=name,
                resume="latest",
            )

    def _watched(self, durable: DurableState, stream: StreamState) -> range:
        """The removed sequences that are known to have been ours to read."""
        after = 0 if stream.retention == "limits" else durable.since
        if self._stream.subjects or stream.limits_subjects or after is None or after >= stream.removed:
            return range(0)
        return range(after + 1, stream.removed + 1)

    def _check_removed(self, watched: range, target: int) -> int:
        """The highest floor that hides no loss."""
        gaps = list(self._gaps(max(self.value, watched.start - 1), watched.stop - 1))
        held = self._held() if gaps else set()
        missing = next((n for first, last in gaps for n in range(first, last + 1) if n not in held), None)
        if missing is None:
            self._missing = None
        elif self._missing is None or self._missing[0] != missing:
            self._missing = missing, time.monotonic()
        elif time.monotonic() - self._missing[1] > _GRACE_S:
            cause = "the stream's limits or a purge"
            raise RecordsLost.between(self._stream.name, (missing,), (gaps[-1][1],), cause=cause)
        return gaps[0][0] - 1 if gaps else target

    async def _verify(self, target: int, stream: StreamState) -> int:
        """How far towards `target` the gaps hold no message of ours. If one does, the reader must close."""
        # Where gaps are the rule, asking about each would cost more than reading. What the durable has passed
        # since this reader joined it, with its settings watched, was acknowledged after a publish.
        has_many_gaps = self._stream.subjects or stream.limits_subjects
        doubted = min(target, self._opened.delivered) if has_many_gaps else target
        gaps = self._gaps(max(self.value, stream.removed), doubted)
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

    def _gaps(self, after: int, through: int) -> Iterator[tuple[int, int]]:
        return self.checkpoint.gaps(self._stream.name, after, through)
