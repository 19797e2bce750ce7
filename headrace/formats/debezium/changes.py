"""Reads a record as one change to one table, from the envelope or from the unwrapped form."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from headrace.contracts import Chunk, Envelope, Reject
from headrace.formats.values import show
from headrace_checkpoint import Position

from .messages import Described, Enveloped, Messages, Source
from .schemas import Placeholder, RowSchema
from .sources import Table, is_metadata, log_places, table_named, table_of, unwrapped_source

_MOST_KEPT, _MOST_KEPT_BYTES = 100_000, 32 << 20
_MOST_PARTITIONS = 20_000
# "" is a row whose operation the unwrapped form has left out.
_OPS = frozenset(("r", "c", "u", "d", "t", ""))
_ROWLESS = ("d", "t")
_PLACEHOLDER = "__debezium_unavailable_value"
_MOVES = {"d": "__debezium.newkey", "c": "__debezium.oldkey"}
_TRANSACTION = frozenset(("status", "id", "event_count", "data_collections", "ts_ms"))


@dataclass(slots=True)
class Change:
    """Its values are converted if it has a `schema`, and those of `key` if it has a `key_schema`."""

    op: str
    table: Table
    source: Source
    schema: RowSchema | None
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    sent_us: int | None = None
    order: tuple[int, ...] = ()
    committed: tuple[int, ...] = ()
    key: dict[str, Any] | None = None
    key_schema: RowSchema | None = None
    has_foreign_key: bool = False  # The record has a key, but not of Debezium's making.
    other_key: dict[str, Any] | None = None  # The one that the row moves to, or comes from.
    id: str | None = None
    has_deletes: bool = False
    is_tombstone: bool = False


class ChangeReader:
    """Keeps what it has read until `release`, so that a batch is parsed once."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.placeholder = Placeholder(settings["unavailable_value_placeholder"] or _PLACEHOLDER)
        self._values = Messages(settings, self.placeholder)
        self._keys = Messages(settings, self.placeholder)
        self._kept: dict[tuple[str, Position], tuple[bytes | None, Change | None]] = {}
        self._kept_bytes = 0
        # The envelopes' rows that have a schema, by the id of a payload that is kept too.
        self._rows: dict[int, dict[str, Any]] = {}
        # For each partition: its latest record, the table, and whether that form has records for deletes.
        self._last: dict[str, tuple[Position, Table, bool]] = {}

    def check(self) -> None:
        self._values.check()

    def release(self) -> None:
        self._kept, self._kept_bytes, self._rows = {}, 0, {}

    def typed_rows(self, payloads: Sequence[bytes]) -> list[dict[str, Any] | None]:
        """The row that each writes, if it has been read and needs nothing more."""
        return list(map(self._rows.get, map(id, payloads)))

    def read(self, chunk: Chunk, index: int) -> Change | None:
        """None for a record that changes no table. Raises `Reject`."""
        payload, place = chunk.payloads[index], (chunk.partition, chunk.positions[index])
        content = payload if payload and payload != b"null" else chunk.envelope(index).key
        if (kept := self._kept.get(place)) and kept[0] == content:
            return kept[1]
        change = self._read(chunk, index, payload, place[1])
        if kept or len(self._kept) >= _MOST_KEPT or self._kept_bytes > _MOST_KEPT_BYTES:
            self.release()
        self._kept[place] = content, change
        if payload:
            self._kept_bytes += len(payload)
            if change and change.after and change.schema and change.has_deletes and change.op not in _ROWLESS:
                self._rows[id(payload)] = change.after
        return change

    def _read(self, chunk: Chunk, index: int, payload: bytes | None, position: Position) -> Change | None:
        described, value = (
            self._values.read(payload, chunk.topic, (chunk, index)) if payload else (None, None)
        )
        if value is None:
            return self._tombstone(chunk, index, position)
        if type(value) is not Enveloped:
            if not isinstance(value, dict):
                raise Reject(f"expected a change event of Debezium, but the payload is {show(value)}")
            if _is_no_change(value):
                return None
            if described.is_envelope if described else _is_envelope(value):
                value = _enveloped(value)
        envelope = chunk.envelope(index)
        if isinstance(value, Enveloped):
            has_deletes, change = True, _from_envelope(value, described, chunk.topic)
        else:
            has_deletes, change = "__deleted" in value, _from_row(value, described, envelope, chunk.topic)
        if change.op not in _OPS:
            raise Reject(f"its op is {show(change.op)}, and Debezium's are r, c, u, d and t")
        if change.op not in _ROWLESS and change.after is None:
            raise Reject(f"its op is {show(change.op)}, but it has no row in 'after'")
        if schema := change.schema:
            if change.after:
                schema.convert(change.after, may_keep=change.op != "r")
            if change.before:
                schema.convert(change.before, may_keep=True)
        change.order, change.committed = log_places(change.source)
        self._add_keys(change, envelope, chunk.topic)
        if len(self._last) >= _MOST_PARTITIONS:
            self._last.clear()
        self._last[chunk.partition] = position, change.table, has_deletes
        change.has_deletes = has_deletes
        return change

    def _tombstone(self, chunk: Chunk, index: int, position: Position) -> Change | None:
        """It is a delete, unless it follows the record that says so, which compaction may have removed."""
        envelope = chunk.envelope(index)
        latest, table, has_deletes = self._last.get(chunk.partition, ((), None, None))
        earlier = (latest, chunk.positions[index - 1] if index else ())
        if table and has_deletes and (len(position) > 1 or (position[0] - 1,) in earlier):
            self._last[chunk.partition] = position, table, has_deletes
            return None
        source, _, sent_us = unwrapped_source({}, envelope.headers)
        change = Change("d", ("", "", ""), source, None, None, None, sent_us, is_tombstone=True)
        change.order, change.committed = log_places(source)
        self._add_keys(change, envelope, chunk.topic)
        if change.key is None and has_deletes is not False:
            return None
        change.table = table or table_of(source, table_named(change.key_schema, chunk.topic))
        return change

    def _add_keys(self, change: Change, envelope: Envelope, topic: str) -> None:
        if not (data := envelope.key) or data == b"null":
            return
        if data[0] != 0 and not data.lstrip().startswith(b"{"):
            change.has_foreign_key = True
            return
        try:
            described, key = self._keys.read(data, topic)
            if not (key is None or isinstance(key, dict)):
                change.has_foreign_key, key = True, None
            if described and key:
                described.row.convert(key, may_keep=False)
                change.key_schema = described.row
        except Reject as reject:
            raise Reject(f"its key cannot be read: {reject}") from None
        change.key = key or None
        name = _MOVES.get(change.op) if envelope.headers else None
        if key and name and (moved := dict(envelope.headers).get(name)):
            # Without it the row still moves. If that leaves a value unknown, the record is a dead letter.
            with suppress(Reject):
                has_schema, other = self._keys.read(moved, "")
                if isinstance(other, dict) and other.keys() == key.keys():
                    if schema := has_schema or described:
                        schema.row.convert(other, may_keep=False)
                    change.other_key = other


