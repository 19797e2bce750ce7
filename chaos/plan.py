"""The routes, and which of them to run next so that the runs so far add up to the target."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from chaos.results import Result

# Each route's share of the target. Those that cost less processor time for a fault get more.
ROUTES = {
    "pulsar-sqlite": 5,
    "nats-postgresql": 4,
    "kafka-postgresql": 3,
    "nats-sqlite": 3,
    "kafka-postgresql+debezium": 1.5,
    "nats-postgresql+orm": 1,
    "kafka-postgresql+outbox": 1,
    "nats-sqlite+keyed": 1.5,
    "nats-postgresql+routed": 1.5,
    "nats-delta-s3": 1,
    "nats-iceberg-s3": 1,
    "pulsar3-postgresql": 0.5,
    "nats-parquet": 1.5,
    "nats-delta": 1,
    "nats-iceberg": 1,
    "kafka-postgresql+keyed": 1,
    "kafka-sqlite+routed": 1,
    "kafka-sqlite+debezium": 1,
    "kafka-sqlite+orm": 0.5,
    "nats-sqlite+outbox": 1,
    "pulsar-postgresql+outbox": 0.5,
    "pulsar-postgresql": 1,
    "pulsar-parquet": 0.5,
    "kafka-sqlite": 1,
    "kafka-parquet": 1,
    "kafka-delta": 0.5,
    "kafka-iceberg": 0.5,
    "kafka3-postgresql": 1,
    "nats3-sqlite": 1,
}


class Need(NamedTuple):
    route: str
    faults: int
    records: int


def neediest(
    routes: Sequence[str], busy: Collection[str], results: Sequence[Result], *, faults: int, records: int
) -> Need | None:
    """Of the routes that are not `busy`, the one that has had the least of its share of the faults."""
    total, needs = sum(ROUTES[route] for route in routes), []
    for route in routes:
        share, own = ROUTES[route] / total, [result for result in results if result.route == route]
        had = sum(result.faults for result in own)
        need = Need(route, round(faults * share) - had, round(records * share) - sum(r.records for r in own))
        if route not in busy and max(need.faults, need.records) > 0:
            needs.append((had / share, need))
    return min(needs, key=lambda each: each[0])[1] if needs else None


def next_seed(route: str, results: Sequence[Result]) -> int:
    return 1 + max((result.seed for result in results if result.route == route), default=0)
