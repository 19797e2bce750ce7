import json
import logging
import socket
import ssl
import traceback
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import headrace
from headrace import ConfigError, Reject, Unavailable
from headrace.formats.protoc import ROOT, compile_sources
from headrace.formats.registry import framing
from tests.formats.mock_registry import MockRegistry, refer
from tests.formats.writers import decode, decoder, message_classes, record
from tests.support import soon

SCHEMA = record(n="int")
FIRST = b"\0\0\0\0\1"
OUTAGES = {
    "503": (503, b"<html>"),
    "500": (500, {"error_code": 50001}),
    "too many requests": (429, b""),
    "hung up": lambda request: None,
    "cut short": lambda request: request.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"sch'),
}
MISTAKES = {
    "forbidden": ((403, b""), "refused the credentials"),
    "another server's 404": ((404, b"<html>"), "Check the scheme, the port and the path"),
    "another server's page": ((200, b"<html>"), "Check the scheme, the port and the path"),
    "another API": ((200, {"ok": True}), "Check the scheme, the port and the path"),
    "a redirect": ((302, b""), "HTTP 302"),
}


def reader(url, format="avro", **options):
    return decoder(format=format, schema_registry=url, **options)


def test_it_asks_once_for_each_schema_and_not_when_it_is_built(registry):
    old, new = registry.add(SCHEMA), registry.add(record(n="long", s="string"))
    avro = reader(registry.url)
    assert registry.requests == []
    assert [decode(avro, p) for p in [old + b"\2", new + b"\4\2x"] * 2] == [{"n": 1}, {"n": 2, "s": "x"}] * 2
    assert registry.requests == ["/schemas/ids/1", "/schemas/ids/2"]


def test_the_cache_drops_the_schema_that_was_used_longest_ago(registry, monkeypatch):
    monkeypatch.setattr(framing, "MOST_SCHEMAS", 2)
    avro, (a, b, c) = reader(registry.url), [registry.add(SCHEMA) for _ in range(3)]
    for header in (a, b, a, c, a, b):
        decode(avro, header + b"\2")
    assert [path[-1] for path in registry.requests] == ["1", "2", "3", "2"]


def test_references_that_share_one(registry):
    registry.add(record("a.Base", n="int"), subject="a/base")
    base = refer("a.Base", "a/base")
    registry.add(record("a.Left", base="Base"), subject="left", references=[base])
    header = registry.add(record(left="a.Left", base="a.Base"), references=[refer("a.Left", "left"), base])
    assert decode(reader(registry.url), header + b"\2\4") == {"left": {"base": {"n": 1}}, "base": {"n": 2}}


@pytest.mark.parametrize(
    ("schema", "payload", "words"),
    [
        ({}, b"\0\0\0\0\7\2", "the registry does not know schema 7"),
        ({}, b"\0\xff\xff\xff\xff\2", "schema id is -1"),
        ({}, b'{"n": 1}', "does not start with a registry's header"),
        ({}, b"\0\0", "does not start with a registry's header"),
        ({}, FIRST, "field 'n': the payload ends too early"),
        ({"schemaType": "PROTOBUF"}, FIRST + b"\2", "schema 1 of the registry is for the format protobuf"),
        ({"schema": "{"}, FIRST + b"\2", "schema 1 of the registry is not an Avro schema"),
        (
            {"references": [refer("X", "gone")]},
            FIRST + b"\2",
            "version 1 of 'gone', which schema 1 refers to",
        ),
    ],
)
def test_a_record_is_at_fault(registry, schema, payload, words):
    registry.add(**{"schema": SCHEMA, **schema})
    with pytest.raises(Reject, match=words):
        decode(reader(registry.url), payload)


def test_an_unknown_id_is_remembered_only_for_a_moment(registry, monkeypatch):
    avro, now_s = reader(registry.url), 0
    monkeypatch.setattr(framing, "monotonic", lambda: now_s)
    for _ in range(3):
        with pytest.raises(Reject):
            decode(avro, FIRST + b"\2")
    assert len(registry.requests) == 1
    registry.add(SCHEMA)
    now_s = 1
    assert decode(avro, FIRST + b"\2") == {"n": 1}


