"""Builds typed rows from a batch of records, and alters the destination's schema where they need that."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from operator import add
from typing import Any

import headrace_kernel
from headrace.contracts import Changes, FastPathMiss, Reject
from headrace.contracts.changes import Encoding
from headrace.contracts.columns import Column, Kind, Row, Schema, Type
from headrace.formats.base import FastPath
from headrace.formats.decoder import Decoder
from headrace_checkpoint import Busy, ConfigError

from .keys import KeyReader
from .layout import Layout, NeedsSchemaChange
from .projection import Projection
from .records import Records
from .store import SchemaStore

# A sample decides most columns, and lets the next round take the fast path.
_SAMPLE_RECORDS = 512
# Each change to another database's table names all its columns.
_SAMPLE_CHANGES = 16
# Three rounds complete a schema, unless others keep changing it.
_MOST_ROUNDS = 8
# Of a slice's records that were shaped, to show the fast path their payloads.
_MOST_PARSED_AGAIN = 64
# The kernel makes no object for a value, so more of them stay in the processor's cache.
_ENCODED_SLICE_RECORDS = 4096


class RowBuilder:
    def __init__(
        self,
        decoder: Decoder,
        store: SchemaStore,
        encoding: Callable[[Sequence[Column]], Encoding | None] | None = None,
    ) -> None:
        self._sinks_encoding = encoding
        self._decoder = decoder
        self._store = store
        self._options = store.options
        self._options.key_follows_writer = decoder.format.has_events
        self._layout: Layout | None = None
        self._projection: Projection | None = None
        self._adopted: tuple[object, Mapping[str, Type]] = None, {}
        for field, (to, conversion) in self._options.declarations.items():
            if conversion and to.kind is Kind.JSON and decoder.shape.drops_inside(field):
                raise ConfigError(
                    f"drop cannot reach inside {field!r}, which is text until columns converts it. "
                    "Parse it in a transform, and remove the field there."
                )

    def build(self, records: Records, keys: KeyReader | None = None) -> Changes:
        """`keys` give their types to the key's columns, if those are yet to be made."""
        transformed: dict[int, Any] = {}  # So that no transform runs again in a later round.
        enough = _SAMPLE_RECORDS
        for _ in range(_MOST_ROUNDS):
            layout, parts = self._current_layout(), []
            unplaced: list[Mapping[str, Any]] = []
            finished, slices = True, records.slices()
            if enough and self._decoder.format.has_events and not layout.schema.columns:
                enough, slices = _SAMPLE_CHANGES, records.slices(_SAMPLE_CHANGES)
            for start, payloads in slices:
                if enough and len(unplaced) >= enough:
                    finished = False
                    break
                parts.append(self._slice(layout, records, start, payloads, unplaced, transformed))
            if keys and not layout.schema.columns and (unplaced or self._decoder.format.has_events):
                unplaced += filter(None, keys.samples(records))
            if not (unplaced and self._grow(layout.schema, unplaced, records)) and finished:
                return self._with_metadata(layout, _joined(layout, parts), records)
            enough = 0
        raise Busy("the schema keeps changing while a batch is being prepared for it")

    @property
    def layout(self) -> Layout:
        """That of the rows that were last built."""
        return self._layout or self._current_layout()

    def direct_layout(self) -> Layout | None:
        """The current layout, if payloads can go straight into it, with no user's code on the way."""
        layout = self._current_layout()
        return layout if self._fast_path and (not self.does_io or self._encoding(layout)) else None

    @property
    def does_io(self) -> bool:
        """Whether `stream` may wait for a server."""
        return bool(self._fast_path and self._fast_path.does_io)

    def stream(self, layout: Layout, records: Records) -> Iterator[Changes]:
        """What `build` would give for the direct layout, a slice at a time. Raises `FastPathMiss`."""
        unplaced: list[Mapping[str, Any]] = []
        if encoding := self._encoding(layout):
            slices = self._encoded_slices(layout, records, encoding, unplaced)
        else:
            slices = (self._slice(layout, records, *some, unplaced, {}) for some in records.slices())
        for rows in slices:
            if unplaced:
                raise FastPathMiss
            yield self._with_metadata(layout, rows, records)

    def _encoding(self, layout: Layout) -> Encoding | None:
        if headrace_kernel.is_active and self._sinks_encoding and not self._options.metadata:
            return self._sinks_encoding(layout.columns)
        return None

    def _encoded_slices(
        self, layout: Layout, records: Records, encoding: Encoding, unplaced: list[Mapping[str, Any]]
    ) -> Iterator[Changes]:
        header = self._fast_path and self._fast_path.overriding_header
        hidden = set(records.with_header(header)) if header else ()
        for start, payloads in records.slices(_ENCODED_SLICE_RECORDS):
            encoder = self._projection and self._projection.encoder(encoding)
            shown = (
                [None if n in hidden else p for n, p in enumerate(payloads, start)] if hidden else payloads
            )
            if encoder and (found := encoder.encode(start, shown)):
                encoded, places = found
                rows = self._slice(layout, records, start, payloads, unplaced, {}, only=list(places))
                rows.encoded = encoded._replace(places=[places[number - start] for number in rows.numbers])
            else:
                rows = self._slice(layout, records, start, payloads, unplaced, {})
                if encoder:
                    encoder.learn(rows.rows)
            yield rows

    def _grow(self, judged: Schema, unplaced: Sequence[Mapping[str, Any]], records: Records) -> bool:
        """Whether the schema is now another than the one that the records were judged by."""
        chunk, index = records.locate(0)

        def change(stored: Schema) -> Schema:
            if stored != judged or not (stored.columns or any(unplaced) or self._options.lacking(stored)):
                return stored
            return self._options.grow(stored, unplaced, chunk.positions[index], self._field_types())

        self._store.alter(change)
        return self._store.schema() != judged

    def _field_types(self) -> Mapping[str, Type]:
        options = self._options
        is_typed = options.key_follows_writer or options.has_typed_key
        # Every record that lacks a column asks.
        if (facts := (dict(self._decoder.field_types()), is_typed)) != self._adopted[0]:
            self._adopted = facts, options.capabilities.adopt(facts[0], but=() if is_typed else options.key)
        return self._adopted[1]

    def _current_layout(self) -> Layout:
        schema = self._store.schema()
        if self._layout is None or self._layout.schema != schema:
            is_flattened = self._decoder.shape.depth > 0
            self._layout = Layout(schema, self._options, self._field_types, is_flattened=is_flattened)
            self._projection = Projection(self._decoder, self._layout)
            types = {column.field: column.type for column in schema.columns}
            declared = self._options.declarations.items()
            given = {field: None if how else to for field, (to, how) in declared}
            self._decoder.format.aim_at({**types, **given}, self._options.key)
        return self._layout

    @property
    def _fast_path(self) -> FastPath | None:
        return self._projection.fast_path if self._projection else None

    def _slice(
        self,
        layout: Layout,
        records: Records,
        start: int,
        payloads: Sequence[bytes | None],
        unplaced: list[Mapping[str, Any]],
        transformed: dict[int, Any],
        only: Sequence[int] | None = None,
    ) -> Changes:
        """The rows of all payloads, or `only` of those with these indexes."""
        if only is None:
            quick, doubts = self._take_fast_path(layout, list(payloads), most_bytes=records.payload_bytes)
        else:
            quick, doubts = [], only
        if not doubts:
            return Changes(layout.schema, layout.columns, quick, range(start, start + len(quick)))
        numbers: list[int] = []
        rows, examples, done = Changes(layout.schema, layout.columns, numbers=numbers), [], 0
        for index in (*doubts, len(payloads)):
            if quick and done < index:
                rows.rows += quick[done:index]
                numbers += range(start + done, start + index)
            done = index + 1
            if index < len(payloads):
                try:
                    values = self._fields(records, start + index, transformed)
                    made = self._take_slow_path(layout, values, unplaced)
                except Reject as reject:
                    rows.causes[start + index] = str(reject)
                    continue
                rows.rows += made
                numbers += [start + index] * len(made)
                if not made:
                    rows.skipped.append(start + index)
                    if self._decoder.is_tombstone(*records.locate(start + index)):
                        rows.tombstones.add(start + index)
                elif self._fast_path and len(made) == 1:
                    if not self._decoder.shape.is_active:
                        examples += values
                    elif len(examples) < _MOST_PARSED_AGAIN:
                        examples += self._decoder.parse(*records.locate(start + index), for_storage=True)
        if examples and self._projection:
            self._projection.learn(examples, are_usual=2 * len(doubts) > len(payloads))
        return rows

    def _take_fast_path(
        self, layout: Layout, payloads: list[Any], *, most_bytes: int
    ) -> tuple[list[Row], Sequence[int]]:
        if self._fast_path is None:
            return [], range(len(payloads))
        limit = self._decoder.max_record_bytes
        if not all(payloads) or (most_bytes > limit and max(map(len, payloads)) > limit):
            payloads = [payload if payload and len(payload) <= limit else b"" for payload in payloads]
        rows, doubts = self._fast_path.rows(payloads)
        if layout.new_fields == "overflow":
            rows = list(map(add, rows, repeat(layout.no_overflow)))
        return rows, sorted(doubts)

    def _take_slow_path(
        self, layout: Layout, values: Sequence[Mapping[str, Any]], unplaced: list[Mapping[str, Any]]
    ) -> list[Row]:
        """All of a record's rows or none. A rejected record adds no column."""
        # `[{},{},...]` would fill the memory with nulls.
        if len(values) > 1 and len(values) * len(layout.columns) > self._decoder.max_record_bytes:
            raise Reject(f"its {len(values):,} rows have more cells than max_record_bytes allows bytes")
        made, its_unplaced, cause = [], [], ""
        for fields in values:
            try:
                made.append(layout.row(fields))
            except NeedsSchemaChange as outgrown:
                its_unplaced.append(outgrown.unplaced)
                cause = str(outgrown)
        if its_unplaced:
            layout.require_room(its_unplaced)
            unplaced += its_unplaced
            raise Reject(cause)
        return made

    def _fields(self, records: Records, number: int, transformed: dict[int, Any]) -> list[dict[str, Any]]:
        if self._decoder.transform is None:
            return self._decoder.fields(*records.locate(number))
        if number not in transformed:
            try:
                transformed[number] = self._decoder.fields(*records.locate(number))
            except Reject as reject:
                transformed[number] = str(reject)
        outcome: list[dict[str, Any]] | str = transformed[number]
        if isinstance(outcome, str):
            raise Reject(outcome)
        return outcome

    def _with_metadata(self, layout: Layout, rows: Changes, records: Records) -> Changes:
        if not self._options.metadata:
            return rows
        causes = {}
        for index, number in enumerate(rows.numbers):
            try:
                rows.rows[index] += layout.metadata(*records.locate(number))
            except Reject as reject:
                causes[number] = str(reject)
        rows.reject(causes)
        return rows


def _joined(layout: Layout, parts: Sequence[Changes]) -> Changes:
    numbers: list[int] = []
    whole = Changes(layout.schema, layout.columns, numbers=numbers)
    for part in parts:
        whole.rows += part.rows
        numbers += part.numbers
        whole.causes |= part.causes
        whole.skipped += part.skipped
        whole.tombstones |= part.tombstones
    return whole
