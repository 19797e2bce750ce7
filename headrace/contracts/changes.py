"""What reaches a sink: the changes that a batch of records makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from headrace_checkpoint.metastore.key_versions import Version

from .columns import Column, Schema
from .records import Record


class Key(NamedTuple):
    """The key that a row is for. `digest` names it in the metastore, and `version` orders its changes."""

    value: Any
    digest: str
    version: Version


@dataclass(slots=True)
class Changes:
    """The rows of a batch, in order. Row i comes from the batch's record `numbers[i]`.

    For a sink with a schema store, a row is a tuple of values for `columns`, made for `schema`. With a key,
    row i replaces the row of `keys[i]`, and None deletes it. Any other sink gets `records`.

    Each record that has no row is in `causes`, and becomes a dead letter, or in `skipped`.
    """

    schema: Schema = field(default_factory=Schema)
    columns: Sequence[Column] = ()
    rows: list[Any] = field(default_factory=list)
    numbers: Sequence[int] = ()
    keys: list[Key] = field(default_factory=list)
    causes: dict[int, str] = field(default_factory=dict)
    skipped: list[int] = field(default_factory=list)
    tombstones: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.rows)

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
            self.skipped = [number for number in self.skipped if number not in causes]
            self.tombstones -= causes.keys()
            self.causes |= causes
