"""The `ray` executor on a real cluster of two nodes, with Kafka and PostgreSQL."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from urllib.parse import urlsplit

import pytest

import headrace
from headrace.executors.ray import handle as attendant
from headrace.monitoring.overview import overview
from headrace.runtime import pool as fleet
from headrace.testing.servers.server import free_port
from integration_tests.harness import Feed, is_alive
from tests.scaling.support import RATE
from tests.support import soon
from tests.support.manual import example

from .cluster import CPUS_A_NODE

pytestmark = pytest.mark.ray

CPUS = 2 * CPUS_A_NODE
SCRIPT = """
import importlib.machinery, sys
import headrace
from shop import prices

def handler(batch, tx):
    assert not importlib.machinery.PathFinder.find_spec("shop"), "this node could import it by itself"
    print("billing", len(batch), flush=True)
    for record in batch:
        tx.execute("INSERT INTO events (id) VALUES (%s)", [prices.gross(record.value["id"])])

source, metastore = sys.argv[1:]
sys.argv[0] = "elsewhere"  # Ray gives its workers the script's folder, which on one machine they can read.
ingest = headrace.Ingest(source, handler, name="events", metastore=metastore, until_caught_up=True)
print("stored", headrace.run(ingest, executor="ray")["events"].records)
"""
PRICES = """
import threading
from .taxes import FACTOR

lock = threading.Lock()  # Which would keep this module from being pickled.

def gross(net):
    with lock:
        return FACTOR * net
"""


def on(cluster):
    return "--executor=ray", f"--ray-address={cluster.address}"


def pipelines(store, pid):
    """A runner's by state, as `headrace status` shows them."""
    with store.metastore() as metastore:
        runners = overview(metastore, "events")["runners"] if metastore.ingests() else []
    counts = next((runner["pipelines"] for runner in runners if runner["pid"] == pid), {})
    return {state: count for state, count in counts.items() if count}


def until_more_is_stored(runner, store):
    count = store.count()
    runner.until(lambda: store.count() > count + 100)


def test_grows_over_both_nodes_and_outlives_a_node_and_its_supervisor(cluster, command, kafka, store):
    feed = Feed(kafka, partitions=8)
    arguments = ("run", feed.url(), store.sink(), *on(cluster))
    paced = ("--transform=tests.scaling.support:paced", "--batch-size=8KiB")
    runner = command(*arguments, f"--pipelines=1..{CPUS}", "--scale-window=4s", *paced)
    runner.until(cluster.placed)
    with feed.live(5 * RATE):
        runner.until(lambda: set(cluster.placed().values()) == cluster.nodes())
        runner.until(lambda: pipelines(store, runner.pid).get("reading", 0) > 1)
        assert "growing from 1" in runner.output
        until_more_is_stored(runner, store)

        runner.kill()
        cluster.until_no_actor_is_left()
        runner = command(*arguments, f"--pipelines={CPUS}")
        runner.until(lambda: pipelines(store, runner.pid) == {"reading": CPUS})
        until_more_is_stored(runner, store)

        cluster.lose_node()
        runner.until(lambda: pipelines(store, runner.pid) == {"reading": CPUS_A_NODE, "waiting": CPUS_A_NODE})
        until_more_is_stored(runner, store)
        cluster.restore_node()
        runner.until(lambda: pipelines(store, runner.pid) == {"reading": CPUS})
        until_more_is_stored(runner, store)
    runner.until(lambda: store.count() >= len(feed.sent))
    runner.drain()
    feed.audit(store).check()
    assert feed.backlog(store) == 0
    assert runner.output.count("Ray lost its actor") >= CPUS_A_NODE
    print(f"{len(feed.sent)} records, each stored once")


async def test_an_actor_with_no_node_is_demand_that_outlasts_silence_and_drains_at_once(
    cluster, nats, store, monkeypatch
):
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    def demand():
        requests = get_cluster_status(cluster.address).resource_demands.ray_task_actor_demand
        return [(each.bundle, each.count) for request in requests for each in request.bundles_by_count]

    everything = ray.util.placement_group([{"CPU": CPUS_A_NODE}] * 2)
    await everything.ready()
    monkeypatch.setattr(fleet, "_START_ALLOWANCE_S", 0)
    monkeypatch.setattr(attendant, "_WAITING_AFTER_S", 0)
    job = ray.get_runtime_context().get_job_id()
    ingest = headrace.Ingest(Feed(nats).url(), store.sink(), pipelines=(2, 8), silence_timeout="2s")
    try:
        async with headrace.Service([ingest], executor="ray") as service:
            await soon(lambda: demand() == [({"CPU": 1}, 2)])
            waiting = {actor["ActorID"] for actor in cluster.actors()}
            await soon(
                lambda: (
                    service.status()["events"].elapsed_s > 6
                    and pipelines(store, os.getpid()) == {"waiting": 2}
                )
            )
            assert {actor["ActorID"] for actor in cluster.actors()} == waiting
            assert "awaiting_node" in service.status()["events"].decision
        assert service.status()["events"].state == "stopped"
        await soon(lambda: not cluster.actors() and not demand())
    finally:
        ray.util.remove_placement_group(everything)
    assert ray.is_initialized() and ray.get_runtime_context().get_job_id() == job


