"""A batch of records to typed rows, growing the destination's schema on the way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import repeat
from operator import add, itemgetter
from typing import Any

from headrace.contracts import Reject
from headrace_checkpoint import Busy

from .base import Shortcut
from .batch import Records, Rows
from .blueprint import Blueprint
from .decoder import Decoder
from .layout import Layout, Outgrown
from .schema import Column, Kind, Row, Schema, Type

# A sample decides most columns, and lets the next round take the shortcut.
_SAMPLE_WISHES = 512
# Three rounds complete a schema, unless others keep changing it.
_MOST_ROUNDS = 8
_MOST_IGNORED_FIELDS = 256
_CHEAP_KINDS = {type(None): Kind.UNKNOWN, bool: Kind.BOOLEAN, int: Kind.INTEGER, str: Kind.TEXT}


class SchemaKeeper(ABC):
    """Keeps the one schema that all pipelines of a destination go by."""

    @abstractmethod
    def schema(self) -> Schema:
        """The schema as last seen. Whoever writes rows must check that it still holds."""

    @abstractmethod
    def agree(self, change: Callable[[Schema], Schema]) -> None:
        """Apply `change` to the stored schema durably, while no other pipeline can."""


class _Imagined(SchemaKeeper):
    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def schema(self) -> Schema:
        return self._schema

    def agree(self, change: Callable[[Schema], Schema]) -> None:
        self._schema = change(self._schema)


class SchemaChange(Exception):
    """A record asks for a change of the schema, which only `RowBuilder.build` makes."""


class RowBuilder:
    def __init__(self, decoder: Decoder, keeper: SchemaKeeper, blueprint: Blueprint) -> None:
        self._decoder = decoder
        self._keeper = keeper
        self._blueprint = blueprint
        self._layout: Layout | None = None
        self._shortcut: Shortcut | None = None
        self._ignored: dict[str, Kind] = {}  # The shortcut reads these fields too, and they are cut off.

    def build(self, records: Records) -> Rows:
        transformed: dict[int, Any] = {}  # So that no transform runs again in a later round.
        enough = _SAMPLE_WISHES
        for _ in range(_MOST_ROUNDS):
            layout, parts = self._current_layout(), []
            wishes: list[Mapping[str, Any]] = []
            finished = True
            for start, payloads in records.slices():
                if enough and len(wishes) >= enough:
                    finished = False
                    break
                parts.append(self._slice(layout, records, start, payloads, wishes, transformed))
            if not (wishes and self._grow(layout.schema, wishes, records)) and finished:
                return self._with_metadata(Rows.joined(layout, parts), records)
            enough = 0
        raise Busy("the schema keeps changing while a batch is being prepared for it")

    def direct_layout(self) -> Layout | None:
        """The current layout, if payloads can go straight into it, with no user's code or I/O on the way."""
        layout = self._current_layout()
        return layout if self._shortcut and not self._shortcut.does_io else None

    def stream(self, layout: Layout, records: Records) -> Iterator[Rows]:
        """What `build` would give for the direct layout, a slice at a time. Raises `SchemaChange`."""
        wishes: list[Mapping[str, Any]] = []
        for start, payloads in records.slices():
            rows = self._slice(layout, records, start, payloads, wishes, {})
            if wishes:
                raise SchemaChange
            yield self._with_metadata(rows, records)

    def rehearse(self, records: Records) -> tuple[Schema, Rows]:
        """The schema as it is, and the rows that `build` would give. The destination stays unchanged."""
        schema = self._keeper.schema()
        return schema, RowBuilder(self._decoder, _Imagined(schema), self._blueprint).build(records)

    def _grow(self, judged: Schema, wishes: Sequence[Mapping[str, Any]], records: Records) -> bool:
        """Whether the schema is now another than the one that the records were judged by."""
        chunk, index = records.locate(0)

        def change(stored: Schema) -> Schema:
            if stored != judged or not (stored.columns or any(wishes) or self._blueprint.lacking(stored)):
                return stored
            return self._blueprint.grow(stored, wishes, chunk.positions[index], self._field_types())

        self._keeper.agree(change)
        return self._keeper.schema() != judged

    def _field_types(self) -> Mapping[str, Type]:
        if self._decoder.transform is not None:  # What it returns need not follow the writer's schema.
            return {}
        return self._blueprint.adopt(self._decoder.format.field_types())

    def _current_layout(self) -> Layout:
        schema = self._keeper.schema()
        if self._layout is None or self._layout.schema != schema:
            self._layout = Layout(schema, self._blueprint, self._field_types)
            self._ignored = {}
            self._renew_shortcut(self._layout)
        return self._layout

    def _renew_shortcut(self, layout: Layout) -> None:
        ignored = [
            Column(name=name, field=name, type=Type(kind=kind)) for name, kind in self._ignored.items()
        ]
        direct = layout.is_complete and layout.fields and self._decoder.transform is None
        self._shortcut = self._decoder.format.shortcut(layout.fields + ignored) if direct else None

    def _slice(
        self,
        layout: Layout,
        records: Records,
        start: int,
        payloads: list[bytes | None],
        wishes: list[Mapping[str, Any]],
        transformed: dict[int, Any],
    ) -> Rows:
        quick, doubts = self._take_shortcut(layout, payloads, most_bytes=records.payload_bytes)
        if not doubts:
            return Rows(layout, quick, range(start, start + len(quick)))
        numbers: list[int] = []
        rows, lessons, done = Rows(layout, numbers=numbers), [], 0
        for index in (*doubts, len(payloads)):
            if done < index:
                rows.rows += quick[done:index]
                numbers += range(start + done, start + index)
            done = index + 1
            if index < len(payloads):
                try:
                    values = self._fields(records, start + index, transformed)
                    made = self._take_long_way(layout, values, wishes)
                except Reject as reject:
                    rows.causes[start + index] = str(reject)
                    continue
                rows.rows += made
                numbers += [start + index] * len(made)
                if not made:
                    rows.skipped.append(start + index)
                    if self._decoder.is_tombstone(payloads[index]):
                        rows.tombstones.add(start + index)
                elif self._shortcut and len(made) == 1:
                    lessons.append(values[0])
        self._teach(layout, lessons)
        return rows

    def _take_shortcut(
        self, layout: Layout, payloads: list[Any], *, most_bytes: int
    ) -> tuple[list[Row], Sequence[int]]:
        if self._shortcut is None:
            return [], range(len(payloads))
        limit = self._decoder.max_record_bytes
        if not all(payloads) or (most_bytes > limit and max(map(len, payloads)) > limit):
            payloads = [payload if payload and len(payload) <= limit else b"" for payload in payloads]
        rows, doubts = self._shortcut.rows(payloads)
        if self._ignored:
            rows = list(map(itemgetter(slice(len(layout.fields))), rows))
        if layout.new_fields == "overflow":
            rows = list(map(add, rows, repeat(layout.no_overflow)))
        return rows, sorted(doubts)

    def _take_long_way(
        self, layout: Layout, values: Sequence[Mapping[str, Any]], wishes: list[Mapping[str, Any]]
    ) -> list[Row]:
        """All of a record's rows or none. One that is bad in any case makes no wish, so leaves no column."""
        # `[{},{},...]` would fill the memory with nulls.
        if len(values) > 1 and len(values) * len(layout.columns) > self._decoder.max_record_bytes:
            raise Reject(f"its {len(values):,} rows have more cells than max_record_bytes allows bytes")
        made, its_wishes, cause = [], [], ""
        for fields in values:
            try:
                made.append(layout.row(fields))
            except Outgrown as outgrown:
                its_wishes.append(outgrown.wish)
                cause = str(outgrown)
        if its_wishes:
            layout.require_room(its_wishes)
            wishes += its_wishes
            raise Reject(cause)
        return made

    def _teach(self, layout: Layout, lessons: Sequence[Mapping[str, Any]]) -> None:
        if lessons and layout.new_fields == "ignore":
            ignored = _ignored_kinds(self._ignored, lessons, {column.field for column in layout.fields})
            if ignored != self._ignored:
                self._ignored = ignored
                self._renew_shortcut(layout)
        if lessons and self._shortcut:
            self._shortcut.learn(lessons)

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

    def _with_metadata(self, rows: Rows, records: Records) -> Rows:
        if not self._blueprint.metadata:
            return rows
        causes = {}
        for index, number in enumerate(rows.numbers):
            try:
                rows.rows[index] += rows.layout.metadata(*records.locate(number))
            except Reject as reject:
                causes[number] = str(reject)
        rows.reject(causes)
        return rows


def _ignored_kinds(
    before: Mapping[str, Kind], lessons: Sequence[Mapping[str, Any]], stored: Container[str]
) -> dict[str, Kind]:
    """For each field that is not stored, the kind that is cheapest to read and holds all that was seen."""
    kinds = dict(before)
    for name, python_type in {(name, type(value)) for fields in lessons for name, value in fields.items()}:
        if name not in stored and (name in kinds or len(kinds) < _MOST_IGNORED_FIELDS):
            seen = {kinds.get(name, Kind.UNKNOWN), _CHEAP_KINDS.get(python_type, Kind.JSON)} - {Kind.UNKNOWN}
            kinds[name] = Kind.JSON if len(seen) > 1 else next(iter(seen), Kind.UNKNOWN)
    return kinds
