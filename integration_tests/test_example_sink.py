"""The example sink, with the command, under kills on a real broker."""

import json
import signal

import pytest

from headrace.testing import audit
from integration_tests.harness import Feed


@pytest.mark.long
def test_it_outlasts_kills(kafka, command, postgres_store, tmp_path):
    def rows():
        files = sorted(tmp_path.glob("events/*.ndjson"))
        return [json.loads(line) for path in files for line in path.read_bytes().splitlines()]

    feed = Feed(kafka)
    run = "run", feed.url(), "ndjson:///events", "--metastore", postgres_store.url, "--commit-interval=50ms"
    with feed.live():
        for _ in range(3):
            runner, before = command(*run, "--pipelines=2"), len(rows())
            runner.until(lambda before=before: len(rows()) > before + 500)
            runner.signal_all(signal.SIGKILL)
    command(*run, "--until-caught-up").succeeds()
    audit(feed.sent, rows(), partition=lambda record: record["part"]).check()
