"""Protobuf schemas as registries serve them, and as they change."""

import base64
from decimal import Decimal

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

import headrace
from headrace import ConfigError, Reject, Unavailable
from headrace.formats.protobuf import framed
from tests.formats.mock_registry import refer
from tests.formats.writers import decode, decoder, proto

THREE = 'syntax = "proto3"; package shop;\n'
ENTRY, PRICE = b"\x0a\5\x0a\1a\x10\2", b"\x0a\5\x0a\1\x7b\x18\2"


def with_entry(fields, *, use="repeated .shop.M.TagsEntry tags = 1;", syntax=THREE):
    return f"{syntax} message M {{ {use} message TagsEntry {{ option map_entry = true; {fields} }} }}"


SERVED = {
    "a map as a nested message": (with_entry("string key = 1; int32 value = 2;"), ENTRY, {"tags": {"a": 2}}),
    "the same in proto2": (
        with_entry("optional string key = 1; optional int32 value = 2;", syntax="package shop;"),
        ENTRY,
        {"tags": {"a": 2}},
    ),
    "the same with optional fields": (
        with_entry("optional string key = 1; optional int32 value = 2;"),
        ENTRY,
        {"tags": {"a": 2}},
    ),
    "an entry that is not named after its field": (
        with_entry("string key = 1; int32 value = 2;", use="repeated TagsEntry labels = 1;"),
        ENTRY,
        {"labels": {"a": 2}},
    ),
    "an entry that no map could have": (
        with_entry("bytes key = 1; int32 value = 2;"),
        ENTRY,
        {"tags": [{"key": b"a", "value": 2}]},
    ),
    "an entry that another message uses too": (
        with_entry("string key = 1; int32 value = 2;") + "message N { M.TagsEntry one = 1; }",
        ENTRY,
        {"tags": [{"key": "a", "value": 2}]},
    ),
    "meta options without their import": (
        THREE
        + """option (confluent.file_meta) = { doc: "a ] ; } // b" };
        message M {
          option (.confluent.message_meta).tags = "PII";
          E e = 1 [(confluent.field_meta) = { params: [{ key: "a", value: "b" }], newer: 1 }];
          enum E {
            option (confluent.enum_meta).doc = 'x' "y";
            A = 0 [(confluent.enum_value_meta).doc = "z"];
          }
        }""",
        b"",
        {"e": "A"},
    ),
    "a default among other options": (
        """message M {
          optional int32 a = 1 [(x) = -1, default = 5, (y).z = 1e+3];
          optional string b = 2 [default = "option x = 1;", deprecated = true];
          optional int32 c = 3 [(x) = A, /* , */ json_name = "C", default = 7];
        }""",
        b"",
        {"a": 5, "b": "option x = 1;", "c": 7},
    ),
    "an option that the compiler has dropped": (
        THREE + "option php_generic_services = false; message M { int32 n = 1; }",
        b"\x08\1",
        {"n": 1},
    ),
    "an edition's features": (
        'edition = "2023"; option features.(pb.java).legacy_closed_enum = true;'
        "message M { int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT]; }",
        b"",
        {"a": None, "b": 0},
    ),
    "the decimal's older path": (
        THREE + 'import "confluent/types/decimal.proto"; message M { confluent.type.Decimal v = 1; }',
        PRICE,
        {"v": Decimal("1.23")},
    ),
    "a variant": (
        THREE + 'import "confluent/type/variant.proto"; message M { confluent.type.Variant v = 1; }',
        b"\x0a\6\x0a\1\1\x12\1\0",
        {"v": {"metadata": b"\1", "value": b"\0"}},
    ),
    "built-in types without their imports": (
        THREE + "message M { .confluent.type.Decimal v = 1; google.protobuf.Int32Value w = 2; "
        "google.type.Month month = 3; } // end",
        PRICE,
        {"v": Decimal("1.23"), "w": None, "month": "MONTH_UNSPECIFIED"},
    ),
}
OLD = THREE + "message M { int32 n = 1; E e = 2; Inner inner = 3; } message Inner {} enum E { A = 0; }"
NEW = OLD.replace("inner = 3;", "inner = 3; string added = 4;")
ADDED = b"\x08\1\x22\1x"
CHANGES = {
    "a field": (NEW, ADDED, {"n": 1, "added": "x"}),
    "a field inside": (
        OLD.replace("Inner {}", "Inner { bool b = 1; }"),
        b"\x1a\2\x08\1",
        {"inner": {"b": True}},
    ),
    "an enum value": (OLD.replace("A = 0;", "A = 0; B = 1;"), b"\x10\1", {"e": "B"}),
    "a wider integer": (OLD.replace("int32", "int64"), b"\x08\x80\x80\x80\x80\x10", {"n": 2**32}),
    "a message before it": (
        NEW.replace("message M", "message L {} message M"),
        ADDED,
        {"n": 1, "added": "x"},
    ),
}


def reader(registry):
    return decoder(format="protobuf", schema_registry=registry.url)


def register(registry, text, **details):
    return registry.add(text, schemaType="PROTOBUF", **details) + b"\0"


@pytest.mark.parametrize(("text", "payload", "expected"), SERVED.values(), ids=list(SERVED))
def test_a_schema_as_a_registry_serves_it(registry, text, payload, expected):
    assert decode(reader(registry), register(registry, text) + payload) == expected


def test_the_same_text_saved_as_an_imported_file(tmp_path):
    (tmp_path / "m.proto").write_text(SERVED["a map as a nested message"][0])
    (path := tmp_path / "a.proto").write_text(
        THREE + 'import "m.proto"; message A { M m = 1 [(confluent.field_meta).doc = "x"]; }'
    )
    assert decode(decoder(format="protobuf", schema_file=path), b"\x0a\7" + ENTRY) == {
        "m": {"tags": {"a": 2}}
    }


