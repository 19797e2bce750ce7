"""The options that say how an ingest's count of pipelines may change."""

import math
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from headrace.contracts import Option
from headrace.contracts.options import count, duration, flag, function, size
from headrace_checkpoint import ConfigError

POLICIES = "headrace.scaling_policies"
# Each with the option that it cannot do without.
BUILT_IN_POLICIES = {"busy": None, "delay": "max_delay", "capacity": "pipeline_capacity", "cost": None}
SHORTEST_WINDOW_S = 3
# Starting a pipeline and moving partitions to it take about this long.
SHORTEST_DELAY_S = 5


def _window(value: object) -> float:
    # Load is sampled once a second, and every sample in the window is kept.
    if not SHORTEST_WINDOW_S <= (seconds := duration(value)) <= 600:
        raise ValueError("a duration from 3s to 10m")
    return seconds


def _delay(value: object) -> float:
    if (seconds := duration(value)) < SHORTEST_DELAY_S:
        raise ValueError("5s or more, since a resize takes that long. For less, fix the count of pipelines")
    return seconds


def _per_second(value: object) -> int:
    return size(value.strip().removesuffix("/s") if isinstance(value, str) else value)


def _weight(value: object) -> float:
    try:
        weight = float(str(value))
    except ValueError:
        weight = math.nan
    if not 0 < weight < math.inf:
        raise ValueError("a number above zero, such as 0.4")
    return weight


def _policy(value: object) -> object:
    """A built-in policy's name, or else the class or the object."""
    if isinstance(value, str):
        if (name := value.strip()).lower() in BUILT_IN_POLICIES:
            return name.lower()
        value = _load_policy(name)
    if not all(callable(getattr(value, method, None)) for method in ("start", "propose", "resized")):
        raise ValueError("a subclass of headrace.scaling.Policy, or an object of one")
    return value


def _load_policy(name: str) -> object:
    if ":" in name:
        return function(name)
    installed = entry_points(group=POLICIES)
    if name not in installed.names:
        raise ValueError(
            f"one of {', '.join([*BUILT_IN_POLICIES, *sorted(installed.names)])}, or module:Class"
        )
    try:
        return installed[name].load()
    except Exception as error:
        raise ConfigError(
            f"the scaling policy {name!r} cannot be loaded: {type(error).__name__}: {error}. "
            "Install its package again, or choose another."
        ) from error


SCALING_POLICY = Option(
    "scaling_policy",
    "busy, delay, capacity, cost, an installed policy's name, or module:Class. By default busy, unless "
    "max_delay or pipeline_capacity is set.",
    _policy,
)
SCALING_OPTIONS = (
    Option("max_delay", "How stale data may be. Run the fewest pipelines that keep within it.", _delay),
    SCALING_POLICY,
    Option("scale_window", "How long the load is measured for a decision.", _window, "30s"),
    Option("scale_down_delay", "How long the load must stay low before pipelines drain.", duration, "5m"),
    Option(
        "pipeline_capacity",
        "Bytes a second for one pipeline, such as 5MiB. Scale by that, and not by how busy they are.",
        _per_second,
    ),
    Option("lag_weight", "For the cost policy: the weight of the time to clear the backlog.", _weight, 0.4),
    Option("idle_weight", "For the cost policy: the weight of the pipelines' idle time.", _weight, 0.6),
    Option("pipeline_lifetime", "Replace the pipelines when one has run for this long.", duration),
    Option("max_stops", "How many pipelines may drain at a time in a rollover.", count, 1),
    Option("scale_down_at_rollover", "Scale down only when the pipelines are replaced.", flag, False),
)


def policy_of(settings: Mapping[str, Any]) -> object:
    """The one that is named, or else the one that the other options imply."""
    if settings["scaling_policy"] is not None:
        return settings["scaling_policy"]
    return next((name for name, needs in BUILT_IN_POLICIES.items() if needs and settings[needs]), "busy")


def check_scaling(settings: Mapping[str, Any]) -> None:
    if settings["scale_down_at_rollover"] and settings["pipeline_lifetime"] is None:
        raise ConfigError(
            "with scale_down_at_rollover and no pipeline_lifetime, the count could never fall. "
            "Set pipeline_lifetime, such as 1h."
        )
    policy = settings["scaling_policy"]
    if policy is None and settings["max_delay"] and settings["pipeline_capacity"]:
        raise ConfigError(
            "max_delay and pipeline_capacity each choose a scaling policy. Remove one, or set scaling_policy."
        )
    if isinstance(policy, str) and (needs := BUILT_IN_POLICIES[policy]) and settings[needs] is None:
        raise ConfigError(f"the scaling policy {policy} needs {needs}. Set that, or choose another policy.")
