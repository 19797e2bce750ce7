import gzip
import json
from decimal import Decimal

import pytest

from headrace import Envelope
from headrace.admin.peek.guessing import guess
from headrace.testing.memory.broker import Stored
from tests.cli.support import tree

JANUARY_31_MS = 1_769_817_600_000
HOUR_MS = 3_600_000


def put(memory, payload, *, partition=0, key=None, at_ms=JANUARY_31_MS, headers=()):
    memory.stored["events"].logs[partition].records.append(Stored(payload, Envelope(key, at_ms, headers)))


@pytest.fixture
def empty(memory):
    memory.create_topic("events", partitions=2)
    return memory.url("events")


@pytest.fixture
def hourly(memory, empty):
    """Record n was sent n hours into January 31, into partition n % 2."""
    for number in range(60):
        put(memory, b'{"id": %d}' % number, partition=number % 2, at_ms=JANUARY_31_MS + number * HOUR_MS)
    return empty


PLACES = {
    "the first ten by default": ([], range(10)),
    "the last ones": (["--start", "latest", "--limit", "3"], [57, 58, 59]),
    "more than there are": (["--start", "latest", "-n", "99"], range(60)),
    "from a date": (["--start", "2026-02-01", "--limit=2"], [24, 25]),
    "from a time": (["--start", "2026-01-31T06:00+01:00", "--limit=2"], [5, 6]),
    "from a time ago": (["--start", "-36000d", "--limit=2"], [0, 1]),
    "up to an end": (["--end", "2026-01-31T03:00Z"], [0, 1, 2]),
    "the last before an end": (["--start=latest", "--end=2026-02-01", "--limit=2"], [22, 23]),
    "a partition by its number": (["--partition", "1", "--limit=2"], [1, 3]),
    "a position": (["--partition", "events-1", "--position", "4", "--limit=2"], [9, 11]),
    "the first position": (["--partition=0", "--position=0", "--limit=1"], [0]),
    "a position beyond the end": (["--partition=0", "--position=30"], []),
}


@pytest.mark.parametrize(("flags", "expected"), PLACES.values(), ids=list(PLACES))
def test_it_starts_anywhere_and_leaves_no_trace(cli, memory, hourly, tmp_path, flags, expected):
    shown = cli("peek", hourly, "--json", *flags)
    assert [each["values"][0]["id"] for each in shown.objects] == list(expected)
    assert ("has no records there" in shown.err) == (not expected)
    assert (memory.groups, tree(tmp_path)) == ({}, {})


def test_the_last_records_stop_at_the_oldest(cli, memory, hourly):
    memory.delete_records("events", 0, before=28)
    shown = cli("peek", hourly, "--json", "--start=latest", "--partition=0").objects
    assert [each["position"] for each in shown] == ["28", "29"]


def test_keys_headers_and_values(cli, memory, empty):
    put(memory, '{"name": "Zoë", "sum": 0.10000000000000001}'.encode(), key=b"k", headers=[("h", b"\xff")])
    put(memory, None, key=b"k")
    put(memory, b"5", at_ms=10**18)
    assert cli("peek", empty).out.splitlines() == [
        "events-0 0  2026-01-31T00:00:00.000Z",
        "  key     'k'",
        "  header  h: b'\\xff'",
        '  value   {"name": "Zoë", "sum": 0.10000000000000001}',
        "events-0 1  2026-01-31T00:00:00.000Z",
        "  key     'k'",
        "  no value: a tombstone",
        "events-0 2  1000000000000000000 ms",
        "  value   5",
    ]
    first = json.loads(cli("peek", empty, "--json", "-n1").out, parse_float=Decimal)
    assert first["values"][0]["sum"] == Decimal("0.10000000000000001")
    assert (first["key"], first["headers"]) == ("k", [{"name": "h", "value_base64": "/w=="}])


@pytest.mark.parametrize("flags", [[], ["--json"], ["--format=text"], ["--new-fields=add"]])
def test_no_control_character_reaches_the_terminal(cli, memory, empty, flags):
    nasty = "\x1b[2J\r\x07\x7f\x9b\u202e"
    for payload in (nasty, json.dumps({nasty: nasty})):
        put(memory, payload.encode(), key=nasty.encode(), headers=[(nasty, nasty.encode())])
    shown = cli("peek", empty, *flags)
    assert "[2J" in shown.out
    assert (shown.out + shown.err).replace("\n", "").isprintable()


def test_a_long_value_is_cut_only_for_a_person(cli, memory, empty):
    put(memory, json.dumps({"a": "x" * 5000}).encode())
    assert "more characters; --json has all" in cli("peek", empty).out
    assert len(cli("peek", empty, "--json").objects[0]["values"][0]["a"]) == 5000


