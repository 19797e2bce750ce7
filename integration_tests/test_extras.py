"""`make test-install`: each extra alone does its main job, and the tutorial works as it is written.

A git URL and a clone give what is committed, so commit first.
"""

import json
import os
import shutil
import subprocess
import sys

import pytest

from integration_tests.harness import ROOT
from integration_tests.test_install import PROJECT, Environment, build, needs_cargo, variables
from tests.formats.mock_registry import MockRegistry
from tests.support import Store
from tests.support.lakes import DeltaLake, IcebergLake
from tests.support.manual import example
from tests.support.transcripts import TRANSCRIBED, follow

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]
ORIGINS = [
    pytest.param(
        (kind, has_cargo), id=f"{kind}-{'rust' if has_cargo else 'pure'}", marks=[needs_cargo] * has_cargo
    )
    for kind in ("wheel", "git")
    for has_cargo in (False, True)
]
SAMPLE, SAMPLE_IDS = "sample:///orders", list(range(1, 1001))
SCRAPE = """import asyncio, socket, urllib.request, headrace
async def main():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ingest = headrace.Ingest("sample:///orders", "sqlite:///shop.db", until_caught_up=True)
    async with headrace.Service([ingest], metrics=port) as service:
        await service.wait()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        print((await asyncio.to_thread(opener.open, f"http://127.0.0.1:{port}/metrics")).read().decode())
asyncio.run(main())
"""
WITH_A_SESSION = """from sqlalchemy import text
def store(batch, session):
    session.execute(text("INSERT INTO events VALUES (:id)"), [{"id": each.value["id"]} for each in batch])
"""


class Origin:
    """Where Headrace is installed from, and whether cargo is on the PATH of whoever builds it."""

    def __init__(self, kind, has_cargo, folder):
        self.has_cargo = has_cargo
        # pip builds a commit only once for its cache, so each origin has a cache of its own.
        self.variables = {"PIP_CACHE_DIR": str(folder / "cache")}
        if kind == "wheel":
            self.url = build(folder / "dist", "--wheel", has_cargo=has_cargo)[".whl"].as_uri()
        else:
            commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
            self.url = f"git+file://localhost{ROOT}@{commit}"


@pytest.fixture(scope="module", params=ORIGINS)
def origin(request, tmp_path_factory):
    return Origin(*request.param, tmp_path_factory.mktemp("origin"))


@pytest.fixture
def with_extra(origin, tmp_path):
    def install(extra, **more):
        fresh = Environment(tmp_path, has_cargo=origin.has_cargo, **origin.variables, **more)
        fresh.install(f"headrace[{extra}] @ {origin.url}")
        assert ("native kernel" if origin.has_cargo else "pure Python") in fresh.run("headrace", "--version")
        return fresh

    yield install
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


def load(fresh, sink, *flags):
    fresh.run("headrace", "run", SAMPLE, sink, "--until-caught-up", *flags)


def ids(store, table="events"):
    return [number for (number,) in store.execute(f"SELECT id FROM {table} ORDER BY id")]


def test_none_is_left_out():
    tested = {name.removeprefix("test_") for name in globals()} | {"kafka", "nats", "pulsar"}
    assert PROJECT["optional-dependencies"].keys() - tested == {"all", "dev"}


def test_a_broker(with_extra, broker, sqlite_store):
    with_extra(broker.scheme).ingests(broker, sqlite_store)


def test_postgres(with_extra, postgres_store):
    load(with_extra("postgres"), postgres_store.sink())
    assert ids(postgres_store) == SAMPLE_IDS


def test_parquet(with_extra, tmp_path):
    import pyarrow.parquet as pq

    load(with_extra("parquet"), "parquet:///lake")
    assert pq.read_table(tmp_path / "lake")["id"].to_pylist() == SAMPLE_IDS


def test_delta(with_extra, tmp_path):
    lake = DeltaLake(tmp_path / "lake")
    load(with_extra("delta"), lake.url)
    assert lake.ids() == SAMPLE_IDS


