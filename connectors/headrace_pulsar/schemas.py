"""The schemas that Pulsar keeps for a topic. Each message carries the version that it was written with."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from headrace import Chunk, Envelope, WriterSchema

from ._client.binding import Client, envelope_of

_MOST_SCHEMAS = 256


class Schemas:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[tuple[str, int], WriterSchema | None] = {}

    async def attach(self, chunk: Chunk) -> Chunk:
        """The chunk with envelopes that hold schemas. They are fetched now, so opening one never waits."""
        versions = {message.int_schema_version() for message in chunk.messages}
        schemas = {version: await self._get(chunk.topic, version) for version in versions if version >= 0}
        return replace(chunk, open_envelope=partial(_envelope_with, schemas))

    async def _get(self, topic: str, version: int) -> WriterSchema | None:
        if (topic, version) not in self._known:
            schema = await self._client.schema(topic, version)
            if len(self._known) >= _MOST_SCHEMAS:
                self._known.clear()
            self._known[topic, version] = schema
        return self._known[topic, version]


def _envelope_with(schemas: Mapping[int, WriterSchema | None], message: Any) -> Envelope:
    return envelope_of(message)._replace(schema=schemas.get(message.int_schema_version()))
