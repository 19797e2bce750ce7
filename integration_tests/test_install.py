"""Headrace as a user gets it: installed into a fresh environment, and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from integration_tests.harness import ROOT, Feed, create_table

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
    def __init__(self, folder, *, has_cargo=True, **more_variables):
        self.folder = folder
        self._variables = variables(has_cargo=has_cargo) | more_variables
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
    # Or pip would install the wheel that it built for the other case.
    fresh = Environment(tmp_path, has_cargo=has_cargo, PIP_CACHE_DIR=str(tmp_path / "cache"))
    # The pip that comes with Python 3.11 refuses a git URL that has no host.
    url = dist[".gz"].as_uri() if origin == "sdist" else f"git+file://localhost{ROOT}"
    fresh.install(f"headrace[kafka,postgres] @ {url}")
    assert ("native kernel" if has_cargo else "pure Python") in fresh.run("headrace", "--version")
    fresh.ingests(kafka, postgres_store)
