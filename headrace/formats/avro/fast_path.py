"""Avro's fast path, all of which is in the kernel."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from headrace.contracts.columns import Row
from headrace.formats.avsc.schema import Node
from headrace.formats.base import FastPath
from headrace.formats.native import native_schema
from headrace.formats.registry.schema_ids import HEADER_BYTES, ID_HEADER

if TYPE_CHECKING:
    from headrace_kernel._native import Encoder


class AvroFastPath(FastPath):
    """`schema_of` gives the schema for a payload's prefix, if it has a usable one."""

    def __init__(self, schema_of: Callable[[bytes], Node | None], *, is_framed: bool) -> None:
        self._schema_of = schema_of
        self._prefix_bytes = HEADER_BYTES if is_framed else 0
        self.does_io = is_framed
        self.overriding_header = ID_HEADER if is_framed else None

    def rows(self, payloads: Sequence[bytes]) -> tuple[list[Row], set[int]]:
        return [()] * len(payloads), set(range(len(payloads)))

    def learn(self, records: Sequence[Mapping[str, Any]]) -> None:
        return

    def add_writers(self, encoder: "Encoder", payloads: Iterable[bytes]) -> bool:
        is_added = False
        for prefix in dict.fromkeys(payload[: self._prefix_bytes] for payload in payloads):
            if not encoder.has_writer(prefix) and (schema := self._schema_of(prefix)):
                encoder.add_writer(prefix, native_schema(schema))
                is_added = True
        return is_added
