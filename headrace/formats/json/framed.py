"""JSON behind a registry's header. It describes itself, so its JSON Schema is looked up but not enforced."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from headrace.contracts import Reject
from headrace.contracts.columns import Row
from headrace.formats.base import FastPath, Format, Read
from headrace.formats.codec import Codec
from headrace.formats.registry.client import SchemaId
from headrace.formats.registry.framing import Framed
from headrace.formats.registry.schema_ids import HEADER_BYTES, has_prefix

from .parser import Json

if TYPE_CHECKING:
    from headrace_kernel._native import Encoder


class _Body(Codec):
    def read(self, payload: bytes, start: int) -> bytes:
        return payload[start:]


class _FramedJson(Framed):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings, "JSON", lambda documents: _Body(), references=False)
        self._json = Json(settings)

    def parse(self, payload: bytes) -> list[Any]:
        return self._json.parse(self.body(payload))

    def parse_for_storage(self, payload: bytes) -> list[Any]:
        return self._json.parse_for_storage(self.body(payload))

    def is_null(self, payload: bytes) -> bool:
        return self._json.is_null(payload[HEADER_BYTES:] if has_prefix(payload) else payload)

    def fast_path(self, reads: Sequence[Read]) -> FastPath:
        return _FramedFastPath(self, self._json.fast_path(reads))

    def without_prefix(self, schema_id: SchemaId, codec: Codec) -> Format:
        return self._json

    def body(self, payload: bytes) -> bytes:
        body: bytes = self.codec(payload).read(payload, HEADER_BYTES)
        return body


class _FramedFastPath(FastPath):
    does_io = True

    def __init__(self, format: _FramedJson, fast_path: FastPath) -> None:
        self._format = format
        self._fast_path = fast_path

    def rows(self, payloads: Sequence[bytes]) -> tuple[list[Row], set[int]]:
        headers = {payload[:HEADER_BYTES] for payload in payloads}
        known = set(filter(self._is_known, headers))
        return self._fast_path.rows(
            [p[HEADER_BYTES:] if p[:HEADER_BYTES] in known else b"" for p in payloads]
        )

    def learn(self, records: Sequence[Mapping[str, Any]]) -> None:
        self._fast_path.learn(records)

    def add_writers(self, encoder: "Encoder", payloads: Iterable[bytes]) -> bool:
        headers = {payload[:HEADER_BYTES] for payload in payloads}
        new = [header for header in headers if not encoder.has_writer(header) and self._is_known(header)]
        for header in new:
            encoder.add_writer(header, None)
        return bool(new)

    def _is_known(self, header: bytes) -> bool:
        try:
            self._format.codec(header)
        except Reject:
            return False
        return True


def json(settings: Mapping[str, Any]) -> Format:
    return _FramedJson(settings) if settings["schema_registry"] else Json(settings)
