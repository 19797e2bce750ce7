"""Payloads from the formats' own libraries, and a decoder to read them with."""

import io
import json
from functools import cache

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from headrace.contracts import Chunk, Envelope
from headrace.contracts.options import read_options
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.formats.protoc import ROOT, compile_sources
from headrace.formats.schema_file import SchemaFile


def decoder(**options):
    return Decoder(read_options(FORMAT_OPTIONS, options, of="a test"), None)


def decode(decoder, payload, headers=()):
    envelopes = [Envelope(headers=headers)]
    chunk = Chunk(topic="t", partition="t/0", positions=[(0,)], payloads=[payload], messages=envelopes)
    [value] = decoder.values(chunk, 0)
    return value


def record(record_name="R", /, **fields):
    return {
        "type": "record",
        "name": record_name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


def logical(name, underlying, /, **details):
    return {"type": underlying, "logicalType": name, **details}


def avro_bytes(schema, value):
    fastavro.schemaless_writer(written := io.BytesIO(), schema, value)
    return written.getvalue()


def avsc(schema):
    return SchemaFile("test.avsc", json.dumps(schema).encode())


@cache
def proto(text):
    return SchemaFile("test.proto", compile_sources({ROOT: text}))


def message_classes(descriptor_set):
    """A function from a full name to the class that generated code would have."""
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
