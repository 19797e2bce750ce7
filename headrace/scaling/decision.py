"""What the controller answers, and how that reads as a sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class Reason(StrEnum):
    # To resize.
    BACKLOG = "backlog"
    INPUT_SPIKE = "input_spike"
    HIGH_LOAD = "high_load"
    MAX_DELAY = "max_delay"
    NEW_RECORDS = "new_records"
    LOW_UTIL = "low_util"
    # To resize or to hold.
    INEFFECTIVE = "ineffective"
    PARTITION_LIMIT = "partition_limit"
    HOT_PARTITION = "hot_partition"
    IDLE = "idle"
    # Beside another, which says why.
    LATE = "late"
    # To hold.
    WITHIN_DELAY = "within_delay"
    GROWTH_COOLDOWN = "growth_cooldown"
    POLICY_ERROR = "policy_error"
    BALANCED = "balanced"
    CATCHING_UP = "catching_up"
    COOLDOWN = "cooldown"
    SETTLING = "settling"
    NO_DATA = "no_data"
    STALLED = "stalled"
    AT_MAX = "at_max"
    SOURCE_LIMIT = "source_limit"
    AWAITING_NODE = "awaiting_node"
    MIXED_VERSIONS = "mixed_versions"
    ROLLOVER = "rollover"
    AWAITING_ROLLOVER = "awaiting_rollover"
    FIXED = "fixed"


BECAUSE: Mapping[str, str] = {
    Reason.BACKLOG: "there is a backlog to clear",
    Reason.INPUT_SPIKE: "the input has jumped",
    Reason.HIGH_LOAD: "the load is more than they can keep up with",
    Reason.MAX_DELAY: "records would otherwise wait longer than max_delay",
    Reason.NEW_RECORDS: "the source has something new",
    Reason.IDLE: "there is nothing to read",
    Reason.LATE: "max_delay is not being kept",
    Reason.WITHIN_DELAY: "there is a backlog, but max_delay allows it",
    Reason.GROWTH_COOLDOWN: "more would cost less, but the last resize is too recent",
    Reason.POLICY_ERROR: "the scaling policy failed",
    Reason.LOW_UTIL: "fewer can carry the load",
    Reason.INEFFECTIVE: "more pipelines did not publish more, so the limit is the sink or a partition",
    Reason.PARTITION_LIMIT: "there is no partition for another pipeline",
    Reason.HOT_PARTITION: "the backlog is in partitions that get more than one pipeline can read",
    Reason.BALANCED: "the count suits the load",
    Reason.CATCHING_UP: "the backlog is clearing",
    Reason.COOLDOWN: "fewer would do, but scale_down_delay has not passed",
    Reason.SETTLING: "the load is being measured after a change",
    Reason.NO_DATA: "a pipeline, the broker or the database is not answering",
    Reason.STALLED: "publishes are not finishing",
    Reason.AT_MAX: "more are needed, but that is the upper bound",
    Reason.SOURCE_LIMIT: "there is a backlog, but the pipelines are waiting for the broker",
    Reason.AWAITING_NODE: "some of them wait for a node",
    Reason.MIXED_VERSIONS: "another runner speaks a different heartbeat protocol",
    Reason.ROLLOVER: "pipelines that reached pipeline_lifetime are being replaced",
    Reason.AWAITING_ROLLOVER: "fewer would do, from the next rollover on",
    Reason.FIXED: "the count is fixed",
}

_SHOWN = {
    "input_per_s": "input {:,.0f}/s",
    "records_per_s": "publishing {:,.0f}/s",
    "lag": "lag {:,.0f}",
    "busy_share": "{:.0%} busy",
    "delay_s": "delay {:,.0f} s",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """To go from `current` pipelines to `target`, or to hold if they are equal. `reasons` are sorted.

    To carry it out, drain the pipelines named in `drain`, then start or drain others until `readers` are
    left. That is `target`, except in a rollover. `error` is what the policy raised, if it did.
    """

    current: int
    target: int
    reasons: tuple[str, ...]
    figures: Mapping[str, float]
    readers: int
    drain: tuple[str, ...] = ()
    error: Exception | None = field(default=None, compare=False)

    @property
    def is_resize(self) -> bool:
        return self.target != self.current

    def should_report_after(self, last: "Decision | None") -> bool:
        """Whether it is a resize, or a hold for a new reason."""
        return last is None or self.is_resize or last.is_resize or self.reasons != last.reasons

    def __str__(self) -> str:
        return explain(self.current, self.target, self.reasons, self.figures)


def explain(current: int, target: int, reasons: Sequence[str], figures: Mapping[str, float]) -> str:
    """A reason that only a newer Headrace or a policy knows is shown by its name."""
    verb = "growing" if target > current else "shrinking"
    act = "holding at" if target == current else f"{verb} from {current} to"
    because = " and ".join(BECAUSE.get(reason, f"of {reason}") for reason in reasons if reason != Reason.LATE)
    if Reason.LATE in reasons:
        because += f"; {BECAUSE[Reason.LATE]}"
    facts = ", ".join(form.format(figures[name]) for name, form in _SHOWN.items() if name in figures)
    brackets = "; ".join(filter(None, ("|".join(reasons), facts)))
    return f"{act} {target} pipeline{'s' * (target != 1)} because {because} ({brackets})"
