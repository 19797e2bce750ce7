"""Records as a connector hands them over, a column at a time, and as a handler gets them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

from headrace_checkpoint import DeadLetter, Mark, Position
from headrace_checkpoint.metastore.dead_letters import WriterSchema
from headrace_kernel import size_of

T = TypeVar("T")
if TYPE_CHECKING:
    import typing_extensions

    V = typing_extensions.TypeVar("V", default=Any)  # So that a bare `Record` passes a strict checker.
else:
    V = TypeVar("V")

# Roughly what Python keeps beside each payload. Counting it bounds a batch of tiny records too.
RECORD_OVERHEAD_BYTES = 256
# Unless `batch_size` says otherwise.
LARGEST_BATCH_BYTES = 8 << 20


class Envelope(NamedTuple):
    """What a record carries beside its payload. `schema` is needed only if the `Context` wants schemas."""

    key: bytes | None = None
    timestamp_ms: int | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    schema: WriterSchema | None = None

    def size_bytes(self) -> int:
        return len(self.key or b"") + sum(len(name) + len(value or b"") for name, value in self.headers)


def _is_envelope(message: Envelope) -> Envelope:
    return message


class Consecutive(Sequence[Position]):
    """Positions of one number each, every one the next. It keeps no object for any of them."""

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Position]:
        return zip(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        return list(zip(self.numbers[index])) if isinstance(index, slice) else (self.numbers[index],)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Consecutive | list) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Consecutive({self.numbers})"


def _pick(items: Sequence[T], indexes: Sequence[int]) -> Sequence[T]:
    if not isinstance(indexes, range) or indexes.step != 1:
        return [items[index] for index in indexes]
    if isinstance(items, Consecutive):
        return cast(Sequence[T], Consecutive(items.numbers[indexes.start : indexes.stop]))
    return items[indexes.start : indexes.stop]


@dataclass(frozen=True, slots=True, kw_only=True)
class Chunk:
    """Records of one partition in the order that they were read, as lists of equal length.

    `messages` are the connector's own objects, and come back in `Reader.ack`. `open_envelope` is called on
    one, from any thread, only when someone wants its key, time or headers; by default the messages are
    envelopes themselves. A connector that has neither may leave both out.

    `through` is progress without records. On an ordered partition it says that nothing is left to read up to
    and including that position. On a shared stream it is the broker's ack floor.

    `mark` is stored with the checkpoint that covers this chunk, unless that has one of a higher position, and
    comes back in `Checkpoint.marks`. A chunk may carry nothing else.

    `header_names` has the name of every header of its records, if the connector knows them at no cost.
    """

    topic: str
    partition: str
    positions: Sequence[Position] = ()
    payloads: Sequence[bytes | None] = ()
    messages: Sequence[Any] = ()
    open_envelope: Callable[[Any], Envelope] = _is_envelope
    through: Position = ()
    mark: Mark | None = None
    header_names: frozenset[str] | None = field(default=None, compare=False)
    _payload_bytes: int | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if len(self.payloads) != len(self.positions) or len(self.messages) not in (0, len(self.positions)):
            raise ValueError(f"a chunk of {self.partition} needs one position and payload for each record")

    def __len__(self) -> int:
        return len(self.positions)

    @staticmethod
    def consecutive(first: int, count: int) -> Sequence[Position]:
        """The positions `(first,)`, `(first + 1,)` and so on, in a form that is cheaper than their list."""
        return Consecutive(range(first, first + count))

    def payload_bytes(self) -> int:
        if (size := self._payload_bytes) is None:
            size = size_of(self.payloads)
            object.__setattr__(self, "_payload_bytes", size)
        return size

    def size_bytes(self) -> int:
        """About what it takes in memory. Envelopes are sampled, since opening each would cost too much."""
        sampled = [self.envelope(index).size_bytes() for index in range(0, len(self), len(self) // 4 + 1)]
        envelopes = sum(sampled) * len(self) // max(len(sampled), 1)
        # A chunk of bare progress weighs something too, or they could pile up without end.
        return self.payload_bytes() + envelopes + (len(self) + 1) * RECORD_OVERHEAD_BYTES

    def envelope(self, index: int) -> Envelope:
        return self.open_envelope(self.messages[index]) if self.messages else Envelope()

    def select(self, indexes: Sequence[int]) -> "Chunk":
        """The same chunk with only these records."""
        return replace(
            self,
            positions=_pick(self.positions, indexes),
            payloads=_pick(self.payloads, indexes),
            messages=_pick(self.messages, indexes) if self.messages else (),
        )

    def dead_letter(self, index: int, cause: str) -> DeadLetter:
        envelope = self.envelope(index)
        return DeadLetter(
            topic=self.topic,
            partition=self.partition,
            position=self.positions[index],
            cause=cause,
            payload=self.payloads[index],
            key=envelope.key,
            timestamp_ms=envelope.timestamp_ms,
            headers=envelope.headers,
            schema=envelope.schema,
        )


@dataclass(slots=True, kw_only=True)
class Record(Generic[V]):
    """One record, as a handler gets it. `value` follows the ingest's format.

    `id` is the same on every delivery of the record and differs from every other record's, so it serves as
    an idempotency key for effects outside the transaction.
    """

    id: str
    topic: str
    partition: str
    position: Position
    key: bytes | None
    value: V
    timestamp: datetime | None
    headers: Sequence[tuple[str, bytes | None]]
