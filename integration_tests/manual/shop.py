"""The shop that the manual speaks of, on real servers: its topics, its database and its files."""

import io
import json
import re
from pathlib import Path

import fastavro

from tests.support.manual import ROOT, example

ORDERS = [
    {"id": number, "customer": "ada", "cents": number - 1, "placed": "2026-01-31T09:00:00Z"}
    for number in range(10_000)
]
AVRO = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}
_DAY = "benchmarks/scaling/flights_day.csv"
_FILES = {
    "order.avsc": json.dumps(AVRO),
    "order.proto": 'syntax = "proto3";\nmessage Order { fixed64 id = 1; }\n',
    # Half an hour of it, since the whole day takes most of a minute to simulate.
    _DAY: "".join((ROOT / _DAY).read_text().splitlines(keepends=True)[:4]),
    "shop.py": "def clean(order):\n    return order\n",
    "logs/a.ndjson": "".join(f"{json.dumps(order)}\n" for order in ORDERS),
}


def as_json(order):
    return json.dumps(order).encode()


def as_avro(order):
    fastavro.schemaless_writer(payload := io.BytesIO(), AVRO, order)
    return payload.getvalue()


def as_protobuf(order):
    return b"\x09" + order["id"].to_bytes(8, "little")


def fill(broker, topic=None, encode=as_json):
    topic = broker.create_topic(topic, partitions=2)
    keys = None if broker.scheme == "nats" else [b"%d" % order["id"] for order in ORDERS]
    broker.produce(topic, map(encode, ORDERS), keys=keys)
    return topic


class Shop:
    """The working directory of one example."""

    def __init__(self, kafka, store):
        self.store = store
        self._addresses = {
            r"(kafka://)(\$\{KAFKA_BROKERS:-)?localhost:9092(?(2)\})": rf"\g<1>{kafka.address}",
            r"postgresql://[^@\s]+@(localhost|db)/\w+": store.url,
        }
        self._ours = {kafka.address, store.url.split("/")[2]}
        for name, text in _FILES.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        Path("docs/explanation").mkdir(parents=True)
        config = example("docs/reference/configuration.md:toml:0").text.replace(
            "metrics = 9464", "metrics = 0"
        )
        Path("headrace.toml").write_text(self.localize(config))

    def lead(self, pattern, url):
        """Have what the manual calls `pattern` mean a server of this test."""
        self._addresses = {pattern: url, **self._addresses}
        self._ours.add(url.split("/")[2])

    def localize(self, text):
        for pattern, replacement in self._addresses.items():
            text = re.sub(pattern, replacement, text)
        # Only a server that this test has started may be called.
        assert set(re.findall(r"://([^/\s\"']+)", text)) <= self._ours, text
        return text
