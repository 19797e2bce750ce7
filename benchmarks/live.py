"""Headrace under a light load and under none, into PostgreSQL: latency, idle cost and restarts."""

import itertools
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.contenders import HEADRACE, Job
from benchmarks.results import Idle, Latency, Restart
from benchmarks.running import Failed, Running
from benchmarks.stage import PARTITIONS, Stage
from benchmarks.workload import Workload

PER_S = 1000
_POLL_S = 0.005
_TIMEOUT_S = 90
_SETTLE_S = 3


class Feed:
    """Sends the job's records, at `PER_S` while it is `flowing`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._payloads = job.workload.payloads()
        self._first, self._started = 0, 0.0
        self.sent = 0

    def send(self, count: int) -> None:
        # So many that they spread evenly, since each call starts again at the first partition.
        payloads = list(itertools.islice(self._payloads, count - count % PARTITIONS))
        self.sent += len(payloads)
        if payloads:
            self._job.broker.produce(self._job.topic, payloads)

    def due_at(self, seq: int) -> float:
        """By the schedule, so that a slow broker cannot hide a delay by holding up the sender."""
        return self._started + (seq - self._first) / PER_S

    @contextmanager
    def flowing(self) -> Iterator[None]:
        def keep_sending() -> None:
            while not stop.wait(_POLL_S):
                self.send(int((time.monotonic() - self.due_at(self.sent)) * PER_S))

        stop = threading.Event()
        self._first, self._started = self.sent, time.monotonic()
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(keep_sending)
            try:
                yield
            finally:
                stop.set()
                sending.result()


def latency(stage: Stage, scheme: str, duration_s: float) -> Latency:
    """From the moment a record is due to be sent until a query has returned its row."""
    most = int(duration_s * PER_S) + PARTITIONS
    with _ingest(stage, scheme, most) as (job, feed), HEADRACE.start(job, for_ever=True) as running:
        _await_all(running, job, feed)
        seen: dict[int, float] = {}
        oldest, end = feed.sent, most - most % PARTITIONS
        with feed.flowing():
            while oldest < end:
                _pause(running, feed.due_at(oldest))
                rows = job.target.query(f"SELECT seq FROM {job.name} WHERE seq >= {oldest}")
                now = time.monotonic()
                for (seq,) in rows:
                    seen.setdefault(seq, now - feed.due_at(seq))
                while oldest in seen:
                    oldest += 1
    cuts = statistics.quantiles(seen.values(), n=100, method="inclusive")
    return Latency(
        broker=scheme, records=len(seen), p50_s=cuts[49], p99_s=cuts[98], worst_s=max(seen.values())
    )


def idle(stage: Stage, scheme: str, duration_s: float) -> Idle:
    """What the supervisor and one pipeline cost once they have caught up."""
    with _ingest(stage, scheme, PARTITIONS) as (job, feed), HEADRACE.start(job, for_ever=True) as running:
        _await_all(running, job, feed)
        with _writes_logged(job):
            time.sleep(_SETTLE_S)
            job.target.query("DELETE FROM writes")
            before = running.sample()
            time.sleep(duration_s)
            after = running.sample()
            writes = dict(job.target.query("SELECT written, count(*) FROM writes GROUP BY written"))
            if not (heartbeats := writes.pop("headrace_heartbeats", 0)) or running.ended():
                raise running.failure("wrote no heartbeat while idle")
            running.kill()
    return Idle(
        broker=scheme,
        wall_s=after.wall_s - before.wall_s,
        cpu_s=after.cpu_s - before.cpu_s,
        heartbeats=heartbeats,
        other_writes=sum(writes.values()),
    )


def restart(stage: Stage, scheme: str, runs: int) -> Restart:
    """From a kill -9 until the row of a record that was sent after it. The restart is immediate."""
    result = Restart(broker=scheme, everything_s=[], pipeline_s=[])

    def recovery_s(running: Running, killed_at: float) -> float:
        query = f"SELECT max(seq) >= {feed.sent} FROM {job.name}"
        while not job.target.query(query)[0][0]:
            _pause(running, killed_at)
        took_s = time.monotonic() - killed_at
        _await_all(running, job, feed)
        return took_s

    with _ingest(stage, scheme, 2 * runs * _TIMEOUT_S * PER_S) as (job, feed), feed.flowing():
        killed_at = None
        for run in range(runs + 1):
            with HEADRACE.start(job, for_ever=True) as running:
                if killed_at is None:
                    _await_all(running, job, feed)
                else:
                    result.everything_s.append(recovery_s(running, killed_at))
                if run == runs:
                    break
                killed_at = time.monotonic()
                running.kill_children()
                result.pipeline_s.append(recovery_s(running, killed_at))
                killed_at = time.monotonic()
    return result


@contextmanager
def _ingest(stage: Stage, scheme: str, most: int) -> Iterator[tuple[Job, Feed]]:
    """A new topic with its first few records in it. The table is audited afterwards."""
    topic = stage.broker(scheme).create_topic(partitions=PARTITIONS)
    with stage.job(HEADRACE, scheme, topic, Workload(most), "postgres") as job:
        job.target.query(f"CREATE INDEX ON {job.name} (seq)")  # So that watching it costs little.
        (feed := Feed(job)).send(PARTITIONS)
        yield job, feed
        audit = job.target.audit(job.name, job.workload)
        # Those that were never sent, or not by the last wait, are not lost.
        if not audit._replace(lost=0).passed:
            raise Failed(f"Headrace failed the audit, from {scheme} under a light load: {audit}")


def _await_all(running: Running, job: Job, feed: Feed) -> None:
    """Wait for the rows of all that has been sent until now."""
    sent, since = feed.sent, time.monotonic()
    while job.target.query(f"SELECT count(DISTINCT seq) FROM {job.name} WHERE seq < {sent}")[0][0] < sent:
        _pause(running, since, 0.1)


def _pause(running: Running, waiting_since: float, for_s: float = _POLL_S) -> None:
    if running.ended() or time.monotonic() > waiting_since + _TIMEOUT_S:
        raise running.failure(f"ended, or did not store a record within {_TIMEOUT_S} s")
    time.sleep(for_s)


@contextmanager
def _writes_logged(job: Job) -> Iterator[None]:
    """Log each row that is written to the metastore, in `writes`. PostgreSQL's own counters lag."""
    query = job.target.query
    query("CREATE TABLE writes (written text)")
    query(
        """CREATE FUNCTION log_write() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO writes VALUES (TG_TABLE_NAME); RETURN NULL; END'"""
    )
    try:
        for (table,) in query("SELECT tablename FROM pg_tables WHERE starts_with(tablename, 'headrace_')"):
            events = "AFTER INSERT OR UPDATE OR DELETE"
            query(f"CREATE TRIGGER logged {events} ON {table} FOR EACH ROW EXECUTE FUNCTION log_write()")
        yield
    finally:
        query("DROP FUNCTION log_write CASCADE")
        query("DROP TABLE writes")
