"""Starting and stopping aiokafka's producer, on connections of our own making."""

import asyncio
from typing import Any

from aiokafka import AIOKafkaProducer

from headrace_kafka.login import Login

from .connections import ConnectionFactory
from .consumer import _never_create_topics


def make_producer(*, login: Login, **settings: Any) -> AIOKafkaProducer:
    producer = AIOKafkaProducer(**settings)
    ConnectionFactory(producer.client, login)
    _never_create_topics(producer.client)
    return producer


async def abandon_producer(producer: AIOKafkaProducer) -> None:
    """Its own `stop` first sends all that it holds, which never ends while the broker is down."""
    producer._closed = True
    tasks = [task for task in (producer._sender.sender_task,) if task is not None]
    for task in tasks:
        task.cancel()
    await asyncio.wait([asyncio.gather(*tasks, producer.client.close(), return_exceptions=True)], timeout=1)


def failure_of(producer: AIOKafkaProducer) -> BaseException | None:
    """What has ended its sending. Those who wait for a record get only a copy, which lacks the cause."""
    task: asyncio.Task[None] | None = producer._sender.sender_task
    return task.exception() if task and task.done() and not task.cancelled() else None
