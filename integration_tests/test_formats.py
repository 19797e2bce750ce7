"""Confluent's serializers, through real Kafka and a real registry, into both databases."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from headrace.formats.protoc import ROOT, compile_sources
from tests.formats.stored import *  # noqa: F403
from tests.formats.writers import logical, message_classes, record
from tests.sinks.sql.rig import Rig
from tests.support import catch_up

pytestmark = pytest.mark.xdist_group("formats")

NINE = datetime(2026, 1, 31, 9, tzinfo=UTC)
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
MONEY = 'syntax = "proto3";\npackage shop;\nmessage Money { int64 cents = 1; }\n'
ORDER = """syntax = "proto3";
package shop;
import "money.proto";
import "google/protobuf/timestamp.proto";
message Other { string text = 1; }
message Order { int64 id = 1; Money total = 2; google.protobuf.Timestamp at = 3; }
"""


@pytest.fixture(params=[pytest.param("sqlite_store", marks=pytest.mark.long), "postgres_store"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def rig(postgres):
    rig = Rig(postgres.create_database())
    yield rig
    rig.close()


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url}) as client:
        yield client


@pytest.fixture
def topic(kafka):
    return kafka.create_topic()


@pytest.fixture
def context(topic):
    return SerializationContext(topic, MessageField.VALUE)


@pytest.fixture
def ingest(command, kafka, topic, store):
    def run(payloads, *flags):
        kafka.produce(topic, payloads)
        command("run", kafka.url(topic), store.sink(), "--until-caught-up", *flags).succeeds()
        return store.dicts("SELECT * FROM events ORDER BY id"), [d.cause for d in store.dead_letters()]

    return run


def as_stored(store, row):
    """SQLite keeps decimals, times and JSON as text."""
    spell = {
        Decimal: str,
        datetime: datetime.isoformat,
        dict: lambda v: json.dumps(v, separators=(",", ":"), ensure_ascii=False),
    }
    if store.dialect != "sqlite":
        return row
    return {name: spell[type(value)](value) if type(value) in spell else value for name, value in row.items()}


def test_avro_with_a_reference_and_a_second_version(ingest, registry, client, context, store):
    client.register_schema("place", Schema(json.dumps(record("shop.Place", city="string")), "AVRO"))
    first = record("shop.Order", id="long", total=logical("decimal", "bytes", precision=9, scale=2))
    second = record("shop.Order", id="long", at=logical("timestamp-millis", "long"), to="shop.Place")
    old = AvroSerializer(client, json.dumps(first), conf=BY_TOPIC)
    references = [SchemaReference("shop.Place", "place", 1)]
    new = AvroSerializer(client, Schema(json.dumps(second), "AVRO", references), conf=BY_TOPIC)
    sent = [{"id": 1, "total": Decimal("12.50")}, {"id": 2, "at": NINE, "to": {"city": "Łódź"}}]
    payloads = [old(sent[0], context), new(sent[1], context)]

    rows, causes = ingest(
        [*payloads, b"\0\0\1\0\0\2", payloads[1][:-1]], "--format=avro", "--schema-registry", registry.url
    )

    assert rows == [as_stored(store, dict.fromkeys(["total", "at", "to"]) | row) for row in sent]
    assert causes[0] == "the registry does not know schema 65536"
    assert [cause.partition(":")[0] for cause in causes[1:]] == ["field 'to.city'"]


def test_protobuf_with_a_reference_and_an_index(ingest, registry, client, context, store):
    order = message_classes(compile_sources({"money.proto": MONEY, ROOT: ORDER}))("shop.Order")
    serialize = ProtobufSerializer(order, client, BY_TOPIC)
    payloads = [serialize(order(), context), serialize(order(id=1, total={"cents": 5}, at=NINE), context)]

    rows, causes = ingest(
        [*payloads, payloads[1] + b"\x48\1"], "--format=protobuf", "--schema-registry", registry.url
    )

    sent = [{"id": 0, "total": None, "at": None}, {"id": 1, "total": {"cents": 5}, "at": NINE}]
    assert rows == [as_stored(store, row) for row in sent]
    assert [cause.partition(";")[0] for cause in causes] == ["shop.Order has no field number 9"]


def test_a_map_and_a_field_that_is_newer_than_the_schema_id(
    ingest, command, kafka, topic, registry, client, store
):
    text = 'syntax = "proto3";\nmessage M {{ int64 id = 1; map<string, int32> counts = 2; {} }}\n'
    subject, flags = f"{topic}-value", ["--format=protobuf", "--schema-registry", registry.url]
    schema_id = client.register_schema(subject, Schema(text.format(""), "PROTOBUF"))
    payload = b"\0" + schema_id.to_bytes(4) + b"\0" + b"\x08\1" + b"\x12\5\x0a\1a\x10\2" + b"\x18\7"

    _, [cause] = ingest([payload[:-2], payload], *flags)
    assert cause.endswith("Register the writer's schema under the same subject, then replay")
    client.register_schema(subject, Schema(text.format("int32 added = 3;"), "PROTOBUF"))
    command("dead-letters", "replay", store.sink(), "--source", kafka.url(topic), *flags).succeeds()

    sent = [{"id": 1, "counts": {"a": 2}, "added": added} for added in (7, None)]
    rows = store.dicts("SELECT * FROM events ORDER BY added NULLS LAST")
    assert (rows, store.dead_letters()) == ([as_stored(store, row) for row in sent], [])


def test_schema_ids_in_headers(ingest, kafka, topic, registry, client):
    schema_id = client.register_schema(f"{topic}-value", Schema(json.dumps(record(id="long")), "AVRO"))
    producer = Producer({"bootstrap.servers": kafka.url(topic).split("/")[2]})
    for header in (b"\0" + schema_id.to_bytes(4), b"\1" + bytes(16)):
        producer.produce(topic, b"\2", headers={"__value_schema_id": header})
    assert producer.flush(30) == 0

    rows, causes = ingest([], "--format=avro", "--schema-registry", registry.url)

    assert rows == [{"id": 1}]
    assert causes == ["the registry does not know schema 00000000-0000-0000-0000-000000000000"]


def test_json_schema(ingest, registry, client, context):
    schema = {"title": "Order", "type": "object", "properties": {"id": {"type": "integer"}}}
    serialize = JSONSerializer(json.dumps(schema), client, conf=BY_TOPIC)
    assert ingest([serialize({"id": 2**62}, context)], "--schema-registry", registry.url) == (
        [{"id": 2**62}],
        [],
    )


def test_bare_protobuf_with_a_proto_file(ingest, tmp_path):
    (tmp_path / "money.proto").write_text(MONEY)
    (tmp_path / "order.proto").write_text(ORDER)
    flags = ["--format=protobuf", "--schema-file=order.proto", "--message-type=Order"]
    rows, causes = ingest([b"", None, b"\x08\1"], *flags)
    assert ([row["id"] for row in rows], causes) == (
        [0, 1],
        ["the payload is null, and the record has no key that it could delete"],
    )


@pytest.mark.parametrize("keys_are", ["avro", "protobuf"])
@pytest.mark.parametrize("values_are", ["alike", "json"])
async def test_keys_through_the_registry(
    kafka, topic, registry, client, context, store, keys_are, values_are
):
    def serializer(name, **fields):
        if keys_are == "avro":
            types = {field: {"int64": "long"}.get(to, to) for field, to in fields.items()}
            return AvroSerializer(client, json.dumps(record(name, **types)), conf=BY_TOPIC)
        lines = " ".join(f"{to} {field} = {n};" for n, (field, to) in enumerate(fields.items(), 1))
        text = f'syntax = "proto3"; message {name} {{ {lines} }}'
        message = message_classes(compile_sources({ROOT: text}))(name)
        serialize = ProtobufSerializer(message, client, BY_TOPIC)
        return lambda value, context: serialize(message(**value), context)

    as_key, as_value = serializer("Key", shop="string", id="int64"), serializer("Value", n="int64")
    options = {"format": keys_are}
    if values_are == "json":
        schema = {"title": "Value", "type": "object", "properties": {"n": {"type": "integer"}}}
        as_value = JSONSerializer(json.dumps(schema), client, conf=BY_TOPIC)
        options = {"key_format": keys_are}
    changes = [("a", 0, 1), ("b", 0, 2), ("a", 7, 3), ("a", 0, 4), ("b", 0, None)]
    of_key = SerializationContext(topic, MessageField.KEY)
    keys = [as_key({"shop": shop, "id": id}, of_key) for shop, id, _ in changes]
    values = [n and as_value({"n": n}, context) for *_, n in changes]
    kafka.produce(topic, [*values, values[0]], keys=[*keys, b"\0\0\1\0\0\2"])

    await catch_up(kafka.url(topic), store, key="shop,id", schema_registry=registry.url, **options)

    assert store.execute("SELECT shop, id, n FROM events ORDER BY id") == [("a", 0, 4), ("a", 7, 3)]
    [letter] = store.dead_letters()
    assert "key cannot be read: the registry does not know schema 65536" in letter.cause
