"""The `pulsar://` connector, on pulsar-client."""

from .source import PulsarSource

__all__ = ["PulsarSource"]
