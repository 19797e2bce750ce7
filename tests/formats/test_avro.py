import io
import math
import tracemalloc
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.contracts import Chunk, Envelope, Reject, WriterSchema
from tests.formats.writers import avro_bytes, avsc, decode, decoder, logical, record

ID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
NINE = datetime(2026, 1, 31, 9, 0, 0, 123000, tzinfo=UTC)
NINE_NS = int(NINE.replace(microsecond=0).timestamp()) * 10**9 + 123_000_000
WIDE = Decimal("-1234567890123456789012345678901234.5678")
ENUM = {"type": "enum", "name": "Suit", "symbols": ["HEARTS", "SPADES"]}
INTS = {"type": "array", "items": "int"}
CHAIN = record("Link", next=["null", "Link"])


def long(number):
    return avro_bytes("long", number)


def read(schema, payload, **options):
    return decode(decoder(format="avro", schema_file=avsc(schema), **options), payload)


UNCHANGED = {
    "the least long": ("long", -(2**63)),
    "the greatest int": ("int", 2**31 - 1),
    "NaN": ("double", math.nan),
    "infinity": ("float", -math.inf),
    "negative zero": ("double", -0.0),
    "text": ("string", "é\0日本"),
    "bytes": ("bytes", b"\xff\0"),
    "fixed": ({"type": "fixed", "name": "F", "size": 2}, b"\xff\0"),
    "enum": (ENUM, "SPADES"),
    "map of arrays": ({"type": "map", "values": INTS}, {"b": [1, -1], "": []}),
    "optional record": (["null", record("Inner", n="int")], {"n": 1}),
    "union of primitives": (["null", "long", "string"], "7"),
    "decimal with its zeros": (logical("decimal", "bytes", precision=6, scale=2), Decimal("12.50")),
    "decimal past Python's 28 digits": (logical("decimal", "bytes", precision=38, scale=4), WIDE),
    "fixed decimal": (logical("decimal", "fixed", name="D", size=8, precision=9, scale=1), Decimal("-0.1")),
    "date before 1970": (logical("date", "int"), date(1, 1, 1)),
    "time-millis": (logical("time-millis", "int"), time(23, 59, 59, 999000)),
    "time-micros": (logical("time-micros", "long"), time(23, 59, 59, 999999)),
    "timestamp-millis": (logical("timestamp-millis", "long"), NINE),
    "timestamp-micros": (logical("timestamp-micros", "long"), datetime(1969, 1, 1, 0, 0, 0, 1, tzinfo=UTC)),
    "local-timestamp-millis": (logical("local-timestamp-millis", "long"), NINE.replace(tzinfo=None)),
    "local-timestamp-micros": (logical("local-timestamp-micros", "long"), datetime.max),
    "uuid": (logical("uuid", "string"), ID),
    "an unknown logical type": (logical("colour", "int"), 7),
    "a logical type on the wrong type": (logical("date", "string"), "today"),
}
CONVERTED = {
    "a float is the double that equals it": ("float", 0.1, 0.10000000149011612),
    "whole microseconds": (logical("timestamp-nanos", "long"), NINE_NS, NINE),
    "nanoseconds": (logical("timestamp-nanos", "long"), NINE_NS + 1, "2026-01-31T09:00:00.123000001+00:00"),
    "local nanoseconds": (logical("local-timestamp-nanos", "long"), -1, "1969-12-31T23:59:59.999999999"),
    "fixed uuid": (logical("uuid", "fixed", name="U", size=16), ID.bytes, ID),
    "records of one shape keep their names": (
        [record("shop.Created", id="int"), record("shop.Deleted", id="int")],
        ("shop.Deleted", {"id": 1}),
        {"shop.Deleted": {"id": 1}},
    ),
    "a symbol is told from text": (["string", ENUM], ("Suit", "HEARTS"), {"Suit": "HEARTS"}),
}
BY_HAND = {
    "blocks with sizes": (INTS, long(-2) + long(2) + b"\2\4" + long(1) + b"\6\0", [1, 2, 3]),
    "a decimal past its precision": (logical("decimal", "bytes", precision=2), b"\4\x30\x39", Decimal(12345)),
    "duration": (
        logical("duration", "fixed", name="D", size=12),
        b"\1\0\0\0\2\0\0\0\3\0\0\0",
        {"months": 1, "days": 2, "milliseconds": 3},
    ),
}
REJECTED = {
    "truncated text": ("string", b"\x08ab", "'v': the payload ends too early"),
    "truncated number": ("long", b"\x80", "'v': the payload ends too early"),
    "truncated double": ("double", b"\1", "'v': the payload ends too early"),
    "trailing bytes": ("int", b"\2\2\2", "2 bytes follow the value"),
    "negative length": ("bytes", b"\1abc", "'v': a length is -1"),
    "invalid UTF-8": ("string", b"\2\xff", "'v': the text is not UTF-8"),
    "neither true nor false": ("boolean", b"\7", "'v': the byte 7"),
    "an int of 33 bits": ("int", long(2**31), "'v': 2147483648 is out of range"),
    "a long of 65 bits": ("long", b"\xff" * 9 + b"\2", "'v': a number has more than 64 bits"),
    "negative symbol": (ENUM, long(-1), "'v': the schema has no symbol number -1"),
    "symbol of a newer schema": (ENUM, long(2), "no symbol number 2"),
    "negative branch": (["null", "int"], long(-1) + b"\2", "no branch number -1"),
    "a key twice": ({"type": "map", "values": "int"}, b"\4\2a\2\2a\4\0", "'v': the key 'a' appears twice"),
    "a block of another size": (INTS, long(-1) + long(5) + b"\2\0", "do not fill"),
    "year 10000": (logical("timestamp-millis", "long"), long(253402300800000), "'v'.*years 1 to 9999"),
    "day out of range": (logical("date", "int"), long(2**31 - 1), "'v'.*years 1 to 9999"),
    "24 o'clock": (logical("time-millis", "int"), long(86_400_000), "not a time of day"),
    "no UUID": (logical("uuid", "string"), avro_bytes("string", f"{{{ID}}}"), "is not a UUID"),
    "deep in a value": ({"type": "array", "items": record("I", s=ENUM)}, b"\4\0\x08", r"'v\[1\].s'"),
    "a registry's header": ("int", b"\0\0\0\0\1\2", "try schema_registry"),
}
FORGED = {
    "length": ("bytes", long(2**62), "ends too early"),
    "count": (INTS, long(2**62) + b"\0" * 100, "claims more values"),
    "count of nulls": ({"type": "array", "items": "null"}, long(2**40) + b"\0", "claims more values"),
    "blocks of nulls": ({"type": "array", "items": "null"}, long(63) * 999 + b"\0", "claims more values"),
    "depth": (CHAIN, b"\2" * 1_000_000, "max_depth, which is 128"),
    "digits": (logical("decimal", "bytes", precision=9), avro_bytes("bytes", b"\1" * 999_999), "digits"),
}


