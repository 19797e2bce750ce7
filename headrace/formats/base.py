"""What a format implements. A new one needs `parse`, and a line in `decoder.FORMATS`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.contracts import Chunk
from headrace.contracts.columns import Column, Row, Type

from .events import Event
from .routing import FormatRouting

if TYPE_CHECKING:
    from headrace_kernel._native import Encoder


class Read(NamedTuple):
    """Where a fast path finds a column's value, and what it does to it. Without a path it is always missing.

    `convert` fits a value in place of the column's type, and `in_bulk` is as `Conversion.in_bulk` returns it.
    """

    column: Column
    path: tuple[str, ...] | None
    convert: Callable[[Any], Any] | None = None
    in_bulk: tuple[Type, Callable[[list[Any]], list[Any]]] | None = None
    dropped: Sequence[tuple[str, ...]] = ()  # Paths inside the value.
    takes_objects: bool = True
    is_kept: bool = True  # Those that are not come last, and are read only to check the payload.


class FastPath(ABC):
    """Payloads straight to the rows of fixed columns, many at a time. It judges no record."""

    # Whether `rows` may wait for a server.
    does_io = False
    # A record with this header is to be read otherwise than its payload suggests.
    overriding_header: str | None = None

    @abstractmethod
    def rows(self, payloads: Sequence[bytes]) -> tuple[list[Row], set[int]]:
        """A row for each payload, and the indexes of those that it cannot vouch for, whose rows are void."""

    @abstractmethod
    def learn(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Be shown the payloads' values of records that it passed over and that turned out to fit."""

    def add_writers(self, encoder: "Encoder", payloads: Iterable[bytes]) -> bool:
        """Tell the kernel how to read such payloads, and say whether that was news. See `does_io`."""
        return False


class Format(ABC):
    # The field under which a value that is not a mapping goes into a row. Without one it is refused.
    bare_field: str | None = None
    # Whether it can read a record only with `Envelope.schema`.
    needs_writer_schemas = False
    # Whether its records are another database's changes, which `event` describes.
    has_events = False
    # Whether `parse_record` gets every record, and says for itself what a tombstone means.
    reads_whole_records = False

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    @abstractmethod
    def parse(self, payload: bytes) -> list[Any]:
        """The values in a payload that is no tombstone. Raises `Reject` if the payload is at fault."""

    def parse_for_storage(self, payload: bytes) -> list[Any]:
        """The same, for a format that can keep more of a value when no user's code has to work with it."""
        return self.parse(payload)

    def parse_record(self, chunk: Chunk, index: int, *, for_storage: bool) -> list[Any]:
        """In place of the two above, for a format that `reads_whole_records`."""
        raise NotImplementedError

    def aim_at(self, columns: Mapping[str, Type | None], key: Sequence[str]) -> None:
        """Be told the destination's key, and its fields' types: None for one that `columns` converts."""
        return

    def fast_path(self, reads: Sequence[Read]) -> FastPath | None:
        return None

    def is_empty_a_value(self, chunk: Chunk, index: int) -> bool:
        """Whether this payload of no bytes has a value. Otherwise it is a tombstone, as a null one is."""
        return False

    def is_null(self, payload: bytes) -> bool:
        """Whether the payload is the format's way to write no value, and so a tombstone."""
        return False

    def for_record(self, chunk: Chunk, index: int) -> "Format":
        """What parses this record, for a format that depends on the envelope. May raise `Reject`."""
        return self

    def event(self, chunk: Chunk, index: int) -> Event | None:
        """The change in a record that could be parsed, or None if it holds none. May raise `Reject`."""
        return None

    def routing(self) -> FormatRouting | None:
        """For a format whose records say which table they belong in. It is asked once for each pipeline."""
        return None

    def for_route(self, router: FormatRouting) -> "Format":
        """What parses the records of one route. `self` is new, and made from that route's settings.

        `router` is the pipeline's, so the result can share its registry client and what it has parsed.
        """
        return self

    def field_types(self) -> Mapping[str, Type]:
        """Types for new columns, where the schemas read so far know better than the values would suggest."""
        return {}

    def check(self) -> None:  # noqa: B027
        """Raise unless whatever it will ask over the network answers. The constructor does no such I/O."""
