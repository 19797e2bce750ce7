"""What reaches a sink: the changes that a batch of records makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, NamedTuple

from headrace_checkpoint.metastore.key_versions import Version

from .columns import Column, Schema
from .records import Record


class Key(NamedTuple):
    """The key that a row is for. `digest` names it in the metastore, and `version` orders its changes."""

    value: Any
    digest: str
    version: Version


class Encoding(StrEnum):
    """The forms in which the kernel can give a sink its rows."""

    # The rows of PostgreSQL's binary COPY, as bytes. JSON is jsonb, unless its type holds a NUL.
    COPY = auto()
    # For each column its length, its Arrow buffers, and the same for its children. Numbers have 64 bits, times
    # are in microseconds, and a column without buffers is all null.
    ARROW = auto()


class Encoded(NamedTuple):
    """Rows that no Python has touched. Row i comes from record `numbers[i]`.

    `columns` lacks those that are to take their default. `Changes.rows[i]` belongs before byte `places[i]` of a
    COPY, or before that row of the arrays.
    """

    columns: Sequence[Column]
    data: Any
    numbers: Sequence[int]
    places: Sequence[int] = ()


@dataclass(slots=True)
class Changes:
    """The rows of a batch, in order. Row i comes from the batch's record `numbers[i]`.

    For a sink with a schema store, a row is a tuple of values for `columns`, made for `schema`. With a key,
    row i replaces the row of `keys[i]`, and None deletes it. Any other sink gets `records`.

    Each record that has no row is in `causes`, and becomes a dead letter, or in `skipped`. A sink that
    names an `encoding` may get most rows in `encoded` instead, which `slice` and `reject` leave as it is.
    """

    schema: Schema = field(default_factory=Schema)
    columns: Sequence[Column] = ()
    rows: list[Any] = field(default_factory=list)
    numbers: Sequence[int] = ()
    keys: list[Key] = field(default_factory=list)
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
