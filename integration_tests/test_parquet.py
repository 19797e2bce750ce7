"""Parquet from real brokers, into a folder and into a real S3 server, with every value compared."""

import os
import random
import shlex
import signal
from contextlib import closing

import pyarrow.dataset as ds
import pyarrow.fs
import pytest

from headrace.testing import MemoryBroker, audit
from integration_tests.harness import Feed
from tests.sinks.parquet import test_staging
from tests.sinks.parquet.kills import STEPS
from tests.sinks.parquet.rig import Rig
from tests.support import Store


class Lake:
    def __init__(self, command, url, store, filesystem, folder, staging, *, flags=(), env=None):
        self.url, self.store, self.flags, self.env = url, store, flags, env
        self._command, self._filesystem, self._folder, self._staging = command, filesystem, folder, staging

    def run(self, feed, *flags, env=()):
        return self._command("run", feed.url(), self.url, *self.flags, *flags, env={**self.env, **dict(env)})

    def _files(self, folder):
        selector = pyarrow.fs.FileSelector(folder, recursive=True, allow_not_found=True)
        return sorted(entry.path for entry in self._filesystem.get_file_info(selector) if entry.is_file)

    def dataset(self):
        return ds.dataset(self._folder, filesystem=self._filesystem, partitioning="hive")

    def count(self):
        exists = self._filesystem.get_file_info(self._folder).type == pyarrow.fs.FileType.Directory
        return self.dataset().count_rows() if exists else 0

    def progress(self, runner):
        before = self.count()
        runner.until(lambda: self.count() > before)

    def audit(self, feed):
        # Each file by its own schema, since a file in which `note` is always null has no such column.
        rows = [
            row | ds.get_partition_keys(file.partition_expression)
            for file in self.dataset().get_fragments()
            for row in file.to_table(schema=file.physical_schema).to_pylist()
        ]
        audit(feed.sent, rows).check()

    def finish(self, feed, runner):
        runner.until(lambda: self.count() >= len(feed.sent))
        runner.drain()
        self.audit(feed)
        assert self.store.dead_letters() == []
        assert feed.backlog(self.store) == 0

    def staged(self):
        return [path for path in self._files(self._staging) if "/.writers/" not in path]


@pytest.fixture
def folder(command, tmp_path):
    path = tmp_path / "events"
    store = Store(f"sqlite:///{path}/.headrace/metastore.db")
    local = pyarrow.fs.LocalFileSystem()
    return Lake(command, "parquet:///events", store, local, str(path), f"{path}/.headrace/staged", env={})


@pytest.fixture
def s3(command, seaweedfs, postgres_store):
    bucket = seaweedfs.create_bucket()
    places = (seaweedfs.filesystem(), f"{bucket}/lake/events", f"{bucket}/lake/_headrace/events")
    how = {"flags": ("--metastore", postgres_store.url), "env": seaweedfs.environment}
    return Lake(command, f"s3://{bucket}/lake/events", postgres_store, *places, **how)


