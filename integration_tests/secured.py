"""What the tests on secured servers share."""

import logging
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import headrace
from headrace.ingest.plugins import source_class
from integration_tests.harness import create_table

WRONG = "n0t-the-s3cret"


async def ingests(feed, url, store, *, executor="tasks", **options):
    create_table(store)
    feed.send(40)
    ingest = headrace.Ingest(url, store.sink(), until_caught_up=True, **options)
    async with headrace.Service([ingest], executor=executor) as service:
        await service.wait()
    feed.audit(store).check()


def source_at(url, **options):
    url = headrace.Url.parse(url)
    return source_class(url.scheme)(url, options)


async def refusal(url, **options):
    """The message of the `ConfigError` that the first question ends in."""
    source = source_at(url, **options)
    try:
        with pytest.raises(headrace.ConfigError) as raised:
            await source.describe()
    finally:
        await source.close()
    assert WRONG not in str(raised.value)
    return str(raised.value)


def log_everything(caplog):
    for name in (None, "headrace", "aiokafka", "nats", "psycopg"):
        caplog.set_level(logging.DEBUG, name)


def is_refused_in_one_line(run, expected):
    """Status 2, where an end that cannot be reached gives 1."""
    assert run.wait() == 2, run.output
    [line] = run.output.splitlines()
    assert WRONG not in line
    return re.match(f"headrace: .*{expected}", line)


def keeps_secrets(command, feed, url, store, secrets, **options):
    """Check, run, kill a pipeline, run a remedy, and look wherever a secret could have been left."""
    create_table(store)
    feed.send(40)
    env = {f"HEADRACE_{name.upper()}": str(value) for name, value in options.items()}
    shown = command("check", url, store.sink(), env=env).succeeds().output
    run = command("run", url, store.sink(), "--pipelines=2", "--log-level=debug", env=env)
    run.until(lambda: store.count() == 40 and len(run.pipelines()) == 2)
    pipelines = run.pipelines()
    shown += subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", *map(str, pipelines)], text=True)
    os.kill(pipelines[0], signal.SIGKILL)
    feed.send(40)
    run.until(lambda: store.count() >= 80)
    shown += run.drain().output
    feed.audit(store).check()

    feed.broker.delete_topic(feed.topic)
    feed.broker.create_topic(feed.topic, partitions=feed.partitions)
    stopped = command("run", url, store.sink(), env=env)
    assert stopped.wait() == 1
    remedy = stopped.output.splitlines()[-1].split(maxsplit=1)[1]
    shown += stopped.output + command(*shlex.split(remedy), "--yes", env=env).succeeds().output
    stored = b"".join(
        path.read_bytes() for path in Path(store.url.removeprefix("sqlite:///")).parent.glob("*.db*")
    )
    assert b"headrace_heartbeats" in stored
    return [secret for secret in secrets if secret in shown or secret.encode() in stored] == []
