"""The connector contract, as tests.

Subclass `ConnectorConformance` under a name that pytest collects, and give it a `broker` fixture with
`create_topic`, `produce`, `url` and `backlog`, as `Broker` has them.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from headrace import RECORD_OVERHEAD_BYTES, ConfigError, Ingest, Record, Service

from .rig import PATIENCE_S, Rig, open_source

P = ParamSpec("P")

_PARTITIONS = 4


def blocking(test: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """So that the suite needs no asyncio plugin for pytest."""

    @wraps(test)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(test(*args, **kwargs))

    return run


def _payloads(first: int, count: int, padding: int = 0) -> list[bytes]:
    return [b'{"n": %d, "pad": "%s"}' % (n, b"x" * padding) for n in range(first, first + count)]


def _assert_each_once(published: Sequence[bytes | None], sent: Sequence[bytes]) -> None:
    got, wanted = Counter[bytes | None](published), Counter[bytes | None](sent)
    assert got == wanted, f"{(wanted - got).total()} records are missing, {(got - wanted).total()} too many"


class ConnectorConformance:
    # False for a source that keeps no acknowledgements, and so has no backlog to look at.
    acknowledges = True

    def url(self, broker: Any, topic: str, **options: object) -> str:
        """Override it to add options that the connector needs."""
        return str(broker.url(topic, **options))

    def _topic_with(self, broker: Any, payloads: Sequence[bytes]) -> str:
        topic: str = broker.create_topic(partitions=_PARTITIONS)
        broker.produce(topic, payloads)
        return topic

    def _is_acknowledged(self, broker: Any, topic: str, rig: Rig) -> bool:
        return not self.acknowledges or broker.backlog(topic, rig.subscription.name) == 0

    @blocking
    async def test_a_missing_topic_is_refused_and_not_created(self, broker: Any) -> None:
        for _ in range(2):
            source = open_source(self.url(broker, "no_such_topic"))
            try:
                await source.describe()
            except ConfigError as error:
                assert "no_such_topic" in str(error), "the error should name the topic"
            else:
                raise AssertionError("describe() accepted a topic that does not exist")
            finally:
                await source.close()

    @blocking
    async def test_an_empty_topic_is_caught_up_and_gives_no_records(self, broker: Any) -> None:
        topic = broker.create_topic(partitions=_PARTITIONS)
        async with Rig.on(self.url(broker, topic)) as rig, rig.pipeline() as pipeline:
            assert rig.is_caught_up(), "the end of an empty partition should be its oldest position"
            async with asyncio.timeout(PATIENCE_S):
                assert not any(await pipeline.read()), "records came from an empty topic"

    @blocking
    async def test_the_described_ends_are_reached_by_reading_everything(self, broker: Any) -> None:
        topic = self._topic_with(broker, sent := _payloads(0, 1000))
        async with Rig.on(self.url(broker, topic)) as rig, rig.pipeline() as pipeline:
            for partition, extent in rig.description.partitions.items():
                assert extent.topic in rig.description.topics, f"{extent.topic} is not among the topics"
                assert partition.startswith(extent.topic), f"{partition} should start with its topic's name"
            lag = await rig.source.lag(rig.subscription)
            assert lag is None or sum(lag.values()) == len(sent), f"the lag of {len(sent)} records is {lag}"
            await pipeline.work_until(rig.is_caught_up)
            _assert_each_once(rig.published, sent)
            await pipeline.work_until(lambda: self._is_acknowledged(broker, topic, rig))
            lag = await rig.source.lag(rig.subscription)
            assert lag is None or not any(lag.values()), f"the lag of no records is {lag}"

    @blocking
    async def test_a_read_keeps_near_its_bound(self, broker: Any) -> None:
        topic, bound = self._topic_with(broker, _payloads(0, 2000, padding=1000)), 64 << 10
        async with Rig.on(self.url(broker, topic)) as rig, rig.pipeline() as pipeline:
            async with asyncio.timeout(PATIENCE_S):
                while pipeline.records_read < 2000:
                    chunks = await pipeline.read(bound)
                    size = sum(c.payload_bytes() + len(c) * RECORD_OVERHEAD_BYTES for c in chunks)
                    assert size <= 4 * bound, f"a read of at most {bound} bytes returned {size}"

    @blocking
    async def test_what_was_read_and_not_published_comes_again(self, broker: Any) -> None:
        topic = self._topic_with(broker, sent := _payloads(0, 1000))
        async with Rig.on(self.url(broker, topic)) as rig:
            async with rig.pipeline() as first:
                some = await first.take(100, max_bytes=16 << 10)
                await first.take(100, max_bytes=16 << 10)
                # Twice, and with later records in hand: an ack covers the checkpoint and no more.
                await first.settle(some)
                await first.settle(some)
            assert not (self.acknowledges and self._is_acknowledged(broker, topic, rig)), "acked too much"
            async with rig.pipeline() as second:
                await second.work_until(rig.is_caught_up)
            _assert_each_once(rig.published, sent)

    @blocking
    async def test_what_was_published_and_not_acknowledged_clears_on_a_quiet_topic(self, broker: Any) -> None:
        topic = self._topic_with(broker, sent := _payloads(0, 200))
        async with Rig.on(self.url(broker, topic)) as rig:
            async with rig.pipeline() as first, asyncio.timeout(PATIENCE_S):
                while len(rig.published) < len(sent):
                    rig.publish(await first.read())
            async with rig.pipeline() as second:
                await second.work_until(lambda: self._is_acknowledged(broker, topic, rig))
            _assert_each_once(rig.published, sent)

    @blocking
    async def test_a_handoff_and_back_skips_nothing(self, broker: Any) -> None:
        topic = self._topic_with(broker, sent := _payloads(0, 400))

        async def keep_sending() -> None:
            while True:
                more = _payloads(len(sent), 20)
                await asyncio.to_thread(broker.produce, topic, more)
                sent.extend(more)
                if not sending:
                    return
                await asyncio.sleep(0.02)

        sending = True
        async with Rig.on(self.url(broker, topic)) as rig, rig.pipeline() as stays:
            producer = asyncio.create_task(keep_sending())
            try:
                # It holds these through the handoff, and publishes them late.
                held = await stays.take(100, max_bytes=16 << 10)
                async with rig.pipeline() as visits, asyncio.timeout(PATIENCE_S):
                    while visits.records_read < 100:
                        more, theirs = await asyncio.gather(stays.read(4 << 10), visits.read())
                        held += more
                        await visits.settle(theirs)
                    await visits.take(1)  # Leaves with records that nobody has published.
                await stays.settle(held)
            finally:
                sending = False
                await producer
            await stays.work_until(lambda: len(rig.published) >= len(sent))
            _assert_each_once(rig.published, sent)
            await stays.work_until(lambda: self._is_acknowledged(broker, topic, rig))

    @blocking
    async def test_latest_starts_after_what_is_there(self, broker: Any) -> None:
        topic = self._topic_with(broker, _payloads(0, 100))
        async with Rig.on(self.url(broker, topic, start="latest")) as rig:
            # Before any reader is open: the start was fixed with the checkpoint.
            broker.produce(topic, sent := _payloads(100, 40))
            async with rig.pipeline() as pipeline:
                await pipeline.work_until(lambda: len(rig.published) >= len(sent))
            _assert_each_once(rig.published, sent)

    @blocking
    async def test_the_real_core_resumes_where_it_stopped(self, broker: Any, tmp_path: Path) -> None:
        topic = broker.create_topic(partitions=_PARTITIONS)
        seen: list[Record] = []
        ingest = Ingest(
            self.url(broker, topic),
            lambda batch, tx: seen.extend(batch),
            name="conformance",
            metastore=f"sqlite:///{tmp_path}/metastore.db",
            format="bytes",
            until_caught_up=True,
        )
        for first in (0, 500):
            broker.produce(topic, _payloads(first, 500))
            async with asyncio.timeout(PATIENCE_S), Service([ingest]) as service:
                await service.wait()
        _assert_each_once([record.value for record in seen], _payloads(0, 1000))
        assert len({record.id for record in seen}) == len(seen), "two records have one position"
