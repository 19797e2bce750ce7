"""One record's payload to its values: the size limit, the format, then the user's transform."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.contracts import Chunk, Option, Reject, UserCodeError
from headrace.contracts.options import choice, count, size
from headrace_checkpoint import format_position

from .base import Format
from .json import Json
from .plain import Bytes, Text
from .values import show

FORMATS: Mapping[str, type[Format]] = {"json": Json, "text": Text, "bytes": Bytes}

FORMAT_OPTIONS: Sequence[Option] = (
    Option("format", f"What the payloads are: {', '.join(FORMATS)}.", choice(*FORMATS), "json"),
    Option("max_record_bytes", "A larger payload is a dead letter.", size, "16MiB"),
    Option("max_depth", "A value that is nested deeper is a dead letter.", count, 128),
)


class Decoder:
    """Both methods raise `Reject` for a bad record, and `UserCodeError` for a bad transform."""

    def __init__(self, settings: Mapping[str, Any], transform: Callable[[Any], Any] | None) -> None:
        self.format = FORMATS[settings["format"]](settings)
        self.transform = transform
        self.max_record_bytes: int = settings["max_record_bytes"]

    def values(self, chunk: Chunk, index: int) -> list[Any]:
        """A record's values, for a handler. A null or empty payload has none, nor has a dropped record."""
        values = self._parse(chunk.payloads[index], self.format.parse)
        if (transform := self.transform) is None:
            return values
        return [result for value in values for result in self._apply(transform, value, chunk, index)]

    def fields(self, chunk: Chunk, index: int) -> list[dict[str, Any]]:
        """A record's values as mappings, each to become a row."""
        if self.transform is not None:
            return self.values(chunk, index)
        values = self._parse(chunk.payloads[index], self.format.parse_for_storage)
        if name := self.format.bare_field:
            return [{name: value} for value in values]
        for value in values:
            self._require_object(value)
        return values

    def _parse(self, payload: bytes | None, parse: Callable[[bytes], list[Any]]) -> list[Any]:
        if not payload:
            return []
        if len(payload) > self.max_record_bytes:
            raise Reject(
                f"the payload has {len(payload):,} bytes, and max_record_bytes is {self.max_record_bytes:,}"
            )
        return parse(payload)

    def _require_object(self, value: object) -> None:
        if not isinstance(value, dict) and not self.format.bare_field:
            raise Reject(f"expected an object with fields, but the payload is {show(value)}")

    def _apply(self, transform: Callable[[Any], Any], value: object, chunk: Chunk, index: int) -> list[Any]:
        self._require_object(value)  # Or a stray `5` in the topic would crash the transform, for ever.
        try:
            result = transform(value)
        except Reject as reject:
            raise Reject(str(reject) or "the transform rejected it") from None
        except Exception as error:
            raise UserCodeError(
                f"the transform raised {type(error).__name__}: {error}, on {_place(chunk, index)}. "
                "Mend it, or raise headrace.Reject to make such a record a dead letter."
            ) from error
        results = [] if result is None else result if isinstance(result, list) else [result]
        for item in results:
            if not isinstance(item, dict):
                raise UserCodeError(
                    f"the transform returned {type(item).__name__} for {_place(chunk, index)}. "
                    "Return a dict, a list of dicts, or None to drop the record."
                )
        return results


def _place(chunk: Chunk, index: int) -> str:
    return f"the record at position {format_position(chunk.positions[index])} of {chunk.partition}"
