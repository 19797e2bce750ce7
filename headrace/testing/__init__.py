"""Real servers, an in-memory broker and an audit, for testing Headrace and what is built on it."""

from .audit import Audit, audit
from .conformance import ConnectorConformance
from .handlers import Handled, run_handler
from .memory import MemoryBroker
from .servers import Broker, Kafka, Nats, Postgres, Pulsar, Server, ServerUnavailable
from .sink_conformance import Destination, SinkConformance
from .topic import Topic

__all__ = [
    "Audit",
    "Broker",
    "ConnectorConformance",
    "Destination",
    "Handled",
    "Kafka",
    "MemoryBroker",
    "Nats",
    "Postgres",
    "Pulsar",
    "Server",
    "ServerUnavailable",
    "SinkConformance",
    "Topic",
    "audit",
    "run_handler",
]
