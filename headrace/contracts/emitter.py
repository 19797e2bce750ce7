"""What a connector implements so that handlers can emit to its broker. The outbox is the core's job."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from headrace_checkpoint.metastore.emitted import Emitted

from .urls import Url


class Emitter(ABC):
    """Sends one producer's numbered records to one topic. Register it under `headrace.emitters`.

    The constructor checks the URL and does no I/O. A method raises `Unavailable` when a retry can help. After
    any error the emitter is closed, and a new one is opened.
    """

    # True if the broker drops a repeat of any number. All that is not known to be stored is then sent again.
    drops_repeats: ClassVar[bool] = False

    def __init__(self, url: Url) -> None:
        self.url = url

    @abstractmethod
    async def open(self, producer: str, mark: str) -> int:
        """Take over from earlier emitters of this `producer`. Return its last number in the topic, or 0.

        `mark` is what `mark` returned before the last `send`, or empty. A missing topic is a `ConfigError`.
        """

    @abstractmethod
    async def send(self, records: Sequence[tuple[int, Emitted]]) -> None:
        """Return once the broker has stored them all, in order. Their numbers rise, and may have gaps.

        Raise `Reject` if it will never take one of them, with its `index` if that is certain.
        """

    async def mark(self) -> str:
        """The topic's end, for an emitter whose `open` has to search the topic."""
        return ""

    async def verify(self) -> None:
        """After the first `send`: raise `ConfigError` if the broker would not have dropped a repeat."""
        return

    @abstractmethod
    async def close(self) -> None:
        """Release the connection. Never fails."""
