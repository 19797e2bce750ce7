"""Waits for the servers of compose.yaml, and gives each broker that lacks it a topic of 1,000 orders."""

import contextlib
import json

from headrace.testing import Kafka, Nats, Postgres, Pulsar, Server, ServerUnavailable

ORDERS = [{"id": n, "customer": f"customer-{n % 37}", "cents": 100 + 7 * n} for n in range(1000)]


def wait_for(server: Server) -> None:
    """`start` waits half a minute for a given server, which is short for Java on a busy machine."""
    for _ in range(14):
        with contextlib.suppress(ServerUnavailable):
            return server.start()
    return server.start()


if __name__ == "__main__":
    wait_for(Postgres(backend="url"))
    for broker in (Nats(backend="url"), Kafka(backend="url"), Pulsar(backend="url")):
        wait_for(broker)
        with broker:
            if "orders" not in broker.topics():
                broker.create_topic("orders", partitions=4)
                broker.produce("orders", [json.dumps(order).encode() for order in ORDERS])