@pytest.mark.parametrize("has_pyarrow", [True, False])
def test_options_make_rows_without_a_sink(cli, memory, empty, tmp_path, monkeypatch, has_pyarrow):
    monkeypatch.setattr("headrace.cli.commands.peek.find_spec", lambda name: has_pyarrow)
    for payload in (b'{"id": 1, "tags": {"a": [1.50]}}', b'{"id": "x"}', b'{"id": 3}'):
        put(memory, payload)
    (tmp_path / "peeked.py").write_text("def drop(row):\n    return None if row['id'] == 3 else row\n")
    flags = ["--columns=id:integer", "--metadata-columns=position", "--transform=peeked:drop"]
    stored, refused, dropped = cli("peek", empty, "--json", *flags).objects
    assert stored["rows"] == [{"id": 1, "tags": {"a": [1.5]}, "_position": 0}]
    assert "is not an integer" in refused["cause"]
    assert (dropped["rows"], dropped["cause"]) == ([], None)
    assert cli("peek", empty, "--json", "--raw", *flags).objects[2]["values"] == [{"id": 3}]
    assert not list(tmp_path.glob("headrace-*"))


@pytest.mark.parametrize("sink", ["sqlite:///new.db", "parquet:///lake"])
def test_a_sink_that_does_not_exist_is_not_made(cli, hourly, tmp_path, sink):
    assert 'row     {"id": 0}' in cli("peek", hourly, sink).out
    assert tree(tmp_path) == {}


def test_rows_follow_the_table_of_a_config(cli, config, memory, empty, store):
    store.execute("CREATE TABLE t (k TEXT PRIMARY KEY, id INTEGER, note TEXT, n INTEGER DEFAULT 7)")
    for payload in (b'{"id": 1}', b'{"other": 1}', None):
        put(memory, payload, key=b"a")
    ingest = f'source = "{empty}?start=latest"\nsink = "{store.sink("t")}&key=k"\n'
    path = config(f"[ingests.one]\n{ingest}[ingests.two]\n{ingest}")
    assert "Pick one with --name: one, two" in cli("peek", "--config", path, status=2).err
    shown = cli("peek", "--config", path, "--name=one", "--start=earliest", "--limit=2").out
    assert 'row     {"k": "a", "id": 1, "note": null}' in shown
    assert "dead letter: field 'other' has no column" in shown
    assert "a tombstone" in cli("peek", "--config", path, "--name=one", "--limit=1").out
    assert store.execute("SELECT name FROM sqlite_master WHERE type = 'table'") == [("t",)]


GUESSES = {
    b"\0\0\0\0\x2a\x02\x06ada": "Avro from a schema registry, with the schema id 42",
    b"\0\0\0\0\x07\0\x08\x01": "Protobuf from a schema registry, with the schema id 7",
    b'\0\0\0\0\x07{"a": 1}': "JSON from a schema registry, with the schema id 7",
    b"\x08\x96\x01\x12\x03ada": "Protobuf",
    b"\n\x03ada": "Protobuf",
    b"\x02\x06ada": "binary data, perhaps Avro",
    b"\xff" * 20: "binary data, perhaps Avro",
    gzip.compress(b"{}", mtime=0): "gzip data",
    "{}".encode("utf-16"): "UTF-16 text",
    b'{"a": 1}': "JSON",
    b'{"a": ': "JSON that is cut off or malformed",
    b"<a/>": "XML",
    b"a,b\n1,2\n": "plain text",
}


@pytest.mark.parametrize(("payload", "expected"), GUESSES.items())
def test_guess(payload, expected):
    assert guess(payload, offers_schemas=False)[0] == expected


def test_it_guesses_aloud_when_decoding_fails(cli, memory, empty):
    put(memory, b"\0\0\0\0\x2a\x02\x06ada")
    put(memory, b"{}")
    shown = cli("peek", empty)
    assert "unreadable: not valid JSON" in shown.out
    assert "1 of 2 records could not be read as json" in shown.err
    assert "--format avro --schema-registry URL" in shown.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--limit=0"], "option limit: '0' is not valid"),
        (["--position=3"], "Add --partition: events-0, events-1"),
        (["--partition=0", "--position=x"], "such as 1200"),
        (["--partition=0", "--position=1", "--start=latest"], "Keep one"),
        (["--partition=7"], "no partition '7'"),
        (["--start=1h"], "such as -1h"),
        (["--start=2026-02-01", "--end=2026-01-31"], "is not after start"),
        (["--key=id"], "Give the SINK too"),
        (["--format=avro"], "set schema_file or schema_registry"),
    ],
)
def test_bad_flags(cli, hourly, flags, words):
    assert words in cli("peek", hourly, *flags, status=2).err


def test_a_password_is_not_shown(cli, memory, empty):
    shown = cli("peek", empty.replace("://", "://me:hunter2@"))
    assert "has no records" in shown.err
    assert "hunter2" not in shown.err
