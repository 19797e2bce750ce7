"""What the user has said about scaling, and the timers that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from headrace.ingest.scaling_options import SHORTEST_WINDOW_S, policy_of


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """`policy` is a built-in one's name, a class or an object.

    `max_delay_s` is what is left of `max_delay` once the sink has held a record for as long as it may.
    """

    min_pipelines: int
    max_pipelines: int
    policy: object
    window_s: float
    down_delay_s: float
    max_delay_s: float | None
    capacity_bytes_per_s: int | None
    lag_weight: float
    idle_weight: float
    lifetime_s: float | None
    max_stops: int
    down_only_at_rollover: bool

    @classmethod
    def of(cls, settings: Mapping[str, Any], *, hold_s: float = 0.0) -> Self:
        """From an ingest's options, already checked."""
        min_pipelines, max_pipelines = settings["pipelines"]
        policy, window_s = policy_of(settings), settings["scale_window"]
        max_delay_s = settings["max_delay"] and settings["max_delay"] - hold_s
        if policy == "delay":  # A measurement must leave time to act on it.
            window_s = max(min(window_s, max_delay_s / 2), SHORTEST_WINDOW_S)
        return cls(
            min_pipelines=min_pipelines,
            max_pipelines=max_pipelines,
            policy=policy,
            window_s=window_s,
            down_delay_s=settings["scale_down_delay"],
            max_delay_s=max_delay_s,
            capacity_bytes_per_s=settings["pipeline_capacity"],
            lag_weight=settings["lag_weight"],
            idle_weight=settings["idle_weight"],
            lifetime_s=settings["pipeline_lifetime"],
            max_stops=settings["max_stops"],
            down_only_at_rollover=settings["scale_down_at_rollover"],
        )

    @property
    def min_active(self) -> int:
        """The lower bound for a policy. Only the controller goes to zero."""
        return max(self.min_pipelines, 1)

    @property
    def settle_s(self) -> float:
        """For the broker to spread the partitions, once every pipeline reads."""
        return self.window_s / 6

    @property
    def short_window_s(self) -> float:
        """Enough to act on a plain surge."""
        return self.window_s / 3
