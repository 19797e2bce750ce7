"""The errors that connectors and users' code raise, beside those of the metastore."""

from typing import Self

from headrace_checkpoint import Checkpoint, HeadraceError, Position, format_position

from .records import Record


class Reject(Exception):
    """Raise it from a transform, a handler or a sink to make the record a dead letter, with this cause.

    A sink may give the `index` of the row that it suspects, which saves attempts. With `rolled_back` the
    database has ended the whole transaction, and `index` is certain.
    """

    def __init__(self, cause: object = "", index: int | None = None, *, rolled_back: bool = False) -> None:
        super().__init__(cause)
        self.index = index
        self.rolled_back = rolled_back


class FastPathMiss(Exception):
    """A batch needs more than the fast path does, such as a new column. It is decoded again, slowly."""


class UserCodeError(HeadraceError):
    """A handler or a transform raised. Nothing of that batch was published."""

    # The record that it raised for, if that is known.
    partition: str | None = None
    position: Position = ()

    def at(self, record: Record) -> Self:
        self.partition, self.position = record.partition, record.position
        return self


class DrainFailed(HeadraceError):
    """A pipeline could not publish and acknowledge what it had read. A restart reads it again."""


class DestinationChanged(HeadraceError):
    """The table or folder that the checkpoint has published into is gone, or is another one by now.

    The message says what was seen, in whole sentences. The core adds the commands that resolve it.
    """


class SourceChanged(HeadraceError):
    """The broker no longer has what the checkpoint points at, so only a reset lets the ingest go on.

    The remedy is to reset `partition`, or if that is None all of `topic`, to `resume`.
    """

    def __init__(
        self,
        message: str,
        *,
        topic: str | None = None,
        partition: str | None = None,
        resume: str = "earliest",
    ) -> None:
        super().__init__(message)
        self.resume = resume
        self.topic = topic
        self.partition = partition


class RecordsLost(SourceChanged):
    """The broker removed records before they were read, or may have.

    `first` and `last` are the ends of the range, where they are known. The remedy, which `on_loss=skip`
    applies by itself, moves the checkpoint to `last`, or without one to `resume`. So raise it only
    once every record that still exists up to there has been returned.
    """

    # Set by the core: the checkpoint that the reader had reached.
    seen: Checkpoint | None = None

    def __init__(
        self,
        message: str,
        *,
        topic: str | None = None,
        partition: str | None = None,
        resume: str = "earliest",
        first: Position | None = None,
        last: Position | None = None,
    ) -> None:
        super().__init__(message, topic=topic, partition=partition, resume=resume)
        self.first = first
        self.last = last
        if last and resume == "earliest":
            self.resume = format_position(last)

    @classmethod
    def between(cls, partition: str, first: Position, last: Position, *, cause: str) -> "RecordsLost":
        return cls(
            f"records {format_position(first)} to {format_position(last)} of {partition} were removed before "
            f"they were read, probably by {cause}. Backfill them from their origin if you can.",
            partition=partition,
            first=first,
            last=last,
        )


class LogRewound(RecordsLost):
    """The broker lost the end of a log, and gives those positions to other records.

    `last` is the last position that the old log and the new one share, or `()` if they share none. Unless it
    `is_exact`, it is a guess that may store records twice, and `on_loss=skip` leaves it to a person.
    """

    is_exact = True

    @classmethod
    def at(cls, partition: str, last_shared: Position, cause: str, *, is_exact: bool = True) -> "LogRewound":
        """`cause` says how it was seen, and completes "the log was rewound: ..."."""
        where = f"position {format_position(last_shared)}" if last_shared else "its beginning"
        doubt = "" if is_exact else " The position is an estimate, so going on may store some records twice."
        error = cls(
            f"the log of {partition} was rewound to {where}: {cause}. What it holds after that counts as "
            "published, but is other records. Those that it lost stay in the sink if they had been read; "
            f"backfill any others from their origin.{doubt}",
            partition=partition,
            last=last_shared,
        )
        error.is_exact = is_exact
        return error


class TopicReplaced(SourceChanged):
    """A topic or stream was deleted or recreated, so the checkpoint's positions mean nothing in it."""

    @classmethod
    def of(cls, topic: str, evidence: str) -> "TopicReplaced":
        return cls(
            f"{topic} is not the one that the checkpoint was made for: {evidence}. "
            "Records that had not been read from the old one are lost. If the new one was filled with copies "
            "of the old records, reading it from its beginning stores those a second time.",
            topic=topic,
        )

    @classmethod
    def anew(cls, topic: str, old_id: str, new_id: str) -> "TopicReplaced":
        return cls.of(topic, f"its id was {old_id} and is now {new_id}, so it was recreated")
