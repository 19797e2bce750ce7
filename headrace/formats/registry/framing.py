"""Reads records in Confluent's wire format, which gives the id of the writer's schema in a registry."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import monotonic
from typing import Any, Generic, TypeVar

from headrace.contracts import Chunk, Reject
from headrace.contracts.columns import Type
from headrace.formats.base import Format
from headrace.formats.codec import BadSchema, Codec
from headrace.formats.cursor import Cursor
from headrace.formats.errors import Malformed

from .client import Document, Registry, SchemaId, Unregistered, Version
from .schema_ids import HEADER_BYTES, ID_HEADER, has_prefix, id_header, id_in_prefix, read_id

K = TypeVar("K", bound=Hashable)

MOST_SCHEMAS = 256
# Long enough to spare the registry a request for each record of a batch. The id may be given out any time.
_UNREGISTERED_FOR_S = 1.0


class CodecCache(Generic[K]):
    """Keeps the codecs of the most recently used schemas, and the error of any that is unusable."""

    def __init__(self, load: Callable[[K], Codec]) -> None:
        self._load = load
        self._codecs: OrderedDict[K, Codec | str] = OrderedDict()

    def get(self, key: K) -> Codec:
        if key not in self._codecs:
            try:
                self._codecs[key] = self._load(key)
            except BadSchema as error:
                self._codecs[key] = str(error)
            if len(self._codecs) > MOST_SCHEMAS:
                self._codecs.popitem(last=False)
        self._codecs.move_to_end(key)
        if isinstance(codec := self._codecs[key], str):
            raise BadSchema(codec)
        return codec

    def field_types(self) -> Mapping[str, Type]:
        codecs = (codec for codec in self._codecs.values() if isinstance(codec, Codec))
        return {field: to for codec in codecs for field, to in codec.field_types.items()}


class Framed(Format):
    """Reads each record with the schema that its id names.

    `build` gets a schema's documents, with those that it refers to unless `references` is false.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        schema_type: str,
        build: Callable[[Sequence[Document]], Codec],
        *,
        references: bool = True,
    ) -> None:
        super().__init__(settings)
        self._registry = registry = Registry(
            settings["schema_registry"], allow_cleartext=bool(settings.get("allow_cleartext"))
        )
        self._codecs: CodecCache[SchemaId | Version] = CodecCache(
            lambda key: build(registry.fetch(key, schema_type, references=references))
        )
        # Apart from the codecs, so that junk cannot push those out.
        self._unregistered: dict[SchemaId, tuple[float, str]] = {}
        # No JSON or Protobuf starts with a zero byte, so there a prefix is one even beside a copied header.
        self._prefix_is_certain = schema_type != "AVRO"

    def parse(self, payload: bytes) -> list[Any]:
        schema_id, cursor = id_in_prefix(payload), Cursor(payload, HEADER_BYTES)
        try:
            codec = self._codec(schema_id).select(cursor)
            return [self.read(schema_id, codec, payload, cursor.at)]
        except Malformed as error:
            raise error.reject() from None

    def for_record(self, chunk: Chunk, index: int) -> Format:
        payload = chunk.payloads[index] or b""
        if self._prefix_is_certain and has_prefix(payload):
            return self
        if (header := id_header(chunk.envelope(index), payload)) is None:
            return self
        cursor = Cursor(header)
        try:
            codec = self._codec(schema_id := read_id(cursor)).select(cursor)
            if left := cursor.end - cursor.at:
                raise Malformed(f"{left:,} bytes follow the schema id")
        except Malformed as error:
            why = str(error).replace("the payload", "it")
            raise Reject(f"the header {ID_HEADER} cannot be used: {why}") from None
        return self.without_prefix(schema_id, codec)

    def without_prefix(self, schema_id: SchemaId, codec: Codec) -> Format:
        """What parses a payload whose schema id is in a header."""
        return _WithoutPrefix(self, schema_id, codec)

    def read(self, schema_id: SchemaId, codec: Codec, payload: bytes, start: int) -> Any:
        """The value in a payload. Raises `Malformed` or `Reject`."""
        return codec.read(payload, start)

    def check(self) -> None:
        self._registry.check()

    def field_types(self) -> Mapping[str, Type]:
        return self._codecs.field_types()

    def codec(self, payload: bytes) -> Codec:
        """The codec that a payload's prefix names."""
        return self._codec(id_in_prefix(payload))

    def _codec(self, schema_id: SchemaId) -> Codec:
        if (known := self._unregistered.get(schema_id)) and monotonic() < known[0]:
            raise Reject(known[1])
        try:
            return self._codecs.get(schema_id)
        except BadSchema as error:
            raise Reject(f"schema {schema_id} of the registry is {error}") from None
        except Unregistered as missing:
            cause = f"the registry does not know schema {schema_id}"
            if missing.args:
                cause = f"the registry does not know {missing}, which schema {schema_id} refers to"
            if len(self._unregistered) >= MOST_SCHEMAS:
                self._unregistered.clear()
            self._unregistered[schema_id] = monotonic() + _UNREGISTERED_FOR_S, cause
            raise Reject(cause) from None


class _WithoutPrefix(Format):
    def __init__(self, framed: Framed, schema_id: SchemaId, codec: Codec) -> None:
        super().__init__(framed.settings)
        self._framed = framed
        self._schema_id = schema_id
        self._codec = codec

    def parse(self, payload: bytes) -> list[Any]:
        try:
            return [self._framed.read(self._schema_id, self._codec, payload, 0)]
        except Malformed as error:
            raise error.reject() from None
