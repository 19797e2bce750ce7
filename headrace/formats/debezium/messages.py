"""A key or a value to its schema and its payload. A schema is compiled once, however often it is sent."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from headrace.contracts import Chunk, Reject
from headrace.formats.json.parser import Json
from headrace.formats.registry.framing import Framed
from headrace.formats.values import exact_number, show

from .avro import ConnectCodec
from .schemas import MISMATCH, ConnectSchema, Placeholder, RowSchema

_MOST_SCHEMAS, _MOST_SCHEMA_BYTES = 2048, 8 << 20
_BEFORE_SCHEMA, _BEFORE_PAYLOAD = b'{"schema":', b',"payload":'


class Source(msgspec.Struct, gc=False):
    """Where a change comes from. Each connector has some of these."""

    connector: str | None = None
    name: str | None = None
    db: str | None = None
    schema: str | None = None
    table: str | None = None
    ts_ms: int | None = None
    snapshot: str | bool | None = None
    lsn: int | str | None = None
    sequence: str | None = None
    file: str | None = None
    pos: int | None = None
    row: int | None = None


class Enveloped(msgspec.Struct, gc=False):
    op: str
    source: Source
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    ts_ms: int | None = None
    ts_us: int | None = None


class Described(NamedTuple):
    """A message's schema. `row` is that of the row in it."""

    row: RowSchema
    is_envelope: bool


class _Parts(msgspec.Struct, forbid_unknown_fields=True):
    payload: msgspec.Raw
    schema: msgspec.Raw = msgspec.Raw(b"null")


_PARTS = msgspec.json.Decoder(_Parts).decode
_SCHEMA = msgspec.json.Decoder(ConnectSchema).decode
_ENVELOPED = msgspec.json.Decoder(Enveloped, float_hook=exact_number).decode
_PLAIN = msgspec.json.Decoder(float_hook=exact_number).decode
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)


class Messages:
    """Reads the keys, or the values, of a pipeline's records. An envelope's payload may be an `Enveloped`."""

    def __init__(self, settings: Mapping[str, Any], placeholder: Placeholder) -> None:
        self._placeholder = placeholder
        self._json = Json(settings)
        build = partial(ConnectCodec, self._describe, settings["max_depth"])
        self._avro = Framed(settings, "AVRO", build) if settings["schema_registry"] else None
        self._schemas: dict[bytes, Described] = {}
        self._schema_bytes = 0
        # For each topic, how its last message began, up to the payload.
        self._starts: dict[str, tuple[bytes, Described]] = {}

    def check(self) -> None:
        if self._avro:
            self._avro.check()

    def read(
        self, data: bytes, topic: str, record: tuple[Chunk, int] | None = None
    ) -> tuple[Described | None, Any]:
        """`record` is the one whose value this is, which may have its schema id in a header."""
        if (last := self._starts.get(topic)) and data.startswith(last[0]) and data[-1] == ord("}"):
            start, described = last
            try:
                return described, (_ENVELOPED if described.is_envelope else _PLAIN)(data[len(start) : -1])
            except _UNREADABLE:
                pass  # The long way says what is wrong.
        if self._avro and data != b"null":
            format = self._avro.for_record(*record) if record else self._avro
            if data[0] == 0 or format is not self._avro:
                both: tuple[Described, Any] = format.parse(data)[0]
                return both
        if data[0] == 0:
            raise Reject("it looks like Avro from a schema registry; set schema_registry")
        try:
            parts = _PARTS(data)
        except _UNREADABLE:
            return None, self._parse(data)
        if (text := bytes(parts.schema)) == b"null":
            return None, self._parse(bytes(parts.payload) if b'"schema"' in data else data)
        described = self._schemas.get(text) or self._compile(text)
        if data.startswith(start := _BEFORE_SCHEMA + text + _BEFORE_PAYLOAD):
            if len(self._starts) >= _MOST_SCHEMAS:
                self._starts.clear()
            self._starts[topic] = start, described
        return described, self._parse(bytes(parts.payload))

    def _parse(self, text: bytes) -> Any:
        values = self._json.parse_for_storage(text)
        return values[0] if len(values) == 1 else values

    def _compile(self, text: bytes) -> Described:
        try:
            described = self._describe(_SCHEMA(text))
        except MISMATCH as error:
            raise Reject(f"its schema is not one of Kafka Connect: {show(str(error))}") from None
        self._schema_bytes += len(text)
        if len(self._schemas) >= _MOST_SCHEMAS or self._schema_bytes > _MOST_SCHEMA_BYTES:
            self._schemas, self._starts, self._schema_bytes = {}, {}, len(text)
        self._schemas[text] = described
        return described

    def _describe(self, schema: ConnectSchema) -> Described:
        source, after = schema.part("source"), schema.part("after")
        if source and source.fields and after and schema.part("op"):
            connector = (source.name or "").removeprefix("io.debezium.connector.").partition(".")[0]
            return Described(RowSchema(after, connector, self._placeholder), is_envelope=True)
        return Described(RowSchema(schema, "", self._placeholder), is_envelope=False)
