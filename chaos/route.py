"""A route: one broker into one sink, with its own servers, producer and runners."""

import random
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import msgspec

from chaos.brokers import Topic
from chaos.brokers.kafka import KafkaCluster, KafkaTopic
from chaos.brokers.nats import NatsCluster, NatsTopic
from chaos.brokers.pulsar import PulsarTopic
from chaos.disk import Disk
from chaos.lakes import DeltaS3Store, DeltaStore, IcebergS3Store, IcebergStore
from chaos.ledger import record
from chaos.producer import Producer
from chaos.runners import Runners
from chaos.stores import ParquetStore, PostgresStore, SqliteStore, Store
from chaos.verdict import Verdict, judge
from chaos.waiting import Failed, until
from headrace_checkpoint import Metastore

_TOPICS: dict[str, Callable[[ExitStack], Topic]] = {
    "kafka": KafkaTopic,
    "pulsar": PulsarTopic,
    "nats": NatsTopic,
    "kafka3": KafkaCluster,
    "nats3": NatsCluster,
}
_STORES: dict[str, type[Store]] = {
    "postgresql": PostgresStore,
    "sqlite": SqliteStore,
    "parquet": ParquetStore,
    "delta": DeltaStore,
    "iceberg": IcebergStore,
    "delta-s3": DeltaS3Store,
    "iceberg-s3": IcebergS3Store,
}

_STANDSTILL_S = 240
_RECORD_BYTES = len(msgspec.json.encode(record(100_001, 0)))
# As multiples of the mean rate: the two loads, and what one pipeline is said to manage.
_LOW, _HIGH, _CAPACITY = 0.5, 1.5, 0.9


class Route:
    def __init__(
        self, stack: ExitStack, name: str, folder: Path, *, seed: int, per_s: int, can_fill: bool = False
    ) -> None:
        broker, _, sink = name.partition("-")
        self.disk = Disk(stack, can_fill=can_fill)
        self.store = _STORES[sink](stack, self.disk.path)
        self.topic = _TOPICS[broker](stack)
        self.chance = random.Random(f"{seed} {name} targets")
        self.producer = Producer(self.topic, per_s * _HIGH, random.Random(f"{seed} {name} sends"))
        self._per_s = per_s
        self._arrived = 0
        settings = {
            "source": self.topic.url(),
            "sink": self.store.url,
            "pipelines": "1..3",
            "pipeline_capacity": str(round(per_s * _CAPACITY * _RECORD_BYTES)),
            "scale_window": "4s",
            "scale_down_delay": "8s",
            **self.topic.settings,
            **self.store.settings,
        }
        self.runners = Runners(stack, folder, settings)
        self.log = self.runners.log
        self.producer.start()
        stack.callback(self.producer.stop)

    def set_load(self, *, high: bool) -> None:
        """The high load needs two or three pipelines, and the low one lets three shrink to one."""
        self.producer.per_s = self._per_s * (_HIGH if high else _LOW)

    def recover(self) -> None:
        """Return once a record sent from now on is in the sink, with all that were confirmed before it."""
        sends = self.producer.sends
        later = len(sends) + 1  # One may be under way.

        def confirmed() -> int | None:
            self.producer.check()
            return next((at + 1 for at in range(later, len(sends)) if sends[at].outcome == "succeeded"), None)

        count = until(confirmed, _STANDSTILL_S, Failed("the broker takes no more records"))
        if not self.runners.live:
            self.runners.start()
        self._await_sends(count)

    def finish(self) -> None:
        """Require that everything arrives, that nothing stays unacknowledged, and that the runners drain."""
        self.producer.finish()
        self._await_sends(len(self.producer.sends))
        with closing(Metastore(self.store.metastore, read_only=True)) as metastore:
            subscription = f"headrace-events-{metastore.load('events').epoch}"
            if next(iter(metastore.dead_letters.each("events")), None):
                raise Failed("a good record became a dead letter")
        left = Failed("the broker is left with a backlog")
        until(lambda: self.topic.backlog(subscription) == 0, _STANDSTILL_S, left)
        while self.runners.live:
            self.runners.drain(self.runners.live[0])
        # Every payload is longer than this, and none is compressed.
        least_bytes = self.producer.succeeded * _RECORD_BYTES // 2
        if sum(proxy.bytes_down for proxy in self.topic.proxies) < least_bytes:
            raise Failed("the records went round the broker's proxy, so its faults struck nothing")

    def judge(self) -> Verdict:
        """Also after a failure, to say what it cost."""
        if self.runners.live:
            self.producer.finish()
            with suppress(Failed):  # Or what is only on its way would count as lost.
                self._await_sends(len(self.producer.sends))
        kept = self.topic.read_back(self.producer.sends[-1])
        is_ordered = self.topic.is_ordered and self.store.keeps_order
        return judge(self.producer.sends, kept, self.store.rows(), is_ordered=is_ordered)

    def _await_sends(self, count: int) -> None:
        """Only a standstill fails. A busy machine makes any recovery slow, which the times then show."""
        for send in self.producer.sends[self._arrived : count]:
            if send.outcome == "succeeded":
                stuck = Failed(f"ids {send.ids[0]} to {send.ids[-1]} did not all arrive in {_STANDSTILL_S} s")
                until(partial(self._has_arrived, send.ids), _STANDSTILL_S, stuck)
            self._arrived += 1

    def _has_arrived(self, ids: range) -> bool:
        self.runners.check()
        return self.store.holds(ids)
