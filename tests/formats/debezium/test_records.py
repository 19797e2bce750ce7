"""Records to rows and events. The encoded values are those that Debezium 3.3 was seen to send."""

import json
import logging
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from headrace.contracts import Chunk, Envelope, Reject
from headrace.contracts.columns import KEEP
from headrace.contracts.options import read_options
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.formats.debezium import messages
from headrace.formats.events import CHANGE_ID, Event
from headrace_checkpoint import ConfigError
from tests.formats.writers import avro_bytes
from tests.support.debezium import COMMITTED_MS, Table, field

ID = field("id", "int32")
ORDERS = Table("orders", ID, field("note", "string"))
ROW = {"id": 1, "note": "a"}
UNAVAILABLE = "__debezium_unavailable_value"
DECIMAL = "org.apache.kafka.connect.data.Decimal"
TOMBSTONE = Event("delete", {"id": 1}, is_tombstone=True)


def explicit(*facts, **more):
    """An event in a form whose deletes have records of their own."""
    return Event(*facts, **more, has_deletes=True)


def decoder(**options):
    return Decoder(read_options(FORMAT_OPTIONS, {"format": "debezium", **options}, of="a test"), None)


def chunk(*records, topic=ORDERS.topic, positions=None):
    """Each record is a key, a value and any headers."""
    return Chunk(
        topic=topic,
        partition=f"{topic}/0",
        positions=[(at,) for at in positions or range(len(records))],
        payloads=[record[1] for record in records],
        messages=[Envelope(key, None, headers) for key, _, *headers in records],
    )


def read(*records, using=None, **details):
    using, records = using or decoder(), chunk(*records, **details)
    rows = [using.fields(records, index) for index in range(len(records))]
    return [(row, using.format.event(records, index)) for index, row in enumerate(rows)]


def of_time(name, type="int64", **parameters):
    return field("v", type, f"io.debezium.time.{name}", **parameters)


ZONED = of_time("ZonedTimestamp", "string")


def of_data(name, type="string", **parameters):
    return field("v", type, f"io.debezium.data.{name}", **parameters)


def array(items):
    return field("v", "array") | {"items": items}


def value_of(schema, sent, op="u", **source):
    table = Table("t", ID, schema)
    [([row], _)] = read((table.key(id=1), table.value(op, {"id": 1, "v": sent}, 5, **source)))
    return row["v"]


