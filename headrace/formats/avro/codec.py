"""Avro, read with the schema that it was written with: a file's, a registry's, or the broker's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.contracts import Chunk, Reject
from headrace.contracts.columns import Kind, Type
from headrace.formats.base import Format
from headrace.formats.codec import BadSchema, Bare, Codec, require_extra
from headrace.formats.registry.client import Document
from headrace.formats.registry.framing import CodecCache, Framed
from headrace.formats.schema_file import SchemaFile
from headrace_checkpoint import ConfigError

from .reader import AvroReader, is_decimal

_MOST_DECLARED_DIGITS = 38  # What every destination has a decimal type for.


class AvroCodec(Codec):
    def __init__(self, definitions: Sequence[str | bytes], max_depth: int) -> None:
        """The last definition is the schema, and may use the names of those before it."""
        from fastavro import parse_schema

        self._max_depth = max_depth
        named: dict[str, Any] = {}
        try:
            for definition in definitions:
                schema = parse_schema(json.loads(definition, object_hook=_without_default), named)
            self._reader = AvroReader(schema, named)
        except Exception as error:  # fastavro raises whatever a malformed schema happens to cause.
            raise BadSchema(f"not an Avro schema: {type(error).__name__}: {error}") from None
        fields = schema["fields"] if isinstance(schema, dict) and schema["type"] == "record" else ()
        self.field_types = {field["name"]: to for field in fields if (to := self._type(field["type"]))}

    def read(self, payload: bytes, start: int) -> Any:
        return self._reader.read(payload, start, self._max_depth)

    def _type(self, declared: Any) -> Type | None:
        branches = map(self._reader.resolve, declared if isinstance(declared, list) else [declared])
        schemas = [schema for schema in branches if schema["type"] != "null"]
        if len(schemas) != 1:
            return Type(kind=Kind.JSON) if schemas else None
        [schema] = schemas
        if is_decimal(schema):
            if schema["precision"] > _MOST_DECLARED_DIGITS:
                return Type(kind=Kind.DECIMAL)
            return Type(kind=Kind.DECIMAL, length=schema["precision"], scale=schema.get("scale", 0))
        logical_type = str(schema.get("logicalType"))
        if (schema["type"] == "string" and logical_type != "uuid") or logical_type.endswith("-nanos"):
            return Type(kind=Kind.TEXT)
        return None


def _without_default(node: dict[str, Any]) -> dict[str, Any]:
    """A writer's defaults are never used, and many are ill-typed in ways that only fastavro refuses."""
    node.pop("default", None)
    return node


class _Enveloped(Format):
    """Bare payloads, each with its writer's schema in its envelope."""

    needs_writer_schemas = True

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._codecs: CodecCache[str] = CodecCache(lambda text: AvroCodec([text], settings["max_depth"]))

    def parse(self, payload: bytes) -> list[Any]:
        raise Reject("the broker has no schema for it; name one with schema_file")

    def for_record(self, chunk: Chunk, index: int) -> Format:
        if (schema := chunk.envelope(index).schema) is None:
            return self
        if schema.format != "avro":
            raise Reject(f"its writer's schema is for the format {schema.format}, not avro")
        try:
            return Bare(self.settings, self._codecs.get(schema.definition))
        except BadSchema as error:
            raise Reject(f"its writer's schema is {error}") from None

    def field_types(self) -> Mapping[str, Type]:
        return self._codecs.field_types()


def avro(settings: Mapping[str, Any]) -> Format:
    require_extra("avro", "fastavro")

    def registered(documents: Sequence[Document]) -> Codec:
        return AvroCodec([document.text for document in documents], settings["max_depth"])

    if settings["schema_registry"]:
        return Framed(settings, "AVRO", registered)
    file: SchemaFile | None = settings["schema_file"]
    if file is None:
        return _Enveloped(settings)
    try:
        return Bare(settings, AvroCodec([file.text()], settings["max_depth"]))
    except BadSchema as error:
        raise ConfigError(f"the schema_file {file.path} is {error}. Name an .avsc file.") from None
