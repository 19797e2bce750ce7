"""Real brokers and databases for tests, run on loopback and fetched once into a cache."""

from headrace.testing.servers.broker import Broker
from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.kafka import Kafka
from headrace.testing.servers.postgres import Postgres
from headrace.testing.servers.server import Server

__all__ = ["Broker", "Kafka", "Postgres", "Server", "ServerUnavailable"]
