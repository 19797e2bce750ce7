import math
import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.contracts import Chunk, Envelope, Reject
from tests.formats.writers import decode, decoder, message_classes, proto

THREE = """
syntax = "proto3";
import "confluent/type/decimal.proto";
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
enum Suit { option allow_alias = true; NONE = 0; HEARTS = 1; COEURS = 1; }
message M {
  int32 small = 1; uint64 big = 2; string text = 3; bytes raw = 4; float single = 5; bool flag = 6;
  Suit suit = 7; optional int32 maybe = 8;
  oneof choice { string word = 9; sint32 number = 10; }
  repeated int32 numbers = 11; map<int64, Suit> suits = 12; map<bool, bytes> blobs = 13;
  M next = 14; repeated M others = 15;
  google.protobuf.Timestamp at = 16; google.protobuf.Duration took = 17;
  google.protobuf.UInt64Value wrapped = 18; google.protobuf.Struct struct = 19;
  google.protobuf.Any any = 20; confluent.type.Decimal price = 21; google.type.Date day = 22;
}
"""
TWO = """
syntax = "proto2";
enum Suit { HEARTS = 1; }
message M {
  optional int32 plain = 1; optional int32 five = 2 [default = 5]; optional Suit suit = 3;
  optional string text = 4; repeated group Item = 5 { optional int32 n = 1; }
  extensions 100 to 199;
}
extend M { optional int32 extra = 100; }
"""
DEFAULTS = {
    "small": 0,
    "big": 0,
    "text": "",
    "raw": b"",
    "single": 0.0,
    "flag": False,
    "suit": "NONE",
    "numbers": [],
    "suits": {},
    "blobs": {},
    "others": [],
    **dict.fromkeys(
        ["maybe", "word", "number", "next", "at", "took", "wrapped", "struct", "any", "price", "day"]
    ),
}


def written(text, schema=THREE):
    return text_format.Parse(text, message_classes(proto(schema).content)("M")()).SerializeToString()


def reader(schema=THREE, **options):
    return decoder(format="protobuf", schema_file=proto(schema), **options)


def read(payload, schema=THREE, **options):
    return decode(reader(schema, **options), payload)


def delimited(tag, body):
    length, head = len(body), b""
    while length > 127:
        head, length = head + bytes([length & 127 | 128]), length >> 7
    return tag + head + bytes([length]) + body


def chain(levels):
    payload = b""
    for _ in range(levels - 1):
        payload = delimited(b"\x72", payload)
    return payload


READ = {
    "the least int32": ("small: -2147483648", -(2**31)),
    "the greatest uint64": ("big: 18446744073709551615", 2**64 - 1),
    "bytes": (r'raw: "\377\0"', b"\xff\0"),
    "a float is the double that equals it": ("single: 0.1", 0.10000000149011612),
    "NaN": ("single: nan", math.nan),
    "negative zero": ("single: -0.0", -0.0),
    "the first of two aliases": ("suit: COEURS", "HEARTS"),
    "an optional zero": ("maybe: 0", 0),
    "a zero in a oneof": ("number: 0", 0),
    "a packed list": ("numbers: [1, -1]", [1, -1]),
    "integer keys": (
        "suits: [{key: 7 value: HEARTS}, {key: -1}, {}]",
        {"-1": "NONE", "0": "NONE", "7": "HEARTS"},
    ),
    "boolean keys": ('blobs: {key: true value: "x"}', {"true": b"x"}),
    "timestamp": ("at: {seconds: -1 nanos: 1000}", datetime(1969, 12, 31, 23, 59, 59, 1, tzinfo=UTC)),
    "nanoseconds": ("at: {nanos: 1}", "1970-01-01T00:00:00.000000001+00:00"),
    "duration": ("took: {seconds: 100}", "100s"),
    "negative duration": ("took: {nanos: -500000000}", "-0.5s"),
    "a wrapped zero": ("wrapped: {}", 0),
    "struct": (
        'struct: {fields: {key: "a" value: {list_value: {values: [{null_value: 0}, {number_value: 1}]}}}}',
        {"a": [None, 1.0]},
    ),
    "any": ('any: {type_url: "x/Y" value: "\\010"}', {"type_url": "x/Y", "value": b"\x08"}),
    "Confluent's decimal": (r'price: {value: "\004\342" scale: 2}', Decimal("12.50")),
    "a common type": ("day: {year: 2026}", {"year": 2026, "month": 0, "day": 0}),
}
REJECTED = {
    "unknown field": (b"\xf8\x07\x01", "M has no field number 127; the writer's schema is probably newer"),
    "unknown field inside": (b"\x72\x03\xf8\x07\x01", "'next': M has no field number 127"),
    "unknown field in a timestamp": (b"\x82\x01\x02\x18\x01", "'at'.*no field number 3"),
    "unknown field in a map's entry": (b"\x62\x02\x18\x01", "'suits'.*no field number 3"),
    "unknown symbol": (b"\x38\x09", "'suit': Suit has no value number 9"),
    "a null that is not": (b"\x9a\x01\x09\x0a\x07\x0a\x01a\x12\x02\x08\x01", "'struct': a null cannot"),
    "another type": (b"\x0a\x01x", "'small': it was written as another type"),
    "an int64 where an int32 was": (b"\x08\x85\x80\x80\x80\x10", "'small': 4294967301 is out of range"),
    "the same in a packed list": (b"\x5a\x05\x85\x80\x80\x80\x10", "'numbers': 4294967301 is out of range"),
    "a number where a bool was": (b"\x30\x07", "'flag': its value is out of range"),
    "two values for one field": (b"\x08\x01\x08\x02", "'small': it appears twice"),
    "two of a oneof": (b"\x4a\x01x\x50\x02", "'number': 'word' of the same oneof"),
    "a key twice": (b"\x62\x04\x08\x00\x10\x01\x62\x00", "'suits': a key appears twice"),
    "truncated": (b"\x1a\x05ab", "'text': the payload ends too early"),
    "truncated inside": (b"\x72\x02\x1a\x05hello", "'next.text': the payload ends too early"),
    "trailing byte": (b"\x08\x01\x00", "no field number 0"),
    "forged length": (b"\x72\xff\xff\xff\xff\x07", "'next': the payload ends too early"),
    "invalid UTF-8": (b"\x1a\x01\xff", "'text': the text is not UTF-8"),
    "a registry's header": (b"\0\0\0\0\1\0", "try schema_registry"),
    "year 10000": (b"\x82\x01\x07\x08\x80\x83\xd1\xff\xaf\x07", "'at'.*years 1 to 9999"),
    "a second of nanos": (b"\x82\x01\x06\x10\x80\x94\xeb\xdc\x03", "'at'.*1000000000 nanos"),
    "deeper than the library goes": (chain(500), "nested deeper"),
}


