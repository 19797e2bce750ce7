"""Avro and Protobuf into a table. These run on SQLite here, and on PostgreSQL among the integration tests."""

import json
import math
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

from headrace import Envelope, WriterSchema
from tests.formats.writers import avro_bytes, avsc, logical, proto, record
from tests.sinks.sql.rig import chunk

NINE = datetime(2026, 1, 31, 9, 0, 0, 1, tzinfo=UTC)
COUNTER = 'syntax = "proto3"; message M { uint64 n = 1; }'


def send_avro(rig, schema, *values, **options):
    sink = rig.sink(format="avro", schema_file=avsc(schema), **options)
    return sink.send(*(avro_bytes(schema, value) for value in values))


def test_logical_types_get_their_columns(rig):
    fields = {
        "price": (logical("decimal", "bytes", precision=6, scale=2), Decimal("12.50"), "12.50"),
        "at": (logical("timestamp-micros", "long"), NINE, "2026-01-31T09:00:00.000001+00:00"),
        "local": (logical("local-timestamp-micros", "long"), datetime(2026, 1, 31), "2026-01-31T00:00:00"),
        "day": (logical("date", "int"), date(2026, 1, 31), "2026-01-31"),
        "hour": (logical("time-micros", "long"), time(9), "09:00:00"),
        "id": (logical("uuid", "string"), UUID(int=7), str(UUID(int=7))),
        "text": ("string", "2026-01-31T09:00:00+01:00", "2026-01-31T09:00:00+01:00"),
    }
    schema, sent, on_sqlite = ({name: case[i] for name, case in fields.items()} for i in range(3))
    assert send_avro(rig, record(**schema), sent) == []
    assert rig.rows() == [rig.pick(sqlite=on_sqlite, postgres=sent)]
    assert str(rig.column("price")[0]) == "12.50"


def test_a_decimal_that_no_inferred_column_would_hold(rig):
    wide = Decimal("1234567890123456789012345678901234.5678")
    assert send_avro(rig, record(v=logical("decimal", "bytes", precision=64, scale=4)), {"v": wide}) == []
    assert str(rig.column("v")[0]) == str(wide)


def test_the_first_values_do_not_narrow_what_the_schema_allows(rig):
    schema = record(
        price=["null", logical("decimal", "bytes", precision=38, scale=2)],
        at=logical("timestamp-nanos", "long"),
        either=["long", "string"],
    )
    wide = Decimal("123456789012345678901234567890.12")
    assert send_avro(rig, schema, {"price": None, "at": 0, "either": 7}) == []
    assert send_avro(rig, schema, {"price": wide, "at": 1, "either": "7"}) == []
    assert [(row["at"], row["either"]) for row in rig.rows()] == [
        ("1970-01-01T00:00:00+00:00", 7),
        ("1970-01-01T00:00:00.000000001+00:00", "7"),
    ]
    assert str(rig.column("price")[1]) == str(wide)


def test_nested_values_are_json(rig):
    inner = record(
        "Inner",
        blobs={"type": "map", "values": "bytes"},
        price=logical("decimal", "bytes", precision=30, scale=20),
        at=logical("timestamp-micros", "long"),
        ratio="double",
    )
    value = {"blobs": {"a": b"\xff\0"}, "price": Decimal("1.00000000000000000001"), "at": NINE, "ratio": 0.5}
    [cause] = send_avro(rig, record(v=inner), {"v": value}, {"v": value | {"ratio": math.nan}})
    assert cause == "field 'v': an object holds nan, which JSON cannot"
    assert rig.column("v") == [
        value | {"blobs": {"a": {"base64": "/wA="}}, "at": "2026-01-31T09:00:00.000001Z"}
    ]


def test_floats_that_are_no_numbers(rig):
    causes = send_avro(rig, record(v="float"), *({"v": v} for v in (0.1, -math.inf, math.nan)))
    assert causes == rig.pick(sqlite=["field 'v': nan would be stored as null"], postgres=[])
    assert repr(rig.column("v")) == repr([0.10000000149011612, -math.inf, math.nan][: 3 - len(causes)])


def test_each_record_is_read_with_its_writers_schema(rig):
    versions = [
        (record(id="int", old="string"), {"id": 1, "old": "x"}),
        (record(new=["null", "boolean"], id="long"), {"id": 2**40, "new": True}),
        (record(id="double"), {"id": 2.5}),
    ]
    sink = rig.sink(format="avro")
    for at, (schema, value) in enumerate(versions):
        envelope = Envelope(schema=WriterSchema("avro", json.dumps(schema)))
        assert sink.publish(replace(chunk([avro_bytes(schema, value)], at=at), messages=[envelope])) == []
    assert rig.rows() == [{"old": None, "new": None} | value for _, value in versions]


def test_uint64(rig):
    most = b"\x08" + b"\xff" * 9 + b"\1"
    causes = rig.sink(format="protobuf", schema_file=proto(COUNTER)).send(b"\x08\1", most)
    assert rig.column("n") == rig.pick(sqlite=[1], postgres=[1, 2**64 - 1])
    assert [cause[:9] for cause in causes] == rig.pick(sqlite=["field 'n'"], postgres=[])
    assert rig.sink("u", format="protobuf", schema_file=proto(COUNTER), columns="n:decimal").send(most) == []
    assert str(rig.column("n", "u")[0]) == str(2**64 - 1)


def test_an_all_default_message_deletes_no_key(rig):
    options = {"format": "protobuf", "schema_file": proto(COUNTER), "key": "id"}
    assert rig.sink(**options).send(b"\x08\1", b"\x08\1", b"", None, keys=[b"a", b"b"] * 2) == []
    assert rig.rows() == [{"id": "a", "n": 0}]
    assert rig.sink(transform=lambda message: None, **options).send(b"", keys=[b"a"], at=9) == []
    assert rig.rows() == [{"id": "a", "n": 0}]