@pytest.mark.parametrize(("declared", "value"), UNCHANGED.values(), ids=list(UNCHANGED))
def test_a_value_arrives_unchanged(declared, value):
    schema = record(v=declared)
    assert repr(read(schema, avro_bytes(schema, {"v": value}))) == repr({"v": value})


@pytest.mark.parametrize(("declared", "value", "expected"), CONVERTED.values(), ids=list(CONVERTED))
def test_a_value_without_a_python_twin_loses_nothing(declared, value, expected):
    schema = record(v=declared)
    assert read(schema, avro_bytes(schema, {"v": value})) == {"v": expected}


@pytest.mark.parametrize(("declared", "payload", "expected"), BY_HAND.values(), ids=list(BY_HAND))
def test_what_other_writers_may_send(declared, payload, expected):
    assert read(record(v=declared), payload) == {"v": expected}


@pytest.mark.parametrize(("declared", "payload", "words"), REJECTED.values(), ids=list(REJECTED))
def test_a_bad_payload_is_rejected_with_its_field(declared, payload, words):
    with pytest.raises(Reject, match=words):
        read(record(v=declared), payload)


@pytest.mark.parametrize(("declared", "payload", "words"), FORGED.values(), ids=list(FORGED))
def test_a_forgery_takes_little_memory(declared, payload, words):
    reader = decoder(format="avro", schema_file=avsc(record(v=declared)))
    tracemalloc.start()
    try:
        with pytest.raises(Reject, match=words):
            decode(reader, payload)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000 + 4 * len(payload)
    finally:
        tracemalloc.stop()


def test_depth_on_both_sides_of_the_limit():
    assert read(CHAIN, b"\2\2\0", max_depth=3) == {"next": {"next": {"next": None}}}
    with pytest.raises(Reject, match="max_depth, which is 2"):
        read(CHAIN, b"\2\2\0", max_depth=2)
    with pytest.raises(Reject, match="too deep to read"):
        read(CHAIN, b"\2" * 50_000, max_depth=100_000)


def test_an_ill_typed_default_does_not_spoil_a_schema():
    schema = {"type": "record", "name": "R", "fields": [{"name": "v", "type": "int", "default": None}]}
    assert read(schema, b"\2") == {"v": 1}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (None, "the broker has no schema for it"),
        (WriterSchema("json", "{}"), "is for the format json"),
        (WriterSchema("avro", "{}"), "its writer's schema is not an Avro schema"),
    ],
)
def test_an_envelope_without_a_usable_schema(schema, words):
    chunk = Chunk(
        topic="t", partition="t", positions=[(0,)], payloads=[b"\2"], messages=[Envelope(schema=schema)]
    )
    with pytest.raises(Reject, match=words):
        decoder(format="avro").values(chunk, 0)


MIXED = record(
    n="long",
    flag="boolean",
    text=["null", "string"],
    ratio="double",
    suit=ENUM,
    more={"type": "map", "values": {"type": "array", "items": ["bytes", "int"]}},
    next=["null", "R"],
)
MIXED_VALUES = st.deferred(
    lambda: st.fixed_dictionaries(
        {
            "n": st.integers(-(2**63), 2**63 - 1),
            "flag": st.booleans(),
            "text": st.none() | st.text(),
            "ratio": st.floats(),
            "suit": st.sampled_from(ENUM["symbols"]),
            "more": st.dictionaries(st.text(), st.lists(st.binary() | st.integers(-999, 999)), max_size=2),
            "next": st.none() | MIXED_VALUES,
        }
    )
)


@settings(derandomize=True, deadline=None, database=None)
@given(MIXED_VALUES, st.integers(0), st.binary(max_size=2))
def test_it_agrees_with_fastavro_or_rejects(value, place, junk):
    payload = avro_bytes(MIXED, value)
    assert repr(read(MIXED, payload)) == repr(fastavro.schemaless_reader(io.BytesIO(payload), MIXED))
    place %= len(payload)
    damaged = payload[:place] + junk + payload[place + 1 :]
    try:
        ours = read(MIXED, damaged)
    except Reject:
        return
    assert repr(ours) == repr(fastavro.schemaless_reader(io.BytesIO(damaged), MIXED))
