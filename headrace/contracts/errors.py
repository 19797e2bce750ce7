"""The errors that connectors and users' code raise, beside those of the metastore."""

from headrace_checkpoint import HeadraceError, Position, format_position


class Reject(Exception):
    """Raise it from a transform to make the record a dead letter. The text becomes its cause."""


class UserCodeError(HeadraceError):
    """A handler or a transform raised. Nothing of that batch was published."""


class DrainFailed(HeadraceError):
    """A pipeline could not publish and acknowledge what it had read. A restart reads it again."""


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
    """The broker removed records before they were read."""

    @classmethod
    def between(cls, partition: str, first: Position, last: Position, *, cause: str) -> "RecordsLost":
        return cls(
            f"records {format_position(first)} to {format_position(last)} of {partition} were removed before "
            f"they were read, probably by {cause}. Backfill them from their origin if you can.",
            partition=partition,
        )


class TopicReplaced(SourceChanged):
    """A topic or stream was deleted or made anew, so the checkpoint's positions mean nothing in it."""

    @classmethod
    def of(cls, topic: str, evidence: str) -> "TopicReplaced":
        return cls(
            f"{topic} is not the one that the checkpoint was made for: {evidence}. "
            "Records that had not been read from the old one are lost.",
            topic=topic,
        )

    @classmethod
    def anew(cls, topic: str, old_id: str, new_id: str) -> "TopicReplaced":
        return cls.of(topic, f"its id was {old_id} and is now {new_id}, so it was made anew")
