"""Turns a batch's rows into upserts and deletes, each with its key and the version that orders it."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from headrace.contracts import Changes, Chunk, Reject
from headrace.contracts.changes import Key
from headrace.contracts.columns import DEFAULT, Kind, Row, Type
from headrace.formats.fitting import DoesNotFit, fitter
from headrace.formats.values import show
from headrace_checkpoint import Checkpoint
from headrace_checkpoint.metastore.key_versions import Version

from .records import Records

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def add_keys(changes: Changes, records: Records, field: str, ingest: str, checkpoint: Checkpoint) -> None:
    """Give each record one row, or None for a tombstone. One without a usable key is rejected."""
    place = next((at for at, column in enumerate(changes.columns) if column.field == field), None)
    to = Type(kind=Kind.BYTES) if place is None else changes.columns[place].type
    made: dict[int, list[Row]] = {number: [] for number in changes.tombstones}
    for number, row in zip(changes.numbers, changes.rows, strict=True):
        made.setdefault(number, []).append(row)
    changes.rows, changes.numbers = [], (numbers := list[int]())
    changes.skipped = [number for number in changes.skipped if number not in made]
    causes = {}
    for number in sorted(made):
        chunk, index = records.locate(number)
        envelope = chunk.envelope(index)
        try:
            key = _key(envelope.key, to, field)
            row = _with_key(made[number], place or 0, key, field) if made[number] else None
        except Reject as reject:
            causes[number] = str(reject)
            continue
        spelled = key if isinstance(key, bytes) else str(key).encode()
        version = _version(chunk, index, envelope.timestamp_ms, ingest, checkpoint)
        digest = hashlib.blake2b(spelled, digest_size=16).hexdigest()
        changes.keys.append(Key(key, digest, version._replace(is_delete=True) if row is None else version))
        changes.rows.append(row)
        numbers.append(number)
    changes.reject(causes)


def _version(
    chunk: Chunk, index: int, timestamp_ms: int | None, ingest: str, checkpoint: Checkpoint
) -> Version:
    position = chunk.positions[index]
    log_id = checkpoint.log_id(chunk.topic, chunk.partition, position)
    return Version(chunk.partition, log_id, position, timestamp_ms, ingest, checkpoint.epoch)


def _key(raw: bytes | None, to: Type, field: str) -> Any:
    if raw is None:
        raise Reject(f"the record has no key to store in {field!r}")
    try:
        value: object = raw if to.kind is Kind.BYTES else raw.decode()
        if isinstance(value, str) and to.kind in (Kind.INTEGER, Kind.NUMBER) and _INTEGER.fullmatch(value):
            value = int(value)
        return fitter(to)(value)
    except UnicodeDecodeError:
        raise Reject(f"the record's key {show(raw)} is not UTF-8 text, as {field!r} needs") from None
    except DoesNotFit as reason:
        raise Reject(f"the record's key, for {field!r}: {show(value)} {reason}") from None


def _with_key(rows: Sequence[Row], place: int, key: object, field: str) -> Row:
    if len(rows) > 1:
        raise Reject(f"the record gives {len(rows)} rows, and a key has room for one")
    [row] = rows
    if row[place] is None or row[place] is DEFAULT:
        return (*row[:place], key, *row[place + 1 :])
    if row[place] != key:
        raise Reject(f"field {field!r} is {show(row[place])}, but the record's key is {show(key)}")
    return row
