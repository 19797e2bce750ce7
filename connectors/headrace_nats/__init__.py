"""The `nats://` connector, for JetStream, on nats-py."""

from .source import NatsSource

__all__ = ["NatsSource"]
