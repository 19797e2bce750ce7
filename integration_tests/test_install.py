"""Headrace as a user gets it: installed into a fresh environment, and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from integration_tests.harness import ROOT, Feed, create_table
from tests.support.manual import example

pytestmark = pytest.mark.timeout(900)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PACKAGES = [f"headrace{end}" for end in ("", "_checkpoint", "_kafka", "_kernel", "_nats", "_pulsar")]
needs_cargo = pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not on the PATH")


def variables(*, has_cargo):
    kept = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "HEADRACE_KERNEL")
    }
    folders = [each for each in os.get_exec_path() if has_cargo or not shutil.which("cargo", path=each)]
    return kept | {"PATH": os.pathsep.join(folders)}


def build(folder, *flags, has_cargo):
    command = [sys.executable, "-m", "build", *flags, "--outdir", folder, ROOT]
    subprocess.run(command, env=variables(has_cargo=has_cargo), check=True, capture_output=True)
    return {path.suffix: path for path in folder.iterdir()}


class Environment:
    def __init__(self, folder, *, has_cargo=True):
        self.folder = folder
        self._variables = variables(has_cargo=has_cargo)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)

    def pip(self, *arguments):
        return self.run(sys.executable, "-m", "pip", "--python", self.folder / "venv", *arguments)

    def install(self, *requirements):
        self.pip("install", "--no-compile", "--constraint", ROOT / "constraints.txt", *requirements)

    def run(self, program, *arguments, status=0):
        words = [self.folder / "venv/bin" / program, *arguments]
        done = subprocess.run(words, cwd=self.folder, env=self._variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def ingests(self, broker, store):
        create_table(store)
        (feed := Feed(broker)).send(1000)
        self.run("headrace", "run", feed.url(), store.sink(), "--until-caught-up")
        feed.audit(store).check()

    def ingests_lines(self, line, sink, *flags):
        """Through the example connector, which needs no extra."""
        self.install(ROOT / "examples/headrace-ndjson", "--no-deps")
        (self.folder / "events").mkdir()
        (self.folder / "events/a.ndjson").write_bytes(line + b"\n")
        self.run("headrace", "run", "ndjson:///events", sink, "--until-caught-up", *flags)


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """The wheel is built from the sdist, where there is no cargo."""
    return build(tmp_path_factory.mktemp("dist"), has_cargo=False)


@pytest.fixture
def fresh(tmp_path):
    return Environment(tmp_path)


@pytest.fixture
def with_extra(fresh, dist):
    def install(extra):
        fresh.install(f"{dist['.whl']}[{extra}]")
        return fresh

    return install


def test_the_wheel_is_light_and_its_advice_makes_it_run(fresh, dist, kafka, sqlite_store):
    fresh.install(dist[".whl"])
    installed = {each["name"] for each in json.loads(fresh.pip("list", "--format=json"))}
    assert installed == {"headrace", "cloudpickle", "jmespath", "msgspec"}
    assert dist[".whl"].name.endswith("-py3-none-any.whl")
    assert fresh.run("headrace", "--version").startswith(f"headrace {PROJECT['version']} (pure Python")
    assert (
        sorted(path.parent.name for path in fresh.folder.glob("venv/lib/*/*/headrace*/py.typed")) == PACKAGES
    )

    advice = fresh.run("headrace", "run", kafka.url("any"), sqlite_store.sink(), status=2)
    assert advice.endswith("pip install 'headrace[kafka]'\n")
    fresh.install("headrace[kafka]")  # The installed one satisfies the name, so only the extra is fetched.
    fresh.ingests(kafka, sqlite_store)


@needs_cargo
def test_a_wheel_that_is_built_with_cargo_has_the_kernel(fresh, tmp_path):
    # From the checkout, where the crate is compiled already.
    wheel = build(tmp_path / "dist", "--wheel", has_cargo=True)[".whl"]
    assert "-cp311-abi3-" in wheel.name
    fresh.install(wheel, "--no-deps")
    assert fresh.run("python", "-c", "import headrace_kernel as k; print(k.describe())") == "native kernel\n"


@pytest.mark.long
@pytest.mark.parametrize("has_cargo", [pytest.param(True, marks=needs_cargo), False])
@pytest.mark.parametrize("origin", ["sdist", "git"])
def test_other_origins(origin, has_cargo, dist, kafka, postgres_store, tmp_path):
    fresh = Environment(tmp_path, has_cargo=has_cargo)
    # The pip that comes with Python 3.11 refuses a git URL that has no host.
    url = dist[".gz"].as_uri() if origin == "sdist" else f"git+file://localhost{ROOT}"
    fresh.install(f"headrace[kafka,postgres] @ {url}")
    assert ("native kernel" if has_cargo else "pure Python") in fresh.run("headrace", "--version")
    fresh.ingests(kafka, postgres_store)


@pytest.mark.long
class TestEachExtraAlone:
    def test_none_is_left_out(self):
        tested = {name.removeprefix("test_") for name in dir(self)} | {"kafka", "nats", "pulsar"}
        assert PROJECT["optional-dependencies"].keys() - tested == {"all", "dev"}

    def test_a_broker(self, with_extra, broker, sqlite_store):
        with_extra(broker.scheme).ingests(broker, sqlite_store)

    def test_postgres(self, with_extra, postgres_store):
        with_extra("postgres").ingests_lines(b'{"id": 7}', postgres_store.sink())
        assert postgres_store.dicts("SELECT * FROM events") == [{"id": 7}]

    def test_parquet(self, with_extra, tmp_path):
        import pyarrow.parquet as pq

        with_extra("parquet").ingests_lines(b'{"id": 7}', "parquet:///lake")
        assert pq.read_table(tmp_path / "lake").to_pylist() == [{"id": 7}]

    def test_avro(self, with_extra, sqlite_store, tmp_path):
        schema = {"type": "record", "name": "Event", "fields": [{"name": "id", "type": "long"}]}
        (tmp_path / "event.avsc").write_text(json.dumps(schema))
        with_extra("avro").ingests_lines(
            b"\x0e", sqlite_store.sink(), "--format=avro", "--schema-file=event.avsc"
        )
        assert sqlite_store.dicts("SELECT * FROM events") == [{"id": 7}]

    def test_protobuf(self, with_extra, sqlite_store, tmp_path):
        (tmp_path / "event.proto").write_text('syntax = "proto3"; message Event { int64 id = 1; }')
        flags = ("--format=protobuf", "--schema-file=event.proto")
        with_extra("protobuf").ingests_lines(b"\x08\x07", sqlite_store.sink(), *flags)
        assert sqlite_store.dicts("SELECT * FROM events") == [{"id": 7}]

    def test_metrics(self, with_extra, sqlite_store):
        with_extra("metrics").ingests_lines(b'{"id": 7}', sqlite_store.sink(), "--metrics=0")
        assert sqlite_store.count() == 1

    def test_plot(self, with_extra, tmp_path):
        (tmp_path / "trace.csv").write_text("seconds,records_per_s\n0,100\n60,500\n")
        with_extra("plot").run("headrace", "simulate", "trace.csv", "--plot=load.png")
        assert (tmp_path / "load.png").read_bytes().startswith(b"\x89PNG")

    def test_testing(self, with_extra, tmp_path):
        (tmp_path / "test_mine.py").write_text(example("docs/guides/testing.md:python:0").text)
        assert " passed" in with_extra("testing").run("pytest", "test_mine.py")

    def test_ray(self, with_extra):
        """An ingest on Ray needs a database's extra too, so this stops at loading the executor."""
        fresh = with_extra("ray")
        load = "import headrace, headrace.executors.ray.actor; headrace.Service(executor='ray')"
        fresh.run(ROOT / "scripts/isolated", fresh.folder / "venv/bin/python", "-c", load)
