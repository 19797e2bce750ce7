"""The product's image, the compose file, and the Deployment's container, by the commands of the manual."""

import contextlib
import http.client
import json
import runpy
import subprocess

import pytest
import yaml

from headrace.testing import Kafka, Nats, Postgres, Pulsar, Topic, audit
from tests.support import Store, eventually
from tests.support.manual import ROOT, examples

pytestmark = pytest.mark.xdist_group("product")

BUILD, HELP, UP, STATUS, DOWN = (
    words for each in examples("docs/guides/deploying.md") for words in each.commands()
)
COMPOSE = UP[: UP.index("up")]


def run(*words):
    done = subprocess.run(words, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def get(port, path):
    """The status and the body, or nothing while the port is closed."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        try:
            connection.request("GET", path)
            return (response := connection.getresponse()).status, response.read().decode()
        except ConnectionError:
            return None, ""


@pytest.fixture(scope="module", autouse=True)
def _image(python_image):
    run(*BUILD, "--build-arg", f"BASE={python_image}", *_rust(python_image))


def _rust(python_image):
    return ["--build-arg", f"RUST={python_image}"] if python_image.startswith("headrace-local/") else []


def test_the_image_has_the_kernel():
    assert run("docker", "run", "--rm", "headrace", "--version").endswith("(native kernel)")


def test_the_image_is_the_command_and_is_not_root():
    assert "--pipelines" in run(*HELP)
    probe = "import os; open('file', 'w'); print(os.getuid(), os.getgid())"
    assert run("docker", "run", "--rm", "--entrypoint", "python", "headrace", "-c", probe) == "10001 10001"


@pytest.fixture
def pod():
    return yaml.safe_load((ROOT / "docker/kubernetes.yaml").read_text())["spec"]["template"]["spec"]


def test_the_deployments_container_passes_its_probes_and_drains(pod, headrace_nats, headrace_postgres_url):
    (spec,), topic, store = pod["containers"], Topic(headrace_nats), Store(headrace_postgres_url)
    (port,) = (each["containerPort"] for each in spec["ports"])
    values = {"HEADRACE_SOURCE": topic.url, "HEADRACE_SINK": store.sink()}
    store.execute("CREATE TABLE events (id bigint)")

    def rows():
        return store.dicts("SELECT id FROM events")

    container = run(
        *("docker", "run", "--detach", "--network=host"),
        *("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        *(f"--env={each['name']}={values[each['name']]}" for each in spec["env"]),
        *("headrace", *spec["args"]),
    )
    try:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            eventually(lambda path=spec[probe]["httpGet"]["path"]: get(port, path)[0] == 200, 120)
        with contextlib.closing(store.connect()) as blocker, blocker.transaction():
            # So that the signal finds a batch in hand.
            blocker.execute("LOCK events IN SHARE MODE")
            topic.send([{"id": 1}])
            eventually(
                lambda: store.execute(
                    "SELECT 1 FROM pg_locks WHERE relation = 'events'::regclass AND NOT granted"
                )
            )
            grace_s = pod["terminationGracePeriodSeconds"]
            stop = subprocess.Popen(["docker", "stop", "-t", str(grace_s), container])
            eventually(lambda: "draining" in get(port, "/healthz")[1])
            assert rows() == []
        assert stop.wait() == 0
        assert run("docker", "wait", container) == "0"
    finally:
        subprocess.run(["docker", "logs", container])
        run("docker", "rm", "--force", container)
    topic.assert_exactly_once(rows, timeout_s=0)
    assert headrace_nats.backlog(topic.name, f"headrace-events-{store.checkpoint().epoch}") == 0


def test_the_grace_period_outlasts_the_drain(pod):
    flags = dict(word.split("=") for word in pod["containers"][0]["args"][1:])
    assert int(flags["--drain-timeout"].removesuffix("s")) + 5 <= pod["terminationGracePeriodSeconds"]


def test_compose_has_the_launchers_images():
    text = (ROOT / "docker/compose.yaml").read_text()
    for product in (kind._product for kind in (Kafka, Pulsar, Nats, Postgres)):
        assert f"${{{product.variable('IMAGE')}:-{product.image}}}" in text


@pytest.fixture
def stack():
    if run(*COMPOSE, "ps", "--all", "--quiet"):
        pytest.fail("the compose file is in use on this engine, and this test would delete its data")
    try:
        run(*UP)
        yield
    finally:
        subprocess.run([*COMPOSE, "logs", "--tail=40"], cwd=ROOT)
        subprocess.run([*COMPOSE, "kill"], cwd=ROOT)  # Quicker than waiting for Java.
        run(*DOWN)


def test_compose_moves_each_brokers_orders_into_postgres(stack, monkeypatch):
    store = Store("postgresql://headrace:headrace@127.0.0.1/postgres")
    more = {"id": -1, "customer": "from outside", "cents": 1}
    sent = [*runpy.run_path(str(ROOT / "docker/seed.py"))["ORDERS"], more]
    monkeypatch.setenv("HEADRACE_TEST_KAFKA_URL", "kafka://127.0.0.1")
    monkeypatch.setenv("HEADRACE_TEST_NATS_URL", "nats://127.0.0.1")
    monkeypatch.setenv("HEADRACE_TEST_PULSAR_URL", "pulsar://127.0.0.1?admin_url=http://127.0.0.1:8080")
    for kind in (Kafka, Nats, Pulsar):
        with kind(backend="url") as broker:
            broker.produce("orders", [json.dumps(more).encode()])

    tables = ["kafka_orders", "nats_orders", "pulsar_orders"]
    eventually(lambda: all(store.count(table) >= len(sent) for table in tables), 180)
    eventually(lambda: get(9464, "/readyz")[0] == 200)
    assert "running" in run(*STATUS)
    run(*COMPOSE, "stop", "headrace")
    assert run(*COMPOSE, "ps", "--all", "--format={{.ExitCode}}", "headrace") == "0"
    for table in tables:
        audit(sent, store.dicts(f"SELECT id, customer, cents FROM {table}")).check()
