"""What the publisher needs from a sink. Sinks are synchronous, and run on their pipeline's own thread."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from headrace.contracts import Chunk
from headrace.formats.schema import Schema
from headrace_checkpoint import Checkpoint, ConfigError, DeadLetter, Writer


@dataclass(frozen=True, slots=True, kw_only=True)
class Written:
    """What became of a batch's records. `skipped` counts those that rightly gave no row.

    `tombstones` counts the records that say that a key is deleted; those that gave no row are skipped too.
    `trimmed` counts the held records that were left out because another pipeline had published them.
    """

    rows: int
    skipped: int = 0
    tombstones: int = 0
    trimmed: int = 0
    dead_letters: Sequence[DeadLetter] = ()


# Writes a prepared batch inside the publish transaction. Its argument raises if another pipeline has
# published some of the batch meanwhile; call it before blaming a record for a refused row.
Write: TypeAlias = Callable[[Callable[[], None]], Written]


class Preview(NamedTuple):
    """What publishing some records would do: the schema before and after, and their dead letters."""

    before: Schema
    after: Schema
    dead_letters: Sequence[DeadLetter]


def refuse_placeholder(name: str, kind: str) -> None:
    if placeholder := re.search(r"\{\w*\}", name):
        raise ConfigError(
            f"nothing fills in {placeholder[0]} in the name of a {kind}. Write the name out, with one ingest "
            f"for each {kind}."
        )


class Spoiled(Exception):
    """What the pipeline holds can no longer be published as it is, and must be read again."""


class Surprised(Exception):
    """A streamed write met what only a prepared one can deal with. Roll back, and prepare the batch."""


class Sink(ABC):
    # For how long it may hold records, to publish many batches as one. At 0, `hold` is never called.
    hold_s: float = 0

    @abstractmethod
    def check(self) -> None:
        """At start-up: raise `ConfigError` if no record could ever be stored. Changes nothing."""

    def writers(self, known: Sequence[Writer]) -> Sequence[Writer]:
        """The ingests that store into this very table or folder, however they spell it. Changes nothing.

        They are among `known`, which are this metastore's, or else the destination itself remembers them.
        """
        return ()

    def follows(self, own: Writer, known: Sequence[Writer]) -> bool:
        """Whether this is the destination of an ingest that knew it by another name. Changes nothing."""
        return any(writer.id == own.id for writer in self.writers(known))

    def attach(self, writer: Writer) -> None:
        """At each start, once the checkpoint exists: bind it to this very destination.

        This, `check` and a publish raise `DestinationChanged` if it has published into one that is gone.
        """
        return

    @abstractmethod
    def prepare(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Write:
        """Decode and transform the records, and commit any DDL that they need, outside the transaction.

        The write is called once at most. After a conflict or an outage, what is left is prepared anew.
        With no chunks, the write is of all that is held and that `checkpoint` does not cover.
        """

    def stream(self, chunks: Sequence[Chunk]) -> Write | None:
        """A write that decodes as it goes, if the sink expects that to work. It may raise `Surprised`."""
        return None

    def preview(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Preview:
        """For a sink with columns: take the records as far as a publish would, and keep nothing."""
        raise NotImplementedError

    def hold(self, chunks: Sequence[Chunk]) -> Sequence[DeadLetter]:
        """Take these records for a later publish, and return those that are to be dead letters.

        Nothing is durable yet. After `Unavailable` none was taken; after `Spoiled` none is held at all.
        """
        raise NotImplementedError

    def is_full(self) -> bool:
        """Whether what it holds should be published now."""
        return False

    def release(self) -> None:
        """Forget what is held or prepared, be it published or not. Never fails."""
        return

    def tend(self) -> None:
        """Finish what publishes have left to do after their commit, anyone's. Safe at any time."""
        return

    def interrupt(self) -> None:
        """From the event loop: the pipeline has given up, so cut short what can be. Does not block."""
        return
