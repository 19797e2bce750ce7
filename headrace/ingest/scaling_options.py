"""The options that say how an ingest's count of pipelines may change."""

from collections.abc import Mapping
from typing import Any

from headrace.contracts import Option
from headrace.contracts.options import count, duration, flag, size
from headrace_checkpoint import ConfigError


def _window(value: object) -> float:
    # Load is sampled once a second, and every sample in the window is kept.
    if not 3 <= (seconds := duration(value)) <= 600:
        raise ValueError("a duration from 3s to 10m")
    return seconds


def _per_second(value: object) -> int:
    return size(value.strip().removesuffix("/s") if isinstance(value, str) else value)


SCALING_OPTIONS = (
    Option("scale_window", "How long the load is measured for a decision.", _window, "30s"),
    Option("scale_down_delay", "How long the load must stay low before pipelines drain.", duration, "5m"),
    Option(
        "pipeline_capacity",
        "Bytes a second for one pipeline, such as 5MiB. Scale by that, and not by how busy they are.",
        _per_second,
    ),
    Option("pipeline_lifetime", "Replace the pipelines when one has run for this long.", duration),
    Option("max_stops", "How many pipelines may drain at a time in a rollover.", count, 1),
    Option("scale_down_at_rollover", "Scale down only when the pipelines are replaced.", flag, False),
)


def check_scaling(settings: Mapping[str, Any]) -> None:
    if settings["scale_down_at_rollover"] and settings["pipeline_lifetime"] is None:
        raise ConfigError(
            "with scale_down_at_rollover and no pipeline_lifetime, the count could never fall. "
            "Set pipeline_lifetime, such as 1h."
        )