def test_a_frozen_actor_is_killed_and_replaced(cluster, command, nats, store):
    feed = Feed(nats)
    runner = command("run", feed.url(), store.sink(), *on(cluster), "--silence-timeout=5s")
    with feed.live(500):
        until_more_is_stored(runner, store)
        [frozen] = cluster.placed()
        os.kill(frozen, signal.SIGSTOP)
        runner.until_logged("had not reported")
        runner.until(lambda: not is_alive(frozen))
    runner.until(lambda: store.count() >= len(feed.sent))
    runner.drain()
    feed.audit(store).check()


def test_the_manuals_command_serves_metrics_and_leaves_no_password_with_ray(cluster, command, kafka, store):
    feed = Feed(kafka)
    feed.send(100)
    [(_, verb, _, _, *flags)] = example("docs/guides/cluster.md:sh:0").commands()
    flags = [flag.replace("head:6379", cluster.address) for flag in flags]
    runner = command(verb, feed.url(), store.sink(), *flags, "--metrics=0", "--log-level=debug")
    url = runner.until(lambda: re.search(r"http://\S+/metrics", runner.output))[0]

    def metrics():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
            return answer.read().decode()

    runner.until(lambda: 'headrace_records_total{ingest="events"} 100.0' in metrics())
    runner.drain()
    feed.audit(store).check()
    assert "SIGTERM" not in runner.output

    from ray._private.state import actors, jobs

    password = urlsplit(store.url).password
    assert "headrace" in [job["Entrypoint"] for job in jobs()]
    assert password not in json.dumps([jobs(), actors()], default=repr)
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert any("driver" in path.name for path in files)
    assert [path for path in files if password.encode() in path.read_bytes()] == []


def test_a_scripts_handler_and_the_modules_beside_it_reach_a_node_without_them(
    cluster, nats, store, tmp_path
):
    feed = Feed(nats)
    feed.send(3)
    (tmp_path / "app/shop").mkdir(parents=True)
    (tmp_path / "app/main.py").write_text(SCRIPT)
    (tmp_path / "app/shop/prices.py").write_text(PRICES)
    (tmp_path / "app/shop/taxes.py").write_text("FACTOR = 10")
    ran = subprocess.run(
        [sys.executable, "app/main.py", feed.url(), store.url],
        cwd=tmp_path,
        env={**os.environ, "RAY_ADDRESS": cluster.address},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "stored 3" in ran.stdout, ran.stderr
    assert store.execute("SELECT id FROM events ORDER BY id") == [(0,), (10,), (20,)]


async def test_a_node_with_another_version_is_refused(cluster, nats, store, monkeypatch):
    monkeypatch.setattr(attendant, "_version", lambda: "0.0.1")
    with pytest.raises(
        headrace.ConfigError, match=r"Ray node \w+ on .* has headrace .*Install headrace 0\.0\.1"
    ):
        await run(headrace.Ingest(Feed(nats).url(), store.sink()))


async def test_a_node_without_headrace_is_refused(cluster, nats, store, monkeypatch):
    import ray

    monkeypatch.setitem(sys.modules, "absent", absent := type(sys)("absent"))
    absent.__file__ = "absent.py"
    exec("class Actor:\n    async def introduce(self): ...", vars(absent))
    monkeypatch.setattr(attendant, "_actor_class", lambda: ray.remote(absent.Actor))
    with pytest.raises(headrace.ConfigError, match=r"No module named 'absent'.*on every node"):
        await run(headrace.Ingest(Feed(nats).url(), store.sink()))


async def test_a_variable_that_only_the_supervisor_has_is_missed_with_the_nodes_name(
    cluster, nats, store, monkeypatch
):
    password = urlsplit(store.url).password
    monkeypatch.setenv("PGPASSWORD", password)
    with pytest.raises(headrace.ConfigError, match=r"no password supplied.*That was on the Ray node"):
        await run(headrace.Ingest(Feed(nats).url(), store.sink().replace(f":{password}@", "@")))


def test_check_joins_the_cluster_and_says_when_it_cannot(cluster, command, nats, store):
    arguments = ("check", Feed(nats).url(), store.sink())
    command(*arguments, "--executor=ray").succeeds()
    stranger = command(*arguments, *on(cluster), env={"RAY_AUTH_TOKEN": "another"})
    assert stranger.wait() == 2 and "refused this machine's token" in stranger.output
    astray = command(*arguments, "--executor=ray", f"--ray-address=127.0.0.1:{free_port()}")
    assert astray.wait() == 1 and "cannot reach Ray at" in astray.output
    portless = command(*arguments, "--executor=ray", "--ray-address=local")
    assert portless.wait() == 2 and "must be HOST:PORT" in portless.output
    outside = command(*arguments, "--executor=ray", f"--ray-address=ray://{cluster.address}")
    assert outside.wait() == 2 and "Run Headrace on a node" in outside.output


async def run(ingest):
    async with headrace.Service([ingest], executor="ray") as service:
        await service.wait()
