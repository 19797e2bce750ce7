"""The lag of an ingest that has no runner, found without changing anything on the broker."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from headrace.contracts import Description, Source, Subscription
from headrace.contracts.records import LARGEST_BATCH_BYTES
from headrace.ingest.bounded import lag_within
from headrace_checkpoint import Checkpoint, ConfigError, Metastore, Position

from .ends import stored_end
from .identity import check_identity, check_topics, source_identity
from .peek.reading import Span, pages

# Where the broker gives no count, the records are read: this many at most, and for about this long.
_MOST_COUNTED = 10_000
_COUNT_FOR_S = 5.0
_PAGE_RECORDS = 200


@dataclass(slots=True)
class Lag:
    """By partition. With `is_lower_bound`, counting was given up, and more records may wait."""

    records: dict[str, int] = field(default_factory=dict)
    is_lower_bound: bool = False


async def measure_lag(metastore: Metastore, ingest: str, source: Source) -> Lag:
    """Raises a `HeadraceError` if the source does not answer, or is not the ingest's."""
    check_identity(metastore, ingest, source_identity(source, None))
    if hazard := await source.probe():
        raise ConfigError(f"asking could change the broker: {hazard}")
    description, checkpoint = await source.describe(), metastore.load(ingest)
    check_identity(metastore, ingest, source_identity(source, description))
    if checkpoint.topics and not checkpoint.topics.keys() & description.topics.keys():
        raise ConfigError(
            f"{ingest!r} has read none of the topics of {source.url}. Give its own source, such as one for "
            f"{next(iter(checkpoint.topics))!r}."
        )
    subscription = Subscription(
        name=source.subscription_name(checkpoint.first_name or ingest, checkpoint.epoch),
        checkpoint=checkpoint,
        max_pipelines=1,
        batch_bytes=LARGEST_BATCH_BYTES,
    )
    await check_topics(source, subscription, description)
    end = stored_end(metastore, ingest)
    ends = end.positions if end and end.epoch == checkpoint.epoch else None
    return await _lag(source, subscription, description, ends)


async def _lag(
    source: Source, subscription: Subscription, description: Description, ends: Mapping[str, Position] | None
) -> Lag:
    checkpoint, reported = subscription.checkpoint, await source.lag(subscription) or {}
    lag, counter = Lag(), _Counter(source, checkpoint)
    for partition, extent in description.partitions.items():
        last = extent.end if ends is None else min(ends.get(partition, ()), extent.end)
        unread = Span(partition, max(checkpoint.position(partition), extent.oldest), last)
        if unread.after >= unread.through:
            lag.records[partition] = 0
        elif records := reported.get(partition):
            lag.records[partition] = (
                records if ends is None else lag_within(checkpoint, partition, last, records)
            )
        else:
            # A reported 0 is checked too: a subscription can be ahead of a checkpoint that was restored.
            lag.records[partition] = await counter.count(unread)
    lag.is_lower_bound = counter.has_given_up
    return lag


class _Counter:
    """Counts records by reading them as `peek` does, within one allowance for all partitions."""

    def __init__(self, source: Source, checkpoint: Checkpoint) -> None:
        self._source = source
        self._checkpoint = checkpoint
        self._clock = asyncio.get_running_loop().time
        self._deadline_s = self._clock() + _COUNT_FOR_S
        self._left = _MOST_COUNTED
        self.has_given_up = False

    async def count(self, span: Span) -> int:
        found = 0
        if self.has_given_up:
            return found
        async for page in pages(self._source, span, _PAGE_RECORDS):
            positions = [record.positions[0] for record in page]
            found += sum(not self._checkpoint.covers(span.partition, each) for each in positions)
            self._left -= len(page)
            if span.through not in positions and (self._left <= 0 or self._clock() > self._deadline_s):
                self.has_given_up = True
                break
        return found
