"""Seeing that compaction may have removed a delete before it was read, so that a keyed sink keeps its row.

A tombstone stays for `delete.retention.ms` after the pass that removes its key's earlier records. It then
leaves a gap like any other. So a gap is safe if, within that time, one of these happened: the ingest read its
first record of the partition, the log had not yet reached the gap, or the record before the gap was sent.

A mark keeps the later of the first two as `since_ms`. Without one, no record has been read or stored.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from headrace import RecordsLost

from ._client.unpacking import Answers, LogEnd
from .clock import now_ms
from .cluster import Cluster
from .partitions import name_of, position_before
from .rewinds import UNKNOWN, Evidence

_DEFAULT_RETENTION_MS = 86_400_000  # Kafka's own.
_SETTINGS_FRESH_FOR_MS = 60_000
# However briefly tombstones are kept, the gaps that a first load meets so soon were there before it began.
FIRST_LOAD_MS = 60_000
_SHORTEST_RENEWAL_MS, _LONGEST_RENEWAL_MS = 1000, 600_000


class _Settings(NamedTuple):
    is_compacted: bool
    retention_ms: int
    is_assumed: bool
    asked_ms: int


class Gap(NamedTuple):
    """`after_ms` is the timestamp of the record before it."""

    first: int
    last: int
    after_ms: int


class DeleteWatch:
    """One reader's, if its sink needs deletes."""

    def __init__(self, cluster: Cluster, answers: Answers) -> None:
        self._cluster = cluster
        self._answers = answers
        self._settings: dict[str, _Settings] = {}
        # Per partition, an end of the log that the reader has yet to reach.
        self._ahead: dict[TopicPartition, LogEnd] = {}
        self._began_ms: dict[TopicPartition, int] = {}
        answers.notes_skipped = True

    async def check(
        self, partition: TopicPartition, before: Evidence, records: Sequence[Any], span: range
    ) -> None:
        """Raise the loss if the offsets in `span`, which hold these records, may have held a delete too."""
        skipped, now = self._answers.take_skipped(partition, span), now_ms()
        if len(records) == len(span) or before.since_ms == UNKNOWN:
            return
        if now - self._began_ms.get(partition, 0) < FIRST_LOAD_MS:
            return
        if (gap := next(gaps_in(span, records, skipped, before.timestamp), None)) is None:
            return
        settings = await self._settings_of(partition.topic)
        behind_ms = now - max(before.since_ms, gap.after_ms if gap.after_ms <= now else 0)
        if behind_ms > settings.retention_ms:
            raise _loss(partition, span.start, gap, behind_ms, settings)

    def since_ms(self, partition: TopicPartition, evidence: Evidence, *, has_records: bool = False) -> int:
        """For the mark of a reader that has got so far."""
        if (since_ms := evidence.since_ms) == UNKNOWN:
            if not has_records:
                return UNKNOWN
            since_ms = self._began_ms[partition] = now_ms()
        for end in filter(None, (self._ahead.pop(partition, None), self._answers.ends.get(partition))):
            if end.offset - 1 <= evidence.reached:
                since_ms = max(since_ms, end.at_ms)
            else:
                self._ahead.setdefault(partition, end)
        return since_ms

    async def is_due(self, partition: TopicPartition, evidence: Evidence) -> bool:
        """Whether the mark of an idle partition is so old that a kill and a restart could pass for a loss."""
        if evidence.since_ms == UNKNOWN or (age_ms := now_ms() - evidence.since_ms) < _SHORTEST_RENEWAL_MS:
            return False
        settings = await self._settings_of(partition.topic)
        return settings.is_compacted and age_ms > min(settings.retention_ms / 10, _LONGEST_RENEWAL_MS)

    async def _settings_of(self, topic: str) -> _Settings:
        known = self._settings.get(topic)
        if known is None or now_ms() - known.asked_ms > _SETTINGS_FRESH_FOR_MS:
            found = await self._cluster.settings(topic, ["cleanup.policy", "delete.retention.ms"])
            known = self._settings[topic] = _Settings(
                is_compacted="compact" in found.get("cleanup.policy", "compact"),
                retention_ms=int(found.get("delete.retention.ms", _DEFAULT_RETENTION_MS)),
                is_assumed="delete.retention.ms" not in found,
                asked_ms=now_ms(),
            )
        return known


def gaps_in(span: range, records: Sequence[Any], skipped: Sequence[range], after_ms: int) -> Iterator[Gap]:
    """The offsets that hold neither a record nor a `skipped` batch: what compaction has removed."""
    at = span.start
    held = [(r.offset, r.offset + 1, r.timestamp) for r in records] + [
        (b.start, b.stop, None) for b in skipped
    ]
    for start, stop, timestamp_ms in sorted([*held, (span.stop, span.stop, None)], key=lambda each: each[:2]):
        if start > at:
            yield Gap(at, start - 1, after_ms)
        at, after_ms = max(at, stop), after_ms if timestamp_ms is None else timestamp_ms


def _loss(
    partition: TopicPartition, offset: int, gap: Gap, behind_ms: int, settings: _Settings
) -> RecordsLost:
    name, behind = name_of(partition), timedelta(seconds=round(behind_ms / 1000))
    kept = f"delete.retention.ms is {settings.retention_ms}"
    if settings.is_assumed:
        kept += " by default; grant DescribeConfigs on the topic if it has another"
    return RecordsLost(
        f"deletes may have been missed in {name}: compaction has removed offsets {gap.first} to {gap.last}, "
        f"and perhaps later ones, before they were read. The ingest was {behind} behind, and {kept}. Rows "
        "that were deleted at their origin may still be in the sink. To be rid of them, load the topic into "
        "an empty table under a new name.",
        partition=name,
        last=position_before(offset),
    )
