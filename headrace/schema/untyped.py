"""Decodes a batch into `Record`s, for a sink that has no columns."""

from collections.abc import Sequence
from typing import Any

from headrace.contracts import Changes, Chunk, Reject
from headrace.formats import Decoder
from headrace.formats.transforms import record_of
from headrace_checkpoint import Checkpoint


def decode_records(decoder: Decoder, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Changes:
    changes = Changes(numbers=(numbers := list[int]()))
    places = ((chunk, index) for chunk in chunks for index in range(len(chunk)))
    for number, (chunk, index) in enumerate(places):
        try:
            # A tombstone means something to such a sink, though it has no value to decode.
            if decoder.is_tombstone(chunk, index):
                values: list[Any] = [None]
                changes.tombstones.add(number)
            elif not (values := decoder.values(chunk, index)):
                changes.skipped.append(number)
        except Reject as reject:
            changes.causes[number] = str(reject)
            continue
        changes.rows += [record_of(chunk, index, value, checkpoint, n) for n, value in enumerate(values)]
        numbers += [number] * len(values)
    return changes