@pytest.mark.parametrize(("text", "expected"), READ.values(), ids=list(READ))
def test_a_value_arrives_and_the_others_are_their_defaults(text, expected):
    field, values = text.partition(":")[0], read(written(text))
    assert repr(values[field]) == repr(expected)
    assert values | {field: DEFAULTS[field]} == DEFAULTS


@pytest.mark.parametrize(("payload", "words"), REJECTED.values(), ids=list(REJECTED))
def test_what_the_library_would_drop_or_refuse_is_rejected_with_its_field(payload, words):
    with pytest.raises(Reject, match=words):
        read(payload)


def test_an_empty_payload_is_a_message_and_only_null_a_tombstone():
    assert read(b"") == DEFAULTS
    chunk = Chunk(topic="t", partition="t", positions=[(0,)], payloads=[None], messages=[Envelope(b"key")])
    assert reader().values(chunk, 0) == []


def test_records_share_no_list():
    shared = reader()
    decode(shared, b"")["numbers"].append(1)
    assert decode(shared, b"")["numbers"] == []


def test_any_order_and_packing_that_a_writer_may_choose():
    assert read(b"\x58\x01\x1a\x00\x5a\x02\x02\x03\x08\x01") == DEFAULTS | {"numbers": [1, 2, 3], "small": 1}


def test_proto2():
    unset = {"plain": None, "five": 5, "suit": None, "text": None, "item": []}
    assert read(b"", TWO) == unset
    assert read(written("five: 0 Item {n: 1}", TWO), TWO) == unset | {"five": 0, "item": [{"n": 1}]}
    assert read(b"\x2b\x08\x01\x2c\x08\x00", TWO) == unset | {"plain": 0, "item": [{"n": 1}]}
    assert read(b"\xa0\x06\x01", TWO) == unset | {"[extra]": 1}
    assert read(b"\xa0\x06\x01\x08\x02", TWO) == unset | {"[extra]": 1, "plain": 2}


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        (b"\x18\x09", "'suit'.*number 9"),
        (b"\x22\x01\xff", "'text'.*UTF-8"),
        (b"\xa8\x06\x01", "M has no field number 101"),
        (b"\xa0\x06\x01\xa0\x06\x02", r"'\[extra\]': it appears twice"),
    ],
)
def test_proto2_rejects(payload, words):
    with pytest.raises(Reject, match=words):
        read(payload, TWO)


def test_depth_on_both_sides_of_the_limit():
    # The innermost message's empty lists are a level too.
    assert read(chain(3), max_depth=4)["next"]["next"] == DEFAULTS
    with pytest.raises(Reject, match="max_depth, which is 3"):
        read(chain(3), max_depth=3)


def test_many_empty_messages_are_rejected_before_they_take_memory():
    limited, payload = reader(max_record_bytes="1MB"), b"\x7a\x00" * 500_000
    assert len(decode(limited, payload[:2000])["others"]) == 1000
    tracemalloc.start()
    try:
        with pytest.raises(Reject, match=r"'others'.*max_record_bytes"):
            decode(limited, payload)
        assert tracemalloc.get_traced_memory()[1] < 2 * len(payload)
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.sampled_from([text for text, _ in READ.values()]), st.integers(0), st.binary(max_size=2))
def test_damage_is_rejected_or_is_a_message_that_the_library_reads_alike(text, place, junk):
    payload = written(text)
    place %= len(payload)
    damaged = payload[:place] + junk + payload[place + 1 :]
    try:
        ours = read(damaged)
    except Reject:
        return
    message = message_classes(proto(THREE).content)("M").FromString(damaged)
    assert repr(ours) == repr(read(message.SerializeToString()))
