"""The benchmark's own logic: its audit, its meter, its verdicts and its report."""

import sys
import time
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks import report, results
from benchmarks.results import Idle, Run, Saved
from benchmarks.running import Failed, Running
from benchmarks.sinks import Audit, Folders
from benchmarks.targets import Lead, speeds, verdicts
from benchmarks.throughput import watch
from tests.support.audits import DAMAGE, WORKLOAD

linux = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


@pytest.fixture
def folders(tmp_path):
    with duckdb.connect() as connection:
        yield Folders(tmp_path, connection)


@pytest.mark.parametrize(("damage", "expected"), DAMAGE.values(), ids=list(DAMAGE))
def test_the_audit_of_a_folder(folders, tmp_path, damage, expected):
    name = folders.create(WORKLOAD)
    rows = pa.Table.from_pylist(damage(list(WORKLOAD.records())))
    pq.write_table(rows, tmp_path / name / "rows.parquet")
    assert folders.audit(name, WORKLOAD) == expected


def test_hidden_and_torn_files_hold_no_rows(folders, tmp_path):
    name = folders.create(WORKLOAD)
    pq.write_table(pa.Table.from_pylist(list(WORKLOAD.records())), hidden := tmp_path / name / ".a.parquet")
    (tmp_path / name / "torn.parquet").write_bytes(hidden.read_bytes()[:-5])
    assert folders.audit(name, WORKLOAD) == Audit(rows=0, lost=WORKLOAD.count, duplicated=0, altered=0)


def python(program, folder):
    return Running("it", [sys.executable, "-S", "-c", program], folder)


def writing_to(path, count):
    def size(name):
        return path.stat().st_size if path.exists() else 0

    target = SimpleNamespace(size=size, rows=size)
    return SimpleNamespace(name="", target=target, workload=SimpleNamespace(count=count))


@linux
def test_one_that_never_ends_pays_for_its_whole_tree_until_its_last_write(tmp_path):
    program = """
import os, time
if child := os.fork():
    time.sleep(600)
ballast = b"x" * 50_000_000
while time.process_time() < 0.2:
    pass
with open("out", "w") as out:
    out.write("abc")
time.sleep(600)
"""
    started = time.monotonic()
    with python(program, tmp_path) as running:
        usage, finished = watch(running, writing_to(tmp_path / "out", 3), ends=False, cut_off_s=200)
    assert finished
    assert usage.cpu_s >= 0.18
    assert usage.tree_bytes > usage.largest_bytes > 50e6
    assert usage.wall_s < time.monotonic() - started - 2


@linux
def test_a_crash_is_a_failure_with_its_log(tmp_path):
    with python("raise SystemExit('no luck')", tmp_path) as running, pytest.raises(Failed, match="no luck"):
        watch(running, writing_to(tmp_path / "out", 3), ends=True, cut_off_s=200)


def run(contender, cpu_s, **changes):
    usual = {"broker": "kafka", "sink": "postgres", "shape": "flights", "partitions": 4, "backlog": 1000}
    costs = {"stored": 1000, "cpu_s": cpu_s, "wall_s": cpu_s, "tree_bytes": 2 * 10**8, "largest_bytes": 10**8}
    return Run(contender=contender, **usual | costs | changes)


def part(*measured, failures=()):
    return Saved(machine="a machine", results=list(measured), failures=list(failures))


def judged(saved, subject):
    return [(one.figure, one.met) for one in verdicts(saved) if one.subject == subject]


def test_a_ratio_is_of_medians_and_to_the_fastest_rival_of_any_part():
    race = part(run("Headrace", 1), run("Headrace", 1), run("Headrace", 9), run("near", 3))
    race.results.append(run("Headrace, no kernel", 1.1))
    saved = {"race-kafka-postgres": race}
    near = Lead(pytest.approx(3), "near")
    assert next(speeds(saved)) == ("Kafka to PostgreSQL", 3, near, near, pytest.approx(3 / 1.1), None)
    starts = {"start": part(run("Headrace", 0.75), run("near", 0.5))}
    assert next(speeds(saved | starts)).started == pytest.approx(10)
    saved["others-kafka-postgres"] = part(run("far", 1.2))
    assert "| Kafka to PostgreSQL | 3 | 1.20 (far), **missed** |  | 1.09 | 1.20 (far) |" in report.text(saved)


def test_a_target_is_not_met_by_a_rival_that_failed_or_a_part_that_did_not_run():
    saved = {"race-kafka-postgres": part(run("Headrace", 1), run("slow", 9), failures=["fast crashed"])}
    assert {(one.cpu, one.wall) for one in speeds(saved)} == {(None, None)}
    assert {one.met for one in verdicts({})} == {None}


@pytest.mark.parametrize(
    ("cpu_s", "largest_bytes", "met"), [(1.2, 249e6, True), (1.3, 249e6, False), (1.2, 250e6, False)]
)
def test_many_partitions_must_keep_both_speed_and_memory(cpu_s, largest_bytes, met):
    many = run("Headrace", cpu_s, partitions=256, largest_bytes=largest_bytes)
    [(_, verdict)] = judged({"partitions": part(run("Headrace", 1), many)}, "256 partitions, PostgreSQL")
    assert verdict is met


def test_the_worst_broker_decides():
    kafka = Idle(broker="kafka", wall_s=10, cpu_s=0.1, heartbeats=5, other_writes=0)
    nats = Idle(broker="nats", wall_s=10, cpu_s=0.3, heartbeats=5, other_writes=1)
    assert [met for _, met in judged({"idle": part(kafka)}, "idle")] == [True, True]
    assert [met for _, met in judged({"idle": part(kafka, nats)}, "idle")] == [False, False]


@linux
def test_saved_results_replace_only_what_is_between_the_markers(tmp_path):
    results.save(tmp_path, "race-kafka-postgres", [run("Headrace", 0.01), run("slow", 1, stored=500)], [])
    page = report.PAGE.read_text()
    written = report.replaced(page, report.text(results.load(tmp_path)))
    assert "| Kafka to PostgreSQL | Headrace | 100 | 100 | 200 | 1 |" in written
    assert "| slow † | 0.50 |" in written
    assert written.count("## Throughput") == 1
    assert written.startswith(page.partition(report.BEGIN)[0])
    assert written.endswith(page[page.index("## Other shapes") :])  # What was not measured stays too.
