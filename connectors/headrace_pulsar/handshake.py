"""The first exchange of Pulsar's protocol. pulsar-client takes a refused login for a time-out."""

import re
import struct

_CONNECT, _CONNECTED = 2, 3
_PROTOCOL_VERSION = 15
# An ERROR command: its type and size, the request's id, then the code for AuthenticationError.
_REFUSED = re.compile(rb"\x08\x0e\x72[\x80-\xff]*[\x00-\x7f]\x08[\x80-\xff]*[\x00-\x7f]\x10\x03")


def connect_frame(method: str = "none", secret: str = "") -> bytes:
    connect = _field(1, b"headrace") + _field(3, secret.encode()) + _field(4, _PROTOCOL_VERSION)
    command = _field(1, _CONNECT) + _field(_CONNECT, connect + _field(5, method.encode()))
    return struct.pack(">II", len(command) + 4, len(command)) + command


def is_admitted(answer: bytes) -> bool:
    return answer.startswith(_field(1, _CONNECTED), 8)


def is_refused(answer: bytes) -> bool:
    return bool(_REFUSED.match(answer, 8))


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
