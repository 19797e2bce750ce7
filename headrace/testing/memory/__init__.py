"""A broker inside this process, for the `tasks` executor. It is no evidence for any guarantee."""

from .broker import MemoryBroker
from .source import MemorySource

__all__ = ["MemoryBroker", "MemorySource"]
