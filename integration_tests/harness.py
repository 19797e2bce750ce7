"""What the tests on real servers share: the command as a process, a live producer, and the audit."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import headrace
from chaos.ledger import record as record
from headrace.testing import audit
from tests.support import Store, eventually, process_state
from tests.support.proxy import Proxy

ROOT = Path(__file__).parent.parent

# A shell has its background jobs ignore SIGINT, and the commands that tests start would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def create_table(store, name="events"):
    """A table for `record` with no unique key, so that a duplicate shows, and that keeps arrival order."""
    arrival = "INTEGER PRIMARY KEY" if store.dialect == "sqlite" else "BIGSERIAL"
    store.execute(
        f"CREATE TABLE {name} "
        f"(arrival {arrival}, id BIGINT, part BIGINT, big BIGINT, ratio DOUBLE PRECISION, note TEXT)"
    )


@contextlib.contextmanager
def proxied(store, server):
    """A proxy before a database's server, and the same database as seen through it."""
    with Proxy(server.address) as proxy:
        yield proxy, Store(store.url.replace(server.address, proxy.address))


class Feed:
    """Sends numbered records to a topic, and remembers them for the audit."""

    def __init__(self, broker, *, partitions=4, first_id=0, **topic_settings):
        self.broker = broker
        self.topic = broker.create_topic(partitions=partitions, **topic_settings)
        self.partitions = max(partitions, 1)
        self.sent = []
        self._ids = itertools.count(first_id)

    def url(self, **query):
        return self.broker.url(self.topic, **query)

    def send(self, count, *, partition=None, **how):
        parts = itertools.cycle(range(self.partitions) if partition is None else [partition])
        records = [record(next(self._ids), next(parts)) for _ in range(count)]
        self.broker.produce(self.topic, [json.dumps(r).encode() for r in records], partition=partition, **how)
        self.sent += records
        return records

    @contextlib.contextmanager
    def live(self, per_s=2000, *, most=2_000_000):
        """Keep sending from another thread."""
        stop, errors = threading.Event(), []

        def keep_sending():
            try:
                while not stop.wait(0.05) and len(self.sent) < most:
                    self.send(max(per_s // 20, self.partitions))
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=keep_sending)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
        if errors:
            raise errors[0]

    def subscription(self, store):
        return f"headrace-events-{store.checkpoint().epoch}"

    def backlog(self, store):
        return self.broker.backlog(self.topic, self.subscription(store))

    def audit(self, store):
        stored = store.dicts("SELECT id, part, big, ratio, note FROM events ORDER BY arrival")
        ordered = self.broker.scheme != "nats"
        return audit(self.sent, stored, partition=(lambda sent: sent["part"]) if ordered else None)


class Command:
    """`headrace` in a process of its own."""

    def __init__(self, folder, *arguments, env=None):
        self._log = Path(folder) / f"headrace-{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "headrace", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
            )
        self.pid = self.process.pid

    @property
    def output(self):
        return self._log.read_text()

    def pipelines(self):
        """The ids of its live child processes, oldest first."""
        listed = subprocess.run(["ps", "-A", "-o", "ppid=,pid=,stat="], capture_output=True, text=True).stdout
        rows = map(str.split, listed.splitlines())
        return [int(pid) for parent, pid, state in rows if int(parent) == self.pid and state[0] != "Z"]

    def signal_all(self, number):
        for pid in (self.pid, *self.pipelines()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def wait(self, timeout_s=90):
        return self.process.wait(timeout_s)

    def succeeds(self, timeout_s=90):
        assert self.wait(timeout_s) == 0, self.output
        return self

    def drain(self):
        self.process.terminate()
        return self.succeeds()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def until(self, condition, timeout_s=90):
        """Wait for something that needs this command to keep running."""

        def check():
            assert self.process.poll() is None, self.output
            return condition()

        return eventually(check, timeout_s)

    def until_logged(self, text):
        self.until(lambda: text in self.output)


def is_alive(pid):
    return process_state(pid) not in ("", "Z")


def data_of(server):
    """The folder that a local server keeps its data in."""
    return server._backend.directory / "data"


def running(url, store, **options):
    return headrace.Service([headrace.Ingest(url, store.sink(), **options)])


def losses_in(store):
    """What `on_loss=skip` has recorded: for each partition, where it was and where it went."""
    with store.metastore() as metastore:
        return [
            (partition, tuple(move["from"]), tuple(move["to"]))
            for detail in metastore.history.details("loss", "events")
            for partition, move in detail["partitions"].items()
        ]
