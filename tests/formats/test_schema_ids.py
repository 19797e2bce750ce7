"""Schema ids in record headers."""

import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

import headrace
from headrace import Envelope, Reject
from headrace.testing.memory.broker import Stored
from tests.formats.writers import decode, decoder, message_classes, proto, record

HEADER = "__value_schema_id"
IN_HEADERS = {"subject.name.strategy.type": "TOPIC", "schema.id.serializer": header_schema_id_serializer}
PROTO = 'syntax = "proto3"; message Other { string s = 1; } message M { int32 n = 1; }'
FORMATS = {
    "avro": (record(n="int"), b"", b"\2"),
    "protobuf": (PROTO, b"\2\2", b"\x08\1"),
    "json": ({}, b"", b'{"n": 1}'),
}
BAD = {
    "empty": (b"", "ends too early"),
    "a short GUID": (b"\1abc", "16 bytes are needed"),
    "text": (b"1", "neither a zero byte"),
    "a negative id": (b"\0\xff\xff\xff\xff", "neither a zero byte"),
    "bytes left over": (b"\0\0\0\0\1\0", "1 bytes follow the schema id"),
    "an unknown GUID": (b"\1" + b"\xff" * 16, "does not know schema ffffffff-ffff"),
    "null": (None, f"Nor has the record a {HEADER} header"),
}


def serializer(format, client):
    if format == "protobuf":
        message = message_classes(proto(PROTO).content)("M")
        serialize = ProtobufSerializer(message, client, IN_HEADERS)
        return lambda value, context: serialize(message(**value), context)
    if format == "avro":
        return AvroSerializer(client, json.dumps(record(n="int")), conf=IN_HEADERS)
    return JSONSerializer('{"title": "M", "type": "object"}', client, conf=IN_HEADERS)


def produce(memory, topic, payload, headers):
    memory.stored[topic].logs[0].records.append(Stored(payload, Envelope(b"key", 0, headers)))


async def run(memory, topic, store, **options):
    ingest = headrace.Ingest(memory.url(topic), store.sink(), until_caught_up=True, **options)
    async with headrace.Service([ingest]) as service:
        await service.wait()
    return ingest


@pytest.mark.parametrize("format", FORMATS)
async def test_confluents_serializers_with_a_guid_in_a_header(registry, memory, store, format):
    topic = memory.create_topic()
    with SchemaRegistryClient({"url": registry.url}) as client:
        serialize = serializer(format, client)
        # In Protobuf the first has no bytes, and is no tombstone.
        for n in range(700):
            context = SerializationContext(topic, MessageField.VALUE, headers=[])
            produce(memory, topic, serialize({"n": n}, context), context.headers)
    await run(memory, topic, store, format=format, schema_registry=registry.url)
    assert (store.execute("SELECT n FROM events"), store.dead_letters()) == ([(n,) for n in range(700)], [])
    assert sum("guids" in path for path in registry.requests) == 1


@pytest.mark.parametrize("format", FORMATS)
async def test_a_replay_finds_the_id_in_the_dead_letters_headers(registry, memory, store, format):
    (schema, indexes, payload), topic = FORMATS[format], memory.create_topic()
    produce(memory, topic, payload, [(HEADER, b"\0\0\0\0\1" + indexes)])
    ingest = await run(memory, topic, store, format=format, schema_registry=registry.url)
    assert [letter.cause for letter in store.dead_letters()] == ["the registry does not know schema 1"]
    registry.add(schema, schemaType=format.upper())
    await headrace.replay(ingest)
    assert (store.execute("SELECT n FROM events"), store.dead_letters()) == ([(1,)], [])


@pytest.mark.parametrize(("header", "words"), BAD.values(), ids=list(BAD))
def test_a_bad_header(registry, header, words):
    registry.add(record(n="int"))
    with pytest.raises(Reject, match=words):
        decode(decoder(format="avro", schema_registry=registry.url), b"\2", [(HEADER, header)])


def test_the_last_header_wins_even_over_avro_that_looks_like_a_prefix(registry):
    first, last = registry.add(record(n="int")), registry.add({"type": "fixed", "name": "F", "size": 6})
    avro = decoder(format="avro", schema_registry=registry.url)
    assert decode(avro, first + b"\2", [(HEADER, first), (HEADER, last)]) == first + b"\2"
    assert decode(avro, first + b"\2", [("__key_schema_id", last)]) == {"n": 1}


@pytest.mark.parametrize("format", ["protobuf", "json"])
def test_a_prefix_that_cannot_be_a_value_wins_over_a_copied_header(registry, format):
    schema, indexes, body = FORMATS[format]
    payload = registry.add(schema, schemaType=format.upper()) + indexes + body
    reader = decoder(format=format, schema_registry=registry.url)
    assert decode(reader, payload, [(HEADER, b"\0\0\0\0\7")]) == {"n": 1}


def test_apicurios_own_header_is_named_in_the_cause(registry):
    avro = decoder(format="avro", schema_registry=registry.url)
    with pytest.raises(Reject, match=r"apicurio\.value\.globalId, which is not read"):
        decode(avro, b"\2", [("apicurio.value.globalId", (1).to_bytes(8))])
