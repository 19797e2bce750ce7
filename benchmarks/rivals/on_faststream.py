"""FastStream, with a batch subscriber, from Kafka or NATS JetStream."""

import asyncio
import sys
from typing import Any

import uvloop  # type: ignore[import-not-found]
from faststream import AckPolicy  # type: ignore[import-not-found]

from benchmarks.rivals.sinks import open_sink
from benchmarks.rivals.task import Task

# No validation by pydantic and no log line per batch. Stopping waits for the last acknowledgements.
_LEAN = {"apply_types": False, "logger": None, "graceful_timeout": 30}


async def undecoded(batch: Any) -> Any:
    # The default decoder parses each message's envelope again before its JSON.
    return batch.body


def from_kafka(task: Task) -> tuple[Any, Any]:
    from faststream.confluent import KafkaBroker  # type: ignore[import-not-found]

    broker = KafkaBroker(task.address, config=task.librdkafka(), allow_auto_create_topics=False, **_LEAN)
    return broker, broker.subscriber(
        task.topic,
        group_id=task.name,
        group_instance_id=task.name,
        auto_offset_reset="earliest",
        fetch_max_wait_ms=100,
        batch=True,
        max_records=task.batch,
        # The default commits before the handler has run, and so loses records.
        ack_policy=AckPolicy.ACK,
        decoder=undecoded,
        no_reply=True,
    )


def from_nats(task: Task) -> tuple[Any, Any]:
    from faststream.nats import JStream, NatsBroker, PullSub  # type: ignore[import-not-found]
    from nats.js.api import ConsumerConfig

    broker = NatsBroker(f"nats://{task.address}", **_LEAN)
    return broker, broker.subscriber(
        f"{task.topic}.>",
        stream=JStream(task.topic, declare=False),
        durable=task.name,
        pull_sub=PullSub(batch_size=task.batch, timeout=0.5, batch=True),
        # The default of 1,000 would cap the batch.
        config=ConsumerConfig(max_ack_pending=20 * task.batch),
        decoder=undecoded,
        no_reply=True,
    )


async def main(task: Task) -> None:
    sink = open_sink(task)
    left = task.records or sys.maxsize
    done = asyncio.Event()

    async def store(payloads: list[bytes]) -> None:
        nonlocal left
        sink.store(payloads)
        left -= len(payloads)
        if left <= 0:
            done.set()

    broker, subscriber = {"kafka": from_kafka, "nats": from_nats}[task.broker](task)
    subscriber(store)
    await broker.start()
    await done.wait()
    sink.close()
    await broker.stop()


if __name__ == "__main__":
    uvloop.run(main(Task.given()))
