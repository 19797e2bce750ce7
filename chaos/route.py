"""A route: one broker into one sink, with its own servers, producer and runners."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from chaos.alarms import Alarm, alarms_in
from chaos.brokers import Topic
from chaos.brokers.base import Kept
from chaos.brokers.kafka import KafkaCluster, KafkaTopic
from chaos.brokers.nats import NatsCluster, NatsTopic
from chaos.brokers.pulsar import PulsarTopic
from chaos.brokers.pulsar_cluster import PulsarCluster
from chaos.disk import Disk
from chaos.forms import FORMS, id_in, payload_bytes
from chaos.lakes import DeltaS3Store, DeltaStore, IcebergS3Store, IcebergStore
from chaos.producer import Producer
from chaos.runners import Runners
from chaos.stores import ParquetStore, PostgresStore, SqliteStore, SqlStore, Store
from chaos.verdict import Verdict, judge
from chaos.waiting import Failed, until
from headrace.testing.audit import Row
from headrace_checkpoint import Metastore

_TOPICS: dict[str, Callable[[ExitStack], Topic]] = {
    "kafka": KafkaTopic,
    "pulsar": PulsarTopic,
    "nats": NatsTopic,
    "kafka3": KafkaCluster,
    "nats3": NatsCluster,
    "pulsar3": PulsarCluster,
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

STANDSTILL_S = 240
_MOST_ACTS = 10_000
# As multiples of the mean rate: the two loads, and what one pipeline is said to manage.
_LOW, _HIGH, _CAPACITY = 0.5, 1.5, 0.9


class Route:
    """Its name is BROKER-SINK, or BROKER-SINK+FORM."""

    def __init__(
        self, stack: ExitStack, name: str, folder: Path, *, seed: int, per_s: int, can_fill: bool = False
    ) -> None:
        ends, _, form = name.partition("+")
        broker, _, sink = ends.partition("-")
        self.form, kind = FORMS[form], _STORES[sink]
        per_s = round(per_s * self.form.pace)
        self.disk = Disk(stack, can_fill=can_fill)
        self.store: Store = (
            kind(stack, self.disk.path, self.form)
            if issubclass(kind, SqlStore)
            else kind(stack, self.disk.path)
        )
        self.topic = _TOPICS[broker](stack)
        self.chance = random.Random(f"{seed} {name} targets")
        self.producer = Producer(self.topic, self.form, per_s * _HIGH, random.Random(f"{seed} {name} sends"))
        self._per_s = per_s
        # How many of the sends are known to be in the sink, and which ones a fault has removed unread.
        self.arrived = 0
        self.excused: set[int] = set()
        # The alarms that a fault has given cause for, and the ids of the records that they account for.
        self.alarms: list[Alarm] = []
        self.named: set[int] = set()
        self._kept: list[int] = []
        settings = {
            "source": self.topic.url(),
            "sink": self.store.url,
            "pipelines": "1..3",
            "pipeline_capacity": str(round(per_s * _CAPACITY * payload_bytes(self.form))),
            "scale_window": "4s",
            "scale_down_delay": "8s",
            "on_loss": self.chance.choice(["stop", "skip"]),
            **({"emit": self.topic.create_echo()} if self.form.emits else {}),
            **self.topic.settings,
            **self.store.settings,
            **self.form.settings,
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

        count = until(confirmed, STANDSTILL_S, Failed("the broker takes no more records"))
        if not self.runners.live:
            self.runners.start()
        self._await_sends(count)

    def await_all(self) -> None:
        self._await_sends(len(self.producer.sends))

    def has_all_since(self, first: int) -> bool:
        """Whether the sends that had arrived, from that one on, are still in the sink."""
        sends = self.producer.sends[first : self.arrived]
        return all(self.store.holds(send.ids) for send in sends if send.outcome == "succeeded")

    @contextmanager
    def at_rest(self) -> Iterator[None]:
        """The producer is paused, and all that it has sent is stored, acknowledged and known to the audit."""
        with self.producer.paused():
            self._settle()
            self.read_on()
            yield

    def read_on(self) -> list[Kept]:
        """Note for the audit what the topic has got since the last call."""
        kept = list(self.topic.read_on(self.producer.sends[-1]))
        self._kept += [id_in(record.payload) for record in kept]
        return kept

    def subscription(self) -> str:
        with self._metastore() as metastore:
            return f"headrace-events-{metastore.load('events').epoch}"

    def format_version(self) -> int:
        with self._metastore() as metastore, metastore.database.transaction(read_only=True):
            return int(metastore.database.rows("SELECT version FROM headrace_version")[0][0])

    def read_alarms(self) -> list[Alarm]:
        """Oldest first."""
        with self._metastore() as metastore:
            acts = metastore.history.acts("events", _MOST_ACTS)
        return alarms_in(act.detail for act in acts if act.act in ("loss", "reset"))

    def finish(self) -> None:
        """Require that everything arrives, that nothing stays unacknowledged, and that the runners drain."""
        self.producer.finish()
        self._settle()
        with self._metastore() as metastore:
            if next(iter(metastore.dead_letters.each("events")), None):
                raise Failed("a good record became a dead letter")
        self.runners.drain_all()
        # Every payload is longer than this, and none is compressed.
        least_bytes = (self.producer.succeeded - len(self.named)) * payload_bytes(self.form) // 2
        if sum(proxy.bytes_down for proxy in self.topic.proxies) < least_bytes:
            raise Failed("the records went round the broker's proxy, so its faults struck nothing")

    def judge(self) -> Verdict:
        """Also after a failure, to say what it cost."""
        if self.producer.is_running:
            self.producer.finish()
            with suppress(Failed):  # Or what is only on its way would count as lost.
                self.runners.restart()
                self.await_all()
                self.runners.drain_all()
        self.read_on()
        verdict = self._judge(self.store.rows())
        if self.form.emits and not verdict.findings:
            return self._judge(map(msgspec.json.decode, self.topic.read_echo()))
        return verdict

    def _judge(self, rows: Iterable[Row]) -> Verdict:
        return judge(
            self.producer.sends,
            self._kept,
            rows,
            is_ordered=self.topic.is_ordered and self.store.keeps_order,
            named=self.named,
            superseded=self.form.superseded(self._kept),
        )

    def _metastore(self) -> closing[Metastore]:
        return closing(Metastore(self.store.metastore, read_only=True))

    def _settle(self) -> None:
        def is_acknowledged() -> bool:
            self.runners.check()
            return self.topic.backlog(self.subscription()) == 0

        self.await_all()
        until(is_acknowledged, STANDSTILL_S, Failed("the broker is left with a backlog"))
        if unfounded := self.read_alarms()[len(self.alarms) :]:
            raise Failed(f"a false alarm: {unfounded[0]}")

    def _await_sends(self, count: int) -> None:
        """Only a standstill fails. A busy machine makes any recovery slow, which the times then show."""
        for send in self.producer.sends[self.arrived : count]:
            if send.outcome == "succeeded" and self.arrived not in self.excused:
                stuck = Failed(f"ids {send.ids[0]} to {send.ids[-1]} did not all arrive in {STANDSTILL_S} s")
                until(partial(self._has_arrived, send.ids), STANDSTILL_S, stuck)
            self.arrived += 1
            self.producer.awaited = send.ids.stop

    def _has_arrived(self, ids: range) -> bool:
        self.runners.check()
        return self.store.holds(ids)
