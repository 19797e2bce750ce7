"""Reads variable-length integers and runs of bytes from an Avro or Protobuf payload."""

from .errors import Malformed

_ENDS_EARLY = "the payload ends too early"


class Cursor:
    __slots__ = ("at", "data", "end")

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at
        self.end = len(data)

    def varint(self) -> int:
        data, at, number, shift = self.data, self.at, 0, 0
        while at < self.end:
            byte = data[at]
            at += 1
            number |= (byte & 0x7F) << shift
            if shift == 63 and byte > 1:
                raise Malformed("a number has more than 64 bits")
            if byte < 0x80:
                self.at = at
                return number
            shift += 7
        raise Malformed(_ENDS_EARLY)

    def zigzag(self) -> int:
        # Most lengths, counts and indexes take one byte.
        if (at := self.at) < self.end and (number := self.data[at]) < 0x80:
            self.at = at + 1
        else:
            number = self.varint()
        return (number >> 1) ^ -(number & 1)

    def take(self, length: int) -> bytes:
        start = self.at
        self.at = end = start + length
        if not start <= end <= self.end:
            raise self.misfit(length, self.end - start)
        return self.data[start:end]

    @staticmethod
    def misfit(length: int, left: int) -> Malformed:
        if length < 0:
            return Malformed(f"a length is {length}")
        return Malformed(f"{_ENDS_EARLY}: {length:,} bytes are needed and {left:,} are left")


def utf8(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        raise Malformed(f"the text is not UTF-8: {error.reason} at byte {error.start}") from None
