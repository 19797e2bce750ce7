"""A pipeline's life: `running > draining > settled | failed`."""

from enum import StrEnum


class State(StrEnum):
    RUNNING = "running"
    DRAINING = "draining"  # Reads no more; publishes and acknowledges what it holds.
    SETTLED = "settled"
    FAILED = "failed"


class Event(StrEnum):
    DRAIN = "drain"
    FLUSHED = "flushed"
    DEADLINE = "deadline"
    ERROR = "error"


TRANSITIONS = {
    (State.RUNNING, Event.DRAIN): State.DRAINING,
    (State.RUNNING, Event.ERROR): State.FAILED,
    (State.DRAINING, Event.DRAIN): State.DRAINING,
    (State.DRAINING, Event.FLUSHED): State.SETTLED,
    (State.DRAINING, Event.DEADLINE): State.FAILED,
    (State.DRAINING, Event.ERROR): State.FAILED,
}


def advance(state: State, event: Event) -> State:
    """An ended pipeline stays as it ended. Any other step that the table lacks is a bug."""
    if state in (State.SETTLED, State.FAILED):
        return state
    if (state, event) not in TRANSITIONS:
        raise RuntimeError(f"a {state} pipeline cannot meet {event!r}")
    return TRANSITIONS[state, event]
