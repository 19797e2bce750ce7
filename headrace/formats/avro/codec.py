"""Avro, read with the schema that it was written with: a file's, a registry's, or the broker's."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import headrace_kernel
from headrace.contracts import Chunk, Reject
from headrace.contracts.columns import Type
from headrace.formats.avsc.names import main_definition, resolve
from headrace.formats.avsc.schema import Node, SchemaDocument, invalid
from headrace.formats.base import FastPath, Format, Read
from headrace.formats.codec import BadSchema, Bare, Codec
from headrace.formats.errors import Malformed
from headrace.formats.registry.client import Document
from headrace.formats.registry.framing import CodecCache, Framed
from headrace.formats.schema_file import SchemaFile
from headrace_checkpoint import ConfigError

from .fast_path import AvroFastPath
from .reader import AvroReader
from .types import field_types


class AvroCodec(Codec):
    def __init__(self, schema: Node, max_depth: int) -> None:
        self.schema = schema
        self._max_depth = max_depth
        try:
            self._reader = AvroReader(schema)
        except RecursionError:
            raise invalid("it is nested too deep") from None
        self.field_types = field_types(schema)

    def read(self, payload: bytes, start: int) -> Any:
        return self._reader.read(payload, start, self._max_depth)


class _FromFile(Bare):
    """Bare payloads that were all written with the schema of a file."""

    def __init__(self, settings: Mapping[str, Any], file: SchemaFile) -> None:
        document = SchemaDocument(file.text())
        schema = resolve(document, [SchemaDocument(text, name) for name, text in file.siblings])
        main = main_definition(document)
        super().__init__(settings, AvroCodec(main or schema, settings["max_depth"]))
        # An array may be meant as a union or as a list of definitions, and only the payloads can tell.
        self._advice = None
        if main:
            self._advice = (
                f"schema_file is an array that was read as {main.name}. If it is a union, "
                "name a file beside it that holds an array of the branches' full names"
            )
        elif len(document.listed) > 1:
            self._advice = (
                "schema_file is an array that was read as a union. If the payloads are one of its types, "
                "name a file beside it that holds only that type's full name, in quotes"
            )

    def fast_path(self, reads: Sequence[Read]) -> FastPath | None:
        schema = cast(AvroCodec, self._codec).schema
        return AvroFastPath(lambda prefix: schema, is_framed=False) if headrace_kernel.is_active else None

    def advice(self, error: Malformed) -> str | None:
        return self._advice


class _Registered(Framed):
    def fast_path(self, reads: Sequence[Read]) -> FastPath | None:
        return AvroFastPath(self._schema_of, is_framed=True) if headrace_kernel.is_active else None

    def _schema_of(self, prefix: bytes) -> Node | None:
        try:
            return cast(AvroCodec, self.codec(prefix)).schema
        except Reject:
            return None


class _Enveloped(Format):
    """Bare payloads, each with its writer's schema in its envelope."""

    needs_writer_schemas = True

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._codecs: CodecCache[str] = CodecCache(
            lambda text: AvroCodec(resolve(SchemaDocument(text)), settings["max_depth"])
        )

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
    def registered(documents: Sequence[Document]) -> Codec:
        *others, document = (SchemaDocument(text, name) for name, text in documents)
        return AvroCodec(resolve(document, others), settings["max_depth"])

    if settings["schema_registry"]:
        return _Registered(settings, "AVRO", registered)
    file: SchemaFile | None = settings["schema_file"]
    if file is None:
        return _Enveloped(settings)
    try:
        return _FromFile(settings, file)
    except BadSchema as error:
        raise ConfigError(f"the schema_file {file.path} is {error}. Name an .avsc file.") from None
