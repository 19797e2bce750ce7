"""The group's assignor. Each member reports its partitions and their loads, and the leader places them.

Nothing depends on the reports being right: every partition gets one owner whatever they say, and that owner
reads from the checkpoint.
"""

import json
import statistics
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from .loads import LoadMeter
from .placement import place


class LoadAssignor:
    """One for each consumer. aiokafka calls it while the group rebalances."""

    # Members must agree on a name. With this one, they share a group with those that deal partitions out in
    # turn, as in a rolling upgrade, and whichever leads decides.
    name = "roundrobin"

    def __init__(self, meter: LoadMeter) -> None:
        self._meter = meter

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        return ConsumerProtocolMemberMetadata(0, sorted(topics), _encode(self._meter.report()))

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, ConsumerProtocolMemberAssignment]:
        reports = {member: _decode(members[member].user_data) for member in sorted(members)}
        known = {p: load for report in reports.values() for p, load in report.items() if load is not None}
        usual = statistics.median(known.values()) if known else 0.0
        # While a reload adds a topic, not every member reads it.
        by_readers: dict[tuple[str, ...], list[TopicPartition]] = {}
        for topic in sorted({topic for each in members.values() for topic in each.subscription}):
            readers = tuple(member for member in reports if topic in members[member].subscription)
            numbers = sorted(cluster.partitions_for_topic(topic) or ())
            by_readers.setdefault(readers, []).extend(TopicPartition(topic, number) for number in numbers)
        placed: dict[str, list[TopicPartition]] = {member: [] for member in members}
        for readers, partitions in by_readers.items():
            loads = {partition: known.get(partition, usual) for partition in partitions}
            for member, share in place(loads, {member: list(reports[member]) for member in readers}).items():
                placed[member] += share
        return {member: _assignment(share, known) for member, share in placed.items()}

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        loads = _decode(assignment.user_data)
        self._meter.assigned({partition: loads.get(partition) for partition in assignment.partitions()})


def _assignment(
    partitions: list[TopicPartition], known: Mapping[TopicPartition, float]
) -> ConsumerProtocolMemberAssignment:
    """With their loads, so that a new owner can report them before it has measured its own."""
    by_topic: dict[str, list[int]] = {}
    for topic, number in sorted(partitions):
        by_topic.setdefault(topic, []).append(number)
    loads = _encode({partition: known.get(partition) for partition in partitions})
    return ConsumerProtocolMemberAssignment(0, list(by_topic.items()), loads)


def _encode(loads: Mapping[TopicPartition, float | None]) -> bytes:
    by_topic: dict[str, dict[int, float | None]] = {}
    for (topic, number), load in loads.items():
        by_topic.setdefault(topic, {})[number] = load and round(load, 2)
    return json.dumps(by_topic, separators=(",", ":")).encode()


def _decode(data: bytes | None) -> dict[TopicPartition, float | None]:
    """Nothing for what another assignor has written."""
    with suppress(ValueError, TypeError, AttributeError):
        return {
            TopicPartition(topic, int(number)): float(load) if load is not None and 0 <= load < 1e15 else None
            for topic, loads in json.loads(data or b"{}").items()
            for number, load in loads.items()
        }
    return {}
