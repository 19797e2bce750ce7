"""The topics that a source URL names, where `*` stands for any text."""

import glob
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import ClassVar

from headrace_checkpoint import Checkpoint, ConfigError

from .options import Option

# What the names of the brokers' own topics start with.
_INTERNAL = "__"


def names_in(path: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, path.split(",")))))


def _without_number(partition: str) -> str:
    return partition.rpartition("-")[0]


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicSelection:
    """A connector that takes patterns keeps one as `Source.selection`.

    The core adds each matching topic to the checkpoint, and readers read only those that it has. So a topic's
    id is stored before any of its records is. The core also judges a matching topic that has been deleted:
    a connector only leaves it out.

    `parse` gives the names in a URL's path as the checkpoint keeps them, and `topic_of` a partition's topic.
    """

    option: ClassVar[Option] = Option(
        "max_topics", "Stop if a name with * matches more topics than this.", Option.count, 1000
    )

    names: Sequence[str]
    max_topics: int
    left_out: Collection[str] = ()
    parse: Callable[[str], Sequence[str]] = names_in
    topic_of: Callable[[str], str] = _without_number

    @property
    def named(self) -> list[str]:
        """The topics that are named in full, and so must exist."""
        return [name for name in self.names if "*" not in name]

    @property
    def patterns(self) -> list[str]:
        return [name for name in self.names if "*" in name]

    def matches(self, topic: str) -> bool:
        """Whether it is read because of a pattern alone."""
        if topic in self.left_out or topic in self.names:
            return False
        return any(_matches(pattern, topic) for pattern in self.patterns)

    def among(self, topics: Iterable[str]) -> list[str]:
        """The named topics, and those of these that match. Raises `ConfigError` if they are too many."""
        matching = sorted(filter(self.matches, set(topics))) if self.patterns else []
        if len(matching) > self.max_topics:
            raise ConfigError(
                f"{len(matching):,} topics match {','.join(self.patterns)}, and max_topics is "
                f"{self.max_topics:,}. Narrow the pattern, or raise max_topics."
            )
        return [*self.named, *matching]

    def followed(self, checkpoint: Checkpoint) -> list[str]:
        """The topics to read under this checkpoint. Those that are not named may have been deleted."""
        return self.among(checkpoint.topics)

    def deleted(self, checkpoint: Checkpoint, existing: Collection[str]) -> list[str]:
        return sorted(topic for topic in checkpoint.topics if topic not in existing and self.matches(topic))


def _matches(pattern: str, topic: str) -> bool:
    """A pattern stays within what comes before its last slash, which on Pulsar is a namespace."""
    (place, _, pattern), (its_place, _, name) = pattern.rpartition("/"), topic.rpartition("/")
    if place != its_place or (name.startswith(_INTERNAL) and not pattern.startswith(_INTERNAL)):
        return False
    return fnmatchcase(name, "*".join(map(glob.escape, pattern.split("*"))))
