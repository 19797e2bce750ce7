"""sample:///orders: made-up orders, for trying Headrace without a broker.

An order depends only on its number, so every process sees the same topic, and raising `records` adds to it.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from headrace import (
    RECORD_OVERHEAD_BYTES,
    Checkpoint,
    Chunk,
    ConfigError,
    Context,
    Description,
    Envelope,
    Extent,
    Option,
    Position,
    Reader,
    Source,
    Subscription,
    Url,
)

_TOPIC, _PARTITION = "orders", "orders-0"
_CUSTOMERS = ("ada", "alan", "barbara", "edsger", "grace")
_EPOCH_S = int(datetime(2026, 1, 31, 9, tzinfo=UTC).timestamp())
# Its amount is text, so that there is a dead letter to practise on.
_ODD_ORDER = 1500
_ORDER_BYTES = 80 + RECORD_OVERHEAD_BYTES
_MOST_PER_READ = 1000
_READS_PER_S = 10


class SampleSource(Source):
    options = (
        Option("records", "How many orders the topic holds.", Option.count, 1000),
        Option("rate", "Read at most this many orders a second.", Option.count),
    )

    def __init__(self, url: Url, options: Mapping[str, object]) -> None:
        super().__init__(url, options)
        if (url.authority + url.path).strip("/") != _TOPIC:
            raise ConfigError(f"the sample source has one topic: write sample:///{_TOPIC}")

    @property
    def topics(self) -> Sequence[str]:
        return [_TOPIC]

    async def describe(self) -> Description:
        extent = Extent(topic=_TOPIC, oldest=(), end=(self.settings["records"],))
        return Description(identity={}, topics={_TOPIC: ""}, partitions={_PARTITION: extent})

    async def sample(
        self, after: Mapping[str, Position], most: int, *, wants_schemas: bool
    ) -> Sequence[Chunk]:
        return [self.orders(_number(after[_PARTITION]), most)]

    async def lag(self, subscription: Subscription) -> Mapping[str, int]:
        published = _number(subscription.checkpoint.position(_PARTITION))
        return {_PARTITION: max(self.settings["records"] - published, 0)}

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Reader]:
        yield _SampleReader(self, _number(context.subscription.checkpoint.position(_PARTITION)))

    def orders(self, after: int, most: int) -> Chunk:
        numbers = range(after + 1, min(after + most, self.settings["records"]) + 1)
        return Chunk(
            topic=_TOPIC,
            partition=_PARTITION,
            positions=Chunk.consecutive(numbers.start, len(numbers)),
            payloads=[_order(number) for number in numbers],
            messages=[Envelope(b"%d" % number, (_EPOCH_S + number) * 1000) for number in numbers],
        )


class _SampleReader(Reader):
    def __init__(self, source: SampleSource, after: int) -> None:
        self._source = source
        self._after = after

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        rate = self._source.settings["rate"]
        most = min(
            _MOST_PER_READ, max_bytes // _ORDER_BYTES, rate // _READS_PER_S if rate else _MOST_PER_READ
        )
        if not (chunk := self._source.orders(self._after, max(most, 1))):
            await asyncio.sleep(timeout_s)
            return []
        await asyncio.sleep(len(chunk) / rate if rate else 0)
        self._after += len(chunk)
        return [chunk]

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        """There is no broker to tell."""


def _number(position: Position) -> int:
    return position[0] if position else 0


def _order(number: int) -> bytes:
    cents = 100 + number * 1150 % 9900
    order = {
        "id": number,
        "customer": _CUSTOMERS[(number - 1) % len(_CUSTOMERS)],
        "cents": f"{cents} cents" if number == _ODD_ORDER else cents,
        "placed": f"{datetime.fromtimestamp(_EPOCH_S + number, UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    return json.dumps(order).encode()
