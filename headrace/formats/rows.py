"""A batch of records to typed rows, growing the destination's schema on the way."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any

from headrace.contracts import Chunk, Reject

from .base import Shortcut
from .decoder import Decoder
from .inference import Traits, grow
from .layout import Layout, Outgrown
from .schema import Row, Schema

# Small enough to stay in the CPU's cache between passes, and for a new schema to be taken up early.
_SLICE_RECORDS = 1024


class Destination(ABC):
    """Where rows go, as far as their shape is concerned."""

    traits: Traits

    @abstractmethod
    def schema(self) -> Schema:
        """The schema as last seen. Whoever writes rows must check that it still holds."""

    @abstractmethod
    def agree(self, change: Callable[[Schema], Schema]) -> None:
        """Apply `change` to the stored schema durably, while no other pipeline can."""


class Records:
    """The records of several chunks, numbered from 0 in their order."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self.payloads = list(chain.from_iterable(chunk.payloads for chunk in chunks))
        self._chunks = chunks
        self._starts = [0, *accumulate(map(len, chunks))]

    def locate(self, number: int) -> tuple[Chunk, int]:
        which = bisect_right(self._starts, number) - 1
        return self._chunks[which], number - self._starts[which]


@dataclass(slots=True)
class Rows:
    """`rows[i]` comes from record `numbers[i]`. Records in `causes` are rejected, and have no rows."""

    layout: Layout
    rows: list[Row] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    causes: dict[int, str] = field(default_factory=dict)
    skipped: int = 0
    wishes: list[Mapping[str, Any]] = field(default_factory=list)


class RowBuilder:
    def __init__(self, decoder: Decoder, destination: Destination, settings: Mapping[str, Any]) -> None:
        self._decoder = decoder
        self._destination = destination
        self._settings = settings
        self._layout: Layout | None = None
        self._shortcut: Shortcut | None = None

    def build(self, records: Records) -> Rows:
        decoded: dict[int, list[dict[str, Any]] | str] = {}  # So that no transform runs again.
        # A sample settles most columns, and lets the second round take the shortcut.
        for enough in (_SLICE_RECORDS // 2, None):
            rows = self._attempt(records, decoded, enough)
            if not rows.wishes:
                return rows
            self._grow(rows.wishes)
        return self._attempt(records, decoded, None)

    def _grow(self, wishes: Sequence[Mapping[str, Any]]) -> None:
        traits = self._destination.traits
        max_columns = min(self._settings["max_columns"], traits.max_columns)
        self._destination.agree(lambda schema: grow(schema, wishes, traits, max_columns))

    def _attempt(self, records: Records, decoded: dict[int, Any], enough_wishes: int | None) -> Rows:
        rows = Rows(self._current_layout())
        for start in range(0, len(records.payloads), _SLICE_RECORDS):
            payloads = records.payloads[start : start + _SLICE_RECORDS]
            quick, doubts = self._take_shortcut(payloads)
            done = 0
            for index in (*doubts, len(payloads)):
                if done < index:
                    rows.rows += quick[done:index]
                    rows.numbers += range(start + done, start + index)
                if index < len(payloads):
                    self._add(rows, records, start + index, decoded)
                done = index + 1
            if enough_wishes and len(rows.wishes) >= enough_wishes:
                break
        return rows

    def _current_layout(self) -> Layout:
        schema = self._destination.schema()
        if self._layout is None or self._layout.schema != schema:
            self._layout = Layout(schema, self._destination.traits, self._settings)
            direct = self._layout.columns and self._decoder.transform is None
            self._shortcut = self._decoder.format.shortcut(self._layout.columns) if direct else None
        return self._layout

    def _take_shortcut(self, payloads: list[Any]) -> tuple[list[Row], Sequence[int]]:
        if self._shortcut is None:
            return [], range(len(payloads))
        limit = self._decoder.max_record_bytes
        if not all(payloads) or max(map(len, payloads)) > limit:
            payloads = [payload if payload and len(payload) <= limit else b"" for payload in payloads]
        rows, doubts = self._shortcut.rows(payloads)
        return rows, sorted(doubts)

    def _add(self, rows: Rows, records: Records, number: int, decoded: dict[int, Any]) -> None:
        if (values := decoded.get(number)) is None:
            try:
                values = self._decoder.fields(*records.locate(number))
            except Reject as reject:
                values = str(reject)
            if self._decoder.transform:
                decoded[number] = values
        if isinstance(values, str):
            rows.causes[number] = values
            return
        made, outgrown = [], []
        for fields in values:
            try:
                made.append(rows.layout.row(fields))
            except Outgrown as error:
                outgrown.append((str(error), error.wish))
            except Reject as reject:
                rows.causes[number] = str(reject)
                return
        if outgrown:
            rows.causes[number] = outgrown[0][0]
            rows.wishes += [wish for _, wish in outgrown]
            return
        rows.rows += made
        rows.numbers += [number] * len(made)
        rows.skipped += not made
        if self._shortcut and len(made) == 1:
            self._shortcut.learn(values[0])
