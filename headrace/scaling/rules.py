"""What the user has said about scaling, and the timers that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    least: int
    most: int
    window_s: float
    down_delay_s: float
    capacity_bytes_per_s: int | None
    lifetime_s: float | None
    max_stops: int
    down_only_at_rollover: bool

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From an ingest's options, already checked."""
        least, most = settings["pipelines"]
        return cls(
            least=least,
            most=most,
            window_s=settings["scale_window"],
            down_delay_s=settings["scale_down_delay"],
            capacity_bytes_per_s=settings["pipeline_capacity"],
            lifetime_s=settings["pipeline_lifetime"],
            max_stops=settings["max_stops"],
            down_only_at_rollover=settings["scale_down_at_rollover"],
        )

    @property
    def settle_s(self) -> float:
        """For the broker to spread the partitions, once every pipeline reads."""
        return self.window_s / 6

    @property
    def glance_s(self) -> float:
        """The short window, which is enough to act on a plain surge."""
        return self.window_s / 3
