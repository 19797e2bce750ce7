"""Protobuf, read with a schema file or with the writer's schema from a registry."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.formats.base import Format
from headrace.formats.codec import BadSchema, Bare, Codec, require_extra
from headrace.formats.protoc import ROOT, compile_sources
from headrace.formats.registry.client import Document
from headrace.formats.registry.framing import Framed
from headrace.formats.schema_file import SchemaFile
from headrace_checkpoint import ConfigError


class _BareProtobuf(Bare):
    empty_is_value = True  # A message whose fields all have their defaults.


def protobuf(settings: Mapping[str, Any]) -> Format:
    require_extra("protobuf", "google.protobuf", "grpc_tools", "google.type")
    from .codecs import IndexedCodec, MessageCodec, Schemas

    limits = {name: settings[name] for name in ("max_depth", "max_record_bytes")}

    def registered(documents: Sequence[Document]) -> Codec:
        descriptor_set = compile_sources({document.name or ROOT: document.text for document in documents})
        return IndexedCodec(Schemas(descriptor_set), settings["message_type"], **limits)

    if settings["schema_registry"]:
        return Framed(settings, "PROTOBUF", registered)
    file: SchemaFile | None = settings["schema_file"]
    if file is None:
        raise ConfigError("format=protobuf needs a schema: set schema_file or schema_registry")
    try:
        descriptor = Schemas(file.content).named(settings["message_type"])
        return _BareProtobuf(settings, MessageCodec(descriptor, **limits))
    except BadSchema as error:
        raise ConfigError(f"the schema_file {file.path} is {error}") from None
