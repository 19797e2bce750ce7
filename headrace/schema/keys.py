"""Finds the key of each of a batch's rows, and the deletes and truncates among its records."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

from headrace.contracts import Changes, Chunk, Option, Reject
from headrace.contracts.changes import Key, key_digest
from headrace.contracts.columns import DEFAULT, Kind, Row
from headrace.contracts.options import choice, duration, text
from headrace.formats import Decoder
from headrace.formats.events import CHANGE_ID, Event
from headrace.formats.fitting import DoesNotFit
from headrace.formats.keys import KeyDecoder
from headrace.formats.lists import split_list
from headrace.formats.schema_file import SchemaFile
from headrace.formats.values import show
from headrace_checkpoint import Checkpoint, Position
from headrace_checkpoint.versions import Origin, Version

from .layout import Layout
from .records import Records

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_SAMPLE_RECORDS = 64
_PLAIN = frozenset((int, str, UUID))


def _fields(value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        value = [item.removeprefix('"').removesuffix('"') for item in split_list(text(value), brackets="")]
    if not (value and all(isinstance(name, str) and name for name in value)) or len(set(value)) < len(value):
        raise ValueError("fields that differ, such as order_id,n")
    return tuple(value)


KEY_OPTIONS: Sequence[Option] = (
    Option("key", "The fields of the key: keep each key's newest row, and delete on a tombstone.", _fields),
    Option(
        "key_from",
        "Where the key's fields are: in the record's key, or its value.",
        choice("key", "value"),
        "key",
    ),
    Option(
        "key_format",
        "What the records' keys are: text, json, avro or protobuf. By default each key shows which.",
        choice("text", "json", "avro", "protobuf"),
    ),
    Option("key_schema_file", "The schema of every key, without a registry.", SchemaFile.load),
    Option("key_message_type", "The Protobuf message that the keys are, if their schema has several.", text),
    Option(
        "on_conflict",
        "What a record does to the row that its key has: update, or ignore.",
        choice("update", "ignore"),
        "update",
    ),
    Option(
        "missing_fields",
        "What an update does to a column whose field the record lacks: clear it, or keep what is stored.",
        choice("clear", "keep"),
        "clear",
    ),
    Option("keep_deleted_keys", "How long an older record cannot bring back a deleted key.", duration, "30d"),
)


class KeyedChange(NamedTuple):
    """One upsert, or without a row a delete, or without a key a truncate, from the record `number`.

    `other` is the key that a deleted row moves to, or that a new row comes from.
    """

    number: int
    key: Key | None
    row: Row | None
    version: Version
    other: Key | None = None
    event: Event | None = None


@dataclass(slots=True)
class KeyedBatch:
    """`changes` has a row for each of `items`, and the records that have none."""

    changes: Changes
    items: list[KeyedChange] = field(default_factory=list)

    def among(self, numbers: Sequence[int]) -> list[KeyedChange]:
        """The items of these records."""
        if len(numbers) == len(self.items):
            return self.items
        wanted = set(numbers)
        return [item for item in self.items if item.number in wanted]


class KeyReader:
    def __init__(
        self, decoder: Decoder, fields: Sequence[str], settings: Mapping[str, Any], ingest: str
    ) -> None:
        self._format = decoder.format
        self._fields = fields
        self._is_in_value = settings["key_from"] == "value"
        self._decoder = KeyDecoder(fields, settings, decoder.format.settings)
        self._ingest = ingest

    def samples(self, records: Records) -> list[Mapping[str, Any]]:
        """Keys that have types of their own, for the columns that the payloads do not give."""
        found: list[Mapping[str, Any]] = []
        for number in range(0 if self._is_in_value else min(len(records), _SAMPLE_RECORDS)):
            chunk, index = records.locate(number)
            try:
                event = self._format.event(chunk, index)
                key = event.key if event else self._decoder.decode(chunk.envelope(index), is_binary=False)
            except Reject:
                continue
            key = dict(zip(self._fields, key, strict=True)) if isinstance(key, tuple) else key
            if isinstance(key, Mapping):
                found.append({name: key[name] for name in self._fields if name in key})
        return found

    def read(self, changes: Changes, records: Records, layout: Layout, checkpoint: Checkpoint) -> KeyedBatch:
        """A record without a usable key is rejected."""
        places = {column.field: at for at, column in enumerate(changes.columns)}
        keys = _Keys(self._fields, [places.get(name) for name in self._fields], layout)
        made: dict[int, list[Row]] = {number: [] for number in changes.tombstones}
        if self._format.has_events:
            made |= {number: [] for number in changes.skipped}
        for number, row in zip(changes.numbers, changes.rows, strict=True):
            made.setdefault(number, []).append(row)
        batch, causes, origins = KeyedBatch(changes), {}, _Origins(self._ingest, checkpoint)
        items_of = self._of_event if self._format.has_events else self._of_record
        for number in sorted(made):
            chunk, index = records.locate(number)
            try:
                batch.items += items_of(number, made[number], chunk, index, keys, origins)
            except Reject as reject:
                causes[number] = str(reject)
        changes.rows = [item.row for item in batch.items]
        changes.numbers = [item.number for item in batch.items]
        changes.keys = [item.key or Key((), 0) for item in batch.items]
        used = set(changes.numbers)
        changes.skipped = [number for number in changes.skipped if number not in used]
        changes.reject(causes)
        return batch

    def _of_record(
        self, number: int, rows: list[Row], chunk: Chunk, index: int, keys: "_Keys", origins: "_Origins"
    ) -> list[KeyedChange]:
        position, envelope = chunk.positions[index], chunk.envelope(index)
        version = Version(origins.of(chunk, position), position, envelope.timestamp_ms, not rows)
        if rows and self._is_in_value:
            return [KeyedChange(number, keys.in_row(row), row, version) for row in rows]
        if len(rows) > 1:
            raise Reject(
                f"the record gives {len(rows)} rows for one key. If each has its own, set key_from=value"
            )
        decoded = self._decoder.decode(envelope, is_binary=keys.is_binary)
        if self._is_in_value and not isinstance(decoded, tuple):
            raise Reject(
                f"a tombstone has no value, and its key {show(decoded)} does not name {self._fields[0]!r}. "
                "If that is the row's key all the same, replay it with key_from=key"
            )
        key = keys.of(decoded) if isinstance(decoded, tuple) else keys.of_text(decoded)
        return [KeyedChange(number, key, keys.filled(rows[0], key) if rows else None, version)]

    def _of_event(
        self, number: int, rows: list[Row], chunk: Chunk, index: int, keys: "_Keys", origins: "_Origins"
    ) -> list[KeyedChange]:
        event = self._format.event(chunk, index)
        if event is None or (event.action == "upsert" and not rows):
            return []
        position, is_streamed = chunk.positions[index], event.order and not event.is_snapshot
        version = Version(
            origins.of(chunk, position),
            position,
            chunk.envelope(index).timestamp_ms if event.time_ms is None else event.time_ms,
            event.action != "upsert",
            event.order if is_streamed else (),
            None if is_streamed else event.order,
            False,
            event.sent_us if CHANGE_ID in event.key else None,
        )
        if event.action == "truncate":
            return [KeyedChange(number, None, None, version, None, event)]
        named = event.new_key if event.action == "delete" else event.old_key
        other = keys.named(named) if named and event.order else None
        if event.action == "delete":
            if (key := keys.named(event.key)) is None:
                raise Reject(
                    f"the delete names its row by {show(dict(event.key))}, and the table's key is "
                    f"{','.join(self._fields)}. Set REPLICA IDENTITY FULL on the source table"
                )
            return [KeyedChange(number, key, None, version, other if other != key else None, event)]
        items = [KeyedChange(number, None, None, version, None, event)] if event.replaces_table else []
        for row in rows:
            if not ((key := keys.plainly_in(row)) or keys.is_in(row)) and (key := keys.named(event.key)):
                row = keys.filled(row, key)
            key = key or keys.in_row(row)
            items.append(KeyedChange(number, key, row, version, other if other != key else None, event))
        return items


class _Origins:
    """The records of a chunk have one origin, unless its log has been rewound."""

    def __init__(self, ingest: str, checkpoint: Checkpoint) -> None:
        self._ingest, self._checkpoint = ingest, checkpoint
        self._last: tuple[Chunk, Origin] | None = None

    def of(self, chunk: Chunk, position: Position) -> Origin:
        if self._last and self._last[0] is chunk:
            return self._last[1]
        checkpoint = self._checkpoint
        log_id = checkpoint.log_id(chunk.topic, chunk.partition, position)
        origin = Origin(chunk.partition, log_id, self._ingest, checkpoint.epoch)
        self._last = None if checkpoint.truncations.get(chunk.partition) else (chunk, origin)
        return origin


class _Keys:
    """Fits keys to the columns of one layout. Before there is a table, they have no `places` in a row."""

    def __init__(self, fields: Sequence[str], places: Sequence[int | None], layout: Layout) -> None:
        self._fields = fields
        self._places = [place for place in places if place is not None]
        self._fits = [layout.fitter(name) for name in fields]
        self._kind = None if places[0] is None else layout.columns[places[0]].type.kind
        self.is_binary = len(fields) == 1 and self._kind is Kind.BYTES

    def of(self, given: Sequence[Any]) -> Key:
        values = []
        for name, fit, value in zip(self._fields, self._fits, given, strict=True):
            try:
                values.append(fitted := None if value is None else fit(value))
                if fitted is None or isinstance(fitted, dict | list):
                    raise DoesNotFit("cannot be a key")
            except DoesNotFit as reason:
                raise Reject(f"the record's key, for {name!r}: {show(value)} {reason}") from None
        return Key(tuple(values), key_digest(values))

    def of_text(self, raw: bytes | str) -> Key:
        if self._kind in (None, Kind.BYTES):
            return Key((raw,), key_digest((raw,))) if self._kind is None else self.of((raw,))
        try:
            spelled = raw if isinstance(raw, str) else raw.decode()
        except UnicodeDecodeError:
            raise Reject(
                f"the record's key {show(raw)} is not UTF-8 text, as {self._fields[0]!r} needs"
            ) from None
        is_number = self._kind in (Kind.INTEGER, Kind.NUMBER) and _INTEGER.fullmatch(spelled)
        return self.of((int(spelled) if is_number else spelled,))

    def named(self, values: Mapping[str, Any]) -> Key | None:
        given = [values.get(name) for name in self._fields]
        return None if None in given else self.of(given)

    def is_in(self, row: Row) -> bool:
        return not any(_is_absent(row[place]) for place in self._places)

    def plainly_in(self, row: Row) -> Key | None:
        """The row's key, if its values are of the commonest types, which need no further check."""
        values = tuple(map(row.__getitem__, self._places))
        return Key(values, key_digest(values)) if _PLAIN.issuperset(map(type, values)) else None

    def in_row(self, row: Row) -> Key:
        values = tuple([row[place] for place in self._places])
        for name, value in zip(self._fields, values, strict=True):
            if _is_absent(value):
                raise Reject(f"field {show(name)} is part of the key, and is null or missing")
            if isinstance(value, dict | list):
                raise Reject(f"field {show(name)}: {show(value)} cannot be a key")
        return Key(values, key_digest(values))

    def filled(self, row: Row, key: Key) -> Row:
        for name, place, value in zip(self._fields, self._places, key.values, strict=True):
            if _is_absent(row[place]):
                row = (*row[:place], value, *row[place + 1 :])
            elif row[place] != value:
                raise Reject(f"field {name!r} is {show(row[place])}, but the record's key is {show(value)}")
        return row


def _is_absent(cell: object) -> bool:
    return cell is None or type(cell) is type(DEFAULT)
