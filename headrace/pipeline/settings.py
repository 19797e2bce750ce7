"""The options of an ingest itself. Formats, sinks and connectors declare their own."""

import re
from typing import NamedTuple

from headrace.contracts import Option
from headrace.contracts.options import choice, count, duration, flag, function, size, text

MOST_PIPELINES = 1000


class Bounds(NamedTuple):
    """How many pipelines one runner may have, both ends included."""

    least: int
    most: int


def _bounds(value: object) -> Bounds:
    parts = value if isinstance(value, tuple | list) else re.split(r"\.\.|-", str(value))
    try:
        numbers = [count(part) for part in parts]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, 2) or not numbers[0] <= numbers[-1] <= MOST_PIPELINES:
        raise ValueError(f"a count such as 4, or a rising range such as 1..8, from 1 to {MOST_PIPELINES}")
    return Bounds(numbers[0], numbers[-1])


INGEST_OPTIONS = (
    Option("name", "The ingest's name, which keys its checkpoint. By default the table's.", text),
    Option("metastore", "The database for checkpoints. For a table it is the table's.", text, secret=True),
    Option("pipelines", "How many pipelines to run: a count, or a range such as 1..8.", _bounds, 1),
    Option("transform", "A function, module:function, to apply to each decoded record.", function),
    Option("until_caught_up", "End once everything that was there at the start is published.", flag, False),
    Option(
        "batch_size",
        "Close a batch at this size. By default it follows the sink's speed, from 64KiB to 8MiB.",
        size,
    ),
    Option("batch_interval", "Close a batch this long after its first record.", duration, "100ms"),
    Option("drain_timeout", "How long a pipeline may take to publish what it holds.", duration, "300s"),
    Option("silence_timeout", "Kill a pipeline that has not reported for this long.", duration, "15s"),
    Option(
        "on_loss",
        "When the broker has lost unread records: stop, or skip them, record the range and go on.",
        choice("stop", "skip"),
        "stop",
    ),
    Option("allow_repeat", "Store records that another ingest has put into this destination.", flag, False),
    Option("max_rejects", "Stop after this many dead letters in a row.", count, 10_000),
)