@pytest.mark.parametrize("fault", OUTAGES.values(), ids=list(OUTAGES))
def test_an_outage_is_unavailable_and_leaves_no_trace(registry, fault):
    avro, payload = reader(registry.url), registry.add(SCHEMA) + b"\2"
    registry.fault = fault
    with pytest.raises(Unavailable, match="schema registry") as raised:
        decode(avro, payload)
    assert raised.value.party == "the schema registry"
    registry.fault = None
    assert decode(avro, payload) == {"n": 1}


def test_silence_and_a_refused_connection_are_outages(registry, monkeypatch):
    monkeypatch.setattr("headrace.formats.registry.client._TIMEOUT_S", 0.05)
    registry.fault = lambda request: registry.closing.wait()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for url in (registry.url, f"http://127.0.0.1:{deaf.getsockname()[1]}"):
            with pytest.raises(Unavailable, match="does not answer"):
                decode(reader(url), FIRST)


@pytest.mark.parametrize(("fault", "words"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_in_the_configuration_blames_no_record(registry, fault, words):
    registry.fault = fault
    with pytest.raises(ConfigError, match=words):
        decode(reader(registry.url), FIRST)
    assert "/elsewhere" not in registry.requests


def test_a_wrong_path_on_the_right_server(registry):
    with pytest.raises(ConfigError, match="the path"):
        decode(reader(f"{registry.url}/api"), registry.add(SCHEMA) + b"\2")


def test_credentials_are_sent_and_never_shown(registry):
    registry.credentials, payload = "ada:p@ss/é", registry.add(SCHEMA) + b"\2"
    assert decode(reader(registry.url.replace("//", "//ada:p%40ss%2Fé@")), payload) == {"n": 1}
    wrong = registry.url.replace("//", "//ada:hunter2@")
    for url in (wrong, wrong.replace("http", "ftp"), wrong.replace("2@", "2/@"), wrong[7:], wrong + "x"):
        with pytest.raises(ConfigError, match="schema_registry") as caught:
            decode(reader(url), payload)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))
    assert "hunter2" not in repr(reader(wrong).format.settings)


@pytest.mark.parametrize("url", ["http://a..b", "http://a,b", "http://a/\udcff", "http://u:p@ss/word@a"])
def test_a_malformed_url(url):
    with pytest.raises(ConfigError, match="its value is not valid; expected a URL"):
        reader(url)


