"""A topic on each broker, with servers of its own that Headrace can reach only through proxies."""

from chaos.brokers.base import Cluster, Topic

__all__ = ["Cluster", "Topic"]
