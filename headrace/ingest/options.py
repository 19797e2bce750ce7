"""The options of an ingest itself. Formats, sinks and connectors declare their own."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from headrace.contracts import Option
from headrace.contracts.options import choice, count, duration, flag, function, size, text
from headrace.routing.options import MAX_TABLES, ROUTES

from .scaling_options import SCALING_OPTIONS, policy_of

MOST_PIPELINES = 1000
# Six reports in a row have been missed. A live pipeline on a busy machine can miss fewer.
SHORTEST_SILENCE_S = 3.0


class Bounds(NamedTuple):
    """How many pipelines one runner may have, both ends included."""

    min_pipelines: int
    max_pipelines: int


def _bounds(value: object) -> Bounds:
    parts = value if isinstance(value, tuple | list) else re.split(r"\.\.|-", str(value))
    try:
        numbers = [0 if str(part).strip() == "0" else count(part) for part in parts]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, 2) or not max(numbers[0], 1) <= numbers[-1] <= MOST_PIPELINES:
        raise ValueError(f"a count such as 4, or a rising range such as 1..8 or 0..8, up to {MOST_PIPELINES}")
    return Bounds(numbers[0], numbers[-1])


def _table(value: object) -> dict[str, object]:
    if isinstance(value, Mapping):
        return dict(value)
    pairs = [pair.partition("=") for pair in str(value).split(",")]
    if not all(name.strip() and sign for name, sign, _ in pairs):
        raise ValueError("a table, or name=value,name=value")
    return {name.strip(): setting.strip() for name, _, setting in pairs}


INGEST_OPTIONS = (
    Option("name", "The ingest's name, which keys its checkpoint. By default the table's.", text),
    Option("metastore", "The database for checkpoints. For a table it is the table's.", text, secret=True),
    Option("pipelines", "How many pipelines to run: a count, or a range such as 1..8 or 0..8.", _bounds, 1),
    Option("transform", "A function, module:function, to apply to each decoded record.", function),
    Option("until_caught_up", "End once everything that was there at the start is published.", flag, False),
    Option(
        "batch_size",
        "Close a batch at this size. By default it follows the sink's speed, from 64KiB to 8MiB.",
        size,
    ),
    Option("batch_interval", "Close a batch this long after its first record.", duration, "100ms"),
    Option("drain_timeout", "How long a pipeline may take to publish what it holds.", duration, "300s"),
    Option(
        "silence_timeout",
        "Kill a pipeline that has not reported for this long, 3s at the least.",
        duration,
        "15s",
    ),
    Option(
        "on_loss",
        "When the broker has lost unread records: stop, or skip them, record the range and go on.",
        choice("stop", "skip"),
        "stop",
    ),
    Option("allow_repeat", "Store records that another ingest has put into this destination.", flag, False),
    Option("allow_cleartext", "Send passwords and tokens to other hosts without TLS.", flag, False),
    Option(
        "source_options", "Options for the source alone, as a table or name=value pairs.", _table, secret=True
    ),
    Option(
        "sink_options", "Options for the sink alone, as a table or name=value pairs.", _table, secret=True
    ),
    Option("max_rejects", "Stop after this many dead letters in a row.", count, 10_000),
    MAX_TABLES,
    ROUTES,
)

_ONLY_FOR_A_POLICY = {
    "max_delay": "delay",
    "pipeline_capacity": "capacity",
    "lag_weight": "cost",
    "idle_weight": "cost",
}
_ONLY_FOR_A_RANGE = (
    "scaling_policy",
    "scale_window",
    "scale_down_delay",
    *_ONLY_FOR_A_POLICY,
    "scale_down_at_rollover",
)


def idle_options(settings: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each option that is set and has no effect.

    They are not refused, since the top of a config file and the environment set them for every ingest.
    """
    changed = {option.name for option in SCALING_OPTIONS if settings[option.name] != option.read(None)}
    if settings["pipelines"].min_pipelines == settings["pipelines"].max_pipelines:
        for name in filter(changed.__contains__, _ONLY_FOR_A_RANGE):
            yield f"{name} has no effect on a fixed count. Remove it, or give pipelines a range such as 1..8."
    elif isinstance(policy := policy_of(settings), str):  # A user's own may read any of them.
        for name, reader in _ONLY_FOR_A_POLICY.items():
            if name in changed and policy != reader:
                yield f"{name} has no effect on the {policy} policy. Remove it, or use the {reader} one."
    if "max_stops" in changed and "pipeline_lifetime" not in changed:
        yield "max_stops has no effect without pipeline_lifetime. Remove it, or set that too."
    if settings["silence_timeout"] < SHORTEST_SILENCE_S:
        yield f"silence_timeout is taken as {SHORTEST_SILENCE_S:g}s, since less would kill live pipelines."
