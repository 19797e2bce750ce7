"""Questions to a Kafka cluster that need no group membership, and never create a topic."""

import asyncio
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.admin import DeleteGroupsRequest, DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.protocol.offset import OffsetRequest

from .client import is_connected, make_client
from .errors import check, translated
from .topic_ids import DescribeTopics

OLDEST, END = -2, -1

_REQUEST_TIMEOUT_S = 4.0
_QUESTION_TIMEOUT_S = 10.0
# What a group answers to an outsider's commit while it has members.
_HAS_MEMBERS = (errors.UnknownMemberIdError, errors.RebalanceInProgressError, errors.IllegalGenerationError)


@dataclass(frozen=True, slots=True)
class Topology:
    """`topic_ids` lacks the topics that do not exist, and holds "" where the broker gives no id."""

    cluster_id: str
    topic_ids: Mapping[str, str]
    leaders: Mapping[TopicPartition, int]


class Cluster:
    def __init__(self, connection: Mapping[str, Any], topics: Sequence[str]) -> None:
        self.address = ",".join(connection["bootstrap_servers"])
        self._connection = connection
        self._topics = list(topics)
        self._client: Any = None
        self._lock = asyncio.Lock()

    async def topology(self) -> Topology:
        async with self._asking() as client:
            answer = await _ask_any_broker(client, DescribeTopics(self._topics))
            found = [
                t for t in answer["topics"] if t["error_code"] != errors.UnknownTopicOrPartitionError.errno
            ]
            for topic in found:
                check(topic["error_code"], topic["topic"])
        return Topology(
            cluster_id=answer["cluster_id"] or "",
            topic_ids={topic["topic"]: topic.get("topic_id", "") for topic in found},
            leaders={
                TopicPartition(topic["topic"], partition["partition"]): partition["leader"]
                for topic in found
                for partition in topic["partitions"]
            },
        )

    async def offsets(self, topology: Topology, at: int) -> dict[TopicPartition, int]:
        """OLDEST, END (the last stable offset), or the first at a time in ms: -1 if there is none."""
        by_leader: dict[int, list[TopicPartition]] = defaultdict(list)
        for partition, leader in topology.leaders.items():
            by_leader[leader].append(partition)
        found = {}
        async with self._asking() as client:
            for leader, partitions in by_leader.items():
                request = OffsetRequest(-1, 1, _by_topic((p, (p.partition, at)) for p in partitions))
                for topic, answers in (await client.send(leader, request)).topics:
                    for number, code, _, offset, *_ in answers:
                        check(code, topic)
                        found[TopicPartition(topic, number)] = offset
        return found

    async def committed(self, group: str, topology: Topology) -> dict[TopicPartition, int]:
        request = OffsetFetchRequest(group, _by_topic((p, p.partition) for p in topology.leaders))
        found = {}
        async with self._asking() as client:
            response = await _ask_coordinator(client, group, request)
            check(getattr(response, "error_code", 0), group)
            for topic, answers in response.topics:
                for number, offset, _, code in answers:
                    check(code, topic)
                    if offset >= 0:
                        found[TopicPartition(topic, number)] = offset
        return found

    async def commit(self, group: str, offsets: Mapping[TopicPartition, int]) -> None:
        """Set the offsets of an empty group. One with members is left to them."""
        topics = _by_topic((p, (p.partition, offset, "")) for p, offset in offsets.items())
        async with self._asking() as client:
            response = await _ask_coordinator(client, group, OffsetCommitRequest(group, -1, "", -1, topics))
            with suppress(*_HAS_MEMBERS):
                for topic, answers in response.topics:
                    for _, code in answers:
                        check(code, topic)

    async def expel(self, group: str, client_id: str) -> None:
        """Leave the group on a dead member's behalf, so that the others need not wait out its session."""
        async with self._asking() as client:
            answer = (await _ask_coordinator(client, group, DescribeGroupsRequest([group]))).to_object()
            for member in answer["groups"][0]["members"]:
                if member["client_id"] == client_id:
                    await _ask_coordinator(client, group, LeaveGroupRequest(group, member["member_id"]))

    async def delete_group(self, group: str) -> None:
        """One that still has members stays, until the broker expires its offsets."""
        async with self._asking() as client:
            [(_, code)] = (await _ask_coordinator(client, group, DeleteGroupsRequest([group]))).results
            with suppress(errors.GroupIdNotFound, errors.NonEmptyGroup):
                check(code, group)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(OSError):
                await client.close()

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[Any]:
        """After any failure, bootstrap anew: the brokers that we knew may all be gone."""
        async with self._lock:
            try:
                with translated(self.address):
                    async with asyncio.timeout(_QUESTION_TIMEOUT_S):
                        if self._client is None:
                            timeout_ms = _REQUEST_TIMEOUT_S * 1000
                            self._client = make_client(**self._connection, request_timeout_ms=timeout_ms)
                            await self._client.bootstrap()
                        try:
                            yield self._client
                        except (errors.KafkaError, TimeoutError):
                            self._client.check_login()
                            raise
            except BaseException:
                await self.close()
                raise


async def _ask_any_broker(client: Any, request: Any) -> dict[str, Any]:
    nodes = [broker.nodeId for broker in client.cluster.brokers()]
    # Those that we are connected to first, so that a dead one costs its time-out once and not at random.
    nodes.sort(key=lambda node: (not is_connected(client, node), random.random()))
    for node in nodes:
        with suppress(errors.KafkaError):
            answer: dict[str, Any] = (await client.send(node, request)).to_object()
            return answer
    raise errors.NodeNotReadyError


async def _ask_coordinator(client: Any, group: str, request: Any) -> Any:
    return await client.send(await client.coordinator_lookup(CoordinationType.GROUP, group), request)


def _by_topic(items: Iterable[tuple[TopicPartition, Any]]) -> list[tuple[str, list[Any]]]:
    grouped: dict[str, list[Any]] = defaultdict(list)
    for partition, item in items:
        grouped[partition.topic].append(item)
    return list(grouped.items())
