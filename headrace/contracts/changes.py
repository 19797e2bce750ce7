"""What reaches a sink: the changes that a batch of records makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum, auto
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

from headrace_checkpoint.metastore.key_rows import DIGEST_BYTES

from .columns import Column, Schema
from .records import Record


class Key(NamedTuple):
    """The key that a row is for. `values` follow the sink's `key`, and `digest` is their `key_digest`.

    `if_absent` is for a row with a `KEEP` cell, whose key turns out to have no stored row. With `moved_from`,
    the row of that key is to get this one. A staged sink meets neither: it inserts, and moves nothing.
    """

    values: tuple[Any, ...]
    digest: int
    if_absent: Literal["insert", "reject", "skip"] = "insert"
    moved_from: tuple[Any, ...] | None = None


class CarriedOver(NamedTuple):
    """In a row for a sink that `moves_rows`: the value that the row of this other key has."""

    values: tuple[Any, ...]


def key_digest(values: Sequence[Any]) -> int:
    """What stands for a key in the metastore, whichever types its columns have had."""
    if len(values) == 1:
        spelled = _spelled(values[0])
    else:
        spelled = b"".join([b"%d:%b" % (len(part), part) for part in map(_spelled, values)])
    return int.from_bytes(blake2b(spelled, digest_size=16).digest()[:DIGEST_BYTES])


def _spelled(value: object) -> bytes:
    if type(value) in (str, int):
        return str(value).encode()
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    elif isinstance(value, Decimal | float):
        text = f"{Decimal(str(value or 0)):f}"
        value = text.rstrip("0").rstrip(".") if "." in text else text
    elif isinstance(value, bool):
        value = int(value)
    return value if isinstance(value, bytes) else str(value).encode()


class Encoding(StrEnum):
    """The forms in which the kernel can give a sink its rows."""

    # The rows of PostgreSQL's binary COPY, as bytes. JSON is jsonb, unless its type holds a NUL.
    COPY = auto()
    # For each column its length, its Arrow buffers, and the same for its children. Numbers have 64 bits,
    # times are in microseconds, and a column without buffers is all null.
    ARROW = auto()


class Encoded(NamedTuple):
    """Rows that no Python has touched. Row i comes from record `numbers[i]`.

    `columns` lacks those that are to take their default. `Changes.rows[i]` belongs before byte `places[i]`
    of a COPY, or before that row of the arrays.
    """

    columns: Sequence[Column]
    data: Any
    numbers: Sequence[int]
    places: Sequence[int] = ()


@dataclass(slots=True)
class Changes:
    """The rows of a batch, in order. Row i comes from the batch's record `numbers[i]`.

    For a sink with a schema store, a row is a tuple of values for `columns`, made for `schema`. Any other
    sink gets `records`.

    With a key, row i replaces the row of `keys[i]`, or unless it `replaces` is left out if there is one. None
    deletes it. Before that, with `truncate`, every row goes whose key's digest is not among those. The core
    has left out the changes that are older than what is stored. A staged sink gets each key once in a stage.

    Each record that has no row is in `causes`, and becomes a dead letter, or in `skipped`. A sink that
    names an `encoding` may get most rows in `encoded` instead, which `slice` and `reject` leave as it is.
    """

    schema: Schema = field(default_factory=Schema)
    columns: Sequence[Column] = ()
    rows: list[Any] = field(default_factory=list)
    numbers: Sequence[int] = ()
    keys: list[Key] = field(default_factory=list)
    replaces: bool = True
    truncate: frozenset[int] | None = None
    causes: dict[int, str] = field(default_factory=dict)
    skipped: list[int] = field(default_factory=list)
    tombstones: set[int] = field(default_factory=set)
    encoded: Encoded | None = None

    def __len__(self) -> int:
        return len(self.rows) + (len(self.encoded.numbers) if self.encoded else 0)

    @property
    def records(self) -> list[Record]:
        """The rows, for a sink without a schema store. A tombstone's value is None."""
        return self.rows

    def slice(self, start: int, stop: int) -> "Changes":
        if (start, stop) == (0, len(self)):
            return self
        part = slice(start, stop)
        return replace(self, rows=self.rows[part], numbers=self.numbers[part], keys=self.keys[part])

    def reject(self, causes: Mapping[int, str]) -> None:
        """Make dead letters of these records, given by their numbers, and drop all their rows."""
        if causes:
            kept = [index for index, number in enumerate(self.numbers) if number not in causes]
            self.rows = [self.rows[index] for index in kept]
            self.numbers = [self.numbers[index] for index in kept]
            self.keys = self.keys and [self.keys[index] for index in kept]
            if self.encoded:
                self.encoded = self.encoded._replace(places=[self.encoded.places[index] for index in kept])
            self.skipped = [number for number in self.skipped if number not in causes]
            self.tombstones -= causes.keys()
            self.causes |= causes
