from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

# The records' values, the rest of them, the offset after their batches, and the bytes that those took.
_Split: TypeAlias = tuple[Payloads, Envelopes, int, int]

class Payloads(Sequence[bytes | None]):
    """A list whose items lie in larger buffers. Each is copied out when it is asked for."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: Any) -> Any: ...
    def extend(self, more: Iterable[bytes | None]) -> None: ...
    def size_bytes(self) -> int: ...

class Encoder:
    """Turns payloads into rows. `headrace.formats.native` makes the reads and the schemas."""

    def __init__(self, reads: Sequence[Any], encoding: str, max_depth: int, max_bytes: int) -> None: ...
    def add_writer(self, prefix: bytes, schema: Any | None) -> None:
        """Read the payloads that start with `prefix`: as Avro of this schema, or without one as JSON."""
    def has_writer(self, prefix: bytes) -> bool: ...
    def encode(self, payloads: Payloads | list[bytes | None]) -> tuple[Any, list[tuple[int, int]]]:
        """The rows, and for each payload that gave none its index and its place among them."""

class Envelopes:
    def get(self, index: int) -> tuple[int, int, bytes | None, list[tuple[str, bytes | None]]]:
        """A record's offset, timestamp, key and headers."""
    def header_names(self) -> list[str] | None:
        """Those of all records, unless they are very many."""

def split_plain(data: bytes, start: int) -> _Split | None:
    """Kafka batches from `start` on, for as long as they are intact, uncompressed and in no transaction."""

def split_batch(batch: bytes, body: bytes | None) -> _Split | None:
    """One Kafka batch, whose checksum is not looked at. `body` is needed if it is compressed."""

def is_intact(batch: bytes) -> bool: ...
def cut_messages(data: bytes, start: int, messages: list[Any], payloads: list[bytes]) -> int:
    """Append the NATS messages from `start` on that are whole and have a reply subject. Returns their end."""

def sequences_of(replies: Sequence[bytes]) -> list[int] | None:
    """The stream's sequence in each of NATS's reply subjects, unless one is in doubt."""