def test_an_error_keeps_its_line_and_a_missing_semicolon_hides_nothing(tmp_path):
    (path := tmp_path / "a.proto").write_text(
        THREE + 'option (a) = {\n b: 1\n};\noption go_package = "x"\nmessage A {} message B { int32 n = 1; }'
    )
    with pytest.raises(ConfigError, match=r'a\.proto:6:1: Expected ";"'):
        decoder(format="protobuf", schema_file=path)


def test_an_entry_in_the_text_takes_up_an_index(registry):
    text = with_entry("string key = 1; int32 value = 2; } message A { int32 a = 1; } message B {")
    assert decode(reader(registry), register(registry, text)[:-1] + b"\4\0\2") == {"a": 0}


def test_an_import_without_a_reference_matters_only_if_a_field_needs_it(registry):
    text = (
        THREE + 'import "validate/validate.proto"; message M { int32 n = 1 [(validate.rules).int32.gt = 0]; }'
    )
    assert decode(reader(registry), register(registry, text) + b"\x08\1") == {"n": 1}
    with pytest.raises(
        Reject, match=r'"Rule" is not defined.*validate/validate.proto, for which it has no ref'
    ):
        decode(reader(registry), register(registry, text.replace("int32 n", "Rule n")))


def test_a_reference_to_a_built_in_file_and_a_descriptor_that_imports_one(registry):
    name = "confluent/types/decimal.proto"
    register(registry, 'syntax = "proto3"; package confluent.type; message Decimal {}', subject="decimal")
    compiled = FileDescriptorSet.FromString(proto(SERVED["the decimal's older path"][0]).content).file[-1]
    text = base64.b64encode(compiled.SerializeToString()).decode()
    header = register(registry, text, references=[refer(name, "decimal")])
    assert decode(reader(registry), header + PRICE) == {"v": Decimal("1.23")}


@pytest.mark.parametrize(("text", "payload", "expected"), CHANGES.values(), ids=list(CHANGES))
def test_a_payload_that_is_newer_than_its_id_is_read_with_a_later_version(registry, text, payload, expected):
    header = register(registry, OLD)
    register(registry, text)
    assert decode(reader(registry), header + payload) == {"n": 0, "e": "A", "inner": None} | expected


def test_the_oldest_version_that_reads_it_is_used_and_is_asked_for_once(registry):
    header, protobuf = register(registry, OLD), reader(registry)
    for text in ("not a schema", OLD + "//", NEW, NEW.replace("= 4;", "= 4; bool more = 5;")):
        register(registry, text)
    assert list(decode(protobuf, header + ADDED)) == ["n", "e", "inner", "added"]
    registry.requests.clear()
    by_guid = [("__value_schema_id", b"\1" + (1).to_bytes(16) + b"\0")]
    assert decode(protobuf, header + ADDED)["added"] == "x"
    assert registry.requests == []
    assert decode(protobuf, ADDED, by_guid)["added"] == "x"


@pytest.mark.parametrize("change", [("int32 n", "sint32 n"), ("int32 n", "int32 m"), ("A = 0", "Z = 0")])
def test_a_version_that_changes_a_meaning_is_not_used(registry, change):
    header = register(registry, OLD)
    register(registry, NEW.replace(*change))
    with pytest.raises(Reject, match=r"no field number 4.*No later version of schema 1"):
        decode(reader(registry), header + ADDED)


def test_a_search_that_fails_and_a_version_that_comes_later(registry, monkeypatch):
    header, protobuf, now_s = register(registry, OLD), reader(registry), 0
    monkeypatch.setattr(framed, "monotonic", lambda: now_s)
    decode(protobuf, header)
    register(registry, NEW)
    registry.fault = 503, b""
    with pytest.raises(Unavailable):
        decode(protobuf, header + ADDED)
    registry.fault, answer = None, registry.answer
    registry.answer = lambda path, posted: (403, {}) if path.endswith("versions") else answer(path, posted)
    with pytest.raises(Reject, match="no field number 4"):
        decode(protobuf, header + ADDED)
    registry.answer, now_s = answer, 5
    assert decode(protobuf, header + ADDED)["added"] == "x"


async def run(memory, topic, store, **options):
    ingest = headrace.Ingest(
        memory.url(topic), store.sink(), format="protobuf", until_caught_up=True, **options
    )
    async with headrace.Service([ingest]) as service:
        await service.wait()
    return ingest


async def test_an_added_field_with_a_registry_and_its_remedy(registry, memory, store):
    header, topic = register(registry, OLD), memory.create_topic()
    memory.produce(topic, [header + b"\x08\2", header + ADDED])
    ingest = await run(memory, topic, store, schema_registry=registry.url)
    [letter] = store.dead_letters()
    assert letter.cause.endswith("Register the writer's schema under the same subject, then replay")
    memory.produce(topic, [register(registry, NEW) + b"\x08\3\x22\1y"])
    await run(memory, topic, store, schema_registry=registry.url)
    await headrace.replay(ingest)
    assert store.execute("SELECT n, added FROM events ORDER BY n") == [(1, "x"), (2, None), (3, "y")]


async def test_an_added_field_with_a_schema_file_and_its_remedy(memory, store):
    memory.produce(topic := memory.create_topic(), [b"\x08\2", ADDED])
    await run(memory, topic, store, schema_file=proto(OLD), message_type="M")
    [letter] = store.dead_letters()
    assert letter.cause.endswith("set schema_file to the writer's schema, then replay")
    await headrace.replay(await run(memory, topic, store, schema_file=proto(NEW), message_type="M"))
    assert store.execute("SELECT n, added FROM events ORDER BY n") == [(1, "x"), (2, None)]
