"""Debezium's changes as the rows of a replica, or of a history."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from headrace.contracts import Chunk, Reject
from headrace.contracts.columns import KEEP, Kind, Type
from headrace.formats import logical
from headrace.formats.base import FastPath, Format, Read
from headrace.formats.errors import Malformed
from headrace.formats.events import CHANGE_ID, UNKNOWN_KEY, Event
from headrace.formats.json.parser import parse_exactly
from headrace.formats.routing import PROVISIONAL, ROUTE_DEFAULTS, FormatRouting
from headrace.formats.source_values import JsonText, SourceArray
from headrace.formats.values import show

from .change_ids import ChangeIds
from .changes import Change, ChangeReader
from .fast_path import ParsedRows
from .schemas import RowSchema
from .sources import is_metadata
from .untyped import Untyped

_OPS = {"r": "snapshot", "c": "insert", "u": "update", "d": "delete", "t": "truncate", "": "upsert"}
_TEXT = Type(kind=Kind.TEXT, source_type="text")
_HISTORY_TYPES = {
    "_op": _TEXT,
    "_table": _TEXT,
    "_lsn": Type(kind=Kind.INTEGER, source_type="bigint"),
    "_changed_at": Type(kind=Kind.TIMESTAMP, source_type="timestamp with time zone"),
    "_unchanged": Type(kind=Kind.ARRAY, item=_TEXT),
    CHANGE_ID: _TEXT,
}
_SNAPSHOT_ENDS = ("first", "first_in_data_collection", "last_in_data_collection", "last")
_GIVE_A_KEY = "Give its route a key, as in routes={}?key=id"


class _Router(FormatRouting):
    default_table = "{table}"
    placeholders = ("server", "schema", "table")

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.reader, self.ids = ChangeReader(settings), ChangeIds()
        self._is_history = settings["cdc"] == "history"

    def locate(self, chunk: Chunk, index: int) -> tuple[str, ...] | None:
        change = self.reader.read(chunk, index)
        return change.table if change else None

    def route_options(self, chunk: Chunk, index: int) -> Mapping[str, Any]:
        if self._is_history:
            return {"key": [CHANGE_ID], "key_from": "value", "on_conflict": "ignore"}
        change = self.reader.read(chunk, index)
        assert change is not None
        if change.op == "t":
            return {"key": [UNKNOWN_KEY], PROVISIONAL: True}
        return {"key": list(change.key or [CHANGE_ID])}

    def release(self) -> None:
        self.reader.release()


class Debezium(Format):
    reads_whole_records = True

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.has_events = settings["cdc"] != "history"
        self._router = _Router(settings)
        self._untyped = Untyped(self._router.reader.placeholder)
        self._is_shaped = any(settings[name] for name in ("where", "select", "drop", "flatten"))
        self._where = settings["where"]
        self._key: tuple[str, ...] = ()
        self._types: dict[str, Type] = {} if self.has_events else dict(_HISTORY_TYPES)
        self._schema: RowSchema | None = None

    def routing(self) -> FormatRouting:
        return self._router

    def for_route(self, router: FormatRouting) -> Format:
        assert isinstance(router, _Router)
        self._router = router
        return self

    def check(self) -> None:
        self._router.reader.check()

    def aim_at(self, columns: Mapping[str, Type | None], key: Sequence[str]) -> None:
        self._untyped.columns = {field: to for field, to in columns.items() if field not in _HISTORY_TYPES}
        self._key = tuple(key)

    def field_types(self) -> Mapping[str, Type]:
        return self._types

    def fast_path(self, reads: Sequence[Read]) -> FastPath | None:
        columns = [read.column for read in reads]
        if self._is_shaped or any(r.convert or not r.is_kept or r.column.field == CHANGE_ID for r in reads):
            return None
        return ParsedRows(self._router.reader, columns) if self.has_events else None

    def parse(self, payload: bytes) -> list[Any]:
        alone = Chunk(topic="", partition="", positions=[(0,)], payloads=[payload])
        return self.parse_record(alone, 0, for_storage=False)

    def parse_record(self, chunk: Chunk, index: int, *, for_storage: bool) -> list[Any]:
        if (change := self._router.reader.read(chunk, index)) is None:
            return []
        if (schema := change.schema or change.key_schema) is not self._schema and schema:
            self._schema = schema
            self._types |= {field: to for field, to in schema.types.items() if not is_metadata(field)}
        if not self.has_events:
            row = self._history(change, chunk, index)
        elif change.after is None or change.op in ("d", "t"):
            return []
        else:
            row = self._typed(change.after, change)
            if self._key == (CHANGE_ID,):
                row = {**row, **self._key_of(change, chunk, index)}
        if not self._is_shaped:
            return [row if for_storage else _opened_row(row, for_storage=False)]
        for field in (field for field, value in row.items() if value is KEEP):
            if option := self._option_reading(field):
                raise Reject(
                    f"{option} needs field {show(field)}, which Debezium left out because it is large and "
                    "did not change. Set REPLICA IDENTITY FULL on the source's table."
                )
        return [_opened_row(row, for_storage=for_storage)]

    def event(self, chunk: Chunk, index: int) -> Event | None:
        if (change := self._router.reader.read(chunk, index)) is None:
            return None
        op, key, other = change.op, change.key, change.other_key
        if op == "t":
            key = {}
        elif key and (tuple(key) == self._key or not self._key or key.keys() == set(self._key)):
            if change.schema is None and (change.after or not change.key_schema):
                self._untyped.require_types()  # Or its key alone would make the table.
            if change.key_schema is None:
                key = self._typed_key(key, change)
                other = other and self._untyped.convert(other, may_keep=False)
        else:
            key, other = self._key_of(change, chunk, index), None
        action: Any = "truncate" if op == "t" else "delete" if op == "d" else "upsert"
        if self._where and op in ("u", "r", "") and change.after and CHANGE_ID not in key:
            row = _opened_row(self._typed(change.after, change), for_storage=True)
            action = action if self._where.holds(row) else "delete"  # It may have matched until now.
        return Event(
            action,
            key,
            change.order,
            change.committed,
            change.source.ts_ms,
            change.sent_us,
            op == "r",
            other if op == "d" else None,
            None if op == "d" else other,
            change.has_deletes,
            change.is_tombstone,
            # Without a key, the rows of a second snapshot would be stored beside those of the first.
            op == "r"
            and change.source.snapshot in _SNAPSHOT_ENDS
            and CHANGE_ID in key
            and bool(change.order),
        )

    def _option_reading(self, field: str) -> str | None:
        """One that would look into the field's value, rather than only pass it on."""
        word = re.compile(rf"(?<!\w){re.escape(field)}(?!\w)")
        if self._where and word.search(self._where.text):
            return "where"
        for each in (self.settings["select"] or {}).values():
            if each.path != (field,) and word.search(each.text):
                return "select"
        is_document = field not in self._types or self._types[field].kind is Kind.JSON
        return "flatten" if self.settings["flatten"] and is_document else None

    def _typed(self, row: dict[str, Any], change: Change) -> dict[str, Any]:
        if change.schema:
            return row
        self._untyped.require_types()
        return self._untyped.convert(row, may_keep=change.op != "r")

    def _typed_key(self, key: dict[str, Any], change: Change) -> dict[str, Any]:
        """The row has the key's values too, and perhaps the schema that the key lacks."""
        row = change.after or change.before
        if change.schema and row and all(row.get(field) is not None for field in key):
            return {field: row[field] for field in key}
        return key if change.key_schema else self._untyped.convert(key, may_keep=False)

    def _key_of(self, change: Change, chunk: Chunk, index: int) -> dict[str, Any]:
        """Where the destination's key is not the record's."""
        if self._key and self._key != (CHANGE_ID,):
            was_the_sources = list(self._key) == self.settings.get(ROUTE_DEFAULTS, {}).get("key")
            if was_the_sources and change.key and not change.key.keys() <= set(self._key):
                raise Reject(
                    f"the source table's key is now {','.join(change.key)}, so {','.join(self._key)} may no "
                    "longer tell its rows apart. Replicate it into a new table, from a new snapshot."
                )
            return self._chosen_key(change)
        advice = _GIVE_A_KEY.format(change.table[2])
        if change.has_foreign_key:
            raise Reject(f"the record's key is not an object of the table's key columns. {advice}.")
        if change.op not in ("r", "c"):
            what = "it may be an update" if not change.op else f"it is a row's {_OPS[change.op]}"
            raise Reject(
                f"{what}, and table {show(change.table[2])} had no primary key to find the row by. {advice}."
            )
        return {CHANGE_ID: self._router.ids.of(change, chunk, index)}

    def _chosen_key(self, change: Change) -> dict[str, Any]:
        given = self._typed_key(change.key, change) if change.key else {}
        old = {**self._typed(change.before, change), **given} if change.before else None
        if change.op != "d":
            new = {**self._typed(change.after or {}, change), **given}
            # A transform or a select may make the others.
            key = {field: new[field] for field in self._key if field in new}
            if old and any(old.get(field) not in (None, KEEP, key[field]) for field in key):
                raise Reject(
                    f"it changes the key {','.join(self._key)}, which is not the connector's. "
                    "Name those columns in its message.key.columns."
                )
            return key
        old = old or given
        # PostgreSQL logs only the replica identity of a deleted row, and Debezium makes up the other values.
        is_partial = bool(given) and change.source.connector in (None, "postgresql")
        for field in self._key:
            if old.get(field) in (None, KEEP) or (is_partial and field not in given and not old[field]):
                raise Reject(
                    f"the delete does not say what {show(field)} was, which is part of the key. Set REPLICA "
                    "IDENTITY FULL on the source's table, and name the key in message.key.columns."
                )
        return {field: old[field] for field in self._key}

    def _history(self, change: Change, chunk: Chunk, index: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        if change.after is not None:
            values = self._typed(change.after, change)
        elif change.before and (not change.key or change.source.connector not in (None, "postgresql")):
            values = self._typed(change.before, change)
        elif change.key:
            values = self._typed_key(change.key, change)
        if taken := values.keys() & _HISTORY_TYPES.keys():
            raise Reject(
                f"field {show(min(taken))}: a history fills that column itself; rename it in Connect"
            )
        unchanged = [field for field, value in values.items() if value is KEEP]
        order = change.order
        return {
            **values,
            **dict.fromkeys(unchanged),
            "_op": _OPS[change.op],
            "_table": ".".join(filter(None, change.table[1:])),
            "_lsn": (order[0] << 32) + order[1] if len(order) > 1 else next(iter(order), None),
            "_changed_at": _moment(change.source.ts_ms),
            "_unchanged": unchanged or None,
            CHANGE_ID: self._router.ids.of(change, chunk, index),
        }


def _moment(milliseconds: int | None) -> datetime | str | None:
    try:
        return None if milliseconds is None else logical.timestamp(milliseconds, per_s=1000)
    except Malformed as error:
        raise error.in_field("source.ts_ms").reject() from None


def _opened_row(row: Mapping[str, Any], *, for_storage: bool) -> dict[str, Any]:
    """With JSON parsed, for users' code or for a path to reach into."""
    return {field: _opened(value, for_storage) for field, value in row.items()}


def _opened(value: Any, for_storage: bool) -> object:
    if isinstance(value, JsonText):
        parsed = parse_exactly(value.encode())
        return value if for_storage and not isinstance(parsed, dict | list) else parsed
    if isinstance(value, SourceArray):
        return SourceArray(_opened(item, for_storage) for item in value)
    return value