def _is_envelope(value: Mapping[str, Any]) -> bool:
    return "op" in value and isinstance(value.get("source"), dict)


def _is_no_change(value: Mapping[str, Any]) -> bool:
    """A heartbeat, or a message about a transaction or a table's definition, or a logical one."""
    if "ts_ms" in value and len(value) == 1:
        return True
    if value.get("status") in ("BEGIN", "END") and "data_collections" in value:
        return _TRANSACTION.issuperset(value)
    if isinstance(source := value.get("source"), dict) and "connector" in source:
        return value.get("op") == "m" or ("op" not in value and ("ddl" in value or "tableChanges" in value))
    return False


def _enveloped(value: Mapping[str, Any]) -> Enveloped:
    if isinstance(value.get("after"), str):
        raise Reject(
            "its 'after' is a document of MongoDB, not a row; unwrap it with ExtractNewDocumentState"
        )
    try:
        return msgspec.convert(value, Enveloped)
    except msgspec.ValidationError as error:
        raise Reject(f"it is not an envelope of Debezium: {error}") from None


def _from_envelope(value: Enveloped, described: Described | None, topic: str) -> Change:
    source = value.source
    if source.table and source.name and source.connector != "sqlserver":
        table = source.name, source.schema or source.db or "", source.table
    else:
        table = table_of(source, table_named(None, topic))
    schema = described.row if described else None
    sent_us = value.ts_us or (value.ts_ms and value.ts_ms * 1000)
    return Change(value.op or "?", table, source, schema, value.before, value.after, sent_us)


def _from_row(row: dict[str, Any], described: Described | None, envelope: Envelope, topic: str) -> Change:
    added = {name: row.pop(name) for name in [name for name in row if name[:2] == "__" and is_metadata(name)]}
    source, op, sent_us = unwrapped_source(added, envelope.headers)
    schema = described.row if described else None
    table = table_of(source, table_named(schema, topic))
    before, after = (row, None) if op == "d" else (None, None if op == "t" else row)
    return Change(op, table, source, schema, before, after, sent_us)
