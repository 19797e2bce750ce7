"""The names of topics and partitions, as the checkpoint keeps them and the client takes them."""

import re
from typing import NamedTuple

from headrace import ConfigError

_DEFAULT_NAMESPACE = "public/default"
_NAME = re.compile(r"(?:([-=:.\w]+/[-=:.\w]+)/)?([^/\s]+)")
_PARTITION = re.compile(r"(.*)-partition-\d+")


class Topic(NamedTuple):
    namespace: str
    local_name: str

    @classmethod
    def parse(cls, text: str, namespace: str = _DEFAULT_NAMESPACE) -> "Topic":
        if not (match := _NAME.fullmatch(text.removeprefix("persistent://"))):
            raise ConfigError(
                f"{text!r} is not a Pulsar topic; write topic or tenant/namespace/topic. Only the topic's "
                "own name can have a *"
            )
        return cls(match[1] or namespace, match[2])

    @property
    def name(self) -> str:
        """The same however the URL spells it."""
        return self.local_name if self.namespace == _DEFAULT_NAMESPACE else "/".join(self)

    def partitions(self, count: int) -> list[str]:
        """A plain topic, which has a count of 0, is its own only partition."""
        return [f"{self.name}-partition-{index}" for index in range(count)] or [self.name]


def topics_in(path: str) -> list[Topic]:
    """A name without a namespace has that of the name before it."""
    topics: list[Topic] = []
    for text in filter(None, map(str.strip, path.split(","))):
        topics.append(Topic.parse(text, topics[-1].namespace if topics else _DEFAULT_NAMESPACE))
        if topic_of(text) != text:
            raise ConfigError(f"{text!r} is one partition; name its topic, {topic_of(text)!r}")
    if not topics:
        raise ConfigError("a pulsar:// URL needs a topic, as in pulsar://localhost:6650/orders")
    return list(dict.fromkeys(topics))


def names_in(path: str) -> list[str]:
    return [topic.name for topic in topics_in(path)]


def topic_of(partition: str) -> str:
    return match[1] if (match := _PARTITION.fullmatch(partition)) else partition
