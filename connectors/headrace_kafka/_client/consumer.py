"""Starting and stopping aiokafka. This reaches below its public API, which is why its version is bounded."""

import asyncio
import random
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer
from aiokafka.client import ConnectionGroup
from aiokafka.consumer.fetcher import FetchError
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from headrace_kafka.login import Login

from .connections import ConnectionFactory
from .unpacking import Answers

_LEAVE_TIMEOUT_S = 4.0
# A connection of its own: a broker answers in order, and would make it wait behind an idle fetch.
_METADATA_CONNECTION = 2


def make_client(*, login: Login, **settings: Any) -> AIOKafkaClient:
    client = AIOKafkaClient(**settings)
    ConnectionFactory(client, login)
    _never_create_topics(client)
    return client


def is_connected(client: AIOKafkaClient, node: int) -> bool:
    connection = client._conns.get((node, ConnectionGroup.DEFAULT))
    return connection is not None and connection.connected()


def answers_of(consumer: AIOKafkaConsumer) -> Answers:
    answers: Answers = consumer._fetcher._records
    return answers


def has_error_waiting(consumer: AIOKafkaConsumer, partition: Any) -> bool:
    return isinstance(consumer._fetcher._records.get(partition), FetchError)


async def start_consumer(*, login: Login, **settings: Any) -> AIOKafkaConsumer:
    """Connect without subscribing, so that nothing waits for a rebalance."""
    consumer = AIOKafkaConsumer(**settings)
    ConnectionFactory(consumer._client, login)
    _never_create_topics(consumer._client)
    try:
        await consumer.start()
    except BaseException:
        await stop_consumer(consumer)
        raise
    # Ask a broker for more only once its last answer is used up. Otherwise a paused pipeline goes on
    # fetching until it holds an answer for every partition.
    consumer._fetcher._prefetch_backoff = 86400
    consumer._fetcher._records = Answers(consumer._client)
    if commit := getattr(consumer._coordinator, "_do_commit_offsets", None):
        consumer._coordinator._do_commit_offsets = partial(_commit_heard, commit)
    return consumer


def check_login(consumer: AIOKafkaConsumer) -> None:
    """Raise the reason why a login failed, if there is one. aiokafka would only retry."""
    consumer._client.check_login()


async def stop_consumer(consumer: AIOKafkaConsumer) -> None:
    """Leave the group if the broker answers in time, and release everything even if it does not."""
    # In tasks, because `stop` can hang on a dead broker, and can raise a CancelledError of its own.
    stopping = asyncio.create_task(consumer.stop())
    try:
        await asyncio.wait([stopping], timeout=_LEAVE_TIMEOUT_S)
    finally:
        stopping.cancel()
        coordinator, fetcher = consumer._coordinator, consumer._fetcher
        tasks = [stopping]
        if hasattr(coordinator, "_coordination_task"):  # Not before it has started, or without a group.
            tasks += [coordinator._coordination_task, coordinator._heartbeat_task]
            tasks += [coordinator._commit_refresh_task]
        if fetcher is not None:
            tasks += [fetcher._fetch_task, *fetcher._pending_tasks]
        for task in filter(None, tasks):
            task.cancel()
        ending = asyncio.gather(*filter(None, tasks), consumer._client.close(), return_exceptions=True)
        await asyncio.wait([ending], timeout=1)


def _commit_heard(commit: Any, *arguments: object) -> asyncio.Future[None]:
    """aiokafka shields a commit, so one that we stop waiting for would fail as a traceback in the log."""
    task: asyncio.Future[None] = asyncio.ensure_future(commit(*arguments))
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


def _never_create_topics(client: AIOKafkaClient) -> None:
    client._metadata_update = partial(_update_metadata, client)


async def _update_metadata(client: AIOKafkaClient, cluster: Any, topics: set[str] | None) -> bool:
    """aiokafka's own asks the broker to create whatever is missing, even a topic deleted a moment ago."""
    request = MetadataRequest(sorted(topics or ()), allow_auto_topic_creation=False)
    nodes = [broker.nodeId for broker in client.cluster.brokers()]
    for node in random.sample(nodes, len(nodes)):
        with suppress(KafkaError):
            response = await client.send(node, request, group=_METADATA_CONNECTION)
            cluster.update_metadata(response)
            return bool(response.brokers)
    cluster.failed_update(None)
    return False
