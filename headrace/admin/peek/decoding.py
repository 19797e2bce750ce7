"""What becomes of a few records: their values, or the rows that an ingest would make of them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from headrace.contracts import Changes, Chunk, Reject, StagedSink
from headrace.contracts.columns import DEFAULT, KEEP, Column, Kind, Type
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.ingest import Plan
from headrace.routing.writers import RoutedWriter
from headrace.writing.writer import SinkWriter
from headrace_checkpoint import Checkpoint, Metastore

# Those that say only how to read a payload. Any other option of the format shapes its values.
_FOR_READING = (
    "format",
    "schema_file",
    "schema_registry",
    "message_type",
    "max_record_bytes",
    "max_depth",
    "unavailable_value_placeholder",
)
SHAPING_OPTIONS = tuple(option for option in FORMAT_OPTIONS if option.name not in _FOR_READING)


@dataclass(slots=True)
class Outcome:
    """Of one record. `results` are its values or its rows, and `cause` would be its dead letter's."""

    results: list[Any] = field(default_factory=list)
    cause: str | None = None
    is_tombstone: bool = False
    routes: list[str] = field(default_factory=list)  # In a routed ingest, that of each row.


def plain_decoder(settings: Mapping[str, Any]) -> Decoder:
    """One that reads payloads as these settings say, and does not shape them."""
    plain = {option.name: option.read(None) for option in SHAPING_OPTIONS}
    # A replica has no value for a delete.
    plain["cdc"] = "history" if settings["format"] == "debezium" else None
    return Decoder({**settings, **plain}, None)


def values_of(decoder: Decoder, record: Chunk) -> Outcome:
    try:
        values = decoder.values(record, 0)
    except Reject as reject:
        return Outcome(cause=str(reject))
    if decoder.transform is None and not decoder.format.bare_field:
        with suppress(Reject):  # It keeps every digit of a number, but takes only objects.
            values = decoder.fields(record, 0)
    return Outcome(values, is_tombstone=not (values or record.payloads[0]))


def rows_in_sink(plan: Plan, records: Sequence[Chunk]) -> list[Outcome]:
    """By the destination's columns as they are. Nothing is written, so its constraints are not tried."""
    with (
        closing(Metastore(plan.metastore_url, read_only=True)) as metastore,
        closing(plan.open_writer(metastore)) as writer,
    ):
        if isinstance(writer, RoutedWriter):
            return _rows_in_routes(writer, records)
        return _rows(writer, records)


def _rows(writer: SinkWriter, records: Sequence[Chunk]) -> list[Outcome]:
    if writer.sink.schema_store is None:
        return [values_of(writer.decoder, record) for record in records]
    _, changes = writer.decode_for_preview(records, Checkpoint(epoch=""))
    if isinstance(writer.sink, StagedSink):
        writer.sink.preview(changes)
    return _outcomes(changes, len(records))


def _rows_in_routes(writer: RoutedWriter, records: Sequence[Chunk]) -> list[Outcome]:
    batch = writer.dispatch(records, Checkpoint(epoch=""))
    outcomes = _outcomes(batch.rest, len(records))
    by_place = {(r.partition, r.positions[0]): outcome for r, outcome in zip(records, outcomes, strict=True)}
    for route, its in batch.chunks.items():
        opened = writer.sink.routes.writer(route)
        for record, part in zip(its, _rows(opened, its), strict=True):
            whole = by_place[place := (record.partition, record.positions[0])]
            whole.routes += [route.name] * len(part.results)
            whole.results += part.results
            whole.is_tombstone |= part.is_tombstone
            whole.cause = whole.cause or (None if place in batch.sent_to else part.cause)
    return [Outcome(cause=outcome.cause) if outcome.cause else outcome for outcome in outcomes]


def _outcomes(changes: Changes, count: int) -> list[Outcome]:
    outcomes = [Outcome([], changes.causes.get(n), n in changes.tombstones) for n in range(count)]
    for number, row in zip(changes.numbers, changes.rows, strict=True):
        if row is not None:
            outcomes[number].results.append(_named(changes.columns, row))
    return outcomes


def _named(columns: Sequence[Column], row: Sequence[Any]) -> dict[str, Any]:
    """A column that would take its default, or keep its value, is left out."""
    cells = zip(columns, row, strict=True)
    return {
        column.name: _value(column.type, cell)
        for column, cell in cells
        if cell is not DEFAULT and cell is not KEEP
    }


def _value(to: Type, cell: Any) -> Any:
    """A row holds JSON as its text, at any depth."""
    if to.kind is Kind.JSON and isinstance(cell, str):
        return json.loads(cell, parse_float=Decimal, parse_int=Decimal)
    if to.item is not None and isinstance(cell, dict):
        return {key: _value(to.item, item) for key, item in cell.items()}
    if to.item is not None and to.kind is Kind.ARRAY and isinstance(cell, list):
        return [_value(to.item, item) for item in cell]
    if (types := dict(to.fields)) and isinstance(cell, dict):
        return {name: _value(types[name], item) if name in types else item for name, item in cell.items()}
    return cell
