"""NATS JetStream to PostgreSQL or Parquet on FastStream, with a batched pull subscriber."""

import asyncio
import sys
from typing import Any

import uvloop  # type: ignore[import-not-found]
from faststream.nats import JStream, NatsBroker, PullSub  # type: ignore[import-not-found]
from nats.js.api import ConsumerConfig

from benchmarks.rivals.sinks import BATCH, open_sink


async def main(address: str, stream: str, place: str, name: str, count: str) -> None:
    sink = open_sink(place, name)
    left = int(count)
    done = asyncio.Event()

    async def undecoded(batch: Any) -> Any:
        # The default decoder parses each message's envelope again before its JSON.
        return batch.body

    async def store(payloads: list[bytes]) -> None:
        nonlocal left
        sink.store(payloads)
        left -= len(payloads)
        if left <= 0:
            done.set()

    # No validation by pydantic and no log line per batch. Stopping waits for the last acknowledgements.
    broker = NatsBroker(f"nats://{address}", apply_types=False, logger=None, graceful_timeout=30)
    broker.subscriber(
        f"{stream}.>",
        stream=JStream(stream, declare=False),
        durable=name,
        pull_sub=PullSub(batch_size=BATCH, timeout=0.5, batch=True),
        # The default of 1,000 would cap the batch.
        config=ConsumerConfig(max_ack_pending=4 * BATCH),
        decoder=undecoded,
        no_reply=True,
    )(store)
    await broker.start()
    await done.wait()
    sink.close()
    await broker.stop()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
