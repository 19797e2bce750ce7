import json
import pickle
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from headrace import ConfigError, Ingest
from headrace.ingest import plan_of
from tests.formats.writers import decode, decoder, proto, record

AVSC = json.dumps(record(n="int") | {"doc": "café"}, indent=2, ensure_ascii=False)
PROTO = '// café\nsyntax = "proto3";\nmessage M {\n  int32 n = 1;\n}\n'
SEVERAL = (
    'syntax = "proto3"; package shop; message A { int32 a = 1; message B { int32 b = 1; } } message C {}'
)
SAVED = {
    "with a byte order mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "as UTF-16": lambda text: text.encode("utf-16"),
    "with CR": lambda text: text.replace("\n", "\r").encode(),
}
BAD = {
    "no JSON": ("avro", "a.avsc", b"record R {}", "not an Avro schema"),
    "empty": ("avro", "a.avsc", b"", "not an Avro schema"),
    "unknown type": ("avro", "a.avsc", json.dumps(record(n="integer")).encode(), "integer"),
    "nested unions": ("avro", "a.avsc", b'["null", ["int"]]', "another union"),
    "fixed of no size": ("avro", "a.avsc", b'{"type": "fixed", "name": "F", "size": "2"}', "size of F"),
    "symbols": ("avro", "a.avsc", b'{"type": "enum", "name": "E", "symbols": {"A": 1}}', "symbols of E"),
    "syntax": ("protobuf", "a.proto", b'syntax = "proto3";\nmessage {', "a.proto:2:9"),
    "missing import": ("protobuf", "a.proto", b'syntax = "proto3"; import "b.proto";', "b.proto"),
    "no message": ("protobuf", "a.proto", b'syntax = "proto3";', "missing a message"),
    "no descriptor set": ("protobuf", "a.avsc", AVSC.encode(), "--descriptor_set_out"),
}


def ingest(**options):
    return Ingest("kafka://localhost:9092/orders", "sqlite:///never.db", **options)


@pytest.mark.parametrize("save", SAVED.values(), ids=list(SAVED))
@pytest.mark.parametrize(
    ("format", "name", "text", "payload"),
    [("avro", "a b.avsc", AVSC, b"\2"), ("protobuf", "-A b.PROTO", PROTO, b"\x08\1")],
    ids=["avro", "protobuf"],
)
def test_a_file_as_an_editor_saved_it(tmp_path, format, name, text, payload, save):
    (tmp_path / name).write_bytes(save(text))
    assert decode(decoder(format=format, schema_file=tmp_path / name), payload) == {"n": 1}


@pytest.mark.parametrize(("format", "name", "content", "words"), BAD.values(), ids=list(BAD))
def test_a_bad_file_is_refused_before_anything_connects(tmp_path, format, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigError, match=words) as caught:
        ingest(format=format, schema_file=str(tmp_path / name))
    assert name in str(caught.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "avro"}, "a kafka:// source keeps none: set schema_file or schema_registry"),
        ({"format": "protobuf"}, "set schema_file or schema_registry"),
        ({"format": "avro", "schema_file": "nowhere.avsc"}, "nowhere.avsc: No such file"),
        ({"schema_file": __file__}, "set format to avro or protobuf"),
        ({"format": "avro", "schema_file": __file__, "schema_registry": "http://localhost"}, "Keep one"),
        ({"format": "avro", "message_type": "M"}, "set format to protobuf"),
    ],
)
def test_options_that_do_not_go_together(options, words):
    with pytest.raises(ConfigError, match=words):
        ingest(**options)


def test_imports_are_found_beside_the_file_and_above_it(tmp_path):
    (shop := tmp_path / "shop").mkdir()
    (shop / "a.proto").write_text('syntax = "proto3"; message A { int32 n = 1; }')
    (shop / "b.proto").write_text('syntax = "proto3"; message B { int32 n = 1; }')
    (shop / "m.proto").write_text(
        'syntax = "proto3"; import "a.proto"; import "shop/b.proto"; message M { A a = 1; B b = 2; }'
    )
    reader = decoder(format="protobuf", schema_file=shop / "m.proto")
    assert decode(reader, b"\x12\x02\x08\x01") == {"a": None, "b": {"n": 1}}


def test_message_type_chooses_in_a_descriptor_set(tmp_path):
    (path := tmp_path / "shop.binpb").write_bytes(proto(SEVERAL).content)
    for name, expected in [("shop.A", {"a": 1}), ("B", {"b": 1})]:
        assert decode(decoder(format="protobuf", schema_file=path, message_type=name), b"\x08\1") == expected
    with pytest.raises(ConfigError, match=r"message_type must name.*shop\.A, shop\.C"):
        decoder(format="protobuf", schema_file=path)
    with pytest.raises(ConfigError, match="message_type must name"):
        decoder(format="protobuf", schema_file=path, message_type="shop.D")


def test_a_descriptor_set_without_its_imports(tmp_path):
    whole = proto('syntax = "proto3"; import "google/protobuf/any.proto"; message M {}').content
    lone = FileDescriptorSet(file=FileDescriptorSet.FromString(whole).file[-1:])
    (path := tmp_path / "m.binpb").write_bytes(lone.SerializeToString())
    with pytest.raises(ConfigError, match="--include_imports"):
        decoder(format="protobuf", schema_file=path)


def test_a_pipeline_elsewhere_needs_no_file(tmp_path):
    (path := tmp_path / "a.avsc").write_text(AVSC)
    sent = pickle.dumps(plan_of(ingest(format="avro", schema_file=path)))
    path.unlink()
    schema_file = pickle.loads(sent).settings["schema_file"]
    assert decode(decoder(format="avro", schema_file=schema_file), b"\2") == {"n": 1}


def test_a_missing_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc_tools", None)
    with pytest.raises(ConfigError, match=r"pip install 'headrace\[protobuf\]'"):
        ingest(format="protobuf", schema_registry="http://localhost")


def test_the_libraries_load_on_first_use():
    code = "import sys, headrace; print({'fastavro', 'google.protobuf', 'grpc_tools'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
