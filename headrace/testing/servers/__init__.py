"""Real brokers and databases for tests, in containers, as local processes or at a given URL."""

from headrace.testing.servers.broker import Broker
from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.kafka import Kafka
from headrace.testing.servers.nats import Nats
from headrace.testing.servers.postgres import Postgres
from headrace.testing.servers.pulsar import Pulsar
from headrace.testing.servers.server import Server

__all__ = ["Broker", "Kafka", "Nats", "Postgres", "Pulsar", "Server", "ServerUnavailable"]
