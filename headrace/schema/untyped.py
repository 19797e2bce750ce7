"""Decodes a batch into `Record`s, for a sink that has no columns."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from headrace.contracts import Changes, Chunk, Record, Reject
from headrace.formats import Decoder
from headrace_checkpoint import Checkpoint, format_position

_1970 = datetime(1970, 1, 1, tzinfo=UTC)


def decode_records(decoder: Decoder, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Changes:
    changes = Changes(numbers=(numbers := list[int]()))
    places = ((chunk, index) for chunk in chunks for index in range(len(chunk)))
    for number, (chunk, index) in enumerate(places):
        try:
            # A tombstone means something to such a sink, though it has no value to decode.
            if decoder.is_tombstone(chunk.payloads[index]):
                values: list[Any] = [None]
                changes.tombstones.add(number)
            elif not (values := decoder.values(chunk, index)):
                changes.skipped.append(number)
        except Reject as reject:
            changes.causes[number] = str(reject)
            continue
        changes.rows += _records(chunk, index, values, checkpoint)
        numbers += [number] * len(values)
    return changes


def _records(chunk: Chunk, index: int, values: Sequence[Any], checkpoint: Checkpoint) -> list[Record]:
    envelope, position = chunk.envelope(index), chunk.positions[index]
    # The log's id tells this record from one at the same position of a recreated topic or a rewound log.
    log_id = checkpoint.log_id(chunk.topic, chunk.partition, position)
    record_id = f"{chunk.partition}/{log_id}/{format_position(position)}"
    return [
        Record(
            id=f"{record_id}#{number}" if number else record_id,
            topic=chunk.topic,
            partition=chunk.partition,
            position=position,
            key=envelope.key,
            value=value,
            timestamp=_timestamp(envelope.timestamp_ms),
            headers=envelope.headers,
        )
        for number, value in enumerate(values)
    ]


def _timestamp(milliseconds: int | None) -> datetime | None:
    try:
        return None if milliseconds is None else _1970 + timedelta(milliseconds=milliseconds)
    except OverflowError:  # Producers set it, some of them in nanoseconds.
        return None