@pytest.fixture(params=["folder", "s3"])
def lake(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("lake", ["folder", pytest.param("s3", marks=pytest.mark.long)], indirect=True)
def test_a_kill_at_every_step_under_load(kafka, lake, tmp_path):
    feed = Feed(kafka)
    transform = "tests.sinks.parquet.kills:die_at_steps"
    runner = lake.run(feed, "--commit-interval=300ms", "--partition-by=part", "--transform", transform)
    with feed.live():
        for step in STEPS:
            if step != "copied" or lake.url.startswith("s3"):
                lake.progress(runner)
                (tmp_path / step).touch()
                runner.until(lambda step=step: not (tmp_path / step).exists())
    lake.store.execute("UPDATE headrace_staged_files SET at = at - 10")  # Rather than wait for that.
    runner.until(lambda: lake.count() >= len(feed.sent) and not lake.staged())
    lake.finish(feed, runner)
    assert runner.output.count("replacing it") >= len(STEPS) - 1


def test_a_column_widens_in_every_file(kafka, lake):
    feed = Feed(kafka)
    for price in (b"10", b"10.5"):
        kafka.produce(feed.topic, [b'{"price": %s, "user": {"cc": "NZ"}}' % price] * 10)
        lake.run(feed, "--until-caught-up", "--partition-by=user.cc").succeeds()
    tables = [file.to_table(schema=file.physical_schema) for file in lake.dataset().get_fragments()]
    assert {str(table["price"].type) for table in tables} == {"double"}
    assert sum(price for table in tables for price in table["price"].to_pylist()) == 205
    assert not lake.staged()


@pytest.mark.long
def test_ten_kills_of_runners_and_pipelines(broker, lake):
    feed, chance, flags = Feed(broker), random.Random(7), ("--pipelines=2", "--commit-interval=500ms")
    runner = lake.run(feed, *flags)
    with feed.live():
        for kill in range(10):
            lake.progress(runner)
            if kill % 2:
                os.kill(chance.choice(runner.until(runner.pipelines)), signal.SIGKILL)
                runner.until_logged("replacing it")
            else:
                runner.kill()
                runner = lake.run(feed, *flags)
    lake.finish(feed, runner)


def test_catches_up_from_each_broker_without_waiting_for_the_interval(broker, folder):
    feed = Feed(broker)
    feed.send(5000)
    folder.run(feed, "--until-caught-up", "--commit-interval=1h", "--pipelines=2").succeeds()
    folder.audit(feed)
    assert feed.backlog(folder.store) == 0


def test_nats_is_acknowledged_before_it_stops_delivering(nats, folder):
    feed = Feed(nats)
    feed.send(3000)
    # With such small batches, the durable lets 1,000 messages or so go unacknowledged.
    runner = folder.run(feed, "--commit-interval=1h", "--batch-size=8KiB")
    runner.until(lambda: folder.count() > 2500)
    runner.drain()
    folder.run(feed, "--until-caught-up").succeeds()
    folder.audit(feed)


def test_the_remedy_for_a_loss_works_on_a_folders_own_metastore(kafka, folder, command):
    feed = Feed(kafka, partitions=1)
    feed.send(10)
    folder.run(feed, "--until-caught-up").succeeds()
    feed.send(10)
    kafka.delete_records(feed.topic, 0, 15)
    stopped = folder.run(feed, "--until-caught-up")
    assert stopped.wait() == 1
    command(*shlex.split(stopped.output.strip().splitlines()[-1])[1:], "--yes").succeeds()
    folder.run(feed, "--until-caught-up").succeeds()
    del feed.sent[10:15]
    folder.audit(feed)


def test_the_command_replays_dead_letters(kafka, lake, command):
    feed = Feed(kafka, partitions=1)
    feed.send(10)
    lake.run(feed, "--until-caught-up", "--max-record-bytes=10").succeeds()
    for _ in range(2):
        where = (lake.store.url, "--source", feed.url(), "--sink", lake.url)
        command("dead-letters", "replay", *where, env=lake.env).succeeds()
    lake.audit(feed)
    assert lake.store.dead_letters() == []


@pytest.mark.long
def test_outlasts_a_killed_s3_server(kafka, s3, seaweedfs):
    feed = Feed(kafka)
    runner = s3.run(feed, "--commit-interval=200ms")
    runner.until_logged("events:")
    seaweedfs.kill()
    try:
        feed.send(1000)
        runner.until_logged("cannot use s3://")
    finally:
        seaweedfs.start()
    s3.finish(feed, runner)


@pytest.mark.parametrize("wrong", ["secret", "bucket"])
def test_s3_that_refuses_stops_the_start(kafka, s3, wrong):
    if wrong == "bucket":
        s3.url = "s3://no-such-bucket/events"
    env = {"AWS_SECRET_ACCESS_KEY": "hunter2"} if wrong == "secret" else {}
    runner = s3.run(Feed(kafka), env=env)
    assert runner.wait() == 2, runner.output
    assert {"secret": "Check the credentials", "bucket": "no bucket"}[wrong] in runner.output
    assert "hunter2" not in runner.output


@pytest.fixture
def rig(tmp_path, postgres_store):
    with MemoryBroker() as memory, closing(Rig(tmp_path / "orders", memory, postgres_store.url)) as rig:
        yield rig


test_a_zombie_on_postgres = test_staging.test_a_zombie_whose_file_was_abandoned_stages_it_again
test_a_late_flip_on_postgres = test_staging.test_a_late_flip_to_abandoned_loses
test_an_unknown_outcome_on_postgres = test_staging.test_a_commit_whose_outcome_is_unknown
