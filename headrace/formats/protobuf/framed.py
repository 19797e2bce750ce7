"""Protobuf with a registry, including payloads that are newer than the schema id that they carry.

That happens when a producer is pinned to a schema id, or passes on fields that it received from another. The
id cannot be changed afterwards, so such a payload is read with a later version of the same subject.
"""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from headrace.contracts import Chunk, Reject
from headrace.formats.codec import BadSchema, Codec
from headrace.formats.errors import Malformed, NotInSchema
from headrace.formats.protoc import ROOT, compile_sources
from headrace.formats.protoc.source import Source
from headrace.formats.registry.client import Document, SchemaId, Unregistered, Version
from headrace.formats.registry.framing import MOST_SCHEMAS, Framed
from headrace.formats.registry.schema_ids import ID_HEADER

from .codecs import IndexedCodec, MessageCodec, Schemas

# Long enough to spare the registry a search for each record of a batch.
_VERSIONS_KEPT_S = 5.0


class FramedProtobuf(Framed):
    def __init__(self, settings: Mapping[str, Any], **limits: int) -> None:
        def build(documents: Sequence[Document]) -> Codec:
            schemas = Schemas(compile_sources({name or ROOT: text for name, text in documents}))
            declared = Source(documents[-1].text).declares_map_entries
            return IndexedCodec(schemas, settings["message_type"], declares_map_entries=declared, **limits)

        super().__init__(settings, "PROTOBUF", build)
        self._later: dict[SchemaId, tuple[float, Sequence[Version]]] = {}

    def is_empty_a_value(self, chunk: Chunk, index: int) -> bool:
        # With the schema id in a header, a message whose fields all have their defaults has no bytes.
        return any(
            name == ID_HEADER or name.startswith("apicurio.") for name, _ in chunk.envelope(index).headers
        )

    def read(self, schema_id: SchemaId, codec: Codec, payload: bytes, start: int) -> Any:
        try:
            return codec.read(payload, start)
        except NotInSchema as error:
            cause = error.reject()
        # The oldest that fits, so that a record's fields do not depend on when it is read.
        for version in self._later_versions(schema_id):
            try:
                if successor := _successor(codec, self._codecs.get(version)):
                    return successor.read(payload, start)
            except (BadSchema, Unregistered, NotInSchema):
                continue
            except Malformed as error:
                cause = error.reject()
        raise Reject(
            f"{cause}. No later version of schema {schema_id} that keeps its fields' names and types reads "
            "it. Register the writer's schema under the same subject, then replay"
        )

    def _later_versions(self, schema_id: SchemaId) -> Sequence[Version]:
        known = self._later.get(schema_id)
        if known is None or monotonic() >= known[0]:
            if len(self._later) >= MOST_SCHEMAS:
                self._later.clear()
            versions = self._registry.later_versions(schema_id)
            self._later[schema_id] = known = monotonic() + _VERSIONS_KEPT_S, versions
        return known[1]


def _successor(older: Codec, later: Codec) -> Codec | None:
    assert isinstance(older, MessageCodec) and isinstance(later, IndexedCodec)
    return later.successor(older)
