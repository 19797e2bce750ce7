"""Questions to a Kafka cluster that need no group membership, and never create a topic."""

import asyncio
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.admin import DeleteGroupsRequest, DescribeConfigsRequest, DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.protocol.offset import OffsetRequest

from ._client.batches import Record, headers_in, records_in
from ._client.consumer import is_connected, make_client
from ._client.epochs import EndOfEpoch
from ._client.topic_ids import DescribeTopics
from .errors import check, translated

OLDEST, END = -2, -1

# A question may try a broker that is down before one that answers.
REQUESTS_PER_QUESTION = 2.5
_UNCOMMITTED, _COMMITTED = 0, 1
_TOPIC = 2  # Among the kinds of resource that have settings.
# What a group answers to an outsider's commit while it has members.
_HAS_MEMBERS = (errors.UnknownMemberIdError, errors.RebalanceInProgressError, errors.IllegalGenerationError)


@dataclass(frozen=True, slots=True)
class Topology:
    """`topic_ids` lacks the topics that do not exist, and holds "" where the broker gives no id."""

    cluster_id: str
    topic_ids: Mapping[str, str]
    leaders: Mapping[TopicPartition, int]
    epochs: Mapping[TopicPartition, int]


class Cluster:
    def __init__(self, connection: Mapping[str, Any], timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self.address = ",".join(connection["bootstrap_servers"])
        self._connection = connection
        self._client: Any = None
        self._lock = asyncio.Lock()

    async def list_topics(self) -> list[str]:
        """Those that this user may describe, but for the broker's own."""
        async with self._asking() as client:
            answer = await _ask_any_broker(client, DescribeTopics(None))
        return [topic["topic"] for topic in answer["topics"] if not topic["is_internal"]]

    async def topology(self, topics: Iterable[str]) -> Topology:
        async with self._asking() as client:
            answer = await _ask_any_broker(client, DescribeTopics(list(topics)))
            found = [
                t for t in answer["topics"] if t["error_code"] != errors.UnknownTopicOrPartitionError.errno
            ]
            for topic in found:
                check(topic["error_code"], topic["topic"])
        partitions = {TopicPartition(t["topic"], p["partition"]): p for t in found for p in t["partitions"]}
        return Topology(
            cluster_id=answer["cluster_id"] or "",
            topic_ids={topic["topic"]: topic.get("topic_id", "") for topic in found},
            leaders={partition: facts["leader"] for partition, facts in partitions.items()},
            epochs={partition: facts.get("leader_epoch", -1) for partition, facts in partitions.items()},
        )

    async def settings(self, topic: str, names: list[str]) -> dict[str, str]:
        """Nothing if this user may not see them, or the broker does not say."""
        async with self._asking() as client:
            with suppress(errors.IncompatibleBrokerVersion, NotImplementedError):
                answer = await _ask_any_broker(client, DescribeConfigsRequest([(_TOPIC, topic, names)]))
                entries = (entry for each in answer["resources"] for entry in each["config_entries"])
                return {
                    entry["config_names"]: entry["config_value"] for entry in entries if entry["config_value"]
                }
        return {}

    async def offsets(
        self, topology: Topology, at: int, isolation: int = _COMMITTED
    ) -> dict[TopicPartition, int]:
        """OLDEST, END (the last stable offset), or the first at a time in ms: -1 if there is none."""
        found = {}
        async with self._asking() as client:
            for leader, partitions in _by_leader(topology, topology.leaders).items():
                request = OffsetRequest(-1, isolation, _by_topic((p, (p.partition, at)) for p in partitions))
                for topic, answers in (await client.send(leader, request)).topics:
                    for number, code, _, offset, *_ in answers:
                        check(code, topic)
                        found[TopicPartition(topic, number)] = offset
        return found

    async def log_ends(self, topology: Topology) -> dict[TopicPartition, int]:
        return await self.offsets(topology, END, _UNCOMMITTED)

    async def epoch_ends(
        self, topology: Topology, epochs: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, int]:
        """The offset after each of these leader epochs. Nothing from a broker that is too old to say."""
        found = {}
        async with self._asking() as client:
            for leader, partitions in _by_leader(topology, epochs).items():
                request = EndOfEpoch(
                    _by_topic((p, (p.partition, topology.epochs[p], epochs[p])) for p in partitions)
                )
                with suppress(errors.IncompatibleBrokerVersion, NotImplementedError):
                    for topic, answers in (await client.send(leader, request)).topics:
                        for code, number, _, end in answers:
                            check(code, topic)
                            found[TopicPartition(topic, number)] = end
        return found

    async def batch_at(
        self, topology: Topology, partition: TopicPartition, offset: int
    ) -> tuple[int, Record | None] | None:
        """The leader epoch of the batch that spans an offset, if there is one, and any record there."""
        # A broker sends the first batch whole, however little it is asked for.
        request = FetchRequest(0, 0, 1, _UNCOMMITTED, [(partition.topic, [(partition.partition, offset, 1)])])
        async with self._asking() as client:
            [(_, [(_, code, *_, data)])] = (await client.send(topology.leaders[partition], request)).topics
            with suppress(errors.OffsetOutOfRangeError):
                check(code, partition.topic)
        header = next(headers_in(data or b""), None)
        if header is None or header.first > offset:
            return None
        try:
            return header.epoch, next((r for r in records_in(data, header) if r.offset == offset), None)
        except Exception:  # It is damaged, and was skipped.
            return header.epoch, None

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

    async def remove_member(self, group: str, client_id: str) -> None:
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
                    async with asyncio.timeout(REQUESTS_PER_QUESTION * self._timeout_s):
                        if self._client is None:
                            timeout_ms = round(self._timeout_s * 1000)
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
        try:
            answer: dict[str, Any] = (await client.send(node, request)).to_object()
        except errors.IncompatibleBrokerVersion:
            raise
        except errors.KafkaError:
            continue
        return answer
    raise errors.NodeNotReadyError


async def _ask_coordinator(client: Any, group: str, request: Any) -> Any:
    return await client.send(await client.coordinator_lookup(CoordinationType.GROUP, group), request)


def _by_leader(topology: Topology, partitions: Iterable[TopicPartition]) -> dict[int, list[TopicPartition]]:
    grouped: dict[int, list[TopicPartition]] = defaultdict(list)
    for partition in partitions:
        grouped[topology.leaders[partition]].append(partition)
    return grouped


def _by_topic(items: Iterable[tuple[TopicPartition, Any]]) -> list[tuple[str, list[Any]]]:
    grouped: dict[str, list[Any]] = defaultdict(list)
    for partition, item in items:
        grouped[partition.topic].append(item)
    return list(grouped.items())
