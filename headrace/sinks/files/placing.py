"""A slice's rows as Arrow columns, with the record and the folder of each."""

import struct
from collections.abc import Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contracts import Changes
from headrace.contracts.columns import Kind

from .arrow import Converter
from .hive import PartitionBy, folders_of

_NUMBER_BYTES = 4
_COUNTED = 1 << 14


def placed(
    part: Changes, converter: Converter, by: Sequence[PartitionBy]
) -> tuple[pa.RecordBatch, bytes, list[str]]:
    """The numbers are packed in 32 bits. A record that no folder's name can hold is rejected."""
    if part.encoded is None:
        folders = folders_of(part, by) if by else []
        return converter.batch(part.rows), packed(part.numbers), folders
    batch, numbers = converter.merged(part)
    if not by:
        return batch, packed(numbers), []
    fields = {name for level in by for name in (level.field, level.root)}
    # A level whose field has no column still needs a row for each record.
    wanted = [at for at, column in enumerate(part.columns) if column.field in fields] or [0]
    rows = list(zip(*(_values(batch.column(at), part.columns[at].type.kind) for at in wanted), strict=True))
    narrow = Changes(part.schema, [part.columns[at] for at in wanted], rows, numbers)
    folders = folders_of(narrow, by)
    if narrow.causes:
        part.reject(narrow.causes)
        batch = batch.filter(pa.array([number not in narrow.causes for number in numbers]))
    return batch, packed(narrow.numbers), folders


def _values(array: pa.Array, kind: Kind) -> list[object]:
    if array.type.num_fields:
        return list(array.to_pylist(maps_as_pydicts="strict"))
    # Few values differ, so this makes far fewer objects.
    coded = pc.dictionary_encode(array.storage if kind is Kind.JSON else array, null_encoding="encode")
    return list(map(coded.dictionary.to_pylist().__getitem__, coded.indices.to_pylist()))


def packed(numbers: Sequence[int]) -> bytes:
    if isinstance(numbers, range) and numbers.step == 1 and numbers.stop <= _COUNTED:
        return _counted()[_NUMBER_BYTES * numbers.start : _NUMBER_BYTES * numbers.stop]
    return struct.pack(f"{len(numbers)}i", *numbers)


@cache
def _counted() -> bytes:
    return struct.pack(f"{_COUNTED}i", *range(_COUNTED))