PROPAGATED = {"__debezium.source.column.type": "NUMERIC"}
VALUES = {
    "a decimal": (field("v", "bytes", DECIMAL, scale=2, precision=12), "BOI=", Decimal("12.50")),
    "a negative one": (field("v", "bytes", DECIMAL, scale=2), "/w==", Decimal("-0.01")),
    "one sent as a number": (field("v", "bytes", DECIMAL, scale=2), 12.5, Decimal("12.50")),
    "one of any scale": (of_data("VariableScaleDecimal", "struct"), {"scale": -2, "value": "AQ=="}, 100),
    "one sent as text": (field("v", "string", **PROPAGATED), "NAN", "NaN"),
    "a real in too many digits": (field("v", "float"), 0.10000000149011612, 0.1),
    "an infinite double": (field("v", "double"), "-Infinity", float("-inf")),
    "bytes": (field("v", "bytes"), "AP8=", b"\0\xff"),
    "a date": (of_time("Date", "int32"), 18263, date(2020, 1, 2)),
    "a snapshot's last date": (of_time("Date", "int32"), -622191234, "infinity"),
    "a snapshot's first date": (of_time("Date", "int32"), -625821272, "-infinity"),
    "the stream's last date": (of_time("Date", "int32"), -2147472692, "infinity"),
    "the stream's first date": (of_time("Date", "int32"), -2147472691, "-infinity"),
    "the Ides of March": (of_time("Date", "int32"), -735160, "0044-03-15 BC"),
    "the day before the year 1": (of_time("Date", "int32"), -719163, "0001-12-31 BC"),
    "a far date": (of_time("Date", "int32"), 3789464, "12345-03-15"),
    "microseconds": (of_time("MicroTimestamp"), -1, datetime(1969, 12, 31, 23, 59, 59, 999999)),
    "milliseconds": (of_time("Timestamp"), 1577934245678, datetime(2020, 1, 2, 3, 4, 5, 678000)),
    "nanoseconds": (of_time("NanoTimestamp"), 1, "1970-01-01T00:00:00.000000001"),
    "endless microseconds": (of_time("MicroTimestamp"), 9223372036825200000, "infinity"),
    "endless milliseconds": (of_time("Timestamp"), -9223372036832400, "-infinity"),
    "an ancient time": (of_time("Timestamp"), -63517820276500, "0044-03-15T01:02:03.500000 BC"),
    "a moment": (ZONED, "2020-01-02T01:00:00Z", datetime(2020, 1, 2, 1, tzinfo=UTC)),
    "an ancient one": (ZONED, "-0043-03-15T01:02:03Z", "0044-03-15T01:02:03+00:00 BC"),
    "a far one": (ZONED, "+12345-03-15T01:02:03Z", "12345-03-15T01:02:03+00:00"),
    "a time": (of_time("Time", "int32"), 3723456, time(1, 2, 3, 456000)),
    "the end of the day": (of_time("MicroTime"), 86400000000, "24:00:00"),
    "an interval": (of_time("MicroDuration"), -90000500000, "-25:00:00.500000"),
    "a date as text": (of_time("IsoDate", "string"), "2020-01-02Z", date(2020, 1, 2)),
    "bits": (of_data("Bits", "bytes", length=9), "BgE=", "100000110"),
    "fewer bits": (of_data("Bits", "bytes", length=9), "Bg==", "000000110"),
    "a uuid": (of_data("Uuid"), str(UUID(int=7)), UUID(int=7)),
    "a point": (of_data("geometry.Point", "struct"), {"x": 1.0, "y": 2.5, "wkb": "AA=="}, "(1.0,2.5)"),
    "an array": (array(of_time("Date", "int32")), [0, None], [date(1970, 1, 1), None]),
    "unchanged text": (field("v", "string"), UNAVAILABLE, KEEP),
    "unchanged bytes": (field("v", "bytes"), "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", KEEP),
    "unchanged JSON": (of_data("Json"), UNAVAILABLE, KEEP),
    "an unchanged hstore": (of_data("Json"), f'{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}', KEEP),
    "an unchanged map": (field("v", "map"), {UNAVAILABLE: UNAVAILABLE}, KEEP),
    "unchanged integers": (array(field("v", "int32")), list(UNAVAILABLE.encode()), KEEP),
    "unchanged texts": (array(field("v", "string")), [UNAVAILABLE], KEEP),
    "unchanged uuids": (array(of_data("Uuid")), ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"], KEEP),
}  # fmt: skip


@pytest.mark.parametrize(("schema", "sent", "expected"), VALUES.values(), ids=list(VALUES))
def test_a_value(schema, sent, expected):
    assert (found := value_of(schema, sent)) == expected
    assert str(found) == str(expected)


def test_a_snapshot_has_no_placeholders():
    assert value_of(field("v", "string"), UNAVAILABLE, "r") == UNAVAILABLE


def test_another_placeholder():
    record = ORDERS.key(id=1), ORDERS.value("u", {"id": 1, "note": "?"}, 5)
    assert read(record, using=decoder(unavailable_value_placeholder="?"))[0][0] == [{"id": 1, "note": KEEP}]


def test_each_operation():
    key, at = ORDERS.key(id=1), COMMITTED_MS
    records = [(key, ORDERS.value(op, ROW, 10 * n)) for n, op in enumerate("rcud", 1)]
    assert read(*records, (key, None), (None, ORDERS.value("t", None, 50))) == [
        ([ROW], explicit("upsert", {"id": 1}, (10,), (), at + 10, (at + 10) * 1000, is_snapshot=True)),
        ([ROW], explicit("upsert", {"id": 1}, (20,), (19,), at + 20, (at + 20) * 1000)),
        ([ROW], explicit("upsert", {"id": 1}, (30,), (29,), at + 30, (at + 30) * 1000)),
        ([], explicit("delete", {"id": 1}, (40,), (39,), at + 40, (at + 40) * 1000)),
        ([], None),
        ([], explicit("truncate", {}, (50,), (49,), at + 50, (at + 50) * 1000)),
    ]


def test_the_places_of_an_incremental_snapshot_and_of_mysql():
    [(_, incremental), (_, mysql)] = read(
        (ORDERS.key(id=1), ORDERS.value("r", ROW, 5, snapshot="incremental")),
        (
            ORDERS.key(id=1),
            ORDERS.value("u", ROW, 5).replace(b'"lsn":5', b'"file":"b.000012","pos":7,"row":2'),
        ),
    )
    assert (incremental.order, incremental.is_snapshot, mysql.order) == ((), True, (12, 7, 2))


def test_a_changed_key_names_the_other():
    [(_, delete), (_, insert)] = read(
        (ORDERS.key(id=1), ORDERS.value("d", ROW, 5), ("__debezium.newkey", b'{"id":2}')),
        (ORDERS.key(id=2), ORDERS.value("c", {"id": 2}, 5), ("__debezium.oldkey", ORDERS.key(id=1))),
    )
    assert (delete.new_key, insert.old_key) == ({"id": 2}, {"id": 1})


def test_a_tombstone_deletes_once_compaction_has_removed_its_delete():
    records = (ORDERS.key(id=2), ORDERS.value("c", {"id": 2}, 5)), (ORDERS.key(id=1), None)
    assert read(*records, positions=[0, 2])[1] == ([], TOMBSTONE)


@pytest.mark.parametrize("nothing", [None, b"null", b'{"schema":null,"payload":null}'])
def test_the_unwrapped_form_deletes_by_tombstone(nothing):
    key = ORDERS.key(id=1)
    assert read((key, ORDERS.unwrapped(ROW)), (key, nothing)) == [
        ([ROW], Event("upsert", {"id": 1})),
        ([], TOMBSTONE),
    ]


def test_the_unwrapped_form_with_added_fields_and_headers():
    key = ORDERS.key(id=1)
    found = read(
        (key, ORDERS.unwrapped(ROW | {"__op": "r", "__source_lsn": 5, "__deleted": "false", "__own": 1})),
        (key, ORDERS.unwrapped(ROW | {"__deleted": "true"}), ("__lsn", b"6")),
        (key, None),
    )
    assert found == [
        ([ROW | {"__own": 1}], explicit("upsert", {"id": 1}, (5,), is_snapshot=True)),
        ([], explicit("delete", {"id": 1}, (6,))),
        ([], None),
    ]


@pytest.mark.parametrize(
    "message",
    [
        {"ts_ms": 1},
        {"status": "END", "id": "7:9", "event_count": 1, "data_collections": [], "ts_ms": 1},
        {"source": {"connector": "mysql"}, "databaseName": "shop", "ddl": "DROP TABLE t", "tableChanges": []},
        {"op": "m", "source": {"connector": "postgresql"}, "message": {"prefix": "p", "content": "aGk="}},
        None,
    ],
)
def test_what_changes_no_table_is_ignored(message):
    assert read((None, message and json.dumps(message).encode())) == [([], None)]


def test_rows_without_a_key_are_told_from_their_repeats():
    def ids(*values):
        return [event.key[CHANGE_ID] for _, event in read(*((None, value) for value in values))]

    snapshot = ORDERS.value("r", ROW, 5)
    assert len(set(ids(snapshot, snapshot, ORDERS.value("c", ROW, 6), ORDERS.value("c", ROW, 7)))) == 4
    copied = ids(*(ORDERS.value("c", ROW, 6, sent_us=after) for after in (0, 40, 9_000_000, 9_000_040)))
    assert copied[0] != copied[1]
    assert copied[2:] == copied[:2]


BAD = {
    "cut short": (ORDERS.key(id=1), ORDERS.value("c", ROW, 5)[:-1], "not valid JSON"),
    "no object": (ORDERS.key(id=1), b"5", "expected a change event"),
    "Avro": (None, b"\0\0\0\0\1\2", "set schema_registry"),
    "an unknown op": (ORDERS.key(id=1), ORDERS.value("x", ROW, 5), "its op is 'x'"),
    "no row": (ORDERS.key(id=1), ORDERS.value("u", None, 5), "no row in 'after'"),
    "a document": (None, b'{"op":"c","source":{},"after":"{}"}', "MongoDB"),
    "another schema": (None, b'{"schema":5,"payload":{}}', "not one of Kafka Connect"),
    "a broken key": (b"{", ORDERS.value("c", ROW, 5), "its key cannot be read"),
    "a bare key": (b"1", ORDERS.value("c", ROW, 5), "routes=orders[?]key=id"),
    "an update without a key": (None, ORDERS.value("u", ROW, 5), "routes=orders[?]key=id"),
    "a delete without a key": (None, ORDERS.value("d", ROW, 5), "routes=orders[?]key=id"),
    "not as its schema says": (
        ORDERS.key(id=1),
        Table("t", of_time("Date")).value("c", {"v": "x"}, 5),
        "field 'v': 'x' is not what its schema says, which is date",
    ),
}


@pytest.mark.parametrize(("key", "value", "cause"), BAD.values(), ids=list(BAD))
def test_a_bad_record_says_why(key, value, cause):
    with pytest.raises(Reject, match=cause):
        read((ORDERS.key(id=1), ORDERS.value("c", ROW, 4)), (key, value))


def test_a_schema_is_compiled_once_and_a_record_parsed_once(monkeypatch):
    calls = []
    for name in ("_SCHEMA", "_ENVELOPED", "_PARTS"):
        real = getattr(messages, name)
        monkeypatch.setattr(messages, name, lambda text, n=name, f=real: calls.append(n) or f(text))
    read(*((ORDERS.key(id=n), ORDERS.value("c", {"id": n}, n)) for n in range(1, 11)))
    assert sorted(calls) == ["_ENVELOPED"] * 9 + ["_PARTS"] * 2 + ["_SCHEMA"] * 2


def test_avro(registry):
    def named(type, name, **more):
        return ["null", {"type": type, "connect.name": name, **more}]

    def record(name, /, **fields):
        return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}

    parameters = {"connect.parameters": {"scale": "2", "connect.decimal.precision": "12"}}
    row = record(
        "Value",
        id={"type": "int", "connect.type": "int16"},
        total=named("bytes", DECIMAL, logicalType="decimal", precision=12, scale=2, **parameters),
        day=named("int", "org.apache.kafka.connect.data.Date", logicalType="date"),
        weight="float",
        scan="bytes",
    )
    source = record("io.debezium.connector.postgresql.Source", name="string", table="string", lsn="long")
    envelope = record(
        "shop.t.Envelope", before=["null", row], after=["null", "Value"], source=source, op="string"
    )
    key = record("Key", id="int")
    after = {
        "id": 1,
        "total": Decimal("12.50"),
        "day": -2147472692,
        "weight": 0.1,
        "scan": UNAVAILABLE.encode(),
    }
    value = {"after": after, "source": {"name": "shop", "table": "t", "lsn": 5}, "op": "u"}
    sent = (
        registry.add(key) + avro_bytes(key, {"id": 1}),
        registry.add(envelope) + avro_bytes(envelope, value),
    )
    using = decoder(schema_registry=registry.url)
    assert read(sent, using=using) == [
        ([after | {"day": "infinity", "scan": KEEP}], explicit("upsert", {"id": 1}, (5,)))
    ]
    types = [to.source_type for to in using.field_types().values()]
    assert types == ["smallint", "numeric(12,2)", "date", "real", "bytea"]


def test_plain_json_points_to_the_format_once(caplog):
    with caplog.at_level(logging.WARNING):
        read(*[(None, ORDERS.value("c", ROW, 5))] * 2, using=decoder(format="json"))
    assert caplog.text.count("--format debezium") == 1


def test_its_options_are_for_it_alone():
    with pytest.raises(ConfigError, match="cdc means nothing to format=json"):
        decoder(format="json", cdc="history")


def test_an_unwrapped_point_is_a_point_unless_it_has_an_srid():
    table = Table("places", field("id", "int32"), of_data("geometry.Point", "struct"))
    plain, placed = (table.unwrapped({"id": 1, "v": {"x": 1.0, "y": 2.5, "srid": s}}) for s in (None, 4326))
    assert read((table.key(id=1), plain))[0][0] == [{"id": 1, "v": "(1.0,2.5)"}]
    with pytest.raises(Reject, match="SRID"):
        read((table.key(id=1), placed))
