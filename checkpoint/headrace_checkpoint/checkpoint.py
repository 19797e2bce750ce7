"""Checkpoints and deltas, and the rule by which a delta applies.

No record is published twice because a delta commits with its rows, and applies only if it covers nothing
that the checkpoint covers already. Who owns a partition never comes into it.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .errors import HeadraceError
from .positions import Position
from .sequences import Sequences

_NONE = Sequences()


class Span(NamedTuple):
    """A stretch of an ordered partition: `after` is left out and `through` is included."""

    after: Position
    through: Position


class Mark(NamedTuple):
    """A connector's evidence about the record at `position`, by which it can tell that a log was rewound.

    `value` is short text of the connector's choice, such as a leader epoch or the time that it was stored.
    """

    position: Position
    value: str

    def replaces(self, other: "Mark | None") -> bool:
        return other is None or (self != other and self.position >= other.position)


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckpointDelta:
    """What one batch adds to the checkpoint: spans of ordered partitions, or sequences of shared ones."""

    epoch: str
    spans: Mapping[str, Span] = field(default_factory=dict)
    sequences: Mapping[str, Sequences] = field(default_factory=dict)
    floors: Mapping[str, int] = field(default_factory=dict)
    marks: Mapping[str, Mark] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for partition, span in self.spans.items():
            if span.through <= span.after:
                raise ValueError(f"a delta must move {partition} forward, but it spans {span}")

    def __bool__(self) -> bool:
        return bool(self.spans or self.sequences or self.floors or self.marks)


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkpoint:
    """What an ingest has published.

    `positions` holds, per partition, the position up to which everything is covered. For a shared stream
    that is its floor, and `sequences` holds what is published above it. `topics` maps each topic to the id
    that it had when it was first seen, or to "" if its broker gave none. `marks` has the latest mark of those
    partitions that have one, and `truncations` the positions at which a partition's log was ever rewound.
    An ingest that was renamed has a `first_name`, which its subscription keeps.
    """

    epoch: str
    positions: Mapping[str, Position] = field(default_factory=dict)
    sequences: Mapping[str, Sequences] = field(default_factory=dict)
    topics: Mapping[str, str] = field(default_factory=dict)
    marks: Mapping[str, Mark] = field(default_factory=dict)
    truncations: Mapping[str, Sequence[Position]] = field(default_factory=dict)
    first_name: str | None = None

    def position(self, partition: str) -> Position:
        return self.positions.get(partition, ())

    def log_id(self, topic: str, partition: str, position: Position) -> str:
        """What tells this record from others that have had its position: in an older topic, or a lost tail.

        It is the topic's id, followed by `~N` if the record was written after the log's Nth rewind.
        """
        cuts = self.truncations.get(partition, ())
        rewind = max((number for number, cut in enumerate(cuts, 1) if cut < position), default=0)
        return self.topics.get(topic, "") + (f"~{rewind}" if rewind else "")

    def floor(self, partition: str) -> int:
        """The position of a shared stream, as a sequence number."""
        return (self.position(partition) or (-1,))[0]

    def covers(self, partition: str, position: Position) -> bool:
        return position <= self.position(partition) or position[0] in self.sequences.get(partition, _NONE)

    def gaps(self, partition: str, after: int, through: int) -> Iterator[tuple[int, int]]:
        """The ranges of a shared stream that are not covered, from just above `after` to `through`."""
        return self.sequences.get(partition, _NONE).gaps(max(after, self.floor(partition)), through)

    def continues(self, earlier: "Checkpoint") -> bool:
        """Whether publishes alone can have led here from `earlier`: no reset, and no restored backup."""
        return (
            self.epoch == earlier.epoch
            and all(self.position(partition) >= position for partition, position in earlier.positions.items())
            and all(
                published.above(self.floor(partition)) <= self.sequences.get(partition, _NONE)
                for partition, published in earlier.sequences.items()
            )
        )

    def accepts(self, delta: CheckpointDelta) -> bool:
        return (
            delta.epoch == self.epoch
            and all(span.after == self.position(partition) for partition, span in delta.spans.items())
            and all(
                new.above(self.floor(partition)) == new
                and not new.overlaps(self.sequences.get(partition, _NONE))
                for partition, new in delta.sequences.items()
            )
        )

    def apply(self, delta: CheckpointDelta) -> "Checkpoint":
        """The checkpoint after `delta`. Raises `Conflict` unless it accepts it."""
        if not self.accepts(delta):
            raise Conflict(self)
        positions = {**self.positions, **{partition: span.through for partition, span in delta.spans.items()}}
        sequences = dict(self.sequences)
        for partition, new in delta.sequences.items():
            sequences[partition] = sequences.get(partition, _NONE) | new
        for partition, floor in delta.floors.items():
            if floor > self.floor(partition):
                positions[partition] = (floor,)
                if above := sequences.pop(partition, _NONE).above(floor):
                    sequences[partition] = above
        marks = {part: mark for part, mark in delta.marks.items() if mark.replaces(self.marks.get(part))}
        return replace(self, positions=positions, sequences=sequences, marks={**self.marks, **marks})


class Conflict(HeadraceError):
    """A delta was refused and nothing changed. `stored` is the checkpoint that refused it."""

    def __init__(self, stored: Checkpoint) -> None:
        super().__init__(stored)
        self.stored = stored

    def __str__(self) -> str:
        return f"the delta does not follow from the stored checkpoint of epoch {self.stored.epoch}"


def mint_epoch() -> str:
    return secrets.token_hex(6)
