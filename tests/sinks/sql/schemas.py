"""Cases for both databases: how a table is made, grows, and is agreed on."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from headrace.contracts import Envelope
from headrace_checkpoint import Busy, ConfigError

from .rig import chunk


def test_a_table_is_made_from_the_data(rig):
    record = {"n": 1, "x": 2.0, "ok": True, "s": "007", "at": "2026-01-31T10:00:00+01:00", "j": [1]}
    assert rig.sink().send(record) == []
    at = rig.pick(sqlite=record["at"], postgres=datetime(2026, 1, 31, 9, tzinfo=UTC))
    [row] = rig.rows()
    assert list(row.items()) == list({**record, "at": at}.items())
    assert type(row["x"]) is float


def test_timestamps_finer_than_the_database_stay_text(rig):
    times = ["2026-01-31T09:00:00Z", "2026-01-31T09:00:00.123456789Z"]
    assert rig.sink().send(*({"at": at} for at in times)) == []
    assert rig.column("at") == times


def test_a_stray_first_record_does_not_choose_the_type(rig):
    [cause] = rig.sink().send({"v": "n/a"}, {"v": 1})
    assert cause.startswith("field 'v': 'n/a' is not an integer. To store it, run: headrace")


def test_a_null_in_the_first_record_blanks_nothing(rig):
    rig.sink().send({"v": None}, {"v": 1})
    assert rig.column("v") == [None, 1]


@pytest.mark.parametrize("value", [5, 2.5, True, "007"])
def test_a_column_that_starts_null_gets_its_type_later(rig, value):
    rig.sink().send({"v": None})
    assert rig.sink().send({"v": value}) == []
    assert len(rig.sink().send({"v": 7 if value == "007" else "7"})) == 1
    assert rig.column("v") == [None, value]


def test_a_new_field_adds_a_column_with_its_value(rig):
    sink = rig.sink()
    sink.send({"a": 1})
    sink.send({"a": 2}, {"a": 3, "b": "new"})
    assert rig.rows() == [{"a": 1, "b": None}, {"a": 2, "b": None}, {"a": 3, "b": "new"}]


def test_a_dead_letter_leaves_no_column_behind(rig):
    sink = rig.sink()
    sink.send({"a": 1})
    assert len(sink.send({"a": "bad", "junk": 1}, [{"junk": 1}, {"a": "bad"}])) == 2
    assert rig.rows() == [{"a": 1}]


def test_an_integer_column_widens_without_changing_a_value(rig):
    rig.sink().send({"v": 2**53 + 1})
    [cause] = rig.sink().send({"v": 2.7}, {"v": 3}, {"v": "4"})
    assert cause.startswith("field 'v': '4' is not a number.")
    assert [str(value) for value in rig.column("v")] == ["9007199254740993", "2.7", "3"]


@pytest.mark.parametrize("first", ["1", "0.30000000000000004"])
def test_a_number_past_64_bits_never_becomes_a_float(rig, first):
    sink = rig.sink()
    sink.send(f'{{"v": {first}}}')
    causes = sink.send({"v": 2**63 + 1})
    assert len(causes) == rig.pick(sqlite=1, postgres=0)
    assert list(map(str, rig.column("v"))) == rig.pick(sqlite=[first], postgres=[first, str(2**63 + 1)])


def test_anyone_elses_table_is_not_altered_by_default(rig):
    rig.sql("CREATE TABLE t (userid bigint)")
    assert rig.sink().send({"userid": 1, "b": 2}, {"userId": 1}) == [
        "field 'b' has no column; add one, or set new_fields",
        "field 'userId' has no column; 'userid' differs in case",
    ]


def test_a_table_that_someone_made_anew_is_theirs(rig):
    rig.sink().send({"a": 1})
    rig.sql("DROP TABLE t", "CREATE TABLE t (a bigint)")
    assert len(rig.sink().send({"a": 2.5}, {"b": 1})) == 2


NEW_FIELDS = {
    "add": [{"a": 1, "_overflow": None, "b": None}, {"a": 2, "_overflow": None, "b": [3]}],
    "overflow": [{"a": 1, "_overflow": None}, {"a": 2, "_overflow": {"b": [3]}}],
    "ignore": [{"a": 1, "_overflow": None}, {"a": 2, "_overflow": None}],
    "reject": [{"a": 1, "_overflow": None}],
}


@pytest.mark.parametrize(("policy", "rows"), NEW_FIELDS.items(), ids=list(NEW_FIELDS))
def test_new_fields(rig, policy, rows):
    rig.sql(f"CREATE TABLE t (a bigint, _overflow {rig.pick(sqlite='JSON_TEXT', postgres='jsonb')})")
    sink = rig.sink(new_fields=policy)
    for _ in range(2):
        assert len(sink.send({"a": 1}, {"a": 2, "b": [3]})) == 2 - len(rows)
    assert rig.rows() == rows * 2


def test_an_ignored_field_may_change_its_type(rig):
    sink = rig.sink(columns="a:integer", new_fields="ignore")
    for other in (None, 1, 2, "x, y", [1, 2], 2**70):
        assert sink.send({"a": 1, "other": other}) == []
    assert rig.rows() == [{"a": 1}] * 6


def test_the_first_records_name_the_columns_whatever_new_fields_says(rig):
    sink = rig.sink(new_fields="overflow")
    sink.send({"a": 1})
    sink.send({"a": 2, "b": 3})
    assert rig.rows() == [{"a": 1, "_overflow": None}, {"a": 2, "_overflow": {"b": 3}}]


def test_declared_columns_are_made_first_and_never_widen(rig):
    sink = rig.sink(columns="n:integer, total:decimal(5,2), at:timestamp")
    causes = sink.send(
        {"note": "x", "total": "12.50"}, {"n": 2.5}, {"total": 1.005}, {"total": 1000}, {"at": "soon"}
    )
    assert [cause.partition(":")[0] for cause in causes] == [
        f"field {f!r}" for f in ("n", "total", "total", "at")
    ]
    total = rig.pick(sqlite="12.50", postgres=Decimal("12.50"))
    assert [list(row.items()) for row in rig.rows()] == [
        [("n", None), ("total", total), ("at", None), ("note", "x")]
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"columns": "a:text"}, "holds integer already"),
        ({"columns": "b:text"}, "need a column 'b'"),
        ({"metadata_columns": "key"}, "need a column '_key'"),
        ({"new_fields": "overflow"}, "need a column '_overflow'"),
        ({"key": "a"}, "unique index"),
        ({"table": "v"}, "is not a table"),
    ],
)
def test_options_that_the_table_cannot_meet_fail_at_the_start(rig, options, words):
    rig.sql("CREATE TABLE t (a bigint, c bigint, UNIQUE (a, c))", "CREATE VIEW v AS SELECT 1 AS a")
    with pytest.raises(ConfigError, match=words):
        rig.sink(**options).sink.check()


def test_check_changes_nothing(rig):
    rig.sink(columns="a:integer", key="a").sink.check()
    assert not rig.exists()


def test_names_are_data(rig):
    names = [
        "a b",
        'q"uote',
        "it's",
        "select",
        "%s",
        "%(a)s",
        "?",
        "$1",
        "{now}",
        "a\\b",
        "日本語",
        "a.b",
        "rowid",
    ]
    awkward = ["id", "ID", "", "a\0b", "ctid", "é" * 40 + "1", "é" * 40 + "2"]
    record = {name: number for number, name in enumerate(names + awkward)}
    table = 'my "%s" {table}?'
    for _ in range(2):
        assert rig.sink(table.replace("{table}", "{{table}}")).send(record, {"id": -1}) == []
    first, sparse, second, _ = rig.rows(table)
    assert first == second and list(first.values()) == list(record.values())
    assert list(first)[: len(names)] == names
    assert [name for name, value in sparse.items() if value is not None] == ["id"]


def test_a_table_may_be_named_after_a_topic_with_dots(rig):
    for _ in range(2):
        rig.sink("shop.orders.v1").send({"a": 1})
    assert rig.column("a", "shop.orders.v1") == [1, 1]


def test_max_columns(rig):
    sink = rig.sink(max_columns=3)
    causes = sink.send({"a": 1, "b": 2}, {"c": 3}, {"d": 4}, dict.fromkeys("wxyz", 0))
    assert causes == [f"field {field!r} has no column, and max_columns is 3" for field in "dw"]
    assert list(rig.rows()[0]) == ["a", "b", "c"]


def test_the_limits_count_all_the_rows_of_a_record(rig):
    sink = rig.sink(max_columns=5, max_record_bytes=100)
    sink.send(dict.fromkeys("abcd", 1))
    wide, long = sink.send([{"x": 1}, {"y": 1}], "[" + ",".join(["{}"] * 30) + "]")
    assert "max_columns" in wide and "max_record_bytes" in long
    assert rig.rows() == [dict.fromkeys("abcd", 1)]


def test_metadata_columns(rig):
    headers = [("trace", b"abc"), ("trace", b"\xff"), ("none", None)]
    first = replace(chunk([{"a": 1}], at=41), messages=[Envelope(b"\x00k", 1769850000123, headers)])
    sink = rig.sink(metadata_columns="all")
    assert sink.publish(first) == []
    clash, late = sink.send({"a": 2}, {"_topic": "mine"}, {"a": 3}, times=[None, None, 2**62])
    assert "_topic" in clash and "timestamp" in late
    moment = datetime(2026, 1, 31, 9, 0, 0, 123000, tzinfo=UTC)
    assert rig.rows()[0] == {
        "a": 1,
        "_topic": "orders",
        "_partition": "orders/0",
        "_position": 41,
        "_timestamp": rig.pick(sqlite=moment.isoformat(), postgres=moment),
        "_key": b"\x00k",
        "_headers": [["trace", "abc"], ["trace", {"base64": "/w=="}], ["none", None]],
    }
    assert rig.column("_position") == [41, 0]


def test_a_position_of_several_parts_is_text(rig):
    rig.sink(metadata_columns="position").publish(replace(chunk([{"a": 1}]), positions=[(7, 3, 0, 1)]))
    assert rig.column("_position") == ["7:3:0:1"]


def test_pipelines_that_start_together_agree(rig):
    sinks = [rig.sink(apart=True) for _ in range(4)]

    def send(number):
        sinks[number].prepare(chunk([{"shared": number, f"own{number}": True}]))
        return sinks[number].commit()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(4))) == [[]] * 4
    assert sorted(row["shared"] for row in rig.rows() if row[f"own{row['shared']}"]) == [0, 1, 2, 3]


def test_a_batch_is_prepared_anew_if_its_table_changes(rig):
    rig.sql("CREATE TABLE t (a bigint)")
    sink = rig.sink(apart=True)
    sink.prepare(chunk([{"a": 1, "b": 2}]))
    rig.sql("ALTER TABLE t ADD b bigint")
    with pytest.raises(Busy):
        sink.commit()
    assert sink.send({"a": 1, "b": 2}) == []


def test_a_dropped_table_is_made_again(rig):
    sink = rig.sink(apart=True)
    sink.send({"a": 1})
    rig.sql("DROP TABLE t")
    with pytest.raises(Busy):
        sink.send({"a": 2})
    assert sink.send({"a": "text now"}) == []