def test_iceberg(with_extra, tmp_path, sqlite_store):
    lake = IcebergLake.at(tmp_path)
    load(with_extra("iceberg", **lake.environment), lake.url, "--metastore", sqlite_store.url)
    assert lake.ids() == SAMPLE_IDS


def test_avro(with_extra, sqlite_store, tmp_path):
    schema = {"type": "record", "name": "Event", "fields": [{"name": "id", "type": "long"}]}
    (tmp_path / "event.avsc").write_text(json.dumps(schema))
    with_extra("avro").ingests_lines(
        b"\x0e", sqlite_store.sink(), "--format=avro", "--schema-file=event.avsc"
    )
    assert ids(sqlite_store) == [7]


def test_protobuf(with_extra, sqlite_store, tmp_path):
    (tmp_path / "event.proto").write_text('syntax = "proto3"; message Event { int64 id = 1; }')
    flags = ("--format=protobuf", "--schema-file=event.proto")
    with_extra("protobuf").ingests_lines(b"\x08\x07", sqlite_store.sink(), *flags)
    assert ids(sqlite_store) == [7]


def test_registry(with_extra, sqlite_store):
    with MockRegistry() as registry:
        line = registry.add({"type": "object"}, schemaType="JSON") + b'{"id": 7}'
        with_extra("registry").ingests_lines(line, sqlite_store.sink(), "--schema-registry", registry.url)
    assert ids(sqlite_store) == [7]


def test_metrics(with_extra):
    assert 'headrace_rows_total{ingest="orders"} 1000' in with_extra("metrics").run("python", "-c", SCRAPE)


def test_plot(with_extra, tmp_path):
    (tmp_path / "trace.csv").write_text("seconds,records_per_s\n0,100\n60,500\n")
    with_extra("plot").run("headrace", "simulate", "trace.csv", "--plot=load.png")
    assert (tmp_path / "load.png").read_bytes().startswith(b"\x89PNG")


def test_sqlalchemy(with_extra, sqlite_store, tmp_path):
    sqlite_store.execute("CREATE TABLE events (id)")
    (tmp_path / "app.py").write_text(WITH_A_SESSION)
    url = sqlite_store.url.replace("sqlite:", "sqlite+pysqlite:")
    load(with_extra("sqlalchemy"), "app:store", "--name=app", "--metastore", url)
    assert ids(sqlite_store) == SAMPLE_IDS


def test_django(with_extra, tmp_path):
    shutil.copytree(ROOT / "examples/django_service", tmp_path, dirs_exist_ok=True)
    fresh = with_extra("django", DJANGO_SETTINGS_MODULE="settings")
    fresh.run("python", "-m", "django", "migrate", "--run-syncdb")
    load(fresh, "consumer:bill", "--name=billing", "--metastore=django://default", "--model=consumer:Order")
    assert ids(Store(f"sqlite:///{tmp_path}/shop.db"), "shop_bill") == SAMPLE_IDS


def test_testing(with_extra, tmp_path):
    (tmp_path / "test_mine.py").write_text(example("docs/guides/testing.md:python:0").text)
    assert " passed" in with_extra("testing").run("pytest", "test_mine.py")


def test_ray(with_extra):
    """An ingest on Ray needs a database's extra too, so this stops at loading the executor."""
    fresh = with_extra("ray")
    program = "import headrace, headrace.executors.ray.actor; headrace.Service(executor='ray')"
    fresh.run(ROOT / "scripts/isolated", fresh.folder / "venv/bin/python", "-c", program)


@pytest.mark.parametrize("page", TRANSCRIBED)
def test_a_page_is_followed_to_the_letter_with_only_python(page, tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    (programs := tmp_path / "bin").mkdir()
    (programs / "python3").symlink_to(os.path.realpath(sys.executable))
    for name in ("bash", "mktemp", "sleep"):
        (programs / name).symlink_to(shutil.which(name))
    clean = {name: value for name, value in variables(has_cargo=False).items() if "HEADRACE" not in name}
    follow(page, tmp_path / "clone", clean | {"PATH": str(programs), "TMPDIR": str(tmp_path)}, installs=True)
