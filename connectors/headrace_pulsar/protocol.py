"""The frames of Pulsar's binary protocol: a command in Protobuf, and after a message's command its entry."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import islice
from typing import Any, TypeAlias

# By their numbers. A field that is repeated keeps its last value.
Fields: TypeAlias = dict[int, Any]

_PROTOCOL_VERSION = 15
_VARINT, _FIXED_64, _SIZED = 0, 1, 2
_TOPICS = 2  # Among the fields of TOPICS_ANSWER.
_HAS_CHECKSUM = b"\x0e\x01"
# The codes of the protocol's ServerError, by pulsar-client's names.
ERRORS = {
    3: "AuthenticationError",
    4: "AuthorizationError",
    6: "ServiceUnitNotReady",
    11: "TopicNotFound",
    17: "InvalidTopicName",
}


class Command(IntEnum):
    CONNECT = 2
    CONNECTED = 3
    SUBSCRIBE = 4
    MESSAGE = 9
    FLOW = 11
    SUCCESS = 13
    ERROR = 14
    CLOSE_CONSUMER = 16
    PING = 18
    PONG = 19
    PARTITIONS = 21
    PARTITIONS_ANSWER = 22
    LOOKUP = 23
    LOOKUP_ANSWER = 24
    LAST_ID = 29
    LAST_ID_ANSWER = 30
    TOPICS = 32
    TOPICS_ANSWER = 33


def frame(command: Command, fields: Fields) -> bytes:
    body = _encode({1: command, command: fields})
    return struct.pack(">II", len(body) + 4, len(body)) + body


def connect_frame(method: str = "none", secret: str = "", *, behind_proxy: str | None = None) -> bytes:
    return frame(
        Command.CONNECT, {1: "headrace", 3: secret, 4: _PROTOCOL_VERSION, 5: method, 6: behind_proxy}
    )


def parse(content: bytes) -> tuple[int, Fields, Fields]:
    """Of a frame without its size: the command, its fields, and the metadata of any entry."""
    end = 4 + int.from_bytes(content[:4])
    outer = decode(content[4:end])
    end += 6 * content.startswith(_HAS_CHECKSUM, end)
    metadata = content[end + 4 : end + 4 + int.from_bytes(content[end : end + 4])]
    repeated = _TOPICS if outer[1] == Command.TOPICS_ANSWER else None
    return outer[1], decode(outer.get(outer[1], b""), repeated), decode(metadata)


def verdict(answer: bytes) -> str | None:
    """Of the first bytes that answer a login: "Ok", the name of an error, or None if they say neither."""
    with suppress(ValueError, KeyError, TypeError):
        command, fields, _ = parse(answer[4:])
        return (
            "Ok"
            if command == Command.CONNECTED
            else ERRORS.get(fields[2])
            if command == Command.ERROR
            else None
        )
    return None


def decode(data: bytes, repeated: int | None = None) -> Fields:
    """The `repeated` field is a list of all its values. Raises `ValueError` if the data is cut short."""
    fields: Fields = {} if repeated is None else {repeated: []}
    stream = iter(data)
    while (tag := _read_varint(stream)) is not None:
        kind = tag & 7
        if (
            number := _read_varint(stream) if kind in (_VARINT, _SIZED) else 8 if kind == _FIXED_64 else 4
        ) is None:
            raise ValueError("a field is cut short")
        value = number - (number >> 63 << 64) if kind == _VARINT else bytes(islice(stream, number))
        if tag >> 3 == repeated:
            fields[tag >> 3].append(value)
        else:
            fields[tag >> 3] = value
    return fields


def _read_varint(stream: Iterator[int]) -> int | None:
    number = 0
    for index, byte in enumerate(stream):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number
    return None


def _encode(fields: Fields) -> bytes:
    parts = []
    for number, value in fields.items():
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value % (1 << 64))]
        elif value is not None:
            data = _encode(value) if isinstance(value, dict) else value.encode()
            parts += [_varint(number << 3 | _SIZED), _varint(len(data)), data]
    return b"".join(parts)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
