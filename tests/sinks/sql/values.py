"""Cases for both databases: a value arrives unchanged, or its record is a dead letter."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from headrace import contracts

from .rig import chunk

# A column's type, a JSON value, and what is stored.
STORED = {
    "the largest integer": ("bigint", "9223372036854775807", 2**63 - 1),
    "the least integer": ("bigint", "-9223372036854775808", -(2**63)),
    "a whole number with a point": ("bigint", "2.0", 2),
    "a long whole number with a point": ("bigint", "9007199254740993.0", 2**53 + 1),
    "2^53 as a float": ("double precision", "9007199254740992", 2.0**53),
    "a double's shortest digits": ("double precision", "0.30000000000000004", 0.1 + 0.2),
    "a double printed to 17 digits": ("double precision", "0.10000000000000001", 0.1),
    "the least double": ("double precision", "5e-324", 5e-324),
    "digits as text": ("text", '"007"', "007"),
    "empty text": ("text", '""', ""),
    "text that looks like syntax": ("text", r'"a,b:\"c\"\t\\N %s ? \u002c"', 'a,b:"c"\t\\N %s ? ,'),
    "false": ("boolean", "false", False),
}
# A column's type, a JSON value, and words of the cause.
REFUSED = {
    "2.7 is not 3": ("bigint", "2.7", "2.7 is not an integer"),
    "007 is not 7": ("bigint", '"007"', "'007' is not an integer"),
    "true is not 1": ("bigint", "true", "true is not an integer"),
    "2^63": ("bigint", "9223372036854775808", "out of range"),
    "a vast exponent": ("bigint", "1e999999999", "out of range"),
    "2^53 + 1 as a float": ("double precision", "9007199254740993", "would be rounded"),
    "more digits than a double has": ("double precision", "0.100000000000000001", "would be rounded"),
    "infinity": ("double precision", "1e999", "would be rounded"),
    "underflow": ("double precision", "1e-999", "would be rounded"),
    "a number as text": ("text", "7", "7 is not text"),
    "an object as text": ("text", '{"a": 1}', "an object is not text"),
    "1 is not true": ("boolean", "1", "is not true or false"),
}


def check_stored(rig, sql_type, value, expected):
    rig.sql(f"CREATE TABLE t (v {sql_type})")
    # The second has a byte order mark, and so goes the long way.
    assert rig.sink().send(f'{{"v": {value}}}', f'\ufeff{{"v": {value}}}') == []
    assert rig.column("v") == [expected] * 2


def check_refused(rig, sql_type, value, words):
    rig.sql(f"CREATE TABLE t (v {sql_type})")
    [cause] = rig.sink().send('{"v": null}', f'{{"v": {value}}}')
    assert cause.startswith(("field 'v': ", "the database refused it: column 'v' ")) and words in cause
    assert rig.column("v") == [None]


@pytest.mark.parametrize(("sql_type", "value", "expected"), STORED.values(), ids=list(STORED))
def test_stored(rig, sql_type, value, expected):
    check_stored(rig, sql_type, value, expected)


@pytest.mark.parametrize(("sql_type", "value", "words"), REFUSED.values(), ids=list(REFUSED))
def test_refused(rig, sql_type, value, words):
    check_refused(rig, sql_type, value, words)


@pytest.mark.parametrize(
    "payload",
    [
        '{"a": 1, "a": 2, "b": "x", "c": {}}',
        '{"a": 1, "\\u0061" : 2}',
        '{"b": "\\u002c", "a": 1, "a": 2, "c": {}}',
        '{"a": 1, "b": "x", "c": [{"a": "\\u003a", "a": ":"}]}',
        '{"a": 1, "b": "x", "c": [{"a": 1, "a": 2}]}',
    ],
)
def test_a_repeated_field_is_not_settled_by_chance(rig, payload):
    sink = rig.sink()
    sink.send({"a": 1, "b": "x, y", "c": [1, 2]})
    sink.send({})
    assert sink.send(payload) == ["field 'a' appears 2 times in one object"]


def test_a_malformed_record_makes_no_row_and_spares_its_batch(rig):
    sink = rig.sink()
    junk = [b"{oops", b'{"a": 1}{"a": 2}', b"\xff\xfe", b"5", b"null", b" ", b'{"a": NaN}']
    for _ in range(2):  # Before the table exists, and after.
        assert len(sink.send({"a": 1}, *junk, {"a": 2})) == len(junk)
        assert [letter.payload for letter in sink.written.dead_letters] == junk
    assert rig.column("a") == [1, 2, 1, 2]


def test_a_batch_of_junk_creates_no_table(rig):
    assert len(rig.sink().send(b"junk", {})) == 2
    assert not rig.exists()


def test_an_empty_payload_is_a_tombstone_with_a_key_and_a_dead_letter_without(rig):
    sink = rig.sink()
    for _ in range(2):
        causes = sink.send(None, b"", None, b"", {"a": 1}, keys=[b"k", b"k", None, None, None])
        assert [cause.partition(",")[0] for cause in causes] == [
            "the payload is null",
            "the payload is empty",
        ]
        assert (sink.written.rows, sink.written.skipped, sink.written.tombstones) == (1, 2, 2)


def test_rows_keep_the_order_of_chunks_whichever_way_they_go(rig):
    payloads = [f'[{{"n": {n}}}]' if n % 7 == 0 else f'{{"n": {n}}}' for n in range(3000)]
    chunks = [
        chunk([]),
        chunk(payloads[:1500]),
        chunk([]),
        chunk([*payloads[1500:], "?"], partition="orders/1"),
    ]
    sink = rig.sink()
    sink.publish(*chunks)
    assert rig.column("n") == list(range(3000))
    assert [(letter.partition, letter.position) for letter in sink.written.dead_letters] == [
        ("orders/1", (1500,))
    ]


def test_a_missing_field_takes_the_default_and_a_null_does_not(rig):
    rig.sql("CREATE TABLE t (n bigint, state text DEFAULT 'new', must double precision NOT NULL DEFAULT 1.5)")
    sink = rig.sink()
    for _ in range(2):
        causes = sink.send({"n": 1}, {"n": 2, "state": None}, {"state": "old", "must": 3}, {"must": None}, {})
        assert causes == ["field 'must' is null, but its column is NOT NULL"]
    expected = [(1, "new", 1.5), (2, None, 1.5), (None, "old", 3), (None, "new", 1.5)]
    assert rig.sql("SELECT * FROM t") == expected * 2


def test_a_required_field(rig):
    rig.sql("CREATE TABLE t (a bigint NOT NULL)")
    assert rig.sink().send({}) == ["field 'a' is missing, but its column is NOT NULL"]


def test_serial_and_generated_columns_fill_themselves(rig):
    serial = rig.pick(sqlite="INTEGER PRIMARY KEY", postgres="bigint GENERATED ALWAYS AS IDENTITY")
    rig.sql(f"CREATE TABLE t (id {serial}, a bigint, twice bigint GENERATED ALWAYS AS (a * 2) STORED)")
    [cause] = rig.sink().send({"a": 5}, {"a": 6, "twice": 0}, {"a": 7})
    assert "'twice'" in cause and "generated" in cause
    assert rig.sql("SELECT * FROM t") == [(1, 5, 10), (2, 7, 14)]


def test_nested_values_keep_every_digit(rig):
    sink = rig.sink()
    for _ in range(2):
        assert (
            sink.send('{"v": {"a": [0.100000000000000001, 18446744073709551617, null]}}', '{"v": "007"}')
            == []
        )
    assert rig.column("v") == [{"a": [Decimal("0.100000000000000001"), 2**64 + 1, None]}, "007"] * 2


def test_nul_in_text(rig):
    sink = rig.sink()
    sink.send({"v": "a"})
    causes = sink.send({"v": "a\0b"}, {"v": "\\u0000"})
    assert ["field 'v'" in cause and "NUL" in cause for cause in causes] == rig.pick(
        sqlite=[], postgres=[True]
    )
    assert rig.column("v") == rig.pick(sqlite=["a", "a\0b", "\\u0000"], postgres=["a", "\\u0000"])


@pytest.mark.parametrize(("format", "stored"), [("text", ["é"]), ("bytes", ["é".encode(), b"\xff"])])
def test_plain_formats_fill_one_column(rig, format, stored):
    assert len(rig.sink(format=format).send("é", b"\xff")) == 2 - len(stored)
    assert rig.column("value") == stored


def test_a_transform_may_split_drop_reject_and_use_python_types(rig):
    moment, identifier, seen = datetime(2026, 1, 31, 9, tzinfo=UTC), UUID(int=7), []

    def transform(record):
        seen.append(record["n"])
        if record["n"] == 3:
            raise contracts.Reject("three")
        return [{"at": moment, "day": moment.date(), "id": identifier, "raw": b"\0"}] * record["n"]

    sink = rig.sink(transform=transform)
    assert sink.send({"n": 0}, {"n": 2}, {"n": 3}) == ["three"]
    assert (seen, sink.written.rows, sink.written.skipped) == ([0, 2, 3], 2, 1)
    expected = rig.pick(
        sqlite=("2026-01-31T09:00:00+00:00", "2026-01-31", str(identifier), b"\0"),
        postgres=(moment, date(2026, 1, 31), identifier, b"\0"),
    )
    assert rig.sql("SELECT * FROM t") == [expected] * 2


@pytest.mark.parametrize(
    "fields", [{"v": {1: 2}}, {"v": [math.nan]}, {"v": "\ud800"}, {"v": object()}, {1: 2}]
)
def test_a_transform_cannot_slip_a_value_past(rig, fields):
    [cause] = rig.sink(transform=lambda record: fields).send({})
    assert "field" in cause
    assert not rig.exists()


def test_limits_hold_on_either_way(rig):
    sink = rig.sink(max_record_bytes=40, max_depth=3)
    for _ in range(2):
        deep, large = sink.send({"v": [[1]]}, {"v": [[[1]]]}, {"v": ["x" * 29]}, {"v": ["x" * 30]})
        assert "max_depth" in deep and "max_record_bytes" in large
    assert len(rig.rows()) == 4


def test_nesting_past_the_parsers_own_depth(rig):
    sink = rig.sink()
    sink.send({"v": []})
    [cause] = sink.send('{"v": ' + "[" * 100_000 + "]" * 100_000 + "}", {"v": [1]})
    assert "max_depth" in cause
