"""What to do when a partition has records that nobody publishes and this consumer is not being sent.

The client does not say whether a consumer is the active one. If it is, the broker has skipped the records,
and asking again brings them. If that brings nothing, either the subscription's cursor is past them or the
active consumer is frozen, and they must be read from the topic. But the active one may only be slow, so each
such read doubles the wait before the next.
"""

from enum import Enum, auto

from headrace import Position

# Longer than the broker's activeConsumerFailoverDelayTimeMillis, during which silence is normal.
_ASK_AFTER_S = 1.5
# Longer than an owner with a slow sink takes to come round to each of its partitions.
_FIRST_PATIENCE_S, _MOST_PATIENCE_S = 15.0, 600.0


class Step(Enum):
    WAIT = auto()
    ASK_AGAIN = auto()
    FILL = auto()


class Stall:
    def __init__(self) -> None:
        self._patience_s = _FIRST_PATIENCE_S
        self._stuck_at: Position | None = None
        self._since_s = 0.0
        self._ask_after_s = _ASK_AFTER_S

    def step(self, *, reached: Position, last: Position, now_s: float) -> Step:
        """`reached` is as far as anyone is known to have read, and `last` is the partition's last record."""
        if last <= reached:
            self._stuck_at = None
        elif reached != self._stuck_at:
            self._stuck_at, self._since_s, self._ask_after_s = reached, now_s, _ASK_AFTER_S
        elif now_s - self._since_s >= self._patience_s:
            self._stuck_at, self._patience_s = None, min(2 * self._patience_s, _MOST_PATIENCE_S)
            return Step.FILL
        elif now_s - self._since_s >= self._ask_after_s:
            self._ask_after_s *= 2
            return Step.ASK_AGAIN
        return Step.WAIT
