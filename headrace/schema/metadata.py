"""The optional columns that say where a record came from."""

import base64
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from headrace.contracts import Chunk, Reject
from headrace.contracts.columns import Kind
from headrace_checkpoint import format_position

_1970 = datetime.fromtimestamp(0, UTC)


class Metadata(NamedTuple):
    kind: Kind
    read: Callable[[Chunk, int], Any]


def _position(chunk: Chunk, index: int) -> int | str:
    position = chunk.positions[index]
    return position[0] if len(position) == 1 else format_position(position)


def _timestamp(chunk: Chunk, index: int) -> datetime | None:
    if (timestamp_ms := chunk.envelope(index).timestamp_ms) is None:
        return None
    try:
        return _1970 + timedelta(milliseconds=timestamp_ms)
    except OverflowError:
        raise Reject(f"the record's timestamp, {timestamp_ms} ms, is not in the years 1 to 9999") from None


def _headers(chunk: Chunk, index: int) -> list[list[Any]]:
    """As pairs, since a name may repeat."""
    return [[name, _header_value(value)] for name, value in chunk.envelope(index).headers]


def _header_value(value: bytes | None) -> str | dict[str, str] | None:
    if value is None:
        return None
    text = value.decode(errors="replace")
    return {"base64": base64.b64encode(value).decode()} if "\0" in text or text.encode() != value else text


METADATA: Mapping[str, Metadata] = {
    "_topic": Metadata(Kind.TEXT, lambda chunk, index: chunk.topic),
    "_partition": Metadata(Kind.TEXT, lambda chunk, index: chunk.partition),
    "_position": Metadata(Kind.INTEGER, _position),  # Text, for a source whose positions have several parts.
    "_timestamp": Metadata(Kind.TIMESTAMP, _timestamp),
    "_key": Metadata(Kind.BYTES, lambda chunk, index: chunk.envelope(index).key),
    "_headers": Metadata(Kind.JSON, _headers),
}
