"""`headrace run` with several ingests: failures, reloads, metrics, health and logs."""

import asyncio
import json
import logging
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import headrace
from headrace.cli.main import COMMANDS
from headrace.testing.memory import MemorySource
from tests.cli.support import Endpoints, append, run_promtool, section
from tests.support import ids, soon

ROOT = Path(__file__).parents[2]


def reload(run, awaited):
    seen = run.output.count(awaited)
    run.process.send_signal(signal.SIGHUP)
    run.until(lambda: run.output.count(awaited) > seen)


def test_a_failing_ingest_stops_no_other_and_shows_in_health_and_the_exit_status(command, config, store):
    append("good", 1)
    append("later", 1)
    path = config(section("good") + section("never") + section("later", transform="builtins:float"))
    run = command("run", "--config", path, "--metrics=0")
    endpoints = Endpoints(run)
    run.until(lambda: endpoints.states() == {"good": "running", "never": "failed", "later": "failed"})
    assert [endpoints.get(each)[0] for each in ("/healthz", "/readyz")] == [503, 503]
    assert endpoints.metric("ingest_state", ingest="never", state="failed") == 1
    append("good", 2)
    run.until(lambda: store.count("good") == 2)
    assert "never failed: there is no folder" in run.output
    run.process.terminate()
    assert run.wait() == 1
    assert "headrace: 2 of 3 ingests failed.\n  never: there is no folder" in run.output


def test_sighup_removes_adds_rolls_over_and_starts_a_failed_one_again(command, config, store):
    for name in ("kept", "changed", "removed", "added"):
        append(name, 1)
    fixed = section("kept") + section("failed")
    run = command("run", "--config", config(fixed + section("changed") + section("removed")), "--metrics=0")
    endpoints = Endpoints(run)
    run.until(lambda: store.count("changed") == store.count("removed") == 1 and "failed failed" in run.output)

    append("failed", 1)
    config("log_level = 'debug'\n" + fixed + section("changed", metadata_columns="topic") + section("added"))
    reload(run, "changed: its new settings run")
    run.until(lambda: endpoints.metric("drains_total", ingest="changed", outcome="settled") == 1)
    run.until(lambda: endpoints.get("/readyz")[0] == 200)
    run.until(lambda: not store.execute("SELECT 1 FROM headrace_heartbeats WHERE ingest = 'removed'"))
    for name in ("removed", "changed", "added", "failed"):
        append(name, 2)
    run.until(lambda: endpoints.metric("records_total", ingest="changed") == 2)
    run.until(lambda: store.count("added") == store.count("failed") == 2)
    assert endpoints.metric("drains_total", ingest="kept", outcome="settled") == 0
    assert "log_level stays as it is until the next start" in run.drain().output
    assert store.execute("SELECT id, _topic FROM changed") == [(1, None), (2, "changed")]
    assert ids(store, "removed") == [1]


def test_a_broken_file_or_settings_that_cannot_start_change_nothing(command, config, store):
    append("a", 1)
    run = command("run", "--config", config(section("a")), "--metrics=0")
    endpoints = Endpoints(run)
    run.until(lambda: store.count("a") == 1 and endpoints.states() == {"a": "running"})
    refusals = {
        "[ingests.a": "nothing was reloaded",
        "": "nothing was reloaded",
        section("b") + section("c", pipelines="many"): "nothing was reloaded",
        section("a", source="ndjson:///typo/a"): "a: keeps its old settings",
        section("a", table="other"): "a: keeps its old settings",
    }
    for number, (text, message) in enumerate(refusals.items(), 2):
        config(text)
        reload(run, message)
        append("a", number)
        run.until(lambda rows=number: store.count("a") == rows)
        assert (endpoints.states(), endpoints.metric("last_reload_successful")) == ({"a": "running"}, 0)
    config(section("a"))
    reload(run, "reloading")
    assert endpoints.metric("last_reload_successful") == 1
    assert endpoints.metric("drains_total", ingest="a", outcome="settled") == 0
    run.drain()


def wanted(*arguments, **options):
    return [headrace.Ingest(*arguments, **options)]


async def test_rollovers_in_quick_succession_under_load_store_each_record_once(memory, source, store):
    tasks = asyncio.all_tasks()
    async with headrace.Service(wanted(source, store.url), independent=True) as service:
        for turn in range(1, 13):
            memory.produce("events", [b'{"id": %d}' % (10 + 500 * (turn - 1) + n) for n in range(500)])
            service.reload(wanted(source, store.url, batch_size=1000 + turn) if turn % 5 else [])
            if turn % 3 == 0:
                await soon(lambda rows=10 + 500 * turn: store.count() >= rows)
    assert ids(store, "events") == list(range(6010))
    assert asyncio.all_tasks() == tasks


async def test_the_old_settings_stay_if_the_new_connect_but_open_no_reader(
    memory, source, store, monkeypatch
):
    opening = MemorySource.open

    def refusing(self, context):
        if context.consumer.startswith("refused"):
            raise headrace.ConfigError("not allowed to read")
        return opening(self, context)

    monkeypatch.setattr(MemorySource, "open", refusing)
    async with headrace.Service(wanted(source, store.url), independent=True) as service:
        await soon(lambda: store.count() == 10)
        service.reload(wanted(source, store.url, consumer_name="refused"))
        while b"headrace_last_reload_successful 0" not in service.metrics():
            await asyncio.sleep(0.02)
        memory.produce("events", [b'{"id": 10}'])
        await soon(lambda: store.count() == 11)


