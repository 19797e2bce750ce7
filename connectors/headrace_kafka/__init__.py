"""The `kafka://` connector, on aiokafka."""

from .source import KafkaSource

__all__ = ["KafkaSource"]
