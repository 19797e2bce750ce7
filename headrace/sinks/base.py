"""What the publisher needs from a sink. Sinks are synchronous, and run on their pipeline's own thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from headrace.contracts import Chunk
from headrace_checkpoint import Checkpoint, DeadLetter


@dataclass(frozen=True, slots=True, kw_only=True)
class Written:
    """What became of a batch's records. `skipped` counts those that rightly gave no row."""

    rows: int
    skipped: int = 0
    dead_letters: Sequence[DeadLetter] = ()


# Writes a prepared batch inside the publish transaction. Its argument raises if another pipeline has
# published some of the batch meanwhile; call it before blaming a record for a refused row.
Write: TypeAlias = Callable[[Callable[[], None]], Written]


class Sink(ABC):
    @abstractmethod
    def check(self) -> None:
        """At start-up: raise `ConfigError` if no record could ever be stored. Changes nothing."""

    @abstractmethod
    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Write:
        """Decode and transform the records, and commit any DDL that they need, outside the transaction.

        The write is called once at most. After a conflict or an outage, what is left is prepared anew.
        """

    def interrupt(self) -> None:
        """From the event loop: the pipeline has given up, so cut short what can be. Does not block."""
        return