@pytest.mark.parametrize("change", ["removed", "rolled over"])
async def test_shutdown_waits_for_an_earlier_drain_and_reports_its_failure(source, store, change):
    entered, gate = threading.Event(), threading.Event()

    def stuck(record):
        entered.set()
        gate.wait(60)

    def is_draining():
        return service._metrics()["events"].pipelines["draining"]

    service = headrace.Service(
        wanted(source, store.url, transform=stuck, drain_timeout="2s"), independent=True
    )
    try:
        with pytest.raises(headrace.DrainFailed, match="did not drain within 2 s"):
            async with service:
                await soon(entered.is_set)
                service.reload([] if change == "removed" else wanted(source, store.url))
                while change != "removed" and not is_draining():
                    await asyncio.sleep(0.02)
    finally:
        gate.set()


async def test_an_outage_is_not_ready_but_not_failed(memory, source, store):
    async def until_ready(is_ready):
        async with asyncio.timeout(60):
            while service.health().is_ready != is_ready:
                await asyncio.sleep(0.02)

    async with headrace.Service(wanted(source, store.url), independent=True) as service:
        await until_ready(True)
        memory.kill()
        await until_ready(False)
        assert service.status()["events"].state == "running"
        memory.start()
        await until_ready(True)


def test_metrics_sum_over_processes_and_pass_promtool(command, store):
    append("events", *range(100), "junk")
    name = 'a "b" \\ \u00e9'
    arguments = ["--name", name, "--executor=processes", "--pipelines=2", "--metrics=0"]
    run = command("run", "ndjson:///events", store.url, *arguments)
    endpoints = Endpoints(run)
    run.until(lambda: endpoints.metric("pipelines", ingest=name, state="reading") == 2)
    run.until(lambda: endpoints.metric("records_total", ingest=name) == 101)
    assert [endpoints.metric(f"{each}_total", ingest=name) for each in ("rows", "dead_letters")] == [100, 1]
    assert endpoints.metric("publish_duration_seconds_count", ingest=name) >= 1
    assert endpoints.metric("holds_total", ingest=name, reason="fixed") >= 1
    text = endpoints.get("/metrics")[1]
    run_promtool("check", "metrics", text=text)

    served = set(re.findall(r"# TYPE (\w+)", text))
    assert served <= set(re.findall(r"headrace_\w+", (ROOT / "docs/reference/metrics.md").read_text()))
    assert set(re.findall(r"headrace_\w+", (ROOT / "examples/alerts.yml").read_text())) <= served

    idle = [socket.create_connection(("127.0.0.1", endpoints.port)) for _ in range(80)]
    idle[-1].sendall(b"\xff" * 20_000)
    answers = [("/healthz?x=1", "GET"), ("/readyz", "HEAD"), ("/", "GET"), ("/metrics", "POST")]
    assert [endpoints.get(*each)[0] for each in answers] == [200, 200, 404, 405]
    assert "Traceback" not in run.drain().output
    for each in idle:
        each.close()


def test_the_alert_rules_pass_promtool():
    assert "SUCCESS" in run_promtool("check", "rules", str(ROOT / "examples/alerts.yml"))


def test_metrics_that_cannot_be_served_start_nothing(cli, memory, source, store, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Address already in use" in cli("run", source, store.url, f"--metrics={port}", status=2).err
    assert "expected a port" in cli("run", source, store.url, "--metrics=99999", status=2).err
    monkeypatch.delitem(sys.modules, "headrace.monitoring.endpoints")
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert "pip install 'headrace[metrics]'" in cli("run", source, store.url, "--metrics=0", status=2).err
    assert memory.groups == {}


@pytest.mark.parametrize("executor", ["tasks", "processes"])
def test_every_line_of_a_json_log_is_an_object_even_the_last(command, store, executor):
    append("events", '"a payload"')
    Path("noisy.py").write_text(
        "import logging\n"
        "def fail(record):\n"
        "    logging.getLogger('shop').warning('two\\nlines')\n"
        "    raise KeyError('gone')\n"
    )
    arguments = ["--log-format=json", "--log-level=debug", "--transform=noisy:fail", "--executor", executor]
    run = command("run", "ndjson:///events", store.url, *arguments)
    assert run.wait() == 1
    lines = [json.loads(line) for line in run.output.splitlines()]
    assert ("warning", "shop", "two\nlines") in [(x["level"], x["logger"], x["message"]) for x in lines]
    assert list(lines[-1]) == ["at", "level", "logger", "message", "traceback"]
    assert "noisy.py" in lines[-1]["traceback"]
    assert "a payload" not in run.output


async def test_the_library_installs_no_signal_handler_and_configures_no_logging(source, store):
    def state():
        loggers = [logging.root, logging.getLogger("headrace")]
        return [(each.level, [*each.handlers]) for each in loggers], [*map(signal.getsignal, signal.Signals)]

    before = state()
    async with headrace.Service([headrace.Ingest(source, store.url)]):
        await soon(lambda: store.count() == 10)
        assert state() == before


def imported_by(program):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    done = subprocess.run(
        [sys.executable, "-c", listing + program], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split()), done.stdout


def test_help_imports_nothing_heavy():
    modules, text = imported_by("from headrace.cli import main; main(['--help'])")
    assert all(name in text for name in COMMANDS)
    assert not modules & {"asyncio", "ssl", "sqlite3", "msgspec", "importlib.metadata", "headrace.pipeline"}

    modules, _ = imported_by(
        "from contextlib import suppress\nfrom headrace.cli.main import COMMANDS, main\n"
        "for name in COMMANDS:\n    with suppress(SystemExit): main([name, '--help'])"
    )
    optional = (
        "aiokafka pulsar nats psycopg pyarrow fastavro google.protobuf matplotlib prometheus_client ray"
    )
    assert not modules & {*optional.split(), "cloudpickle"}
