"""Takes a trace from the timestamps of a topic's records. It joins no subscription and changes nothing."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from headrace.contracts import Description, Source, Url
from headrace.ingest.plugins import source_class
from headrace.scaling.simulator import Trace
from headrace_checkpoint import ConfigError, Position

_MOST_STEPS = 720
# Where positions do not count records, the records are read.
_PAGE_RECORDS = 2000
_MOST_RECORDS = 1_000_000

_Counts = Counter[tuple[int, str]]  # Records, by step and partition.


class TopicTrace(NamedTuple):
    """`partitions` is None for a shared stream. `skew` is the model's, from the fullest partition."""

    trace: Trace
    partitions: int | None
    skew: float


async def read_topic(url: str, span_s: float) -> TopicTrace:
    """Over the last `span_s`, from the first record in that time."""
    parsed = Url.parse(url)
    source = source_class(parsed.scheme)(parsed, {})
    steps = max(min(int(span_s), _MOST_STEPS), 2)
    step, now = timedelta(seconds=span_s / steps), datetime.now(UTC)
    moments = [now - step * left for left in range(steps, -1, -1)]
    try:
        if not source.topics:
            raise ConfigError(f"the source {parsed} names no topic or stream; add one after the slash")
        if risk := await source.probe():
            raise ConfigError(f"cannot look at {parsed} safely: {risk}")
        description = await source.describe()
        is_counted = source.positions_count_records and all(
            len(extent.end) <= 1 for extent in description.partitions.values()
        )
        counts = await (_by_positions if is_counted else _by_reading)(source, description, moments)
    finally:
        await source.close()
    if not (counts := +counts):
        raise ConfigError(f"{parsed} has no record from the last {span_s:,.0f} s. Raise --last.")
    by_step, by_partition = Counter[int](), Counter[str]()
    for (index, partition), records in counts.items():
        by_step[index] += records
        by_partition[partition] += records
    step_s = step.total_seconds()
    trace = Trace([(n * step_s, by_step[n] / step_s) for n in range(min(*by_step, steps - 2), steps)])
    partitions, fullest = len(description.partitions), max(by_partition.values()) / counts.total()
    skew = (fullest * partitions - 1) / (partitions - 1) if partitions > 1 else 0.0
    return TopicTrace(trace, partitions if source.ordered else None, min(max(skew, 0.0), 0.99))


async def _by_positions(source: Source, description: Description, moments: list[datetime]) -> _Counts:
    def number(positions: Mapping[str, Position], partition: str) -> int:
        return (positions.get(partition) or (-1,))[0]

    located = [await source.locate(moment) for moment in moments]
    counts: _Counts = Counter()
    for index, (before, after) in enumerate(pairwise(located)):
        for partition in description.partitions:
            counts[index, partition] = number(after, partition) - number(before, partition)
    return counts


async def _by_reading(source: Source, description: Description, moments: list[datetime]) -> _Counts:
    first_s, step_s = moments[0].timestamp(), (moments[1] - moments[0]).total_seconds()
    counts: _Counts = Counter()
    starts, read = await source.locate(moments[0]), 0
    for partition, extent in description.partitions.items():
        at = starts.get(partition, ())
        while at < extent.end:
            chunks = await source.sample({partition: at}, _PAGE_RECORDS, wants_schemas=False)
            if chunks is None:
                raise ConfigError(f"{source.url} cannot be read without a subscription. Give a CSV trace.")
            new = [(each, n) for each in chunks for n, position in enumerate(each.positions) if position > at]
            if not new:
                break
            if (read := read + len(new)) > _MOST_RECORDS:
                raise ConfigError(
                    f"{source.url} has over {_MOST_RECORDS:,} records in that time, and each must be read. "
                    "Lower --last, or give a CSV trace."
                )
            for chunk, n in new:
                index = int(((chunk.envelope(n).timestamp_ms or 0) / 1000 - first_s) // step_s)
                counts[index, partition] += 0 <= index < len(moments) - 1
                at = max(at, chunk.positions[n])
    return counts
