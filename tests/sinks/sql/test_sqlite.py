"""The cases for both databases on SQLite, and what is peculiar to it."""

import math
import subprocess
import sys

import pytest

from headrace_checkpoint import Busy, Unavailable
from tests.sinks.sql.any_json import *  # noqa: F403
from tests.sinks.sql.key_options import *  # noqa: F403
from tests.sinks.sql.keys import *  # noqa: F403
from tests.sinks.sql.refusals import *  # noqa: F403
from tests.sinks.sql.rig import Rig
from tests.sinks.sql.schemas import *  # noqa: F403
from tests.sinks.sql.values import *  # noqa: F403
from tests.sinks.sql.values import check_refused, check_stored
from tests.sinks.sql.views import *  # noqa: F403


@pytest.fixture
def rig(tmp_path):
    rig = Rig(f"sqlite:///{tmp_path}/test.db")
    yield rig
    rig.close()


@pytest.mark.parametrize(
    ("sql_type", "value", "expected"),
    [
        ("", '"007"', "007"),
        ("", "2.5", 2.5),
        ("DATETIME", '"2026-01-31 09:00"', "2026-01-31 09:00"),
        ("NUMERIC", "9007199254740993", 2**53 + 1),
        ("NUMERIC", "1.2345678901234568e18", 1234567890123456800),
        ("JSON", '{"a": 1.5}', '{"a":1.5}'),
        ("VARCHAR(2)", '"abc"', "abc"),
    ],
)
def test_affinity_leaves_these_alone(rig, sql_type, value, expected):
    check_stored(rig, sql_type, value, expected)


@pytest.mark.parametrize(
    ("sql_type", "value", "words"),
    [
        ("STRING", '"007"', "would turn into a number"),
        ("DATETIME", '" 1e3 "', "would turn into a number"),
        ("JSON", "18446744073709551617", "would turn into a number"),
        ("DECIMAL(30,20)", "0.100000000000000001", "would be rounded"),
        ("FLOATING POINT", "2.5", "is not an integer"),
    ],
)
def test_affinity_would_change_these(rig, sql_type, value, words):
    check_refused(rig, sql_type, value, words)


def test_nan_would_become_null(rig):
    assert "stored as null" in rig.sink(transform=lambda record: {"v": math.nan}).send({})[0]


def test_a_null_rowid_would_become_a_number(rig):
    rig.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    assert rig.sink().send({"id": None}) == ["field 'id' is null, but its column is NOT NULL"]


@pytest.mark.parametrize("key", [None, "n"])
def test_a_constraint_that_rolls_back_costs_one_retry(rig, key):
    rig.sql("CREATE TABLE t (n INTEGER PRIMARY KEY, v INTEGER UNIQUE ON CONFLICT ROLLBACK)")
    sink = rig.sink(key=key)
    payloads = [{"n": n, "v": v} for n, v in enumerate([1, 1, 2, 2, 3])]
    details = {"at": 0, "keys": [b"0", b"1", b"2", b"3", b"4"]}
    with pytest.raises(Busy):
        sink.send(*payloads, **details)
    assert rig.rows() == []
    assert len(sink.send(*payloads, **details)) == 2
    assert rig.column("n") == [0, 2, 4]


def test_a_full_disk_is_not_the_records_fault(rig):
    sink = rig.sink()
    sink.send({"v": "x"})
    rig.sql("PRAGMA max_page_count = 1")
    with pytest.raises(Unavailable, match="full"):
        sink.send({"v": "x" * 100_000})
    assert rig.metastore.dead_letters.page("test") == []


def test_importing_the_sink_does_not_import_psycopg():
    code = "import sys, headrace.sinks.sql; sys.exit('psycopg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
