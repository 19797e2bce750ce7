"""The formats whose payload is the value."""

from headrace.contracts import Reject

from .base import Format


class Bytes(Format):
    bare_field = "value"

    def parse(self, payload: bytes) -> list[bytes]:
        return [payload]


class Text(Format):
    bare_field = "value"

    def parse(self, payload: bytes) -> list[str]:
        try:
            return [payload.decode()]
        except UnicodeDecodeError as error:
            raise Reject(f"not UTF-8 text: {error.reason} at byte {error.start}; try format=bytes") from None
