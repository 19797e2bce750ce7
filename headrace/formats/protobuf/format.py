"""Protobuf, read with a schema file or with the writer's schema from a registry."""

from collections.abc import Mapping
from typing import Any

from headrace.contracts import Chunk
from headrace.formats.base import Format
from headrace.formats.codec import BadSchema, Bare, require_extra
from headrace.formats.errors import Malformed, NotInSchema
from headrace.formats.schema_file import SchemaFile
from headrace_checkpoint import ConfigError


class _BareProtobuf(Bare):
    def is_empty_a_value(self, chunk: Chunk, index: int) -> bool:
        return True  # A message whose fields all have their defaults.

    def advice(self, error: Malformed) -> str | None:
        return (
            "set schema_file to the writer's schema, then replay" if isinstance(error, NotInSchema) else None
        )


def protobuf(settings: Mapping[str, Any]) -> Format:
    require_extra("protobuf", "google.protobuf", "grpc_tools", "google.type")
    from .codecs import MessageCodec, Schemas
    from .framed import FramedProtobuf

    limits = {name: settings[name] for name in ("max_depth", "max_record_bytes")}
    if settings["schema_registry"]:
        return FramedProtobuf(settings, **limits)
    file: SchemaFile | None = settings["schema_file"]
    if file is None:
        raise ConfigError("format=protobuf needs a schema: set schema_file or schema_registry")
    try:
        descriptor = Schemas(file.content).named(settings["message_type"])
        return _BareProtobuf(settings, MessageCodec(descriptor, **limits))
    except BadSchema as error:
        raise ConfigError(f"the schema_file {file.path} is {error}") from None