def test_https_is_verified(registry, tmp_path, monkeypatch):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=t"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, private = (
        serialization.Encoding.PEM,
        (serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
    (path := tmp_path / "server.pem").write_bytes(
        certificate.public_bytes(pem) + key.private_bytes(pem, *private)
    )
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(path)
    with MockRegistry(tls) as secure:
        payload = secure.add(SCHEMA) + b"\2"
        with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
            decode(reader(secure.url), payload)
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert decode(reader(secure.url), payload) == {"n": 1}
        with pytest.raises(ConfigError, match="mismatch"):
            decode(reader(secure.url.replace("127.0.0.1", "localhost")), payload)
    registry.RequestHandlerClass = lambda connection, *_: (
        connection.recv(4096),
        connection.send(b"HTTP/1.1 400"),
    )
    with pytest.raises(ConfigError, match="does not speak TLS"):
        decode(reader(registry.url.replace("http", "https")), payload)


def test_confluents_protobuf_serializer_with_indexes_and_references(registry):
    classes = message_classes(
        compile_sources(
            {
                "shop/money.proto": 'syntax = "proto3"; message Money { int64 cents = 1; }',
                ROOT: """syntax = "proto3"; import "shop/money.proto"; import "google/type/date.proto";
                    message First { int32 n = 1; }
                    message Second { message Inner { Money price = 1; google.type.Date day = 2; } }""",
            }
        )
    )
    protobuf, context = reader(registry.url, "protobuf"), SerializationContext("t", MessageField.VALUE)
    with SchemaRegistryClient({"url": registry.url}) as client:
        for name, fields, expected in [
            ("First", {}, {"n": 0}),
            ("Second.Inner", {"price": {"cents": 5}}, {"price": {"cents": 5}, "day": None}),
        ]:
            serialize = ProtobufSerializer(classes(name), client, {"subject.name.strategy.type": "TOPIC"})
            assert decode(protobuf, serialize(classes(name)(**fields), context)) == expected


def test_message_indexes_that_lead_nowhere_or_two_ways(registry):
    header = registry.add(
        """syntax = "proto3"; import "confluent/meta.proto";
        message M {
          map<string, string> tags = 1 [(confluent.field_meta) = {tags: "PII"}];
          message A { int32 a = 1; } message B { int32 b = 1; }
        }""",
        schemaType="PROTOBUF",
    )
    protobuf = reader(registry.url, "protobuf")
    assert [decode(protobuf, header + path) for path in (b"\4\0\0", b"\4\0\4")] == [{"a": 0}, {"b": 0}]
    for path, words in [
        (b"", "ends too early"),
        (b"\2\2", r"no message at the indexes \[1\]"),
        (b"\2\1", r"no message at the indexes \[-1\]"),
        (b"\xfe\xff\xff\xff\x0f", "claims 2147483647 message indexes"),
        (b"\4\0\2", "may mean M.A or M.B; say which with message_type"),
    ]:
        with pytest.raises(Reject, match=words):
            decode(protobuf, header + path)
    assert decode(reader(registry.url, "protobuf", message_type="M.B"), header + b"\4\0\2") == {"b": 0}


def test_an_import_cannot_leave_the_scratch_folder(registry, tmp_path):
    registry.add('syntax = "proto3";', subject="other", schemaType="PROTOBUF")
    for name in (f"{tmp_path}/x.proto", "../x.proto"):
        header = registry.add("message M {}", schemaType="PROTOBUF", references=[refer(name, "other")])
        with pytest.raises(Reject, match="is no name for an import"):
            decode(reader(registry.url, "protobuf"), header + b"\0")
    assert list(tmp_path.iterdir()) == []


async def test_framed_json(registry, memory, store):
    header, topic = registry.add({}, schemaType="JSON"), memory.create_topic()
    good = [header + json.dumps({"n": n}).encode() for n in range(2000)]
    memory.produce(topic, [*good, b'{"n": -1}', b'\0\0\0\0\7{"n": -2}', header])
    ingest = headrace.Ingest(
        memory.url(topic), store.sink(), schema_registry=registry.url, until_caught_up=True
    )
    async with headrace.Service([ingest]) as service:
        await service.wait()
    assert store.execute("SELECT n FROM events") == [(n,) for n in range(2000)]
    bare, unknown, empty = (letter.cause for letter in store.dead_letters())
    assert "header" in bare and "schema 7" in unknown and "not valid JSON" in empty


async def test_an_ingest_waits_out_an_outage_and_stops_on_lost_credentials(registry, memory, store, caplog):
    caplog.set_level(logging.DEBUG, "headrace")
    topic, registry.credentials = memory.create_topic(), "ada:hunter2"
    url = registry.url.replace("//", "//ada:hunter2@")
    ingest = headrace.Ingest(memory.url(topic), store.sink(), format="avro", schema_registry=url)
    with pytest.raises(ConfigError, match="refused the credentials"):
        async with headrace.Service([ingest]) as service:
            registry.fault, asked = (503, b""), len(registry.requests)
            memory.produce(topic, [registry.add(SCHEMA) + b"\2"])
            await soon(lambda: len(registry.requests) > asked + 1)
            registry.fault = None
            await soon(store.count)
            registry.credentials = "ada:changed"
            memory.produce(topic, [registry.add(SCHEMA) + b"\4"])
            await service.wait()
    assert (store.execute("SELECT n FROM events"), store.dead_letters()) == ([(1,)], [])
    assert "HTTP 503" in caplog.text and "hunter2" not in caplog.text


async def test_a_wrong_url_stops_an_ingest_before_any_record(registry, memory, store):
    source = memory.url(memory.create_topic())
    ingest = headrace.Ingest(source, store.sink(), format="avro", schema_registry=f"{registry.url}/api")
    with pytest.raises(ConfigError, match="the path"):
        async with headrace.Service([ingest]):
            pass
