"""DuckDB reads the rows that were sent. Its Iceberg reader shares no code with pyiceberg."""

import json
import subprocess
import sys

import pytest

from headrace.testing import MemoryBroker
from headrace.testing.servers.cache import cached, run_fetcher
from tests.sinks.lake.conftest import lake as lake
from tests.sinks.lake.rig import Rig
from tests.sinks.lake.test_keys import put

# DuckDB would download its extensions. These packages hold them, and stop at this version.
VERSION = "1.5.5"
EXTENSIONS = ("avro", "delta", "iceberg")
QUERY = f"""
import duckdb, glob, json, sys
connection = duckdb.connect(config={{"autoinstall_known_extensions": False, "extension_directory": "."}})
for name in {EXTENSIONS}:
    [path] = glob.glob(f"{{sys.argv[1]}}/**/{{name}}.duckdb_extension", recursive=True)
    connection.install_extension(path)
    connection.load_extension(name)
print(json.dumps([connection.sql(query).fetchall() for query in sys.argv[2:]]))
"""


def with_duckdb(folder, *queries):
    def install(target):
        packages = ["duckdb", *(f"duckdb-extension-{name}" for name in EXTENSIONS)]
        pins = [f"{package}=={VERSION}" for package in packages]
        run_fetcher([sys.executable, "-m", "pip", "install", "--no-deps", "--target=.", *pins], cwd=target)

    packages = cached(f"duckdb-{VERSION}-{sys.implementation.cache_tag}", install)
    command = [sys.executable, "-c", QUERY, packages, *queries]
    environment = {"PYTHONPATH": str(packages), "HOME": str(folder)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout.splitlines()[-1])  # A slow query draws a progress bar first.


@pytest.mark.long
def test_after_evolution_widening_upserts_deletes_and_a_compaction(lake, sqlite_store, tmp_path):
    def record(id, v, **user):
        return id, {"id": id, "v": v, "at": f"2026-01-0{1 + id % 2}T12:00:00Z", "user": {"n": id, **user}}

    with MemoryBroker() as memory:
        rig = Rig(lake, memory, sqlite_store)
        pipeline = rig.pipeline(key="id", nested="struct", partition_by="date(at)", keep_versions=2)
        for id in range(6):
            assert put(pipeline, record(id, id)) == []
        assert put(pipeline, record(1, 1.5, cc="é"), (2, None)) == []
        assert put(pipeline, record(6, 6), record(7, 7)) == []
        assert pipeline.compact().merged
        rig.close()
    is_delta = lake.name == "delta"
    table = (
        f"delta_scan('{lake.folder}')" if is_delta else f"iceberg_scan('{lake.table().metadata_location}')"
    )
    rows, skipping = with_duckdb(
        tmp_path,
        f'SELECT id, v, "user".n, "user".cc FROM {table} ORDER BY id',
        f"""SELECT id FROM {table} WHERE "at" > '2026-01-02 00:00:00+00' AND v < 4 ORDER BY id""",
    )
    assert rows == [[1, 1.5, 1, "é"] if id == 1 else [id, id, id, None] for id in (0, 1, 3, 4, 5, 6, 7)]
    assert skipping == [[1], [3]]
