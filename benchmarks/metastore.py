"""Publishes a second on one PostgreSQL metastore, with 1, 8 and 64 writers. Linux only; under a minute.

A writer is a process with a pipeline's own publisher and table sink, and no broker. Its batches are of one
record, so that what is measured is the transaction and the checkpoint, and not the rows.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import NamedTuple

import psycopg

from headrace import Chunk
from headrace.ingest import Plan
from headrace.pipeline.publisher import Publisher
from headrace.testing import MemoryBroker
from headrace.testing.servers import Postgres

WRITERS = (1, 8, 64)
_TIMEOUT_S = 120


class Effort(NamedTuple):
    """Of one writer: how long each publish took, and its processor time for all of them."""

    took_s: list[float]
    cpu_s: float


def write(
    plan: Plan, index: int, writers: int, seconds: float, gate: Barrier, efforts: "Queue[Effort]"
) -> None:
    metastore, ordered = plan.metastore(f"writer-{index}"), plan.source().ordered
    publisher = Publisher(plan.name, metastore, plan.open_writer(metastore), ordered=ordered)
    # A partition of its own, or its share of the one stream's sequence numbers.
    partition = f"events-{index}" if ordered else "events"
    numbers = itertools.count(index + 1, writers)

    def publish() -> float:
        started, number = time.perf_counter(), next(numbers)
        payload = b'{"id": %d}' % number
        chunk = Chunk(topic="events", partition=partition, positions=[(number,)], payloads=[payload])
        publisher.publish([chunk])
        return time.perf_counter() - started

    publisher.restart()
    publish()  # Which also looks at the table.
    gate.wait()  # All are ready.
    gate.wait()  # The server's clocks have been read.
    took_s, cpu_s, until = [], time.process_time(), time.monotonic() + seconds
    while time.monotonic() < until:
        took_s.append(publish())
    efforts.put(Effort(took_s, time.process_time() - cpu_s))
    gate.wait()  # Or its backend would end before its clock is read again.


def server_cpu_s(watcher: psycopg.Connection[tuple[int]]) -> dict[int, float]:
    """By process, those that write the log and the checkpoints included."""
    used = {}
    for (pid,) in watcher.execute("SELECT pid FROM pg_stat_activity").fetchall():
        with suppress(OSError):
            user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
            used[pid] = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return used


def measure(url: str, source: str, writers: int, seconds: float) -> Sequence[str]:
    plan = Plan(source, f"{url}?table=events", {})
    with closing(plan.metastore("setup")) as metastore:
        metastore.install()
        metastore.create(plan.name, identity={}, topics={"events": ""}, positions={})
        with metastore.database.transaction():
            metastore.database.run("CREATE TABLE events (id BIGINT)")
    # Forked, since starting 64 interpreters would take longer than the measurement.
    context = multiprocessing.get_context("fork")
    gate, efforts = context.Barrier(writers + 1, timeout=_TIMEOUT_S), context.Queue()
    processes = [
        context.Process(target=write, args=(plan, index, writers, seconds, gate, efforts), daemon=True)
        for index in range(writers)
    ]
    for process in processes:
        process.start()
    with psycopg.connect(url, autocommit=True) as watcher:
        gate.wait()
        before = server_cpu_s(watcher)
        gate.wait()
        started = time.monotonic()
        done = [efforts.get(timeout=seconds + _TIMEOUT_S) for _ in processes]
        wall_s = time.monotonic() - started
        server_s = sum(used - before.get(pid, 0) for pid, used in server_cpu_s(watcher).items())
        gate.wait()
        [(stored,)] = watcher.execute("SELECT count(*) FROM events")
    for process in processes:
        process.join()

    took_s = [each for effort in done for each in effort.took_s]
    if stored != len(took_s) + writers:
        raise RuntimeError(f"{len(took_s) + writers} publishes stored {stored} rows")
    writers_s = sum(effort.cpu_s for effort in done)
    return (
        f"{len(took_s) / wall_s:,.0f}",
        f"{1000 * statistics.median(took_s):.1f}",
        f"{1000 * server_s / len(took_s):.2f}",
        f"{1000 * writers_s / len(took_s):.2f}",
        f"{(server_s + writers_s) / wall_s:.1f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each row of the table")
    seconds = parser.parse_args().seconds
    print(
        "| checkpoint | writers | publishes/s | median ms | server CPU ms | writer CPU ms | cores busy |\n"
        "|---|--:|--:|--:|--:|--:|--:|"
    )
    with Postgres(backend="process") as server:
        for kind, shared in (("a partition each", False), ("one shared stream", True)):
            with MemoryBroker(shared=shared) as broker:
                for writers in WRITERS:
                    figures = measure(server.create_database(), broker.url("events"), writers, seconds)
                    print(f"| {kind} | {writers} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
