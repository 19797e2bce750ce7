"""Seeing that a stream has lost its end, and gives those sequences to other messages.

A restored store does that, and so does a restart under a memory stream with one replica. A message that is
stored later than the one that was marked, at a sequence no higher, belongs to the new log.
"""

from typing import NamedTuple

from headrace import Checkpoint, LogRewound, Mark

from .messages import nanoseconds
from .stream import Stream, StreamState

# Between the clocks of two servers that lead a stream in turn.
_MOST_SKEW_NS = 5 * 10**9


class Evidence(NamedTuple):
    """The message at `sequence` was stored at `stored_ns`. The stream was last watched at `seen_ns`."""

    sequence: int
    stored_ns: int
    seen_ns: int

    @classmethod
    def of(cls, checkpoint: Checkpoint, stream: str) -> "Evidence | None":
        mark = checkpoint.marks.get(stream)
        return mark and cls(mark.position[0], *map(int, mark.value.split()))

    def mark(self) -> Mark:
        return Mark((self.sequence,), f"{self.stored_ns} {self.seen_ns}")


async def find_rewind(
    stream: Stream, checkpoint: Checkpoint, state: StreamState, delivered: int
) -> LogRewound | None:
    """`delivered` is how far the durable has got, which goes back together with the stream."""
    name, then = stream.name, Evidence.of(checkpoint, stream.name)
    above = checkpoint.sequences.get(name)
    is_short = checkpoint.floor(name) > state.last or bool(above and above.above(state.last))
    if then and then.sequence and (stored_ns := await stream.stored_at(then.sequence)) != then.stored_ns:
        shared = await stream.last_before(then.stored_ns + 1)
        message = await stream.get(shared + 1, ">")
        if message and message["seq"] <= then.sequence:
            lead_ns = nanoseconds(message["time"]) - then.stored_ns
            if stored_ns is not None or delivered < then.sequence or lead_ns > _MOST_SKEW_NS:
                cause = f"sequence {message['seq']} was stored after the one that was read as {then.sequence}"
                return LogRewound.at(name, (shared,), cause)
    if is_short:
        return LogRewound.at(name, (state.last,), f"it ends at sequence {state.last}, before the checkpoint")
    return None
